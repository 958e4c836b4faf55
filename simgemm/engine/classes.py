"""Classes of alike cores, and the weight that one core puts on each link when it stands for its class."""

from typing import NamedTuple

import numpy as np

from simgemm.arch import Arch, Level
from simgemm.engine.plan import Links, real_links
from simgemm.engine.survey import Survey
from simgemm.numerics.formats import Array

_LEAST_CLASSES, _MOST_CLASSES = 3, 6
_BUDGET_OPS = 500
_WAVES_RUN = 5
_CLASS_GAP = 0.02
"""Cores whose loads differ by less than this share of the largest are alike."""
_LONG_RUN_GAP = 0.09
"""The same over many waves of long tiles, where one tile more or less changes little for the others."""
_LARGEST_TEAM = 3
_MIX_WEIGHT = 0.1
_CROWDED = 0.4
"""A link that is busy for less than this share of the time is taken to slow nobody down."""
_NEARLY_AS_CROWDED = 0.97


class CoreClass(NamedTuple):
    core: int
    members: Array


def core_classes(survey: Survey) -> list[CoreClass]:
    phase = survey.phase
    load = survey.by_core(survey.cost)
    if survey.shares_pipes:
        return [CoreClass(int(core), np.array([core])) for core in np.flatnonzero(load)]
    kinds = len(survey.steps)
    mix = np.bincount(survey.core * kinds + survey.kind, survey.cost * survey.weight, phase.cores * kinds)
    mix = mix.reshape(-1, kinds) / load.max()
    level = small_link(phase.program.arch)
    parts = [] if level else crowds(survey, np.ones(len(survey.core), bool))
    sides = 2 if level else len(parts)
    affordable = _BUDGET_OPS // (survey.tile_ops * phase.resident * min(phase.waves, _WAVES_RUN) * sides)
    # In a single wave nothing averages out.
    least = _LEAST_CLASSES + 1 if phase.waves == 1 else _LEAST_CLASSES - (len(parts) > 1)
    most = min(max(affordable, least), _MOST_CLASSES)
    gap = _LONG_RUN_GAP if phase.waves * _LONG_RUN_GAP > 1 and affordable < _MOST_CLASSES else _CLASS_GAP
    if level:
        return _cluster_teams(level.copy_of(np.arange(phase.cores), phase.program.arch.cores), mix, most, gap)
    return [each for cores in parts for each in _cluster(cores, mix[cores], most, gap)]


def small_link(arch: Arch) -> Level | None:
    """A level whose few cores, a team, slow each other too much to be taken apart."""
    levels = arch.memory.values()
    return next((level for level in levels if 1 < (level.shared_by_cores or 0) <= _LARGEST_TEAM), None)


def _cluster_teams(team_of: Array, mix: Array, most: int, gap: float) -> list[CoreClass]:
    """Cluster whole teams. Each then gives a class for each of its cores that differs from the one before."""
    order = np.lexsort((-mix.sum(axis=1), team_of))
    place = np.empty_like(order)
    place[order] = np.arange(len(order)) - np.searchsorted(team_of[order], team_of[order])
    teams = np.zeros((team_of.max() + 1, place.max() + 1, mix.shape[1]))
    teams[team_of, place] = mix
    classes = []
    for chosen, alike in _cluster(np.arange(len(teams)), teams.reshape(len(teams), -1), most, gap):
        own = order[(team_of[order] == chosen) & mix[order].any(axis=1)]
        own = own[np.abs(np.diff(mix[own], axis=0, prepend=np.inf)).sum(axis=1) > gap]
        members = np.flatnonzero(np.isin(team_of, alike) & mix.any(axis=1))
        nearest = np.searchsorted(place[own], place[members], "right") - 1
        classes += [CoreClass(int(core), members[nearest == at]) for at, core in enumerate(own)]
    return classes


def _cluster(cores: Array, mix: Array, most: int, gap: float) -> list[CoreClass]:
    """Start from the heaviest core, and keep adding the one least like any so far.

    `mix` is each core's load by size of tile. Loads are rough, so equal ones of different sizes differ too.
    """
    load = mix.sum(axis=1)

    def distances(to: Array) -> Array:
        return np.asarray(np.maximum(np.abs(load - to.sum()), _MIX_WEIGHT * np.abs(mix - to).sum(axis=1)))

    heaviest = int(load.argmax())
    rows = [distances(mix[heaviest])]
    while len(rows) < most and (nearest := np.min(rows, axis=0)).max() > gap:
        rows.append(distances(mix[nearest.argmax()]))
    owner, classes = np.argmin(rows, axis=0), []
    for rank in range(len(rows)):
        own = owner == rank
        # The heaviest core ends the run. For the rest, a typical one carries the class's traffic best.
        chosen = cores[own][distances(mix[own].mean(axis=0))[own].argmin()] if rank else cores[heaviest]
        classes.append(CoreClass(int(chosen), cores[own]))
    return classes


def crowds(survey: Survey, cells: Array) -> list[Array]:
    """The working cores; in two parts if these cells crowd some copies of a level more than the others."""
    phase, arch = survey.phase, survey.phase.program.arch
    cores = np.flatnonzero(survey.by_core(cells))
    busiest = np.array([_CROWDED * survey.by_core(survey.pipe_cycles * cells).max()])
    for depth, level in enumerate(arch.memory.values()):
        if 1 < (level.shared_by_cores or arch.cores) < arch.cores:
            copies = level.copy_of(np.arange(phase.cores), arch.cores)
            moved = np.bincount(copies, survey.by_core(survey.bytes[:, depth] * cells))
            busiest = max(busiest, moved[copies[cores]] / survey.table.level_rates[depth], key=np.max)
    crowded = busiest >= _NEARLY_AS_CROWDED * busiest.max()
    return [cores] if crowded.all() else [cores[crowded], cores[~crowded]]


def class_links(survey: Survey, classes: list[CoreClass]) -> list[Links]:
    phase, arch = survey.phase, survey.phase.program.arch
    chosen = np.array([each.core for each in classes])
    links = real_links(arch, chosen)
    for depth, level in enumerate(arch.memory.values()):
        if level.shared_by_cores == 1:
            continue
        copy_of = level.copy_of(np.arange(phase.cores), arch.cores)
        moved = survey.by_core(survey.bytes[:, depth]) + 1e-9
        by_copy = np.bincount(copy_of, moved)
        copies, weights = links[depth]
        # Classes that meet on any real copy meet on one here, which is as crowded as the fullest of those.
        for together, real in _meetings([set(copy_of[each.members].tolist()) for each in classes]):
            share = by_copy[real].max() / by_copy[real].sum()
            for at in together:
                copies[at] = real[0]
                weights[at] = share * moved[classes[at].members].sum() / moved[chosen[at]]
            # The heaviest core is all there, however few its class, and the others make room for it.
            first, *others = together
            if (lacking := 1 - weights[first]) > 0:
                weights[first] = 1
                weights[others] *= max(1 - lacking / max(weights[others].sum(), 1e-9), 1e-3)
    return links


def _meetings(copies: list[set[int]]) -> list[tuple[list[int], list[int]]]:
    """Groups of positions whose sets overlap, each with the union of its sets."""
    groups: list[tuple[list[int], set[int]]] = []
    for at, own in enumerate(copies):
        met = [group for group in groups if group[1] & own]
        groups = [group for group in groups if group not in met]
        groups.append(([*(each for group in met for each in group[0]), at], own.union(*(g[1] for g in met))))
    return [(sorted(together), sorted(real)) for together, real in groups]
