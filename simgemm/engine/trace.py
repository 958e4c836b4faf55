"""What happened in a run: columns with one row for each op, in the order of issue. Times are in cycles."""

from collections import Counter
from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from simgemm.engine.lowered import FIRST_SEMAPHORE, ROW, TIMES, rescale
from simgemm.engine.plan import Plan
from simgemm.engine.prices import price_of
from simgemm.engine.scripts import Template
from simgemm.engine.survey import Survey
from simgemm.engine.traffic import Traffic
from simgemm.engine.wave_samples import Repeat
from simgemm.numerics.formats import Array
from simgemm.operators.operator import AXES
from simgemm.program import AnyProgram, Items, Op, Ring, Script, Semaphore
from simgemm.program.index import Columns, evaluate, trips

_REASONS = ("its block to start", "the pipe", "room in the queue", "the agent's earlier ops")


class PhaseRun(NamedTuple):
    plan: Plan
    rows: Array
    core_of_tile: Array
    end: float
    repeat: Repeat | None
    replayed: Survey
    traffic: Traffic

    @property
    def full_end(self) -> float:
        """With the waves that a fold left out."""
        return self.end + (self.repeat.extra_cycles if self.repeat else 0)


@dataclass
class Tiles:
    """Columns with one row for each simulated tile. A block's tiles are in the order that it ran them."""

    items: Items
    scripts: list[Script]
    script: Array
    phase: Array
    block: Array
    following: Array
    """Its block's next tile, or -1."""
    core: Array
    core_weight: Array
    """How many cores its core stands for: 1 unless the run was folded."""


class SlotUses(NamedTuple):
    """Columns with one row for each time that an op reads or writes a slot, in the order of the ops."""

    op: Array
    ring: Array
    """An index into `Trace.rings`."""
    slot: Array
    writes: Array


class Trace:
    issue: Array
    start: Array
    release: Array
    """When its pipe and the memory had done their work; only latency remains."""
    end: Array
    template: Array
    tile: Array
    iteration: Array
    """Its loop counters as one number, the innermost counting fastest."""
    waited_for: Array
    """The op that it last waited for, or -1."""
    reason: Array
    limit: Array

    def __init__(
        self, program: AnyProgram, may_fold: bool, launch_cycles: float, runs: list[PhaseRun]
    ) -> None:
        self.program, self.launch_cycles = program, launch_cycles
        self.may_fold = may_fold
        self.folded = any(run.repeat or run.plan.cores.weight.max() > 1 for run in runs)
        """Whether any core or wave was left out."""
        self.clock_share = 1.0
        """The clock during the run, over the nominal one in whose cycles the times are given."""
        self.capped_clock_mhz: float | None = None
        """What the governor set, if the power cap made it lower that."""
        self.cycles = runs[-1].end
        """The end of the last op simulated."""
        self.repeats = [run.repeat for run in runs if run.repeat]
        self.semaphores: list[Semaphore] = []
        ops = tiles = templates = 0
        for before, run in zip([None, *runs], runs, strict=False):
            if before:
                self._renumber(run.rows, before.rows, ops, tiles, templates)
            ops, tiles = ops + len(run.rows), tiles + len(run.core_of_tile)
            templates += len(run.plan.tiles.table.flat.ops)
            self.semaphores += run.plan.tiles.table.semaphores
        # As bytes, since numpy would copy records field by field.
        parts = [run.rows.view(np.uint8) for run in runs]
        self.rows = (np.concatenate(parts) if runs[1:] else parts[0]).view(ROW)
        self._runs = [run._replace(rows=self.rows[:0]) for run in runs]
        for name in Trace.__annotations__:
            setattr(self, name, self.rows[name])

    def _renumber(self, rows: Array, before: Array, ops: int, tiles: int, templates: int) -> None:
        """Number a phase's rows on from the earlier ones. Its first ops waited for the last of those."""
        last_op = ops - len(before) + int(before["end"].argmax())
        rows["waited_for"] = np.where(rows["waited_for"] < 0, last_op, rows["waited_for"] + ops)
        rows["template"] += templates
        rows["tile"] += tiles
        rows["reason"][rows["reason"] >= FIRST_SEMAPHORE] += len(self.semaphores)

    def slow_clock(self, share: float) -> None:
        """Stretch all time after the launch."""

        factor, offset = 1 / share, self.launch_cycles * (1 - 1 / share)
        self.clock_share, self.cycles = self.clock_share * share, self.cycles * factor + offset
        self.repeats = [
            Repeat(begin * factor + offset, end * factor + offset, extra * factor)
            for begin, end, extra in self.repeats
        ]
        rescale(self.rows, factor, offset)

    def __len__(self) -> int:
        return len(self.end)

    @property
    def total_cycles(self) -> float:
        """With the waves that a fold left out."""
        return self.cycles + sum(repeat.extra_cycles for repeat in self.repeats)

    @property
    def time_us(self) -> float:
        return self.total_cycles / self.program.arch.clock_mhz

    @property
    def clock_mhz(self) -> float:
        return self.program.arch.clock_mhz * self.clock_share

    @property
    def weighted(self) -> "Trace":
        """For adding up time: a copy in which each sampled stretch counts for all that it stands for."""
        # A trace that kept itself would outlive its result, until the collector of cycles came.
        return self._stretched if self.repeats else self

    @cached_property
    def _stretched(self) -> "Trace":
        weighted = copy(self)
        weighted.repeats, weighted.cycles = [], self.total_cycles
        for name in TIMES:
            times = getattr(self, name)
            extra = sum(np.interp(times, (begin, end), (0, more)) for begin, end, more in self.repeats)
            setattr(weighted, name, times + extra)
        return weighted

    @cached_property
    def templates(self) -> list[Template]:
        return [template for run in self._runs for template in run.plan.tiles.table.templates]

    @cached_property
    def tiles(self) -> Tiles:
        parts = []
        scripts: list[Script] = []
        tiles = blocks = 0
        for number, run in enumerate(self._runs):
            survey, cores = run.plan.tiles, run.plan.cores
            following = survey.chains.following
            parts.append(
                (
                    survey.chains.script + len(scripts),
                    np.full(len(survey), number, np.int8),
                    np.unique(survey.schedule.block, return_inverse=True)[1] + blocks,
                    np.where(following < 0, following, following + tiles),
                    cores.number[run.core_of_tile].astype(np.int16),
                    cores.weight[run.core_of_tile],
                )
            )
            scripts += survey.chains.scripts
            tiles, blocks = tiles + len(survey), blocks + len(survey.chains.firsts)
        tables = [run.plan.tiles.schedule.items for run in self._runs]
        columns = {
            name: np.concatenate([table.columns.get(name, 0 * table.m) for table in tables])
            for name in dict.fromkeys(name for table in tables for name in table.columns)
        }
        return Tiles(Items(**columns), scripts, *map(np.concatenate, zip(*parts, strict=True)))

    @cached_property
    def level_bytes(self) -> list[float]:
        """Through each memory level, nearest first, over the whole chip."""
        levels = np.zeros(len(self.program.arch.memory))
        for *_, replayed, traffic in self._runs:
            phase, wave = replayed.phase, replayed.schedule.wave
            moved = replayed.link_bytes(traffic.for_streams(len(replayed.table.streams)), wave)
            levels += moved.sum(axis=1)
            if len(traffic.table) < phase.waves:
                # Later waves move as much for each op as the later half of those replayed.
                ops, settled = replayed.ops, wave >= len(traffic.table) // 2
                levels += (
                    moved[:, settled].sum(axis=1) * (phase.op_count - ops.sum()) / max(ops[settled].sum(), 1)
                )
        return list(levels.tolist())

    @cached_property
    def bytes_moved(self) -> dict[str, float]:
        """Through each memory level and into each buffer, over the whole chip."""
        arch = self.program.arch
        buffers: Counter[str] = Counter()
        for phase in self.program.phases:
            for op, runs in phase.op_runs.items():
                if op.writes and op.kind in ("load", "move"):
                    buffers[op.writes.ring.buffer] += int(runs * price_of(op, arch).bytes)
        return dict(reversed(list(zip(arch.memory, self.level_bytes, strict=True)))) | dict(buffers)

    @property
    def pipe_names(self) -> list[str]:
        return list(self.program.arch.pipes)

    @cached_property
    def pipe(self) -> Array:
        """Each op's index into `pipe_names`."""
        names = self.pipe_names
        return np.array([names.index(each.op.pipe) for each in self.templates], np.int8)[self.template]

    @cached_property
    def core(self) -> Array:
        return np.asarray(self.tiles.core[self.tile])

    @property
    def bytes(self) -> Array:
        return np.array([template.price.bytes for template in self.templates])[self.template]

    @property
    def busy_until(self) -> Array:
        """When each op stops counting as work of its pipe."""
        counts_latency = np.array([pipe.counts_latency for pipe in self.program.arch.pipes.values()])
        return np.where(counts_latency[self.pipe], self.end, self.release)

    def op(self, row: int) -> Op:
        return self.templates[int(self.template[row])].op

    def reason_name(self, reason: int) -> str:
        """What was waited for, to follow the words "waited for"."""
        return (
            _REASONS[reason] if reason < FIRST_SEMAPHORE else self.semaphores[reason - FIRST_SEMAPHORE].name
        )

    def origin(self, row: int) -> tuple[int, ...]:
        """Where an op's box starts along each of the operator's axes."""
        op, tile = self.op(row), int(self.tile[row])
        columns = self.tiles.items.row(tile)
        corner = self.tiles.items.row(self.tiles.following[tile]) if op.for_next_tile else columns
        return tuple(map(int, _origin(op, int(self.iteration[row]), columns, corner)))

    def origins(self, rows: Array) -> Array:
        """The same for many ops: rows x axes."""
        origins, items = np.zeros((len(rows), len(AXES)), np.int64), self.tiles.items
        for op, places in self._by_op(rows):
            tile = self.tile[rows[places]]
            corner = _Gathered(items, self.tiles.following[tile] if op.for_next_tile else tile)
            along = _origin(op, self.iteration[rows[places]], _Gathered(items, tile), corner)
            origins[places] = np.column_stack(along)
        return origins

    @cached_property
    def rings(self) -> list[Ring]:
        return [ring for phase in self.program.phases for ring in phase.rings]

    @cached_property
    def slot_uses(self) -> SlotUses:
        return self.slot_uses_of(np.arange(len(self)))

    def slot_uses_of(self, chosen: Array) -> SlotUses:
        turned, none = self._turns_before, np.zeros(0, np.int64)
        parts = [(none, none, none, none > 0)]
        for op, places in self._by_op(chosen):
            rows = chosen[places]
            columns = _Gathered(self.tiles.items, tile := self.tile[rows])
            counters = _counters(op, self.iteration[rows], columns)
            for place, slot in enumerate((*op.reads, op.writes)):
                if slot is not None:
                    ring, writes = self.rings.index(slot.ring), place == len(op.reads)
                    number = (turned[ring, tile] + evaluate(slot.use, counters, columns)) % slot.ring.slots
                    parts.append((rows, np.full(len(rows), ring), number, np.full(len(rows), writes)))
        uses = [np.concatenate(column) for column in zip(*parts, strict=True)]
        by_op = np.argsort(uses[0], kind="stable")
        return SlotUses(*(column[by_op] for column in uses))

    def _by_op(self, rows: Array) -> Iterator[tuple[Op, Array]]:
        """Each op of the scripts that is among these rows, with its places among them."""
        order = np.argsort(templates := self.template[rows], kind="stable")
        bounds = np.searchsorted(templates[order], np.arange(len(self.templates) + 1))
        for number in np.flatnonzero(np.diff(bounds)):
            yield self.templates[number].op, order[bounds[number] : bounds[number + 1]]

    @cached_property
    def _turns_before(self) -> Array:
        """rings x tiles: how far each tile's block had turned the ring before it."""
        tiles = self.tiles
        uses = np.zeros((len(self.rings), len(tiles.script)), np.int64)
        for number, script in enumerate(tiles.scripts):
            own = np.flatnonzero(tiles.script == number)
            for ring, turns in script.ring_uses(_Gathered(tiles.items, own)).items():
                uses[self.rings.index(ring), own] = turns
        order = np.argsort(tiles.block, kind="stable")
        before, blocks = np.cumsum(uses[:, order], axis=1) - uses[:, order], tiles.block[order]
        uses[:, order] = before - before[:, np.searchsorted(blocks, blocks)]
        return uses


class _Gathered(dict[str, Array]):
    """Some tiles' columns, each gathered only if it is asked for."""

    def __init__(self, items: Items, rows: Array) -> None:
        self._items, self._rows = items, rows

    def __missing__(self, name: str) -> Array:
        return self.setdefault(name, self._items.columns[name][self._rows])


def _origin(op: Op, iteration: Any, columns: Columns, corner: Columns) -> list[Any]:
    counters = _counters(op, iteration, columns)
    return [
        corner[f"{axis}0"] + evaluate(offset, counters, columns)
        for axis, offset in zip(AXES, op.origin, strict=True)
    ]


def _counters(op: Op, iteration: Any, columns: Columns) -> list[Any]:
    counters = []
    for count in reversed(op.loop_counts):
        iteration, counter = divmod(iteration, trips(count, columns))
        counters.append(counter)
    return counters[::-1]
