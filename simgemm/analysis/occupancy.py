"""How busy each pipe was."""

from dataclasses import dataclass

import numpy as np

from simgemm.engine.trace import Trace
from simgemm.numerics.formats import Array


@dataclass(frozen=True)
class PipeUse:
    busy: float
    """The mean over used cores of the pipe's busy time over that core's running time.

    Cores that share a pipe count as one for it, which runs until the last of them ends.
    """


def pipe_uses(trace: Trace) -> dict[str, PipeUse]:
    """A folded run chooses other cores in each phase, so phases are averaged apart and joined by length."""
    trace = trace.weighted
    arch, busy_until = trace.program.arch, trace.busy_until
    shares, lengths = np.zeros((2, len(trace.program.phases), len(arch.pipes)))
    phase_of_op, begin = trace.tiles.phase[trace.tile], trace.launch_cycles
    for phase in range(len(shares)):
        rows = np.flatnonzero(phase_of_op == phase)
        cores, pipes = trace.core[rows].astype(np.int64), trace.pipe[rows]
        core_running, core_weights = np.zeros((2, arch.cores))
        np.maximum.at(core_running, cores, trace.end[rows] - begin)
        core_weights[cores] = trace.tiles.core_weight[trace.tile[rows]]
        for number, pipe in enumerate(arch.pipes.values()):
            first_cores = np.arange(0, arch.cores, pipe.shared_by_cores)
            running = np.maximum.reduceat(core_running, first_cores)
            weights = np.add.reduceat(core_weights, first_cores)
            weights = np.maximum(weights / pipe.shared_by_cores, np.minimum(weights, 1))
            own = rows[pipes == number]
            by_core = _busy_cycles(trace.core[own], trace.start[own], busy_until[own], arch.cores)
            busy = np.minimum(np.add.reduceat(by_core, first_cores), running)
            used = running > 0
            shares[phase, number] = np.average(busy[used] / running[used], weights=weights[used])
            lengths[phase, number] = running @ weights
        begin += core_running.max()
    means = np.average(shares, 0, lengths).tolist()
    return {name: PipeUse(share) for name, share in zip(arch.pipes, means, strict=True)}


def _busy_cycles(cores: Array, starts: Array, ends: Array, count: int) -> Array:
    """For each of `count` cores, the time that its ops cover. Overlaps count once."""
    order = np.lexsort((starts, cores))
    bounds = np.searchsorted(cores[order], np.arange(count + 1))
    busy = np.zeros(count)
    for core in np.flatnonzero(np.diff(bounds)):
        own = order[bounds[core] : bounds[core + 1]]
        until = np.maximum.accumulate(ends[own])
        busy[core] = (until - np.maximum(starts[own], np.concatenate(([0], until[:-1])))).sum()
    return busy
