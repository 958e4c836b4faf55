"""Classes of cores with like work. One core of each is run, and carries its class's weight on the links."""

from bisect import bisect_left, bisect_right, insort
from itertools import pairwise
from math import lcm

import numpy as np

from simgemm.engine.plan import Cores, all_cores
from simgemm.engine.rough_costs import RoughCosts
from simgemm.engine.scripts import ScriptTable
from simgemm.engine.survey import Survey
from simgemm.numerics.formats import Array
from simgemm.program import AnyPhase

_LARGEST_TEAM = 4
"""So few cores on one link slow each other too much to be taken apart."""
_IDLE_LINK = 0.3
"""A link that is busy for less than this share of the time is taken to slow nobody down."""
_CROWDING_STEPS = np.array([0.97, 0.85, 0.6])
_MIXER = 0x9E3779B97F4A7C15 >> 1


def unit_size(phase: AnyPhase, table: ScriptTable) -> int:
    """How many neighbouring cores are kept or left out together."""
    arch = table.arch
    used = set(table.flat.of_ops("pipe").tolist())
    pipes = [pipe.shared_by_cores for number, pipe in enumerate(arch.pipes.values()) if number in used]
    teams = [
        size
        for level in arch.memory.values()
        if (size := level.shared_by_cores) and size <= _LARGEST_TEAM and not level.interleaved
    ]
    return lcm(phase.cluster, *pipes, *teams)


def fold_cores(
    survey: Survey, rows: Array, core: Array, costs: RoughCosts, most: int
) -> tuple[Cores, bool] | None:
    """The cores to run for these rows of the survey, and whether the others are exact copies of them."""
    phase, size = survey.phase, unit_size(survey.phase, survey.table)
    if phase.cores % size or phase.cores == size:
        return None
    real, units, unit = all_cores(survey), phase.cores // size, core // size
    load = np.bincount(core, costs.total, phase.cores).reshape(units, size).max(axis=1)
    moved = np.array([np.bincount(unit, each, units) for each in costs.links]) + 1e-9
    copy = real.copy[::size].T
    shared = [
        depth
        for depth, level in enumerate(survey.table.arch.memory.values())
        if (level.shared_by_cores or 1 << 30) > size or level.interleaved
    ]
    crowding, site = np.zeros(copy.shape, np.int64), np.zeros(units, np.int64)
    for level in shared:
        if copy[level].any():
            crowding[level] = _crowding(copy[level], moved[level], load)
            site = site * (len(_CROWDING_STEPS) + 1) + crowding[level]

    signature = _signatures(survey, rows, core, size, units)
    order, starts = _classes(site, load, signature, most)
    if len(starts) == units:
        return None
    sizes, firsts = np.append(starts[1:], len(order)) - starts, order[starts]
    are_copies = (signature[order] == signature[firsts].repeat(sizes)).all()
    # The heaviest core ends the run. For the rest, a typical one carries the class's traffic best.
    chosen = np.where(load[firsts] == load.max(), firsts, order[starts + sizes // 2])
    carried = np.add.reduceat(moved.take(order, axis=1), starts, axis=1) / moved.take(chosen, axis=1)
    carried = np.minimum(np.maximum(carried, sizes / 2), sizes * 2)
    copies, weights = copy.take(chosen, axis=1), np.ones(carried.shape)
    for level in shared:
        # Copies that are alike in their crowding become one, with their mean traffic.
        of_copy = dict(zip(copy[level].tolist(), crowding[level].tolist(), strict=True))
        copies[level] = own = crowding[level, chosen]
        weights[level] = carried[level] / np.bincount(list(of_copy.values()))[own]
    # A weight that is not whole is the mean of copies that differ. By one cluster, they differ a lot.
    is_even = phase.cluster == 1 or np.abs(weights - np.rint(weights)).max() < 1e-6
    kept = chosen.argsort().repeat(size)
    numbers = chosen[kept] * size + np.arange(len(kept)) % size
    places = real.copy[numbers]
    places[:, shared] = copies[shared].T[kept]
    return Cores(numbers, sizes[kept].astype(float), places, weights.T[kept]), bool(is_even and are_copies)


def _crowding(copy: Array, link_cycles: Array, load: Array) -> Array:
    """For each unit, 0 if its copy of a link is among the fullest, and more for emptier ones."""
    busy = np.bincount(copy, link_cycles)
    if busy.max() < _IDLE_LINK * load.max():
        return np.zeros_like(copy)
    return np.asarray((busy[:, None] < _CROWDING_STEPS * busy.max()).sum(axis=1)[copy])


def _signatures(survey: Survey, rows: Array, core: Array, size: int, units: int) -> Array:
    """Equal for units that run the same scripts with the same counts in the same waves."""
    schedule, key = survey.schedule, core % size
    counts = survey.ops.astype(np.int64)
    for column in (survey.script, counts, schedule.wave):
        key = (key + column[rows] + 1) * _MIXER
        key ^= key >> 29
    signatures = np.zeros(units, np.int64)
    np.add.at(signatures, core // size, key * key)
    return signatures


def _classes(site: Array, load: Array, signature: Array, most: int) -> tuple[Array, Array]:
    """Units by falling load, and where each class starts among them.

    They are cut where they differ. If that is too often: at the widest gaps, and evenly.
    """
    order = np.lexsort((signature, -load, site))
    order = order[load[order] > 0]
    before, after = order[:-1], order[1:]
    moves = site[before] != site[after]
    cuts = (moves | (signature[before] != signature[after])).nonzero()[0].tolist()
    if len(cuts) >= most:
        gaps = np.where(moves, np.inf, load[before] - load[after]).tolist()
        widest = sorted(cuts, key=lambda cut: -gaps[cut])[: max(most // 2 - 1, int(moves.sum()))]
        chosen = sorted({-1, *widest, len(order) - 1})
        while len(chosen) <= most:
            low, high = max(pairwise(chosen), key=lambda ends: ends[1] - ends[0])
            if not (inside := cuts[bisect_right(cuts, low) : bisect_left(cuts, high)]):
                break
            insort(chosen, _nearest(inside, (low + high) / 2))
        cuts = chosen[1:-1]
    return order, np.array([-1, *cuts]) + 1


def _nearest(numbers: list[int], aim: float) -> int:
    return min(numbers, key=lambda number: abs(number - aim))
