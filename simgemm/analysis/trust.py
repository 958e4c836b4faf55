"""How far a result's time and bits can be trusted."""

from dataclasses import dataclass

from simgemm.cases.case import Case
from simgemm.numerics.units import unit_named
from simgemm.support.integers import ceil_div

_TIMED_ALIKE = {"bf16": "f16", "e5m2": "e4m3", "mxfp8_e5m2": "mxfp8"}
# All 231 shapes on which cuBLAS was seen to split K on an H100 lie within these bounds.
_LEAST_SPLIT_DEPTH = 2048
_SPLIT_TILE = 128
_MOST_SPLIT_WAVES = 2


@dataclass(frozen=True)
class Trust:
    time: str
    bits: str


def trust_in(case: Case) -> Trust:
    return Trust("; ".join([_of_time(case), *case.kernel.caveats(), *_of_duty(case)]), _of_bits(case))


def _of_time(case: Case) -> str:
    arch, dtype = case.arch, case.problem.dtype
    # A user's kernel, which is watched, was never measured, even if it inherits a shipped one's name.
    accuracy = None if case.program.watch else arch.accuracy.get(case.kernel.name)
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
    if power is None or problem.dtype not in power.pj_per_mac:
        return [f"timed as a burst, since {case.arch.name} has no energy figures for {problem.dtype}"]
    return ["the clock under the cap is for random inputs, and zeros draw less"]


def _kind(dtype: str) -> str:
    return _TIMED_ALIKE.get(dtype, dtype)


def _of_bits(case: Case) -> str:
    arch, problem = case.arch, case.problem
    ops = (op for phase in case.program.phases for op in phase.script(next(iter(phase.census))).ops)
    pipe = next((op.pipe for op in ops if op.kind == "mma"), arch.matrix_pipe(problem.dtype))
    bits = unit_named(arch.pipes[pipe].arithmetic).trust_for(problem.dtype, problem.acc_dtype)
    if _adds_in_any_order(case):
        return (
            f"one possible result, as the order of the atomic additions is not fixed on the real chip; {bits}"
        )
    if bits.startswith("matches silicon") and (doubt := _unlike_cublas(case)):
        return f"this schedule's, which may not be cuBLAS's: {doubt}; each instruction rounds as on silicon"
    return bits


def _adds_in_any_order(case: Case) -> bool:
    """Integers give the same sum in any order."""
    ops = (op for phase in case.program.phases for op in phase.op_runs)
    adds = any(op.adds and op.tensor and not op.tensor.format.is_integer for op in ops)
    return adds and not case.kernel.orders_its_adds()


def _unlike_cublas(case: Case) -> str:
    """Why the library that this kernel stands for may add the products in another order."""
    problem = case.problem
    if case.kernel.name != "warp-specialized":
        return ""
    if problem.split_k > 1:
        return "it may divide k at other places"
    if case.values.get("loads") == "threads":
        return "it runs other kernels for such pitches"
    tiles = ceil_div(problem.m, _SPLIT_TILE) * ceil_div(problem.n, _SPLIT_TILE) * problem.batch
    is_deep = problem.k >= _LEAST_SPLIT_DEPTH and tiles <= _MOST_SPLIT_WAVES * case.arch.cores
    return "it often splits K on such a shape" if is_deep else ""
