"""The words that several views share: what a case, a core and an op are called."""

from collections.abc import Sequence

import numpy as np

from simgemm.analysis.outcome import Outcome
from simgemm.engine.trace import Trace
from simgemm.operators.operator import AXES
from simgemm.program import Op, Tensor
from simgemm.views.lanes import main_phase
from simgemm.views.text import number_text

FOLDED_NOTE = "Folded run: only some cores and waves were simulated, and only those are shown."


def folded_note(trace: Trace) -> str:
    """Empty if every op was simulated."""
    if not trace.repeats:
        return "Folded run: only some cores were simulated, and only those are shown." * trace.folded
    return f"{FOLDED_NOTE} {shown_time_text(trace)}"


def shown_time_text(trace: Trace) -> str:
    clock_mhz = trace.program.arch.clock_mhz
    shown, total = (number_text(cycles / clock_mhz) for cycles in (trace.cycles, trace.total_cycles))
    return f"The waves simulated take {shown} of the {total} us."


def case_title(result: Outcome) -> str:
    problem = result.resolved.problem
    return f"{result.case['kernel']} on {result.resolved.arch.name}: {problem.size_text} {problem.dtype}"


def case_labels(results: Sequence[Outcome]) -> list[str]:
    """For each result, the values in which the cases differ."""
    cases = [result.case for result in results]
    shared = [name for name in cases[0] if all(name in case for case in cases)]
    names = [name for name in (*shared, "set") if any(case.get(name) != cases[0].get(name) for case in cases)]
    return [
        ", ".join(f"{name}={case[name]}" for name in dict.fromkeys(names) if name in case) or f"case {number}"
        for number, case in enumerate(cases, 1)
    ]


def speed_text(result: Outcome, unit: str) -> str:
    time = number_text(result.time_us if unit == "us" else result.cycles)
    return f"{time} {unit}, {number_text(result.tflops)} TFLOP/s, {result.peak_share:.1%} of peak"


def race_text(result: Outcome) -> str:
    """Empty if the run has no race."""
    return f"The values may be wrong. {result.races[0]}" if result.races else ""


def core_title(trace: Trace, core: int) -> str:
    """In a folded run, with the number of cores that it stands for."""
    tiles = trace.tiles
    own = np.flatnonzero((tiles.core == core) & (tiles.core_weight > 1))
    if not len(own):
        return f"core {core}"
    tile = own[np.argmax(tiles.phase[own] == main_phase(trace))]
    phases = trace.program.phases
    phase = f" in {phases[tiles.phase[tile]].name}" if len(phases) > 1 else ""
    return f"core {core} (for {tiles.core_weight[tile]:g} cores{phase})"


def summed_axis(trace: Trace) -> str:
    """What a tile's main loop walks along: k in a GEMM, and the keys in attention."""
    return "k" if "n" in trace.program.output.axes else "n"


def op_subject(op: Op) -> tuple[str, str]:
    """The name of the tensor that an op works on, and the axes of its box that matter."""
    if op.kind == "mma":
        return "", "".join(sorted(op.product_axes, key=AXES.index))
    return tensor_subject(op.tensor or (op.writes or op.reads[0]).ring.holds)


def tensor_subject(tensor: Tensor) -> tuple[str, str]:
    return tensor.name.upper() if len(tensor.name) == 1 else tensor.name, tensor.axes.replace("1", "")


def box_text(op: Op, origin: tuple[int, ...]) -> str:
    """Such as "A[m 0:128, k 256:512]"."""
    name, axes = op_subject(op)
    ranges = (f"{axis} {origin[at]}:{origin[at] + op.size[at]}" for axis in axes for at in [AXES.index(axis)])
    return f"{name}[{', '.join(ranges)}]"
