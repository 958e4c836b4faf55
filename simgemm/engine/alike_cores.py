"""Classes of cores with like work. One core of each is run, and carries its class's weight on the links."""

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
    within_unit = [
        (level.shared_by_cores or 1 << 30) <= size and not level.interleaved
        for level in survey.table.arch.memory.values()
    ]
    crowding = np.zeros(copy.shape, np.int64)
    for level in range(len(copy)):
        if not within_unit[level] and copy[level].any():
            crowding[level] = _crowding(copy[level], moved[level], load)

    site = np.ravel_multi_index(tuple(crowding), (len(_CROWDING_STEPS) + 1,) * len(crowding))
    signature = _signatures(survey, rows, core, size, units)
    classes = _classes(site, load, signature, most)
    if len(classes) == units:
        return None
    # The heaviest core ends the run. For the rest, a typical one carries the class's traffic best.
    chosen = np.array([each[0 if load[each[0]] == load.max() else len(each) // 2] for each in classes])
    order = np.argsort(chosen)
    classes, chosen = [classes[at] for at in order], chosen[order]
    numbers = (chosen[:, None] * size + np.arange(size)).ravel()
    copies, weights = real.copy[numbers], np.ones((len(numbers), len(copy)))
    for level in np.flatnonzero(~np.array(within_unit)).tolist():
        # Copies that are alike in their crowding become one, with their mean traffic.
        alike = np.bincount(crowding[level, np.unique(copy[level], return_index=True)[1]])
        own = crowding[level, chosen]
        carried = np.array([moved[level, each].sum() for each in classes]) / moved[level, chosen] / alike[own]
        sizes = np.array(list(map(len, classes))) / alike[own]
        copies[:, level] = np.repeat(own, size)
        weights[:, level] = np.repeat(np.clip(carried, sizes / 2, sizes * 2), size)
    # A weight that is not whole is the mean of copies that differ. By one cluster, they differ a lot.
    is_even = phase.cluster == 1 or np.abs(weights - np.rint(weights)).max() < 1e-6
    is_exact = bool(is_even) and all(np.ptp(signature[each]) == 0 for each in classes)
    return Cores(numbers, np.repeat(list(map(len, classes)), size).astype(float), copies, weights), is_exact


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


def _classes(site: Array, load: Array, signature: Array, most: int) -> list[Array]:
    """Units by falling load, cut where they differ. If that is too often: at the widest gaps, and evenly."""
    order = np.lexsort((signature, -load, site))
    order = order[load[order] > 0]
    moves = np.diff(site[order]) != 0
    cuts = np.flatnonzero(moves | (np.diff(signature[order]) != 0))
    if len(cuts) >= most:
        gaps = np.where(moves, np.inf, -np.diff(load[order]))[cuts]
        widest = np.argsort(-gaps, kind="stable")[: max(most // 2 - 1, int(moves.sum()))]
        chosen = sorted({-1, *cuts[widest].tolist(), len(order) - 1})
        while len(chosen) <= most:
            at = int(np.diff(chosen).argmax())
            inside = cuts[(cuts > chosen[at]) & (cuts < chosen[at + 1])]
            if not len(inside):
                break
            chosen.insert(at + 1, int(inside[np.abs(inside - (chosen[at] + chosen[at + 1]) / 2).argmin()]))
        cuts = np.array(chosen[1:-1], np.int64)
    return np.split(order, cuts + 1)
