"""A whole program: its tensors, and its phases of blocks with their rings."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import cached_property
from math import prod

import numpy as np

from simgemm.arch import Arch
from simgemm.errors import SimgemmError, unknown
from simgemm.integers import ceil_div
from simgemm.layout import Layout, matrix_layout
from simgemm.numerics.formats import FORMATS, Array, format_named
from simgemm.problem import Problem
from simgemm.program.ops import AXES, Ring, Script, Semaphore, Tensor
from simgemm.program.tile import Shape, Tile, Watcher
from simgemm.program.work import Items, Work

MAX_WORK_ITEMS = 1 << 44


class Program:
    """Phases that run one after another over the problem's tensors: a, b, c, d, bias, scale_a, scale_b."""

    def __init__(self, problem: Problem, arch: Arch) -> None:
        self.problem, self.arch = problem, arch
        self.phases: list[Phase] = []
        self.watch: Watcher | None = None
        self.tensors: dict[str, Tensor] = {}
        self.tensor("a", "mk", problem.dtype, problem.layout_a)
        self.tensor("b", "kn", problem.dtype_b, problem.layout_b)
        self.tensor("d", "mn", problem.out_dtype, problem.layout_c)
        if problem.beta:
            self.tensor("c", "mn", problem.c_dtype, problem.layout_c)
        if problem.has_bias:
            self.tensor("bias", "1n", problem.acc_dtype)
        if block := FORMATS[problem.dtype].block:
            self.tensor("scale_a", "mk", "e8m0", problem.layout_a, groups=(1, block))
            self.tensor("scale_b", "kn", "e8m0", problem.layout_b, groups=(block, 1))
        elif problem.scale_group_k:
            rows, columns = problem.scale_group_m or 1, problem.scale_group_n or 1
            self.tensor("scale_a", "mk", "f32", "column", groups=(rows, problem.scale_group_k))
            self.tensor("scale_b", "kn", "f32", "row", groups=(problem.scale_group_k, columns))

    def tensor(
        self,
        name: str,
        axes: str,
        dtype: str,
        layout: str | Layout = "row",
        *,
        groups: tuple[int, int] = (1, 1),
        planes: int = 1,
    ) -> Tensor:
        """Declare a global workspace, or say again how one of the problem's tensors is stored."""
        sizes = {"1": 1} | {axis: getattr(self.problem, axis) for axis in AXES}
        rows, columns = (ceil_div(sizes[axis], group) for axis, group in zip(axes, groups, strict=True))
        if isinstance(layout, str):
            layout = matrix_layout(layout, rows, columns, FORMATS[dtype].bits)
        self.tensors[name] = Tensor(name, axes, FORMATS[dtype], (rows, columns), layout, groups, planes)
        return self.tensors[name]

    def phase(
        self,
        name: str,
        work: Work,
        *,
        cores: int | None = None,
        blocks: int | None = None,
        resident: int = 1,
        dynamic: bool = False,
        looks_ahead: bool = False,
        launches: bool = False,
    ) -> "Phase":
        """Add a phase, which starts when the one before has ended on every core.

        Block b runs items b, b + blocks, ...; by default there is one block for each place, and a core
        has `resident` places. A `dynamic` block goes to whichever core has room, otherwise to core
        b mod cores. With `looks_ahead` a tile knows whether it is its block's first, and what comes next.
        A phase that `launches` pays for a launch of its own, as the first always does.
        """
        cores = self.arch.cores if cores is None else cores
        blocks = cores * resident if blocks is None else blocks
        if not 0 < cores <= self.arch.cores or min(blocks, resident, work.count) < 1:
            raise SimgemmError(
                f"The phase {name!r} has {work.count} tiles in {blocks} blocks on {cores} cores, {resident} "
                f"at a time. Each must be at least 1, and {self.arch.name} has {self.arch.cores} cores."
            )
        if work.count > MAX_WORK_ITEMS:
            raise SimgemmError(f"The case has {work.count:,} tiles; the limit is {MAX_WORK_ITEMS:,}.")
        blocks = min(blocks, work.count)
        launches = launches or not self.phases
        phase = Phase(self, name, work, min(cores, blocks), blocks, resident, dynamic, looks_ahead, launches)
        self.phases.append(phase)
        if self.watch:
            self.watch(phase)
        return phase

    @property
    def op_count(self) -> int:
        return sum(phase.op_count for phase in self.phases)

    def buffer_bytes(self) -> dict[str, int]:
        """The most that one block takes of each buffer."""
        most: Counter[str] = Counter()
        for phase in self.phases:
            most |= phase.buffer_bytes()
        return dict(most)

    def check_capacity(self) -> None:
        for phase in self.phases:
            for buffer in phase.buffer_bytes():
                phase.check_capacity(buffer)


class Phase:
    """Blocks that each keep their rings and semaphores while they work through their tiles."""

    def __init__(
        self,
        program: Program,
        name: str,
        work: Work,
        cores: int,
        blocks: int,
        resident: int,
        dynamic: bool,
        looks_ahead: bool,
        launches: bool,
    ) -> None:
        self.program, self.name, self.work, self.cores, self.blocks = program, name, work, cores, blocks
        self.resident, self.dynamic, self.looks_ahead, self.launches = (
            resident,
            dynamic,
            looks_ahead,
            launches,
        )
        self.lanes = min(cores * resident, blocks)
        self.tiles_per_block = ceil_div(work.count, blocks)
        self.waves = ceil_div(blocks, self.lanes) * self.tiles_per_block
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
