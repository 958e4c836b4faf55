"""Splits the total time into periods and into causes, each of which add up to it, and names what binds."""

from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from simgemm.analysis import attention_causes
from simgemm.analysis.critical_path import CriticalPath, critical_path
from simgemm.analysis.stalls import MATRIX_PARTS, find_stalls, of_kind, phase_causes
from simgemm.engine.prices import price_of
from simgemm.engine.trace import Trace
from simgemm.program import AnyPhase, AnyProgram
from simgemm.support.integers import ceil_div

_LABELS = {
    "matrix": "the matrix unit working",
    "padding": "padding at edges",
    "matrix_overhead": "the matrix unit below its peak rate",
    "clock": "the clock slowing under load",
    "idle_cores": "idle cores in the last wave",
    "free_slot": "waiting for a free slot",
    "store": "waiting for the store",
    "latency": "memory latency",
    "last_result": "waiting for the last mma's result",
    "issuing": "issuing and synchronising",
    "launch": "the launch",
}
_LIMITERS = {"matrix": "the matrix unit", "free_slot": "too few slots", "turn": "the warp groups' turns"}
_BINDING_SHARE = 0.1
"""A cause that idles the matrix unit for less than this share of the time is a loss, but not the limit."""
_SLOT_WEIGHT = 3
"""Without a slot, loading and multiplying take turns. That binds once waiting is a quarter of a round."""
_NOTABLE_SHARE = 0.02


@dataclass(frozen=True)
class Breakdown:
    periods_us: dict[str, float]
    """launch, fill (up to the first mma), steady, and drain (after the last)."""
    causes_us: dict[str, float]
    """Largest first. `matrix` is the useful work at the granted cores' peak rate; the others are losses."""
    labels: dict[str, str]
    """Each cause in words."""
    limiter: str
    """The cause that sets the pace for longest."""
    limiter_text: str
    """The same in words, to follow "bound by"."""
    bound: str


def break_down(trace: Trace) -> Breakdown:
    trace = trace.weighted
    program, path = trace.program, critical_path(trace)
    stalls = find_stalls(trace, path)
    cycles, pacing = stalls.cycles, stalls.pacing_cycles
    if is_attention := program.problem.op == "attention":
        attention_causes.name_pipes(program, cycles, pacing)
    even_shares = _even_shares(trace)
    _raise_matrix_time(cycles, even_shares[-1], program)
    _blame_full_level(trace, cycles, pacing)
    for cause in cycles:
        if cause != "matrix" and cycles[cause] < min(_BINDING_SHARE * trace.cycles, cycles["matrix"]):
            pacing["matrix"] += pacing[cause] - cycles[cause]
            pacing[cause] = cycles[cause]
    pacing["free_slot"] = max(pacing["free_slot"], _SLOT_WEIGHT * cycles["free_slot"])
    if not program.problem.MULTIPLIES:
        pacing = dict(cycles)
    limiter = max(pacing, key=pacing.__getitem__)
    marks = np.minimum([0, *even_shares, cycles["matrix"]], cycles["matrix"])
    cycles |= dict(zip(MATRIX_PARTS, np.diff(marks).tolist(), strict=True))
    if is_attention:
        attention_causes.split_off_imbalance(program, cycles, even_shares[-1])

    clock_mhz = program.arch.clock_mhz
    ranked = sorted(cycles.items(), key=lambda item: -item[1])
    causes_us = {cause: each / clock_mhz for cause, each in ranked if each > 1e-9 * trace.cycles}
    periods_us = {name: each / clock_mhz for name, each in _periods(trace, path, cycles["launch"]).items()}
    labels = {cause: _label(cause, program) for cause in causes_us}
    bound = _sentence(program, causes_us, limiter)
    return Breakdown(periods_us, causes_us, labels, limiter, _limiter_text(limiter, program), bound)


def _periods(trace: Trace, path: CriticalPath, launch: float) -> dict[str, float]:
    is_mma = of_kind(trace, "mma")[trace.template]
    on_path = path.op[is_mma[path.op]]
    if not is_mma.any():
        return {"launch": launch, "fill": 0.0, "steady": trace.cycles - launch, "drain": 0.0}
    if len(on_path):
        is_mma &= np.isin(trace.core, trace.core[on_path])
    first = is_mma.nonzero()[0][trace.start[is_mma].argmin()]
    launches = sum(each.launches for each in trace.program.phases[: trace.tiles.phase[trace.tile[first]] + 1])
    early = min(launch, launches * (trace.launch_cycles + trace.program.start_cycles))
    fill = max(0.0, float(trace.start[first]) - early)
    drain = max(0.0, trace.cycles - float(trace.release[is_mma].max()) - (launch - early))
    return {"launch": launch, "fill": fill, "steady": trace.cycles - launch - fill - drain, "drain": drain}


def _blame_full_level(trace: Trace, cycles: dict[str, float], pacing: dict[str, float]) -> None:
    """One core's loads may pause while others keep a level full. More slots would then gain nothing."""
    arch = trace.program.arch
    needs = {
        name: trace.bytes_moved[name]
        / level.rate_bytes_per_cycle(arch.clock_mhz)
        / ceil_div(arch.cores, level.shared_by_cores or arch.cores)
        for name, level in arch.memory.items()
    }
    fullest = max(needs, key=needs.__getitem__)
    excess = cycles["free_slot"] - max(0.0, trace.cycles - cycles["launch"] - needs[fullest])
    if excess > 0:
        share = excess / cycles["free_slot"]
        for table in (cycles, pacing):
            table[fullest] += table["free_slot"] * share
            table["free_slot"] *= 1 - share


def _raise_matrix_time(cycles: dict[str, float], even_share: float, program: AnyProgram) -> None:
    """The path may run on a core with little work, or on one that stands for others."""
    apart = ("matrix", "launch", *phase_causes(program))
    waits = [cause for cause in cycles if cause not in apart]
    waiting = sum(cycles[cause] for cause in waits)
    if (missing := min(even_share - cycles["matrix"], waiting)) > 0:
        cycles["matrix"] += missing
        for cause in waits:
            cycles[cause] *= 1 - missing / waiting


def _even_shares(trace: Trace) -> list[float]:
    """A matrix unit's time if all had equal work: useful, with padding, with overheads, at the real clock."""
    program, arch = trace.program, trace.program.arch
    pipe = arch.pipes[arch.matrix_pipe(program.rated_dtype)]
    units = ceil_div(program.granted_cores, pipe.shared_by_cores)
    peak_macs_per_cycle = pipe.macs_per_cycle[program.rated_dtype] * units
    ops = [(op, runs) for phase in program.phases for op, runs in phase.op_runs.items() if op.kind == "mma"]
    prices = {op: price_of(op, arch) for op, _ in ops}
    held = sum(runs * prices[op].hold_cycles for op, runs in ops)
    useful = program.problem.macs / peak_macs_per_cycle
    padded = sum(max(op.macs, prices[op].array_macs) * runs for op, runs in ops) / peak_macs_per_cycle
    shares = list(accumulate([useful, padded, held / units], max))
    return [*shares, shares[-1] / trace.clock_share]


def _label(cause: str, program: AnyProgram) -> str:
    if cause == "idle_cores" and all(phase.waves == 1 for phase in program.phases if _multiplies(phase)):
        return "idle cores"
    if program.problem.op == "attention" and cause in attention_causes.LABELS:
        return attention_causes.LABELS[cause]
    if cause in _LABELS:
        return _LABELS[cause]
    if cause in program.arch.memory:
        return f"waiting for {cause}"
    if cause in program.arch.pipes:
        return f"waiting for the {cause} pipe"
    return f"the {cause.removesuffix('_phase')} phase"


def _multiplies(phase: AnyPhase) -> bool:
    return any(op.kind == "mma" for op in phase.op_runs)


def _limiter_text(limiter: str, program: AnyProgram) -> str:
    if limiter in program.arch.memory:
        return f"{limiter} bandwidth"
    return _LIMITERS.get(limiter) or _label(limiter, program).removeprefix("waiting for ")


def _sentence(program: AnyProgram, causes_us: dict[str, float], limiter: str) -> str:
    total = sum(causes_us.values())
    shares = {cause: each / total for cause, each in causes_us.items()}
    text = f"Bound by {_limiter_text(limiter, program)}"
    if limiter == "matrix":
        busy = sum(shares.get(part, 0) for part in (*MATRIX_PARTS, "imbalance"))
        text += f", busy {busy:.0%} of the time on the slowest core"
    elif _label(limiter, program).startswith("waiting") and program.problem.MULTIPLIES:
        text += f": the matrix unit waits for that {shares[limiter]:.0%} of the time"
    else:
        text += f", which takes {shares[limiter]:.0%} of the time"
    loss = next((cause for cause in shares if cause not in ("matrix", limiter)), None)
    if loss is not None and shares[loss] >= _NOTABLE_SHARE:
        rank = "largest" if limiter == "matrix" else "largest other"
        text += f"; the {rank} loss is {_label(loss, program)} ({shares[loss]:.0%})"
    return f"{text}."
