"""Splits the total time into causes that add up to it, along the critical path."""

from collections import defaultdict

import numpy as np

from simgemm.analysis.critical_path import critical_path
from simgemm.trace import Trace


def causes_cycles(trace: Trace) -> dict[str, float]:
    """Cycles by cause, largest first: a pipe, a memory level, latency, issuing or the launch."""
    path, levels = critical_path(trace), list(trace.program.arch.memory)
    working = np.clip(trace.release[path.op], path.since, path.until) - path.since
    cycles: defaultdict[str, float] = defaultdict(float)
    for row, work, total in zip(path.op.tolist(), working, path.until - path.since, strict=True):
        limit, op = trace.limit[row], trace.op(row)
        cycles[levels[limit] if limit >= 0 else op.pipe] += work
        cycles["memory latency" if op.tensor else op.pipe] += total - work
    cycles["launch"] = trace.launch_cycles + trace.program.arch.start_cycles
    cycles["issuing"] = trace.cycles - sum(cycles.values())
    ranked = sorted(cycles.items(), key=lambda item: -item[1])
    return {cause: float(value) for cause, value in ranked if value > 1e-6}


def bound_sentence(trace: Trace) -> str:
    cause, cycles = next(iter(causes_cycles(trace).items()))
    arch = trace.program.arch
    what = (
        f"{cause} bandwidth"
        if cause in arch.memory
        else f"the {cause} pipe"
        if cause in arch.pipes
        else cause
    )
    return f"Bound by {what}, which takes {cycles / trace.cycles:.0%} of the critical path."
