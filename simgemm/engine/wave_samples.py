"""A sample of a phase's waves, and the time of those that it leaves out."""

from typing import NamedTuple

import numpy as np

from simgemm.engine.survey import Survey
from simgemm.engine.traffic import MAX_REPLAYED_TILES, Traffic
from simgemm.numerics.formats import Array

_SURVEYED_CHUNKS = 16
_SHORTEST_CHUNK = 4
_MOST_RAGGED_TILES = 1 << 19


class Repeat(NamedTuple):
    """A stretch of a folded run that stands for a longer one."""

    begin: float
    end: float
    extra_cycles: float


class Sample(NamedTuple):
    kept: Array
    """For each surveyed tile, whether it is run."""
    steady_waves: tuple[int, int]
    """The wave after which the sampled ones begin, and the last of them."""


def survey_of_all(replayed: Survey, replayed_waves: int) -> tuple[Survey, Array]:
    """Of every wave, or of chunks from all over the phase; and how many tiles each one stands for."""
    phase = replayed.phase
    if replayed_waves == phase.waves:
        return replayed, np.ones(len(replayed))
    length = max(_SHORTEST_CHUNK, MAX_REPLAYED_TILES // phase.lanes // _SURVEYED_CHUNKS)
    if phase.work.is_ragged and phase.work.count <= _MOST_RAGGED_TILES:
        # Chunks may miss a whole group.
        length = phase.waves
    waves, middle = np.arange(min(phase.waves, (_SURVEYED_CHUNKS + 2) * length)), phase.waves - 2 * length
    weights = np.ones(len(waves))
    if len(waves) < phase.waves:
        centres = length + (np.arange(_SURVEYED_CHUNKS) + 0.5) * middle / _SURVEYED_CHUNKS
        starts = np.array([0, *(centres - length / 2), phase.waves - length], np.int64)
        waves = (starts[:, None] + np.arange(length)).ravel()
        weights[length:-length] = middle / (len(waves) - 2 * length)
    survey = Survey(phase, replayed.table, phase.schedule(waves))
    weight = weights[np.searchsorted(waves, survey.schedule.wave)]
    if phase.work.is_ragged and (sampled := weight > 1).any():
        # A few chunks may miss the deepest groups, so hold the weights to the phase's known ops.
        ops = survey.ops * weight
        weight[sampled] *= (phase.op_count - ops[~sampled].sum()) / ops[sampled].sum()
    return survey, weight


def repeats_cleanly(survey: Survey) -> bool:
    """Whether tiles can be left out: each takes as many signals as it gives, bar a block's first and last."""
    flat, count = survey.table.flat, len(survey.table.semaphores)
    if survey.phase.tiles_per_block == 1 or not count:
        return True
    uses = flat.flags[:, 0] == np.arange(count)[:, None]
    awaited = uses[(uses * (1 - flat.flag_signals)).any(axis=1)]
    surplus = survey.totals(flat.flag_stretch, awaited * (2 * flat.flag_signals - 1))
    inner = survey.chains.following >= 0
    inner[survey.chains.firsts] = False
    return not surplus[:, inner].any()


def sample_waves(survey: Survey, traffic: Traffic, cost: Array, weight: Array, count: int) -> Sample:
    """The first and the last waves as they are, and between them a spread of cheap and dear ones."""
    waves, which = np.unique(survey.schedule.wave, return_inverse=True)
    ends = max(1 + (count > 7), min(count // 8, len(waves) // (_SURVEYED_CHUNKS + 2)))
    middle, picked = np.arange(ends, len(waves) - ends), count - 2 * ends
    # Rough costs leave out latency, so that tells apart the waves that they find alike.
    costs, latencies = np.bincount(which, cost), traffic.table[traffic.rows(waves), :, -2].sum(axis=1)
    middle = middle[np.lexsort((latencies[middle], np.round(costs / costs.max(), 3)[middle]))]
    stands_for = np.cumsum((np.bincount(which, weight) / np.bincount(which))[middle])
    kept = np.ones(len(waves), bool)
    kept[middle] = False
    kept[middle[np.searchsorted(stands_for, (np.arange(picked) + 0.5) / picked * stands_for[-1])]] = True
    return Sample(kept[which], (int(waves[ends - 1]), int(waves[-ends - 1])))


def tile_ends(tiles: Survey, rows: Array) -> Array:
    ends = np.zeros(len(tiles))
    np.maximum.at(ends, rows["tile"], rows["end"])
    return ends


def repeat_of(
    tiles: Survey, cost: Array, steady_waves: tuple[int, int], missing_cost: float, rows: Array, core: Array
) -> Repeat:
    """Scale the rough cost that is missing by the time that the sampled waves took for theirs."""
    tile, end, wave = rows["tile"], rows["end"], tiles.schedule.wave
    counted = np.ones(len(tiles), bool) if tiles.phase.dynamic else core == core[tile[end.argmax()]]
    ends = tile_ends(tiles, rows)

    def end_of(last_wave: int) -> float:
        reached = counted & (wave <= last_wave)
        return float(
            ends[reached & (wave == wave[reached].max())].mean() if reached.any() else rows["issue"][0]
        )

    begin, stop = map(end_of, steady_waves)
    done = np.bincount(tile[(end > begin) & (end <= stop)], minlength=len(tiles))
    if not (cost_done := (cost * done / np.maximum(tiles.ops, 1))[counted].sum()):
        begin, stop, cost_done = float(rows["issue"][0]), float(end.max()), cost[counted].sum()
    return Repeat(
        begin, stop, float(missing_cost * (stop - begin) * len(np.unique(core[counted])) / cost_done)
    )
