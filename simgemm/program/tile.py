"""How a kernel writes down what its agents issue for one tile."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Literal, NamedTuple

from simgemm.program.index import Index, Position, evaluate
from simgemm.program.ops import (
    AXES,
    Drain,
    Instruction,
    Kind,
    Loop,
    Op,
    Ring,
    Script,
    Semaphore,
    Signal,
    Slot,
    Spend,
    Tensor,
    Wait,
)
from simgemm.support.errors import SimgemmError

if TYPE_CHECKING:
    from simgemm.program.program import Program

Span = tuple[Position, int] | None
"""(start, length) along one axis, relative to the tile; None for the tile's whole extent."""
Flags = Semaphore | Iterable[Semaphore]
Watcher = Callable[[object], None]
"""Is shown each part of a program while the kernel's line that adds it is running."""


class Shape(NamedTuple):
    """All that a kernel knows of a tile. Tiles of one shape share one script."""

    m: int
    n: int
    k: int
    variant: int = 0


class Tile:
    """One work item, as the kernel sees it while it issues ops."""

    def __init__(
        self, shape: Shape, first: bool = True, next_shape: Shape | None = None, watch: Watcher | None = None
    ) -> None:
        self._watch = watch
        self.m, self.n, self.k, self.variant = shape
        self.first = first
        self.next = next_shape
        self._agents: dict[str, list[Instruction]] = {}
        self._loops: list[Loop] = []
        self._loop_counts: tuple[int, ...] = ()
        self._ops: list[Op] = []

    def agent(self, name: str = "main") -> "Agent":
        """The scalar unit, warp group or thread of this name."""
        self._agents.setdefault(name, [])
        return Agent(self, name)

    @contextmanager
    def loop(self, count: int, period: int = 1) -> Iterator[Index]:
        """Repeat what is issued inside, for every agent. `period` is how many iterations overlap."""
        if isinstance(count, float):
            raise SimgemmError(f"A loop cannot run {count} times. Give a whole number: divide with //.")
        loop = Loop(max(count, 0), len(self._loops), max(period, 1))
        ops_before = len(self._ops)
        self._loops.append(loop)
        self._loop_counts += (loop.count,)
        yield Index(0, ((loop.depth, 1),))
        self._loops.pop()
        self._loop_counts = self._loop_counts[:-1]
        if not loop.count:
            del self._ops[ops_before:]
            return
        for agent in loop.bodies:
            self._add(agent, loop)
        if self._loops and loop.pacer:
            self._loops[-1].pacer = loop.pacer

    def script(self) -> Script:
        uses: dict[Ring, int] = {}
        for op in self._ops:
            last = [count - 1 for count in op.loop_counts]
            for slot in op.reads:
                uses[slot.ring] = max(uses.get(slot.ring, 0), evaluate(slot.use, last) + 1)
        return Script(self._agents, self._ops, uses)

    def _add(self, agent: str, instruction: Instruction) -> None:
        bodies = self._loops[-1].bodies if self._loops else self._agents
        bodies.setdefault(agent, []).append(instruction)
        if self._watch:
            self._watch(instruction)


class Agent:
    """Issues ops in order. An op's `wait` holds up its pipe; the agent's own `wait` holds up the agent."""

    def __init__(self, tile: Tile, name: str) -> None:
        self._tile = tile
        self._name = name

    def load(
        self,
        pipe: str,
        into: Slot,
        *,
        m: Span = None,
        n: Span = None,
        k: Span = None,
        wait: Flags = (),
        signal: Flags = (),
        source: Tensor | None = None,
        plane: Position | None = None,
        for_next_tile: bool = False,
        multicast: int = 1,
        served_by: str | None = None,
    ) -> None:
        """Copy from global memory. What lies outside the tile arrives as zeros.

        `multicast` cores ask for the same data as one. `served_by` names the level known to hold it.
        """
        tensor = source or _held_by(into)
        shape = self._tile.next if for_next_tile else None
        op = self._issue("load", pipe, f"load {tensor.name}", (m, n, k), (), into, wait, signal, shape)
        op.tensor, op.plane, op.for_next_tile = tensor, plane, for_next_tile
        op.multicast, op.served_by = multicast, served_by

    def move(
        self,
        pipe: str,
        source: Slot,
        into: Slot,
        *,
        m: Span = None,
        n: Span = None,
        k: Span = None,
        wait: Flags = (),
        signal: Flags = (),
    ) -> None:
        """Copy between two slots of the core."""
        self._issue("move", pipe, f"move {_held_by(into).name}", (m, n, k), (source,), into, wait, signal)

    def mma(
        self,
        pipe: str,
        a: Slot,
        b: Slot,
        acc: Slot,
        *,
        m: Span = None,
        n: Span = None,
        k: Span = None,
        wait: Flags = (),
        signal: Flags = (),
        start: Literal["zero", "keep"] | Slot = "keep",
        scales: tuple[Slot, Slot] | None = None,
        instruction: tuple[int, int, int] | None = None,
        body: "Program | None" = None,
    ) -> None:
        """Add A B to the accumulator, starting from zero, from what it holds, or from a bias slot.

        `instruction` is the m x n x k of each instruction in the op; each reads its own operands.
        `body` is the op's instructions one by one, as a program that is simulated to time it.
        """
        if not isinstance(start, Slot) and start not in ("zero", "keep"):
            raise SimgemmError(f"start = {start!r} is not accepted. Give 'zero', 'keep' or a bias slot.")
        reads = (a, b, *(scales or ()), *((start,) if isinstance(start, Slot) else ()))
        op = self._issue("mma", pipe, "mma", (m, n, k), reads, acc, wait, signal)
        op.function = "bias" if isinstance(start, Slot) else "zero" if start == "zero" else ""
        op.instruction, op.body = instruction, body

    def vector(
        self,
        pipe: str,
        function: str,
        reads: Iterable[Slot],
        into: Slot,
        *,
        m: Span = None,
        n: Span = None,
        k: Span = None,
        wait: Flags = (),
        signal: Flags = (),
        passes: float = 1,
    ) -> None:
        """Apply an element-wise function, which takes `passes` operations for each element."""
        op = self._issue("vector", pipe, function, (m, n, k), tuple(reads), into, wait, signal)
        op.function, op.passes = function, passes

    def store(
        self,
        pipe: str,
        source: Slot,
        *,
        m: Span = None,
        n: Span = None,
        k: Span = None,
        wait: Flags = (),
        signal: Flags = (),
        target: Tensor | None = None,
        served_by: str | None = None,
    ) -> None:
        """Convert to the target's type and copy to global memory. What lies outside the tile is dropped."""
        tensor = target or _held_by(source)
        op = self._issue("store", pipe, f"store {tensor.name}", (m, n, k), (source,), None, wait, signal)
        op.tensor, op.served_by = tensor, served_by

    def wait(self, *semaphores: Semaphore) -> None:
        for semaphore in semaphores:
            self._tile._add(self._name, Wait(semaphore))

    def signal(self, *semaphores: Semaphore) -> None:
        for semaphore in semaphores:
            self._tile._add(self._name, Signal(semaphore))

    def drain(self, pipe: str, pending: int = 0) -> None:
        """Wait until at most `pending` of this agent's ops on the pipe are unfinished."""
        self._tile._add(self._name, Drain(pipe, pending))

    def spend(self, cycles: float) -> None:
        """Run instructions of the agent's own, such as address arithmetic."""
        if cycles < 0:
            raise SimgemmError(f"An agent cannot spend {cycles} cycles.")
        if cycles:
            self._tile._add(self._name, Spend(cycles))

    def _issue(
        self,
        kind: Kind,
        pipe: str,
        label: str,
        spans: tuple[Span, Span, Span],
        reads: tuple[Slot, ...],
        writes: Slot | None,
        wait: Flags,
        signal: Flags,
        shape: Shape | None = None,
    ) -> Op:
        tile = self._tile
        extents = shape or tile
        m0, m, inside_m = _place(spans[0], extents.m)
        n0, n, inside_n = _place(spans[1], extents.n)
        k0, k, inside_k = _place(spans[2], extents.k)
        if min(m, n, k) < 1:
            raise SimgemmError(f"The op {label!r} is {m} x {n} x {k}; each of {AXES} must be at least 1.")
        counts = tile._loop_counts
        waits = (wait,) if isinstance(wait, Semaphore) else tuple(wait)
        signals = (signal,) if isinstance(signal, Semaphore) else tuple(signal)
        op = Op(kind, pipe, (m, n, k), (m0, n0, k0), reads, writes, waits, signals, counts, label)
        op.inside = (inside_m, inside_n, inside_k)
        tile._ops.append(op)
        tile._add(self._name, op)
        if tile._loops:
            tile._loops[-1].pacer = self._name
        return op


def check_slot(slot: object) -> None:
    if not isinstance(slot, Slot):
        given = f"the whole ring {slot.name!r}" if isinstance(slot, Ring) else repr(slot)
        raise SimgemmError(f"An op needs a slot, such as ring[0] or ring[step], not {given}.")


def _held_by(slot: Slot) -> Tensor:
    check_slot(slot)
    return slot.ring.holds


def _place(span: Span, extent: int) -> tuple[Position, int, int]:
    """A span's start and length, and how much of it is inside the tile at the loop's first iteration."""
    if span is None:
        return 0, extent, extent
    try:
        start, length = span
    except (TypeError, ValueError):
        raise SimgemmError(
            "An op's m, n and k are each a pair (start, length), such as k=(64, 32)."
        ) from None
    first = start.constant if isinstance(start, Index) else start
    return start, length, max(0, min(first + length, extent) - max(first, 0))
