"""The vocabulary of a program: tensors, rings of slots, semaphores, ops and loops."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, NamedTuple, NoReturn

from simgemm.numerics.formats import Format
from simgemm.numerics.layout import Layout
from simgemm.program.index import Position
from simgemm.support.errors import SimgemmError

if TYPE_CHECKING:
    from simgemm.program.program import Program

Kind = Literal["load", "move", "mma", "vector", "store"]
Meaning = Literal["data", "slot", "turn"]

AXES = "mnk"

VECTOR_READS = {
    "zero": 0,
    "copy": 1,
    "add": 2,
    "epilogue": 1,
    "scale": 3,
    "rescale": 5,
    "add scaled, separate": 4,
    "add scaled, fused": 4,
    "add scaled, product": 4,
}
"""The functions that a vector op can name, and how many slots each reads. `epilogue` adds C and the bias."""


@dataclass(frozen=True, eq=False)
class Tensor:
    """A matrix in global memory, one for each batch and plane."""

    name: str
    axes: str
    """The problem's axes along its rows and columns: "mk" for A. A "1" is an axis of one element."""
    format: Format
    shape: tuple[int, int]
    layout: Layout
    groups: tuple[int, int] = (1, 1)
    """Steps of the problem that share one row and one column, as for scales."""
    planes: int = 1

    def extent(self, size: tuple[int, int, int]) -> tuple[int, int]:
        """Its rows and columns under an m x n x k box."""
        rows, columns = (
            1 if axis == "1" else -(-size[AXES.index(axis)] // group)
            for axis, group in zip(self.axes, self.groups, strict=True)
        )
        return rows, columns


@dataclass(frozen=True, eq=False)
class Semaphore:
    """A count of signals not yet waited for. Each block has its own."""

    name: str
    initial: int = 0
    meaning: Meaning = "turn"
    """What a wait for it is: for data, for a free slot, or for a turn."""
    pieces: int = 0
    """If set, the waiter trails the signaller piece by piece instead of waiting for its end."""


@dataclass(frozen=True, eq=False)
class Ring:
    """Slots of one buffer, used in turn. `full` and `free` are there for the kernel to wait on and signal."""

    name: str
    holds: Tensor
    buffer: str
    slots: int
    shape: tuple[int, int]
    format: Format
    full: Semaphore
    free: Semaphore
    layout: str = "row"
    reuses: "tuple[Ring, ...]" = ()
    """Rings whose space it takes over once they are done with, so that it adds no space of its own."""

    @property
    def slot_bytes(self) -> int:
        return -(-self.shape[0] * self.shape[1] * self.format.bits // 8)

    def __getitem__(self, use: Position) -> "Slot":
        """The slot of a tile's `use`-th use of this ring. The turn carries over from tile to tile."""
        return Slot(self, use)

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
    row: Position = 0
    column: Position = 0

    def at(self, row: Position = 0, column: Position = 0) -> "Slot":
        return Slot(self.ring, self.use, row, column)


@dataclass(slots=True, eq=False)
class Op:
    """Work for one pipe, over a box of the m x n x k space that is placed relative to the tile."""

    kind: Kind
    pipe: str
    size: tuple[int, int, int]
    origin: tuple[Position, Position, Position]
    reads: tuple[Slot, ...]
    writes: Slot | None
    wait: tuple[Semaphore, ...]
    signal: tuple[Semaphore, ...]
    loop_counts: tuple[int, ...]
    label: str
    tensor: Tensor | None = None
    inside: tuple[int, int, int] = (0, 0, 0)
    """The part of `size` that lies within the tile; the rest is padding."""
    function: str = ""
    """A vector op's function. For an mma, where the sum starts: "zero", "bias" or "" to go on."""
    plane: Position | None = None
    for_next_tile: bool = False
    multicast: int = 1
    served_by: str | None = None
    instruction: tuple[int, int, int] | None = None
    passes: float = 1
    body: "Program | None" = None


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

    count: int
    depth: int
    period: int
    """Iterations after which its timing can repeat: how many are in flight at once."""
    bodies: "dict[str, list[Instruction]]" = field(default_factory=dict)
    pacer: str = ""
    """The agent whose last op marks the end of an iteration."""


Instruction = Op | Wait | Signal | Drain | Spend | Loop


@dataclass(slots=True, eq=False)
class Script:
    """What each agent does for a tile of one shape."""

    agents: dict[str, list[Instruction]]
    ops: list[Op]
    ring_uses: dict[Ring, int]
    """How far the tile turns each ring."""

    def instructions(self) -> Iterator[tuple[Instruction, int]]:
        """Every agent's instructions, each with how often a tile runs it."""

        def walk(agent: str, body: list[Instruction], repeats: int) -> Iterator[tuple[Instruction, int]]:
            for instruction in body:
                if isinstance(instruction, Loop):
                    yield from walk(agent, instruction.bodies[agent], repeats * instruction.count)
                else:
                    yield instruction, repeats

        for agent, body in self.agents.items():
            yield from walk(agent, body, 1)
