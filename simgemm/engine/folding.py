"""A small plan that stands for a large one: a core for each class of alike cores, and a few waves.

The first and last waves are run as they are. A few stand-ins, in the order of the tiles that they stand for,
take the place of all the waves between.
"""

from typing import NamedTuple

import numpy as np

from simgemm.engine.classes import CoreClass, class_links, core_classes
from simgemm.engine.plan import Plan
from simgemm.engine.survey import Survey
from simgemm.engine.traffic import Traffic
from simgemm.numerics.formats import Array

_MAX_KINDS = 3
_RARE_SHARE = 0.05
_MIDDLE_OPS = 300
"""Stand-ins are added while they cost fewer ops than this."""
_MAX_STAND_INS = 24


class _Group(NamedTuple):
    """Middle tiles of one size, and how many of them one core runs."""

    cells: Array
    tiles: float


class _Wave(NamedTuple):
    """The tiles that one core runs side by side."""

    cells: list[int]
    weight: float
    traffic: Array
    turn: int
    """Waves of the same turn are run by the same blocks."""


def folded_plan(survey: Survey, traffic: Traffic) -> Plan:
    phase, classes = survey.phase, core_classes(survey)
    cells: list[int] = []
    rows: list[int] = []
    weights: list[float] = []
    generations: list[int] = []
    tables: list[Array] = []
    blocks: list[list[int]] = []
    queues = []
    for waves in _waves(survey, traffic, classes):
        own_blocks: dict[tuple[int, int], list[int]] = {}
        for generation, wave in enumerate(waves):
            for place, cell in enumerate(wave.cells):
                turn = generation if phase.tiles_per_block == 1 else wave.turn
                own_blocks.setdefault((turn, place), []).append(len(cells))
                cells.append(cell)
                generations.append(generation)
                weights.append(wave.weight)
                rows.append(len(tables))
            tables.append(wave.traffic)
        queues.append(list(range(len(blocks), len(blocks) + len(own_blocks))))
        blocks += own_blocks.values()
    return Plan(
        survey.items.take(np.array(cells)),
        blocks,
        queues,
        np.array(tables),
        np.array(rows),
        np.array([each.core for each in classes]),
        np.array([len(each.members) for each in classes], float),
        class_links(survey, classes),
        np.array(weights),
        np.array(generations),
    )


def _waves(survey: Survey, traffic: Traffic, classes: list[CoreClass]) -> list[list[_Wave]]:
    """What each class's core runs."""
    phase = survey.phase
    affordable = _MIDDLE_OPS // (survey.tile_ops * len(classes) * -(-phase.lanes // phase.cores))
    count = min(max(1, 3 * survey.overlap, affordable), _MAX_STAND_INS)
    head, tail = survey.wave < survey.head_waves, survey.wave >= phase.waves - survey.tail_waves
    if phase.waves <= survey.head_waves + max(count, 2) + survey.tail_waves:
        return [_real_waves(survey, traffic, survey.core == each.core) for each in classes]
    middle = ~head & ~tail
    pools = [
        np.isin(survey.core, members) if phase.dynamic else survey.core == core for core, members in classes
    ]
    groups = [
        _groups(survey, np.flatnonzero(middle & pool), len(each.members) if phase.dynamic else 1)
        for each, pool in zip(classes, pools, strict=True)
    ]
    groups = [[*_by_traffic(survey, own[0]), *own[1:]] if own else [] for own in groups]
    count = max(count, *map(len, groups))
    return [
        _real_waves(survey, traffic, head & (survey.core == core))
        + _stand_ins(survey, traffic, own, count, len(range(core, phase.lanes, phase.cores)))
        + _real_waves(survey, traffic, tail & (survey.core == core))
        for (core, _), own in zip(classes, groups, strict=True)
    ]


def _real_waves(survey: Survey, traffic: Traffic, chosen: Array) -> list[_Wave]:
    cells = np.flatnonzero(chosen)
    waves: dict[int, _Wave] = {}
    for cell, wave in zip(cells.tolist(), survey.wave[cells].tolist(), strict=True):
        if wave not in waves:
            turn = wave // survey.phase.tiles_per_block
            waves[wave] = _Wave([], 1, traffic.table[survey.traffic_row[cell]], turn)
        waves[wave].cells.append(cell)
    return list(waves.values())


def _groups(survey: Survey, cells: Array, cores: int) -> list[_Group]:
    """The middle tiles of some cores by size, counted for one core. Rare sizes join the commonest."""
    if not len(cells):
        return []
    kind, weight = survey.kind[cells], survey.weight[cells] / cores
    cycles = np.bincount(kind, weight * survey.cost[cells])
    ranked = np.argsort(-cycles, kind="stable")[:_MAX_KINDS]
    kept = ranked[cycles[ranked] >= min(_RARE_SHARE * cycles.sum(), cycles.max())]
    first, *rest = (_Group(cells[kind == each], weight[kind == each].sum()) for each in kept)
    rare_tiles = (cycles.sum() - cycles[kept].sum()) / survey.cost[first.cells[0]]
    return [_Group(first.cells, first.tiles + rare_tiles), *rest]


def _stand_ins(
    survey: Survey, traffic: Traffic, groups: list[_Group], count: int, places: int
) -> list[_Wave]:
    """`count` waves for these groups, each with the mean traffic of the tiles that it stands for."""
    if not groups:
        return []
    shares = [1] * len(groups)
    for _ in range(count - len(groups)):
        shares[max(range(len(groups)), key=lambda at: groups[at].tiles / shares[at])] += 1
    waves = []
    for group, share in zip(groups, shares, strict=True):
        share = min(share, len(group.cells))
        bounds = np.arange(share + 1) * len(group.cells) // share
        sums = np.add.reduceat(traffic.table[survey.traffic_row[group.cells]], bounds[:-1])
        for first, stop, total in zip(bounds.tolist(), bounds[1:].tolist(), sums, strict=False):
            weight = group.tiles * (stop - first) / len(group.cells) / places
            cell = int(group.cells[(first + stop) // 2])
            waves.append(_Wave([cell] * places, weight, total / (stop - first), 0))
    return sorted(waves, key=lambda wave: wave.cells[0])


def _by_traffic(survey: Survey, group: _Group) -> list[_Group]:
    """The tiles that lean on main memory, apart from the others."""
    heavy = survey.leans_on_memory(group.cells)
    return [_Group(group.cells[part], group.tiles * part.mean()) for part in (heavy, ~heavy) if part.any()]
