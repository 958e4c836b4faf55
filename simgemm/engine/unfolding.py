"""Puts back the time that a folded run left out."""

import numpy as np

from simgemm.engine.cores import PhaseRun
from simgemm.engine.flights import TIMES
from simgemm.numerics.formats import Array


def unfold(run: PhaseRun, columns: dict[str, Array], start_cycles: float, least_cycles: float) -> None:
    """Stretch the times over the skipped iterations, and then over the waves that were not run."""
    plan, tile = run.plan, columns["tile"]
    times = np.array([columns[name] for name in TIMES])
    core_of_op, block_starts = run.tile_cores[tile], run.block_starts.copy()
    for core in run.cores:
        if core.warp.added_cycles:
            ops, tiles = core_of_op == core.index, run.tile_cores == core.index
            times[:, ops], block_starts[tiles] = core.warp(times[:, ops]), core.warp(block_starts[tiles])
    if (plan.tile_weights != 1).any():
        tile_ends = np.zeros(len(run.tile_cores))
        np.maximum.at(tile_ends, tile, times[-1])
        if plan.queues is None:
            # Dispatch spreads the missing blocks over all places, none of which is ever empty.
            missing = (plan.tile_weights - 1) * (tile_ends - block_starts)
            ends = _means(plan.generations, tile_ends)
            times += _delays(times, ends, _means(plan.generations, missing))
        else:
            for core in run.cores:
                ops, tiles = core_of_op == core.index, run.tile_cores == core.index
                generations = plan.generations[tiles]
                ends = np.maximum.accumulate(_means(generations, tile_ends[tiles]))
                missing = (_means(generations, plan.tile_weights[tiles]) - 1) * np.diff(ends, prepend=0)
                times[:, ops] += _delays(times[:, ops], ends, missing)
    # A sample can flatter the run, but no run is faster than its busiest resource.
    if 0 < (cycles := times.max() - start_cycles) < least_cycles:
        times = start_cycles + (times - start_cycles) * (least_cycles / cycles)
    columns.update(zip(TIMES, times, strict=True))


def _means(generations: Array, values: Array) -> Array:
    return np.asarray(np.bincount(generations, values) / np.bincount(generations))


def _delays(times: Array, ends: Array, missing: Array) -> Array:
    """How much later each time is, once each generation has been lengthened by what it misses."""
    ends = np.maximum.accumulate(ends)
    # Time must not run backwards, so a generation that would shrink too far borrows from the next.
    real_ends = np.minimum.accumulate((ends + np.cumsum(missing))[::-1])[::-1]
    return np.asarray(np.interp(times, ends, real_ends - ends))
