"""How far a result's time and bits can be trusted."""

from dataclasses import dataclass

from simgemm.arch.schema import Role
from simgemm.cases.case import Case
from simgemm.numerics.units import unit_named

_TIMED_ALIKE = {"bf16": "f16", "e5m2": "e4m3", "mxfp8_e5m2": "mxfp8"}


@dataclass(frozen=True)
class Trust:
    time: str
    bits: str


def trust_in(case: Case) -> Trust:
    return Trust("; ".join([_of_time(case), *case.kernel.caveats(), *_of_duty(case)]), _of_bits(case))


def _of_time(case: Case) -> str:
    arch, dtype = case.arch, case.problem.dtype
    # A user's kernel, which is watched, was never measured, even if it inherits a shipped one's name.
    accuracy = None if case.program.watch else arch.accuracy.get(case.kernel.accuracy_key())
    if accuracy is None and not case.program.watch and case.kernel.name in arch.accuracy:
        return "uncalibrated: this kernel was measured on this chip, but not on such products"
    if accuracy is None:
        return "uncalibrated: no measured error for this chip and kernel"
    if accuracy.dtypes and _kind(dtype) not in map(_kind, accuracy.dtypes):
        measured = ", ".join(accuracy.dtypes)
        return f"uncalibrated for {dtype}: the error of this chip and kernel is known only for {measured}"
    seen = "that the fit saw" if accuracy.fitted else "that were not fitted"
    time = f"mean error {accuracy.mean_error_percent:.1f}% on {accuracy.rows} measured rows {seen}"
    time += f"; {accuracy.note}" if accuracy.note else ""
    return time + ("; that is for the unchanged chip" if arch.changes else "")


def _of_duty(case: Case) -> list[str]:
    power, problem = case.arch.power, case.problem
    if problem.duty == "burst":
        return []
    if power is None or (problem.MULTIPLIES and problem.dtype not in power.pj_per_mac):
        return [f"timed as a burst, since {case.arch.name} has no energy figures for {problem.dtype}"]
    return ["the clock under the cap is for random inputs, and zeros draw less"]


def _kind(dtype: str) -> str:
    return _TIMED_ALIKE.get(dtype, dtype)


def _of_bits(case: Case) -> str:
    arch, problem = case.arch, case.problem
    if not problem.MULTIPLIES:
        return "a declared model: f32 arithmetic, rounded once to the output type"
    if doubt := case.kernel.doubt_about_bits():
        return f"a declared model: {doubt}"
    ops = (op for phase in case.program.phases for op in phase.script(next(iter(phase.census))).ops)
    pipe = next((op.pipe for op in ops if op.kind == "mma"), arch.matrix_pipe(problem.dtype))
    bits = unit_named(arch.pipes[pipe].arithmetic).trust_for(problem.dtype, problem.acc_dtype)
    if problem.op == "attention":
        matches, why = case.kernel.softmax_trust()
        # The recordings are of a shipped kernel, with Hopper's own products and exponentials.
        roles: tuple[Role, ...] = ("vector", "special")
        is_hopper = all(arch.pipes[arch.pipe_for(role)].arithmetic == "h100" for role in roles)
        if not matches:
            return f"a declared model: {why}; the products alone: {bits}"
        if case.program.watch or not (is_hopper and arch.pipes[pipe].arithmetic.startswith("h100")):
            return (
                f"a declared model: no recording is of this kernel on this chip; the products alone: {bits}"
            )
        return f"matches silicon: {why}"
    if _adds_in_any_order(case):
        return (
            f"one possible result, as the order of the atomic additions is not fixed on the real chip; {bits}"
        )
    if getattr(problem, "split_k", 1) > getattr(case.request.problem, "split_k", 1):
        return f"{bits}; split_k = {problem.split_k} was chosen, and any other split gives other bits"
    return bits


def _adds_in_any_order(case: Case) -> bool:
    """Integers give the same sum in any order."""
    ops = (op for phase in case.program.phases for op in phase.op_runs)
    adds = any(op.adds and op.tensor and not op.tensor.format.is_integer for op in ops)
    return adds and not case.kernel.orders_its_adds()
