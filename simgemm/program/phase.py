"""One phase of a program: its blocks, their rings, and the script for each shape of tile."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic, NamedTuple

import numpy as np

from simgemm.numerics.formats import Array, format_named
from simgemm.operators import OperatorT
from simgemm.program.declarations import Declarations
from simgemm.program.index import Position, repeats
from simgemm.program.ops import Op, Ring, Semaphore
from simgemm.program.script import Script, Shape
from simgemm.program.tile import Tile
from simgemm.program.work import Items, Work, distinct_rows
from simgemm.support.errors import SimgemmError, unknown
from simgemm.support.integers import ceil_div

MAX_RING_SLOTS = 4096


class Schedule(NamedTuple):
    """Columns with a row for each tile, wave by wave: where it runs if all blocks keep step."""

    items: Items
    wave: Array
    lane: Array
    """A lane is one place for a block, and lane l is on core l mod cores."""
    block: Array

    def take(self, rows: Array) -> "Schedule":
        return Schedule(self.items.take(rows), self.wave[rows], self.lane[rows], self.block[rows])


class Chains(NamedTuple):
    """Some tiles as their blocks run them."""

    scripts: list[Script]
    script: Array
    """For each tile, its place in `scripts`."""
    following: Array
    """For each tile, its block's next one, or -1."""
    firsts: Array
    """For each block, its first tile."""


@dataclass(eq=False, repr=False)
class Phase(Generic[OperatorT]):
    """Blocks that each keep their rings and semaphores while they work through their tiles."""

    program: Declarations[OperatorT]
    name: str
    work: Work
    cores: int
    blocks: int
    resident: int
    dynamic: bool
    cluster: int
    looks_ahead: bool
    launches: bool

    def __post_init__(self) -> None:
        self.lanes = min(self.cores * self.resident, self.blocks)
        self.tiles_per_block = ceil_div(self.work.count, self.blocks)
        self.waves = ceil_div(self.blocks, self.lanes) * self.tiles_per_block
        self.rings: list[Ring] = []
        self._issue: Callable[[Tile], None] | None = None
        self._scripts: dict[tuple[Shape, bool, Shape | None], Script] = {}

    def ring(
        self,
        name: str,
        holds: str,
        buffer: str,
        shape: tuple[int, int],
        slots: int = 1,
        *,
        dtype: str | None = None,
        layout: str = "row",
        reuses: Sequence[Ring] = (),
        stays: bool = False,
    ) -> Ring:
        """Reserve slots of rows x columns elements of the tensor `holds`, in its type unless told.

        For a computed tile that is part of no tensor, `holds` is its two axes, and it needs a `dtype`.
        """
        program = self.program
        if holds in program.tensors:
            tensor = program.tensors[holds]
        elif dtype and len(holds) == 2:
            tensor = program.describe(name, holds, dtype)
        else:
            raise unknown("tensor", holds, program.tensors, f"for the ring {name!r}")
        if min(slots, *shape) < 1:
            raise SimgemmError(f"The ring {name!r} has {slots} slots of {shape}; each must be at least 1.")
        if slots > MAX_RING_SLOTS:
            raise SimgemmError(
                f"The ring {name!r} in {buffer} has {slots:,} slots; the limit is {MAX_RING_SLOTS:,}."
            )
        full, free = Semaphore(f"{name} full", 0, "data"), Semaphore(f"{name} free", slots, "slot")
        held = format_named(dtype, f"for the ring {name!r}") if dtype else tensor.format
        ring = Ring(name, tensor, buffer, slots, shape, held, full, free, layout, tuple(reuses), stays)
        self.rings.append(ring)
        if program.watch:
            program.watch(ring)
        return ring

    def each_tile(self, issue: Callable[[Tile], None]) -> None:
        """Give the function that issues one tile's ops. It is called once for each shape of tile."""
        if not callable(issue):
            raise SimgemmError(f"each_tile needs a function that takes a tile, not {issue!r}.")
        self._issue = issue

    @property
    def has_issuer(self) -> bool:
        return self._issue is not None

    def script(self, shape: Shape, first: bool = True, next_shape: Shape | None = None) -> Script:
        key = (shape, first, next_shape) if self.looks_ahead else (shape, True, None)
        if (alike := self._scripts.get((*key[:2], None))) and not alike.knows_next:
            return alike
        if key not in self._scripts:
            if self._issue is None:
                raise SimgemmError(f"The phase {self.name!r} issues nothing: call its each_tile.")
            tile = Tile(*key, self.work, self.program.watch)
            self._issue(tile)
            if not (script := tile.script()).knows_next:
                key = (*key[:2], None)
            self._scripts[key] = script
            if not script.ops:
                raise SimgemmError(f"The phase {self.name!r} issues no op for a tile of {tuple(shape[:3])}.")
        return self._scripts[key]

    def schedule(self, waves: Array, lanes: Array | None = None) -> Schedule:
        """The tiles of these waves, in all lanes or in some."""
        lanes = np.arange(self.lanes) if lanes is None else lanes
        rounds, step = np.divmod(waves[:, None], self.tiles_per_block)
        block = rounds * self.lanes + lanes
        position = step * self.blocks + block
        row, column = np.nonzero((block < self.blocks) & (position < self.work.count))
        found = Schedule(
            self.work.located(position[row, column]), waves[row], lanes[column], block[row, column]
        )
        return found if (real := found.items.real).all() else found.take(real.nonzero()[0])

    def tiles_of_blocks(self, blocks: Sequence[int], most: int | None = None) -> Schedule:
        """The tiles of these blocks, as if each ran no more than `most`."""
        steps = np.arange(min(self.tiles_per_block, most or self.tiles_per_block))
        rounds, lanes = np.divmod(np.array(blocks), self.lanes)
        waves = (np.unique(rounds)[:, None] * self.tiles_per_block + steps).ravel()
        found = self.schedule(waves, np.unique(lanes))
        return found.take(np.isin(found.block, blocks))

    def chain(self, schedule: Schedule) -> Chains:
        """Link each block's tiles in the order given, and find their scripts."""
        shapes, shape = schedule.items.shapes(self.work.open_axes)
        order = np.argsort(schedule.block, kind="stable")
        block = schedule.block[order]
        goes_on = block[1:] == block[:-1]
        following = np.full(len(order), -1)
        following[order[:-1][goes_on]] = order[1:][goes_on]
        firsts = order[np.concatenate(([True], ~goes_on))]
        if not self.looks_ahead:
            return Chains([self.script(each) for each in shapes], shape, following, firsts)
        keys = np.array([shape, np.zeros_like(shape), np.where(following < 0, -1, shape[following])])
        keys[1, firsts] = 1
        samples, script = distinct_rows(keys)
        scripts = [
            self.script(shapes[own], bool(first), None if coming < 0 else shapes[coming])
            for own, first, coming in keys[:, samples].T.tolist()
        ]
        return Chains(scripts, script, following, firsts)

    @cached_property
    def census(self) -> Counter[Shape]:
        return self.work.census()

    @cached_property
    def op_runs(self) -> dict[Op, int]:
        """How often each op of the scripts is issued, over all tiles."""
        scripts = {shape: self.script(shape) for shape in self.census}
        if not any(script.counts_vary for script in scripts.values()):
            return {
                op: tiles * repeats(op.loop_counts, {})
                for shape, tiles in self.census.items()
                for op in scripts[shape].ops
            }
        runs: Counter[Op] = Counter()
        for items in self.work.in_parts():
            shapes, which = items.shapes(self.work.open_axes)
            trips: dict[tuple[Position, ...], Any] = {}
            for number, shape in enumerate(shapes):
                ops, own = self.script(shape).ops, which == number
                totals = {}
                for counts in {op.loop_counts for op in ops}:
                    if counts not in trips:
                        trips[counts] = repeats(counts, items.columns)
                    totals[counts] = int((trips[counts] * own).sum())
                runs.update({op: totals[op.loop_counts] for op in ops})
        return runs

    @cached_property
    def op_count(self) -> int:
        return sum(self.op_runs.values())

    def buffer_bytes(self) -> Counter[str]:
        used: Counter[str] = Counter()
        for ring in self.rings:
            reused = sum(other.slots * other.slot_bytes for other in ring.reuses)
            used[ring.buffer] += max(0, ring.slots * ring.slot_bytes - reused)
        return used

    def check_capacity(self, buffer: str) -> None:
        arch, needed = self.program.arch, self.buffer_bytes()[buffer] * self.resident
        if needed > (capacity := arch.capacity_bytes(buffer)):
            rings = ", ".join(
                f"{ring.slots} x {ring.slot_bytes} for {ring.name}"
                for ring in self.rings
                if ring.buffer == buffer
            )
            raise SimgemmError(
                f"The tile does not fit {buffer}: it needs {needed} bytes ({rings}), and "
                f"{arch.name} has {capacity}. Use a smaller tile or fewer stages."
            )


AnyPhase = Phase[Any]
