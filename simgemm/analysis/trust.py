"""How far a result's time and bits can be trusted."""

from dataclasses import dataclass

from simgemm.cases.case import Case
from simgemm.numerics.units import unit_named


@dataclass(frozen=True)
class Trust:
    time: str
    bits: str


def trust_in(case: Case) -> Trust:
    arch = case.arch
    # A user's kernel, which is watched, was never measured, even if it inherits a shipped one's name.
    accuracy = None if case.program.watch else arch.accuracy.get(case.kernel.name)
    if accuracy is None:
        time = "uncalibrated: no measured error for this chip and kernel"
    else:
        seen = "that the fit saw" if accuracy.fitted else "that were not fitted"
        time = f"mean error {accuracy.mean_error_percent:.1f}% on {accuracy.rows} measured rows {seen}"
        time += f"; {accuracy.note}" if accuracy.note else ""
        time += "; that is for the unchanged chip" if arch.changes else ""
    time = "; ".join([time, *case.kernel.caveats()])
    ops = (op for phase in case.program.phases for op in phase.script(next(iter(phase.census))).ops)
    pipe = next((op.pipe for op in ops if op.kind == "mma"), arch.matrix_pipe(case.problem.dtype))
    return Trust(
        time, unit_named(arch.pipes[pipe].arithmetic).trust_for(case.problem.dtype, case.problem.acc_dtype)
    )
