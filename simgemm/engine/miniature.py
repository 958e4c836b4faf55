"""A plan for unequal blocks that go to whichever core has room: a few cores, and as few blocks in proportion.

Classes of cores cannot stand for such a run, because dispatch itself decides which core gets what, and the
cores drift out of step. So the miniature dispatches too.
"""

from math import ceil
from typing import NamedTuple

import numpy as np

from simgemm.engine.classes import crowds, small_link
from simgemm.engine.plan import Links, Plan, real_links
from simgemm.engine.survey import Survey
from simgemm.engine.traffic import Traffic
from simgemm.numerics.formats import Array

_BUDGET_OPS = 600
_LEAST_CORES, _MOST_CORES = 3, 10
_WANTED_WAVES = 12
_LEAST_WAVES, _MOST_WAVES = 5, 24


class _Blocks(NamedTuple):
    """Columns with one row for each block, in the order of dispatch."""

    cells: Array
    traffic: Array
    weights: Array


def suits_miniature(survey: Survey) -> bool:
    phase = survey.phase
    dispatches = phase.dynamic and phase.tiles_per_block == 1 and phase.waves > 1 and phase.cores > 1
    if not dispatches or survey.shares_pipes:
        return False
    # Equal blocks too end at different times if some have a more crowded link.
    return len(survey.steps) > 1 or len(crowds(survey, survey.wave == 0)) > 1


def miniature_plan(survey: Survey, traffic: Traffic) -> Plan:
    phase = survey.phase
    affordable = _BUDGET_OPS // (survey.tile_ops * phase.resident)
    cores = min(max(affordable // min(phase.waves, _WANTED_WAVES), _LEAST_CORES), _MOST_CORES, phase.cores)
    chosen, links = _first_cores(survey, cores)
    cores = len(chosen)
    waves = min(max(affordable // cores, _LEAST_WAVES), _MOST_WAVES, phase.waves)
    places, scale = cores * phase.resident, phase.cores / cores

    last = np.flatnonzero(survey.wave == survey.wave[-1])
    # The very last block stands for fewer real ones than the others do.
    count = ceil(len(last) / scale - 1e-9)
    remainder = len(last) / scale - (count - 1)
    first = np.concatenate([np.flatnonzero((survey.wave == 0) & (survey.core == core)) for core in chosen])
    first = first[np.argsort(survey.lane[first] // phase.cores, kind="stable")]
    parts = [_Blocks(first, traffic.table[survey.traffic_row[first]], np.ones(len(first)))]
    between = np.flatnonzero((survey.wave > 0) & (survey.wave < survey.wave[-1]))
    if waves < phase.waves:
        # The cores take a while to drift apart, so the first waves stand only for themselves.
        settling = (waves - 3) // 3
        early, middle, late = np.split(between, (settling * phase.lanes, len(between) - phase.lanes))
        tiles = (survey.weight[between].sum() - len(early) - len(late)) / scale
        parts.append(_sample(survey, traffic, early, settling * places))
        parts.append(_stand_ins(survey, traffic, middle, (waves - 3 - settling) * places, tiles))
        parts.append(_sample(survey, traffic, late, places))
    else:
        parts.append(_sample(survey, traffic, between, (waves - 2) * places))
    parts.append(_sample(survey, traffic, last, count, scale))
    cells, table, weights = map(np.concatenate, zip(*parts, strict=True))

    # The run ends with one of the last blocks, so the costliest of them must not be missed.
    final = last[int((count - 1) * scale) :][::-1]
    cells[-1] = final[survey.cost[final].argmax()]
    for depth, (_, link_weights) in enumerate(links):
        table[-1, :, depth] *= max(remainder, 1 / link_weights.max())
    each = np.arange(len(cells))
    return Plan(
        survey.items.take(cells),
        each[:, None].tolist(),
        None,
        table,
        each,
        chosen,
        np.full(cores, scale),
        links,
        weights,
        each // places,
    )


def _first_cores(survey: Survey, count: int) -> tuple[Array, list[Links]]:
    """Cores evenly spaced from the one that will end its first blocks soonest to the one that will last."""
    phase, arch, first = survey.phase, survey.phase.program.arch, survey.wave == 0
    load, every = survey.by_core(survey.cost * first), np.arange(phase.cores)
    if small := small_link(arch):
        copy_of = small.copy_of(every, arch.cores)
        order = np.argsort(np.bincount(copy_of, load), kind="stable")
        chosen = every[np.isin(copy_of, _spaced(order, -(-count * len(order) // phase.cores)))]
        pools = [every] * len(chosen)
    else:
        parts = crowds(survey, first)
        if parts[1:] and len(survey.steps) > 1:
            # With too few cores on a link, one odd tile would stand for a whole link full of them.
            count = min(max(count, len(parts) * _LEAST_CORES), phase.cores)
        crowded = min(max(round(count * len(parts[0]) / phase.cores), 1), count - 1) if parts[1:] else count
        shares = list(zip(parts, (crowded, count - crowded), strict=False))
        chosen = np.concatenate(
            [_spaced(each[np.argsort(load[each], kind="stable")], n) for each, n in shares]
        )
        pools = [each for each, n in shares for _ in range(n)]
    links = real_links(arch, chosen)
    for level, (copies, weights) in zip(arch.memory.values(), links, strict=True):
        if level.shared_by_cores != 1 and level is not small:
            copy_of = level.copy_of(every, arch.cores)
            copies[:] = [copy_of[pool].min() for pool in pools]
            weights[:] = np.bincount(copy_of)[copies] / np.bincount(copies)[copies]
    return chosen, links


def _spaced(values: Array, count: int) -> Array:
    return np.asarray(values[(2 * np.arange(count) + 1) * len(values) // (2 * count)])


def _sample(survey: Survey, traffic: Traffic, cells: Array, count: int, spacing: float = 0) -> _Blocks:
    """One of each `spacing` cells in turn, chosen to keep the sizes in proportion."""
    if not count or not len(cells):
        return _Blocks(cells[:0], traffic.table[:0], np.ones(0))
    starts = np.minimum(np.arange(count) * (spacing or len(cells) / count), len(cells) - 1).astype(np.int64)
    lengths = np.maximum(np.diff(starts, append=len(cells)), 1)[:, None]
    kind = survey.kind[cells]
    kinds, examples = np.unique(kind, return_index=True)
    shares = np.add.reduceat(kind[:, None] == kinds, starts, dtype=np.int64) / lengths
    owed, picks = [0.0] * len(kinds), []
    for row in shares.tolist():
        owed = [debt + share for debt, share in zip(owed, row, strict=True)]
        picks.append(owed.index(max(owed)))
        owed[picks[-1]] -= 1
    rows = np.add.reduceat(traffic.table[survey.traffic_row[cells]], starts) / lengths[:, None]
    return _Blocks(cells[examples[picks]], rows, np.ones(count))


def _stand_ins(survey: Survey, traffic: Traffic, cells: Array, count: int, tiles: float) -> _Blocks:
    """A sample that is weighted to cost what `tiles` of these cells cost."""
    cells = cells[np.argsort(~survey.leans_on_memory(cells), kind="stable")]
    sample = _sample(survey, traffic, cells, count)
    kind = survey.kind[sample.cells]
    weights = np.bincount(survey.kind[cells])[kind] / np.bincount(kind)[kind]
    weights *= tiles * survey.cost[cells].mean() / (weights @ survey.cost[sample.cells])
    return sample._replace(weights=weights)
