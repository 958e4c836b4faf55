"""A rough look at a phase's tiles without running them, to tell which cores and tiles are alike."""

from math import ceil, prod

import numpy as np

from simgemm.engine.steps import StepTable
from simgemm.engine.traffic import MAX_ANALYSED_ITEMS, Traffic
from simgemm.numerics.formats import Array
from simgemm.program import Items, Phase
from simgemm.program.ops import Script

_SAMPLE_CHUNKS = 8
_MAX_END_WAVES = 8
_ITERATIONS_RUN = 10
_HEAVY_TRAFFIC = 1.02
_NEGLIGIBLE_OVERLAP = 0.3


class Survey:
    """Columns with one row, a cell, for each tile of the sampled waves."""

    def __init__(self, phase: Phase, traffic: Traffic, table: StepTable) -> None:
        self.phase, self.table = phase, table
        arch = phase.program.arch
        typical = phase.script(max(phase.census, key=lambda shape: phase.census[shape] * shape.m * shape.n))
        self.overlap = _tiles_ahead(typical) if phase.tiles_per_block > 1 else 0
        self.tile_ops = sum(min(prod(op.loop_counts), _ITERATIONS_RUN) for op in typical.ops)
        """About how many ops a tile runs, once its long loops have been skipped."""
        self.head_waves, self.tail_waves = max(1, self.overlap), 2 + self.overlap
        waves, wave_weights = _sample_waves(phase, self.head_waves, self.tail_waves)
        schedule = phase.schedule(waves)
        row, self.lane = np.nonzero(schedule.real)
        self.items = Items(*(column[row, self.lane] for column in schedule))
        self.wave, self.weight, self.core = waves[row], wave_weights[row], self.lane % phase.cores
        self.traffic_row = traffic.rows(waves)[row]

        shapes, self.kind = self.items.shapes()
        self.steps = [table[phase.script(shape)] for shape in shapes]
        bytes_by_row = np.array([steps.level_bytes(traffic.table) for steps in self.steps])
        rows = len(traffic.table)
        tiles = np.bincount(self.kind * rows + self.traffic_row, self.weight, len(shapes) * rows)
        self.level_bytes = tiles @ bytes_by_row.reshape(len(tiles), -1)
        """What the whole phase moves through each level."""
        self._far_bytes = bytes_by_row[np.bincount(self.kind).argmax(), :, -1]
        mean_bytes = bytes_by_row.mean(axis=1)
        users = [min(phase.cores, level.shared_by_cores or arch.cores) for level in arch.memory.values()]
        pipe_cycles = [max(steps.pipe_cycles.values()) for steps in self.steps]
        link_cycles = (mean_bytes * users / table.level_rates).max(axis=1)
        # The lesser of the two never hides completely behind the greater.
        self.cost = (np.power(pipe_cycles, 4) + link_cycles**4)[self.kind] ** 0.25
        self.pipe_cycles = np.array(pipe_cycles)[self.kind]
        self.bytes = mean_bytes[self.kind]

    def by_core(self, values: Array) -> Array:
        """Each core's total over the whole phase, from a value for each cell."""
        return np.bincount(self.core, values * self.weight, self.phase.cores)

    @property
    def shares_pipes(self) -> bool:
        pipes = list(self.phase.program.arch.pipes.values())
        return any(pipes[pipe].shared_by_cores > 1 for steps in self.steps for pipe in steps.pipe_cycles)

    def leans_on_memory(self, cells: Array) -> Array:
        """Which of these cells are in waves that take more from main memory than the others."""
        demand = self._far_bytes[self.traffic_row[cells]]
        return np.asarray(demand > demand.mean() * _HEAVY_TRAFFIC)

    def least_cycles(self) -> float:
        """The work of the busiest pipe or level, spread evenly over its copies. No run can take less."""
        phase, arch = self.phase, self.phase.program.arch
        work = np.zeros(len(arch.pipes))
        for shape, count in phase.census.items():
            for pipe, cycles in self.table[phase.script(shape)].pipe_cycles.items():
                work[pipe] += count * cycles
        least = float(max(work / [ceil(phase.cores / pipe.shared_by_cores) for pipe in arch.pipes.values()]))
        for level, size, rate in zip(
            arch.memory.values(), self.level_bytes, self.table.level_rates, strict=True
        ):
            copies = level.copy_of(np.arange(phase.cores), arch.cores).max() + 1
            least = max(least, size * min(1, level.write_slowdown) / rate / copies)
        return least


def _tiles_ahead(script: Script) -> int:
    """How many tiles further on a block may be working than the one that it finishes."""
    loaded = {op.writes.ring for op in script.ops if op.kind == "load" and op.writes}
    ahead = max(
        ((ring.slots - (ring not in loaded)) / uses for ring, uses in script.ring_uses.items() if uses > 0),
        default=0,
    )
    return min(ceil(ahead - _NEGLIGIBLE_OVERLAP), _MAX_END_WAVES)


def _sample_waves(phase: Phase, head: int, tail: int) -> tuple[Array, Array]:
    """The waves to look at, and how many each stands for. Whole chunks keep periodic patterns in balance."""
    length = max(2, MAX_ANALYSED_ITEMS // phase.lanes // _SAMPLE_CHUNKS)
    middle = phase.waves - head - tail
    if middle <= length * _SAMPLE_CHUNKS:
        return np.arange(phase.waves), np.ones(phase.waves)
    centres = (np.arange(_SAMPLE_CHUNKS) + 0.5) * middle / _SAMPLE_CHUNKS
    sampled = (head + (centres - length / 2).astype(np.int64)[:, None] + np.arange(length)).ravel()
    waves = np.concatenate((np.arange(head), sampled, np.arange(head + middle, phase.waves)))
    return waves, np.concatenate((np.ones(head), np.full(len(sampled), middle / len(sampled)), np.ones(tail)))
