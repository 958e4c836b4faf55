"""When each pipe was busy."""

from dataclasses import dataclass

import numpy as np

from simgemm.numerics.formats import Array
from simgemm.trace import Trace


@dataclass(frozen=True)
class PipeUse:
    busy: float
    """The mean over used cores of the pipe's busy time over that core's running time."""


def busy_intervals(trace: Trace, rows: Array) -> tuple[Array, Array, Array]:
    """Ops of one pipe of one core in their order there, with starts and ends trimmed not to overlap."""
    rows = rows[np.argsort(trace.start[rows], kind="stable")]
    ends = np.maximum.accumulate(trace.busy_until[rows])
    return rows, np.maximum(trace.start[rows], np.concatenate(([0], ends[:-1]))), ends


def pipe_uses(trace: Trace) -> dict[str, PipeUse]:
    names = trace.pipe_names
    phase, core = trace.tiles.phase[trace.tile].astype(np.int64), trace.core.astype(np.int64)
    lane = (phase * trace.program.arch.cores + core) * len(names) + trace.pipe
    order = np.lexsort((trace.start, lane))
    starts, ends = trace.start[order], trace.busy_until[order]
    busy: dict[tuple[int, int], Array] = {}
    weights: dict[tuple[int, int], float] = {}
    finishes: dict[tuple[int, int], float] = {}
    bounds = [0, *(np.flatnonzero(np.diff(lane[order])) + 1).tolist(), len(order)]
    for first, last in zip(bounds, bounds[1:], strict=False):
        row = order[first]
        until = np.maximum.accumulate(ends[first:last])
        cycles = (until - np.maximum(starts[first:last], np.concatenate(([0], until[:-1])))).sum()
        key = (int(phase[row]), int(core[row]))
        busy.setdefault(key, np.zeros(len(names)))[trace.pipe[row]] = cycles
        weights[key] = trace.tiles.core_weight[trace.tile[row]]
        finishes[key] = max(finishes.get(key, 0.0), float(trace.end[order[first:last]].max()))

    # A folded run chooses other cores in each phase, so phases are averaged apart and joined by their length.
    shares, lengths, begin = [], [], trace.launch_cycles
    for number in range(len(trace.program.phases)):
        keys = [key for key in busy if key[0] == number]
        running = np.array([finishes[key] - begin for key in keys])
        counts = np.array([weights[key] for key in keys])
        shares.append(np.average(np.array([busy[key] for key in keys]) / running[:, None], 0, counts))
        lengths.append(running @ counts)
        begin += running.max()
    return {
        name: PipeUse(float(share)) for name, share in zip(names, np.average(shares, 0, lengths), strict=True)
    }
