"""One phase of a program: its blocks, their rings, and the script for each shape of tile."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import TYPE_CHECKING

import numpy as np

from simgemm.numerics.formats import Array, format_named
from simgemm.program.ops import Ring, Script, Semaphore
from simgemm.program.tile import Shape, Tile
from simgemm.program.work import Items, Work
from simgemm.support.errors import SimgemmError, unknown
from simgemm.support.integers import ceil_div

if TYPE_CHECKING:
    from simgemm.program.program import Program

MAX_RING_SLOTS = 4096


@dataclass(eq=False, repr=False)
class Phase:
    """Blocks that each keep their rings and semaphores while they work through their tiles."""

    program: "Program"
    name: str
    work: Work
    cores: int
    blocks: int
    resident: int
    dynamic: bool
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
    ) -> Ring:
        """Reserve slots of rows x columns elements of the tensor `holds`, in its type unless told."""
        if holds not in self.program.tensors:
            raise unknown("tensor", holds, self.program.tensors, f"for the ring {name!r}")
        if min(slots, *shape) < 1:
            raise SimgemmError(f"The ring {name!r} has {slots} slots of {shape}; each must be at least 1.")
        if slots > MAX_RING_SLOTS:
            raise SimgemmError(
                f"The ring {name!r} in {buffer} has {slots:,} slots; the limit is {MAX_RING_SLOTS:,}."
            )
        tensor = self.program.tensors[holds]
        full, free = Semaphore(f"{name} full", 0, "data"), Semaphore(f"{name} free", slots, "slot")
        held = format_named(dtype, f"for the ring {name!r}") if dtype else tensor.format
        self.rings.append(Ring(name, tensor, buffer, slots, shape, held, full, free, layout, tuple(reuses)))
        if self.program.watch:
            self.program.watch(self.rings[-1])
        return self.rings[-1]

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
        if key not in self._scripts:
            if self._issue is None:
                raise SimgemmError(f"The phase {self.name!r} issues nothing: call its each_tile.")
            tile = Tile(*key, self.program.watch)
            self._issue(tile)
            self._scripts[key] = tile.script()
            if not self._scripts[key].ops:
                raise SimgemmError(f"The phase {self.name!r} issues no op for a tile of {tuple(shape[:3])}.")
        return self._scripts[key]

    def scripts_of_block(self, shapes: Sequence[Shape]) -> list[Script]:
        """The scripts of a block that runs tiles of these shapes."""
        following: list[Shape | None] = [*shapes[1:], None]
        return [self.script(shape, at == 0, following[at]) for at, shape in enumerate(shapes)]

    def first_tiles(self, block: int, most: int | None = None) -> tuple[Items, list[Script]]:
        """A block's tiles and their scripts, as if it ran no more than `most`."""
        items = self.work.locate(np.array(range(block, self.work.count, self.blocks)[:most]))
        items = items.take(np.flatnonzero(items.real))
        shapes = map(Shape, items.m.tolist(), items.n.tolist(), items.k.tolist(), items.variant.tolist())
        return items, self.scripts_of_block(list(shapes))

    def schedule(self, waves: Array) -> Items:
        """The items that each lane runs in these waves, if all keep step: arrays of waves x lanes.

        A lane is one place for a block, and lane l is on core l mod cores.
        """
        rounds, step = np.divmod(waves[:, None], self.tiles_per_block)
        block = rounds * self.lanes + np.arange(self.lanes)
        position = step * self.blocks + block
        exists = (block < self.blocks) & (position < self.work.count)
        items = self.work.locate(np.where(exists, position, 0).ravel())
        items = Items(*(column.reshape(position.shape) for column in items))
        return items._replace(m=np.where(exists & items.real, items.m, 0))

    @cached_property
    def census(self) -> Counter[Shape]:
        return self.work.census()

    @cached_property
    def op_count(self) -> int:
        return sum(
            tiles * sum(prod(op.loop_counts) for op in self.script(shape).ops)
            for shape, tiles in self.census.items()
        )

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
