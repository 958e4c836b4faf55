"""A small plan that stands for a large one: a core for each class of alike cores, and a few waves."""

from dataclasses import dataclass

import numpy as np

from simgemm.engine.plan import Plan
from simgemm.engine.steps import StepTable
from simgemm.memory.traffic import MAX_ANALYSED_ITEMS, Traffic
from simgemm.numerics.formats import Array
from simgemm.program import Items, Phase

_MAX_CLASSES = 3
_CLASS_GAP = 0.02
"""Cores whose loads differ by less than this share of the largest are alike."""
_UNFOLDED_WAVES = 5
_TAIL_WAVES = 2
_MAX_KINDS = 3
_RARE_SHARE = 0.05
_SAMPLE_CHUNKS = 8


@dataclass
class _Group:
    """Middle tiles of one size, which one wave stands for."""

    cells: Array
    waves: float


def folded_plan(phase: Phase, traffic: Traffic, table: StepTable) -> Plan:
    return _Folder(phase, traffic, table).plan()


class _Folder:
    def __init__(self, phase: Phase, traffic: Traffic, table: StepTable) -> None:
        self.phase, self.traffic = phase, traffic
        self.waves, self.wave_weights = _sample_waves(phase)
        schedule = phase.schedule(self.waves)
        # A cell is one real tile of the sampled waves.
        self.row, self.lane = np.nonzero(schedule.real)
        self.items = Items(*(column[self.row, self.lane] for column in schedule))
        self.core = self.lane % phase.cores
        self.traffic_row = traffic.rows(self.waves)[self.row]
        self.weight = self.wave_weights[self.row]
        self.middle = (self.row > 0) & (self.waves[self.row] < phase.waves - _TAIL_WAVES)
        self.middle &= phase.waves > _UNFOLDED_WAVES

        shapes, self.kind = self.items.shapes()
        steps = [table[phase.script(shape)] for shape in shapes]
        level_bytes = np.array([each.level_bytes(traffic.table.mean(axis=0)) for each in steps])
        arch = phase.program.arch
        users = [min(phase.cores, level.shared_by_cores or arch.cores) for level in arch.memory.values()]
        pipe_cycles = [max(each.pipe_cycles.values()) for each in steps]
        # Rough costs serve only to tell which cores and tiles are alike.
        self.cost = np.maximum(pipe_cycles, (level_bytes * users / table.level_rates).max(axis=1))[self.kind]
        self.bytes = level_bytes[self.kind, 0]
        self.far_bytes = steps[np.bincount(self.kind).argmax()].level_bytes(traffic.table)[:, -1]
        pipes = list(arch.pipes.values())
        self.shares_pipes = any(
            pipes[pipe].shared_by_cores > 1 for each in steps for pipe in each.pipe_cycles
        )

    def plan(self) -> Plan:
        phase = self.phase
        classes = self._classes()
        groups = [self._kinds(members if phase.dynamic else np.array([core])) for core, members in classes]
        count = max(2, *map(len, groups))
        cells: list[int] = []
        rows: list[int] = []
        weights: list[float] = []
        generations: list[int] = []
        tables = [self.traffic.table]
        blocks: list[list[int]] = []
        queues = []
        for (core, _), kinds in zip(classes, groups, strict=True):
            own = np.flatnonzero((self.core == core) & ~self.middle)
            waves = [(own[self.row[own] == row], None) for row in np.unique(self.row[own])]
            sequence: list[tuple[Array, _Group | None]] = list(waves[:1])
            places = len(range(core, phase.lanes, phase.cores))
            for group in self._split(kinds, count):
                sequence.append((np.full(places, group.cells[0]), group))
            open_blocks: dict[tuple[int, int], list[int]] = {}
            for generation, (wave_cells, stands_for) in enumerate([*sequence, *waves[1:]]):
                if stands_for is not None:
                    averaged = self.traffic.table[self.traffic_row[stands_for.cells]].mean(axis=0)
                    tables.append(averaged[None])
                for place, cell in enumerate(wave_cells.tolist()):
                    turn = 0 if stands_for else int(self.waves[self.row[cell]]) // phase.tiles_per_block
                    key = (generation if phase.tiles_per_block == 1 else turn, place)
                    open_blocks.setdefault(key, []).append(len(cells))
                    cells.append(cell)
                    generations.append(generation)
                    weights.append(stands_for.waves / places if stands_for else 1)
                    rows.append(len(tables[0]) + len(tables) - 2 if stands_for else self.traffic_row[cell])
            queues.append(list(range(len(blocks), len(blocks) + len(open_blocks))))
            blocks += open_blocks.values()
        moved = np.bincount(self.core, self.bytes * self.weight, phase.cores) + 1e-9
        return Plan(
            self.items.take(np.array(cells)),
            blocks,
            queues,
            np.concatenate(tables),
            np.array(rows),
            np.array([core for core, _ in classes]),
            np.array([len(members) for _, members in classes], float),
            np.array([moved[members].sum() / moved[core] for core, members in classes]),
            np.array(weights),
            np.array(generations),
        )

    def _classes(self) -> list[tuple[int, Array]]:
        """Each class's chosen core and its members, heaviest first."""
        phase = self.phase
        load = np.bincount(self.core, self.cost * self.weight, phase.cores)
        if self.shares_pipes:
            return [(int(core), np.array([core])) for core in np.flatnonzero(load)]
        if phase.dynamic and phase.waves > _UNFOLDED_WAVES:
            # Dispatch evens out the cost, so the cores differ only in their number of blocks.
            load = np.bincount(self.core, self.weight, phase.cores)
        order = np.argsort(-load, kind="stable")[: np.count_nonzero(load)]
        gaps = load[order[:-1]] - load[order[1:]]
        widest = np.argsort(-gaps, kind="stable")[: _MAX_CLASSES - 1]
        members = np.split(order, np.sort(widest[gaps[widest] > _CLASS_GAP * load.max()]) + 1)
        # The heaviest core ends the run. For the rest, a typical one carries the class's traffic best.
        return [(int(each[len(each) // 2 if rank else 0]), each) for rank, each in enumerate(members)]

    def _kinds(self, cores: Array) -> list[_Group]:
        """The middle tiles of these cores by size, counted for one core. Rare sizes join the commonest."""
        cells = np.flatnonzero(self.middle & np.isin(self.core, cores))
        if not len(cells):
            return []
        kind, weight = self.kind[cells], self.weight[cells] / len(cores)
        cycles = np.bincount(kind, weight * self.cost[cells])
        ranked = np.argsort(-cycles, kind="stable")[:_MAX_KINDS]
        kept = ranked[cycles[ranked] >= min(_RARE_SHARE * cycles.sum(), cycles.max())]
        groups = [_Group(cells[kind == each], weight[kind == each].sum()) for each in kept]
        groups[0].waves += (cycles.sum() - cycles[kept].sum()) / self.cost[groups[0].cells[0]]
        return groups

    def _split(self, groups: list[_Group], count: int) -> list[_Group]:
        """Cut the largest groups between light and heavy use of main memory, until there are `count`."""
        while 0 < len(groups) < count:
            largest = max(groups, key=lambda group: group.waves)
            demand = self.far_bytes[self.traffic_row[largest.cells]]
            heavy = demand > demand.mean() * 1.02
            share = float(heavy.mean())
            parts = [
                _Group(largest.cells[heavy], largest.waves * share),
                _Group(largest.cells[~heavy], largest.waves * (1 - share)),
            ]
            if not share:
                parts = [_Group(largest.cells, largest.waves / 2) for _ in range(2)]
            groups = parts + [group for group in groups if group is not largest]
        return groups


def _sample_waves(phase: Phase) -> tuple[Array, Array]:
    """The waves to look at, and how many each stands for. Whole chunks keep periodic patterns in balance."""
    length = max(2, MAX_ANALYSED_ITEMS // phase.lanes // _SAMPLE_CHUNKS)
    middle = phase.waves - 1 - _TAIL_WAVES
    if middle <= length * _SAMPLE_CHUNKS:
        return np.arange(phase.waves), np.ones(phase.waves)
    starts = 1 + ((np.arange(_SAMPLE_CHUNKS) + 0.5) * middle / _SAMPLE_CHUNKS - length / 2).astype(np.int64)
    sampled = (starts[:, None] + np.arange(length)).ravel()
    waves = np.concatenate(([0], sampled, np.arange(middle + 1, phase.waves)))
    return waves, np.concatenate(([1], np.full(len(sampled), middle / len(sampled)), np.ones(_TAIL_WAVES)))
