"""The vocabulary of a script: rings of slots, semaphores, ops and loops."""

from dataclasses import dataclass, field, replace
from math import prod
from typing import Literal, NamedTuple, NoReturn, get_args

from simgemm.numerics.formats import Format
from simgemm.operators.operator import AXES
from simgemm.program.functions import Function
from simgemm.program.index import Index, Position
from simgemm.program.tensors import Box, Region, Tensor, extent_of
from simgemm.support.errors import SimgemmError, unknown

Kind = Literal["load", "move", "mma", "vector", "store"]
Meaning = Literal["data", "slot", "turn", "peer"]
Scope = Literal["block", "cluster", "grid"]

SCOPES = get_args(Scope)
_new_tuple = tuple.__new__
"""Twice as quick as a named tuple's own constructor, for the slots that every op makes."""


@dataclass(frozen=True, eq=False)
class Semaphore:
    """A count of signals not yet waited for."""

    name: str
    initial: int = 0
    meaning: Meaning = "turn"
    """What a wait for it is: for data, for a free slot, for a turn, or for another block."""
    pieces: int = 0
    """If set, an op that waits for it trails the signaller piece by piece instead of waiting for its end."""
    scope: Scope = "block"
    """Who shares one count."""
    barrier: bool = False
    """Each block of the scope has its own count instead, which gains one when all have signalled again."""
    latency_cycles: float = 0
    """From a signal until a waiter can see it."""
    family: "Semaphore | None" = None
    index: Position = 0

    def __post_init__(self) -> None:
        if self.scope not in SCOPES:
            raise unknown("scope", self.scope, SCOPES, f"of the semaphore {self.name!r}")
        if self.initial < 0 or self.latency_cycles < 0:
            raise SimgemmError(f"The semaphore {self.name!r} cannot have a negative count or latency.")
        if self.pieces and self.scope != "block":
            raise SimgemmError(f"Only ops of one block can trail each other, so {self.name!r} has no scope.")

    def __getitem__(self, index: Position) -> "Semaphore":
        """One of many alike, such as one for each output tile."""
        if self.scope != "grid" or self.barrier or (isinstance(index, Index) and index.depths):
            raise SimgemmError(
                f"{self.name!r} cannot be indexed so. That takes scope='grid', no barrier, and a whole "
                "number or a tile's column as the index."
            )
        return replace(self, family=self.root, index=index)

    @property
    def root(self) -> "Semaphore":
        return self.family or self


@dataclass(frozen=True, eq=False)
class Ring:
    """Slots of one buffer, used in turn. `full` and `free` are there for the kernel to wait on and signal."""

    name: str
    holds: Tensor
    """What its slots are parts of. A computed tile is part of a tensor that is never in global memory."""
    buffer: str
    slots: int
    shape: tuple[int, int]
    format: Format
    full: Semaphore
    free: Semaphore
    layout: str = "row"
    reuses: "tuple[Ring, ...]" = ()
    """Rings whose space it takes over once they are done with, so that it adds no space of its own."""
    stays: bool = False
    """Whether every tile counts its slots from 0, so that one finds what another left there."""

    @property
    def slot_bytes(self) -> int:
        return -(-self.shape[0] * self.shape[1] * self.format.bits // 8)

    def __getitem__(self, use: Position) -> "Slot":
        """The slot of a tile's `use`-th use of this ring. The turn carries over from tile to tile."""
        return _new_tuple(Slot, (self, use, 0, 0, self.holds.axes))

    def __iter__(self) -> NoReturn:
        # Python would otherwise count up through `__getitem__` for ever.
        raise SimgemmError(
            f"The ring {self.name!r} is not a list. Give a slot, ring[use], or a semaphore: ring.full or "
            "ring.free."
        )


class Slot(NamedTuple):
    """A slot of a ring, from a given row and column on."""

    ring: Ring
    use: Position
    row: Position
    column: Position
    axes: str

    def at(self, row: Position = 0, column: Position = 0) -> "Slot":
        return _new_tuple(Slot, (self.ring, self.use, row, column, self.axes))

    def along(self, axes: str) -> "Slot":
        """The same data with other names for its rows and columns, as when keys serve as values."""
        return self._replace(axes=axes)

    def extent(self, size: Box) -> tuple[int, int]:
        return extent_of(self.axes, self.ring.holds.groups, size)


@dataclass(slots=True, eq=False)
class Op:
    """Work for one pipe, over a box of the operator's axes that is placed relative to the tile."""

    kind: Kind
    pipe: str
    size: Box
    origin: tuple[Position, ...]
    inside: Box
    """The part of `size` that lies within the tile; the rest is padding."""
    reads: tuple[Slot, ...]
    writes: Slot | None
    wait: tuple[Semaphore, ...]
    signal: tuple[Semaphore, ...]
    loop_counts: tuple[Position, ...]
    label: str
    region: Region | None = None
    function: Function | None = None
    passes: float = 1
    start: Literal["keep", "zero", "bias"] = "keep"
    """What an mma adds its products to."""
    instruction: tuple[int, int, int] | None = None
    cycles: float | None = None
    adds: bool = False
    """Whether a store adds to what is there, atomically."""
    for_next_tile: bool = False
    multicast: int = 1
    served_by: str | None = None
    thread_bytes: int | None = None

    @property
    def tensor(self) -> Tensor | None:
        return self.region.tensor if self.region else None

    @property
    def product_axes(self) -> str:
        """Of an mma: along the rows and the columns of its result, and the one that it sums over."""
        assert self.writes is not None
        return self.writes.axes + self.reads[0].axes.replace(self.writes.axes[0], "")

    def product_size(self, box: Box) -> tuple[int, int, int]:
        rows, columns, depth = (box[AXES.index(axis)] for axis in self.product_axes)
        return rows, columns, depth

    @property
    def macs(self) -> int:
        return prod(self.product_size(self.size))


@dataclass(slots=True)
class Wait:
    semaphore: Semaphore


@dataclass(slots=True)
class Signal:
    semaphore: Semaphore


@dataclass(slots=True)
class Drain:
    """The agent waits until at most `pending` of its ops on a pipe are unfinished."""

    pipe: str
    pending: int


@dataclass(slots=True)
class Spend:
    """The agent's own instructions."""

    cycles: float


@dataclass(slots=True, eq=False)
class Loop:
    """One loop, which each of several agents walks at its own pace."""

    count: Position
    bodies: "dict[str, list[Instruction]]" = field(default_factory=dict)


Instruction = Op | Wait | Signal | Drain | Spend | Loop
