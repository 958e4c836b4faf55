"""Blocks that read the same bytes fall out of step. Their reads then merge less, and may even miss.

Both laws are averages over a wave. Their forms follow an H100's counters of L2 and main memory traffic.
"""

from math import ceil

import numpy as np

from simgemm.arch import Level
from simgemm.engine import cache
from simgemm.engine.survey import Survey
from simgemm.numerics.formats import Array
from simgemm.program import Tensor

_CONVOY = 4
"""A follower hits and so gains on its leader. About so many blocks then share what each would fetch."""


def merging_groups(survey: Survey, level: Level) -> Array:
    """For each tile, the group of cores within which its reads can merge."""
    phase, lane = survey.phase, survey.schedule.lane
    if not level.uneven_cores:
        return np.asarray(lane // level.merge_cores)
    # The fullest group sets the pace, so all are taken to be that large.
    fullest = level.fullest_group(phase.cores, survey.table.arch.cores, phase.cluster)
    return np.asarray(lane % phase.cores // ceil(fullest))


def merging_share(survey: Survey, level: Level, counts: Array) -> Array | float:
    """waves x streams: of the reads that could merge, those that come close enough in time."""
    if level.merge_drift_bytes is None:
        return 1
    phase = survey.phase
    loaded = counts[cache.ASKED].sum(axis=1, keepdims=True) / phase.cores
    so_far = np.cumsum(loaded, axis=0) - loaded / 2
    # Blocks far apart in the order, or with many loads under way, stray further.
    slots = phase.lanes / phase.cores * max(survey.table.deepest_ring - 1, 1)
    lag = np.cbrt(so_far / level.merge_drift_bytes * _mean_gap(counts) * slots)
    flat = survey.table.flat
    are_short = np.bincount(flat.of_ops("stream").astype(int), flat.of_ops("fetch_steps") > 1)[1:] > 0
    straddle = [_straddles_lines(stream[0], level.fetch_bytes) for stream in survey.table.streams if stream]
    return np.asarray(1 / (1 + lag * np.where(are_short | straddle, level.part_line_drift, 1)))


def share_too_late(survey: Survey, level: Level, counts: Array, link_cycles: Array, capacity: float) -> Array:
    """waves x streams: of the reads that follow another block's, those that find its bytes pushed out.

    `link_cycles` is each wave's time on its busiest link, while its blocks keep step.
    """
    wave, waves = survey.schedule.wave, len(link_cycles)
    own = np.maximum(survey.pipe_cycles.max(axis=0), survey.agent_cycles)
    own = np.bincount(wave, own, waves) / survey.phase.cores
    length = np.maximum(link_cycles, own) + 1e-9
    stalled = length - own
    # Over how much of a wave's length its blocks' starts are spread.
    spread = 1 - np.exp(-level.stall_drift * (np.cumsum(stalled) - stalled / 2) / length)
    tile_bytes = counts[cache.ASKED].sum(axis=1) / np.maximum(np.bincount(wave, minlength=waves), 1)
    between = (spread * tile_bytes)[:, None] * _mean_gap(counts) / _CONVOY
    return np.asarray(between**2 / (between**2 + capacity**2))


def _straddles_lines(tensor: Tensor, line_bytes: int) -> bool:
    _, _, pitch = tensor.layout.runs(*(min(side, 2) for side in tensor.shape))
    return pitch * tensor.format.bits // 8 % line_bytes != 0


def _mean_gap(counts: Array) -> Array:
    """How many tiles lie between two that read the same bytes."""
    return np.asarray(counts[cache.GAPS] / np.maximum(counts[cache.ASKED] - counts[cache.DISTINCT], 1))
