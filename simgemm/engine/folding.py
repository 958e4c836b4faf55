"""A small plan that stands for a large one: a few of its cores, and a sample of its waves.

A fold that leaves out only exact copies is right. Any other is checked once it has run. If it is in doubt,
the phase is run again with less left out.
"""

from functools import cached_property
from heapq import heapreplace
from typing import NamedTuple

import numpy as np

from simgemm.engine.alike_cores import fold_cores, unit_size
from simgemm.engine.lowered import BLOCK_START
from simgemm.engine.plan import Plan, all_cores
from simgemm.engine.rough_costs import RoughCosts, rough_costs
from simgemm.engine.survey import Survey
from simgemm.engine.traffic import Traffic
from simgemm.engine.wave_samples import (
    Repeat,
    repeat_of,
    repeats_cleanly,
    sample_waves,
    survey_of_all,
    tile_ends,
)
from simgemm.numerics.formats import Array
from simgemm.program import AnyPhase
from simgemm.program.work import distinct_rows

FEWEST_OPS_TO_FOLD = 4_000
MOST_OPS_IN_DOUBT = 5_000_000
"""A fold that is in doubt gives way to a run of at most so many ops."""

_AIMED_OPS, _AFFORDABLE_OPS, _MOST_OPS = 8_000, 50_000, 1_000_000
_CLASSES, _MOST_CLASSES, _FEWEST_CLASSES = 8, 24, 2
_WAVES, _ALIKE_WAVES, _FEWEST_WAVES = 32, 10, 4
_ALIKE = 0.01
_WAVES_THAT_EVEN_OUT = 16
"""With fewer, which core takes one more of some unequal blocks decides too much of the time."""
_BUSY_LINK, _SLACK, _IDLE_PLACE = 0.3, 0.15, 0.01
"""Shares of a run's time, from which on other cores matter, or a block would have gone elsewhere."""
_BUSY_SLACK_IN_ALL_WAVES, _BUSY_SLACK_IN_A_SAMPLE = 0.08, 0.05


class Fold(NamedTuple):
    plan: Plan
    costs: RoughCosts
    """Of the plan's tiles."""
    is_exact: bool
    steady_waves: tuple[int, int] | None
    missing_cost: float
    """The rough cycles of the busiest core that the sample of waves leaves out."""

    def repeat(self, rows: Array, core: Array) -> Repeat | None:
        if self.steady_waves is None:
            return None
        return repeat_of(self.plan.tiles, self.costs.total, self.steady_waves, self.missing_cost, rows, core)

    def is_in_doubt(self, rows: Array, core: Array) -> bool:
        tiles, cores, end = self.plan.tiles, self.plan.cores, rows["end"]
        cycles = end.max() - rows["issue"][0]
        if are_dealt := tiles.phase.dynamic and tiles.phase.blocks > tiles.phase.lanes:
            # Rough costs chose each block's core. No block may wait while another core has room.
            ends, replaced = tile_ends(tiles, rows), rows["waited_for"][rows["reason"] == BLOCK_START]
            room_from = min(
                np.sort(ends[core == each])[-tiles.phase.resident :][0] for each in np.unique(core)
            )
            if end[replaced[replaced >= 0]].max(initial=0) - room_from > _IDLE_PLACE * cycles:
                return True
        if self.is_exact or tiles.phase.cores == 1:
            return False
        # Where cores wait for a shared link, the time hangs on how all of them drift apart.
        slack = 1 - np.bincount(core, self.costs.own).max() / cycles
        if self.steady_waves is not None and (slack < -_ALIKE or _overtake(tiles, rows)):
            # Tiles that use different pipes ran side by side, so their rough costs do not add up.
            return True
        busiest = max(
            np.bincount(copy[core], link * weight[core]).max()
            for link, copy, weight in zip(self.costs.links, cores.copy.T, cores.link_weight.T, strict=True)
        )
        if busiest > _BUSY_LINK * cycles:
            most = _BUSY_SLACK_IN_A_SAMPLE if self.steady_waves else _BUSY_SLACK_IN_ALL_WAVES
            return bool(are_dealt or slack > most)
        return bool(slack > _SLACK and self.steady_waves is not None)


class Folder:
    def __init__(self, replayed: Survey, traffic: Traffic) -> None:
        self._phase, self._traffic = replayed.phase, traffic
        self._survey, self._weight = survey_of_all(replayed, len(traffic.table))
        self._costs = rough_costs(self._survey, traffic)
        self._units = -(-self._phase.cores // unit_size(self._phase, replayed.table))
        self._ops_a_wave = self._phase.op_count / self._units / self._phase.waves

    @property
    def is_chancy(self) -> bool:
        """Whether any fold would be in doubt."""
        phase = self._phase
        if not phase.dynamic or phase.blocks == phase.lanes or phase.waves >= _WAVES_THAT_EVEN_OUT:
            return False
        return (phase.resident > 1 and len(phase.census) > 1) or not self._blocks_keep_step

    @cached_property
    def _blocks_keep_step(self) -> bool:
        """Whether those of each wave cost the same, so that dynamic dispatch deals them out in turn."""
        wave, cost = self._survey.schedule.wave, self._costs.total
        usual = np.bincount(wave, cost) / np.maximum(np.bincount(wave), 1)
        return bool(np.abs(cost / usual[wave] - 1).max() <= _ALIKE / 10)

    def smallest(self) -> Fold | None:
        """None if nothing can be left out."""
        phase, ops_a_wave = self._phase, self._ops_a_wave
        waves = min(phase.waves, _ALIKE_WAVES if self._waves_are_alike() else _WAVES)
        classes = min(max(_AIMED_OPS / (ops_a_wave * phase.waves), _CLASSES), _MOST_CLASSES, self._units)
        # Very long tiles have little effect on those beside and after them.
        excess = ops_a_wave * waves * classes / _MOST_OPS
        if excess > 1 and phase.op_count > MOST_OPS_IN_DOUBT:
            waves, classes = (
                max(int(waves / excess**0.7), _FEWEST_WAVES),
                max(classes / excess**0.3, _FEWEST_CLASSES),
            )
        # More waves are run where they cost little. Ragged ones differ too much for a few to stand for all,
        # and blocks that share a core take many to settle into their turns.
        usual, more = (ops / (ops_a_wave * classes) for ops in (_AIMED_OPS, _AFFORDABLE_OPS))
        wanted = more if phase.work.is_ragged else min(more, _WAVES) if phase.resident > 1 else 0
        return self._fold(int(max(waves, usual, wanted)), int(classes))

    def in_all_waves(self) -> Fold | None:
        """If the cores are exact copies of a few, or if ragged work keeps them out of step in any case."""
        fold = self._fold(self._phase.waves, _MOST_CLASSES) if self._weight.max() == 1 else None
        fits = fold is not None and fold.plan.tiles.ops.sum() <= MOST_OPS_IN_DOUBT
        may_differ = self._phase.work.is_ragged and self._phase.op_count <= MOST_OPS_IN_DOUBT
        return fold if fold and fits and (fold.is_exact or may_differ) else None

    def on_all_cores(self) -> Fold | None:
        """With as many waves as a run in doubt may have, if that is enough."""
        waves = int(MOST_OPS_IN_DOUBT / self._units / self._ops_a_wave / 4)
        return self._fold(waves, None) if waves >= _WAVES else None

    def _tiles_are_alike(self) -> bool:
        """Then waves differ only in their hits, which a sample spread by cost keeps in proportion."""
        return len(self._phase.census) == 1 and not np.ptp(self._survey.ops)

    def _waves_are_alike(self) -> bool:
        inner = (self._survey.schedule.wave > 1) & (self._survey.schedule.wave < self._phase.waves - 1)
        return bool(inner.any() and np.ptp(cost := self._costs.total[inner]) <= _ALIKE * cost.max())

    def _fold(self, waves: int, classes: int | None) -> Fold | None:
        phase, survey, weight = self._phase, self._survey, self._weight
        rows, steady = np.arange(len(survey)), None
        if (phase.waves > 1.3 * waves or weight.max() > 1) and repeats_cleanly(survey):
            kept, steady = sample_waves(survey, self._traffic, self._costs.total, weight, waves)
            rows = rows[kept]
        elif weight.max() > 1:
            return None

        costs, block = self._costs.take(rows), survey.schedule.block
        if phase.dynamic:
            in_turn = self._blocks_keep_step and phase.lanes == phase.cores * phase.resident
            core = block[rows] % phase.cores if in_turn else _dispatched(phase, block[rows], costs.total)
            missing = (self._costs.total @ weight - costs.total.sum()) / phase.cores
        else:
            core, loads = (
                block[rows] % phase.cores,
                np.bincount(block % phase.cores, self._costs.total * weight),
            )
            missing = loads.max() - np.bincount(core, costs.total).max()

        alike = fold_cores(survey, rows, core, costs, classes) if classes else None
        if alike is None and steady is None:
            return None
        cores, is_exact = alike or (all_cores(survey), True)
        place = np.full(phase.cores, -1)
        place[cores.number] = np.arange(len(cores.number))
        run = place[core] >= 0
        tiles = Survey(phase, survey.table, survey.schedule.take(rows[run]))
        plan = Plan(tiles, cores, None if phase.dynamic and alike is None else place[core[run]])
        if steady and not self._tiles_are_alike():
            # Under dynamic dispatch even slight differences add up, and the cores drift apart.
            is_exact = is_exact and not phase.dynamic and self._waves_are_alike()
        return Fold(plan, costs.take(run), is_exact, steady, float(missing))


def agree(cycles: float, other: float) -> bool:
    """Whether two folds of one phase bear each other out."""
    return abs(cycles / other - 1) <= _ALIKE


def may_fold(phase: AnyPhase, replayed: Survey) -> bool:
    """Blocks that wait for each other across the grid can only be run all together."""
    scopes = (each.scope for each in replayed.table.semaphores)
    return phase.op_count > FEWEST_OPS_TO_FOLD and "grid" not in scopes


def _overtake(tiles: Survey, rows: Array) -> bool:
    """Whether one ended before its block's earlier one."""
    ends, following = tile_ends(tiles, rows), tiles.chains.following
    return bool(((ends[following] < ends) & (following >= 0)).any())


def _dispatched(phase: AnyPhase, block: Array, cost: Array) -> Array:
    """Each tile's core, if each cluster goes to the place that its rough cost frees first."""
    groups = phase.cores // phase.cluster
    _, cluster = distinct_rows(block[None] // phase.cluster)
    costs, count = np.bincount(cluster, cost).tolist(), phase.lanes // phase.cluster
    places = sorted(zip(costs[:count], range(count), strict=False))
    taken = list(range(len(places)))
    for each in costs[count:]:
        free_at, place = places[0]
        taken.append(place)
        heapreplace(places, (free_at + each, place))
    return np.asarray((np.array(taken) % groups)[cluster] * phase.cluster + block % phase.cluster)
