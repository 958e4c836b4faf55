"""The ops, waits and signals that an agent can issue."""

from collections.abc import Callable, Iterable
from typing import Literal

from simgemm.operators.operator import AXES
from simgemm.program.functions import Function, function_named
from simgemm.program.index import Index, Position
from simgemm.program.ops import Drain, Instruction, Kind, Loop, Op, Ring, Semaphore, Signal, Slot, Spend, Wait
from simgemm.program.script import OPEN, Shape
from simgemm.program.tensors import Gather, Region, Tensor
from simgemm.support.errors import SimgemmError

Span = tuple[Position, int] | None
"""(start, length) along one axis, relative to the tile; None for the tile's whole extent."""
Flags = Semaphore | Iterable[Semaphore]
Watcher = Callable[[object], None]
"""Is shown each part of a program while the kernel's line that adds it is running."""


class Draft:
    """A script while it is being written."""

    def __init__(self, shape: Shape, next_shape: Shape | None, watch: Watcher | None) -> None:
        self.shape, self.next_shape, self._watch = shape, next_shape, watch
        self.knows_next = False
        self.agents: dict[str, list[Instruction]] = {}
        self.ops: list[Op] = []
        self.loops: list[Loop] = []
        self.loop_counts: tuple[Position, ...] = ()

    def add(self, agent: str, instruction: Instruction) -> None:
        bodies = self.loops[-1].bodies if self.loops else self.agents
        bodies.setdefault(agent, []).append(instruction)
        if self._watch:
            self._watch(instruction)


class Agent:
    """Issues ops in order. An op's `wait` holds up its pipe; the agent's own `wait` holds up the agent."""

    def __init__(self, draft: Draft, name: str) -> None:
        self._draft = draft
        self._name = name

    def load(
        self,
        pipe: str,
        into: Slot,
        *,
        m: Span = None,
        n: Span = None,
        k: Span = None,
        v: Span = None,
        wait: Flags = (),
        signal: Flags = (),
        source: Tensor | None = None,
        plane: Position | None = None,
        gather: Gather | None = None,
        for_next_tile: bool = False,
        multicast: int = 1,
        served_by: str | None = None,
        thread_bytes: int | None = None,
    ) -> None:
        """Copy from global memory. What lies outside the tile arrives as zeros.

        With `multicast`, so many blocks of the cluster load this region. Each fetches its part into the
        slots of all. `served_by` names the level known to hold it. With `thread_bytes`, threads copy it,
        each so many bytes at a time, and ask for nothing past the matrix's edge.
        """
        tensor = source or _held_by(into)
        self._draft.knows_next |= for_next_tile
        shape = self._draft.next_shape if for_next_tile else None
        op = self._op("load", pipe, f"load {tensor.name}", (m, n, k, v), (), into, wait, signal, shape)
        op.region = Region(tensor, op.origin, op.size, plane, gather)
        op.for_next_tile, op.multicast, op.served_by = for_next_tile, multicast, served_by
        op.thread_bytes = thread_bytes
        self._issue(op)

    def move(
        self,
        pipe: str,
        source: Slot,
        into: Slot,
        *,
        m: Span = None,
        n: Span = None,
        k: Span = None,
        v: Span = None,
        wait: Flags = (),
        signal: Flags = (),
    ) -> None:
        """Copy between two slots of the core."""
        label = f"move {_held_by(into).name}"
        self._issue(self._op("move", pipe, label, (m, n, k, v), (source,), into, wait, signal))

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
        v: Span = None,
        wait: Flags = (),
        signal: Flags = (),
        start: Literal["zero", "keep"] | Slot = "keep",
        scales: tuple[Slot, Slot] | None = None,
        instruction: tuple[int, int, int] | None = None,
        cycles: float | None = None,
        label: str = "mma",
    ) -> None:
        """Add A B to the accumulator, starting from zero, from what it holds, or from a bias slot.

        It sums over the axis that A and B share. `instruction` is the rows, columns and depth of each
        instruction in the op; each reads its own operands. `cycles` is the op's length, where its
        instructions were simulated apart.
        """
        if not isinstance(start, Slot) and start not in ("zero", "keep"):
            raise SimgemmError(f"start = {start!r} is not accepted. Give 'zero', 'keep' or a bias slot.")
        reads = (a, b, *(scales or ()), *((start,) if isinstance(start, Slot) else ()))
        op = self._op("mma", pipe, label, (m, n, k, v), reads, acc, wait, signal)
        op.start = "bias" if isinstance(start, Slot) else start
        op.instruction, op.cycles = instruction, cycles
        self._issue(op)

    def vector(
        self,
        pipe: str,
        function: str | Function,
        reads: Iterable[Slot],
        into: Slot,
        *,
        m: Span = None,
        n: Span = None,
        k: Span = None,
        v: Span = None,
        wait: Flags = (),
        signal: Flags = (),
        passes: float | None = None,
    ) -> None:
        """Apply a function. It takes `passes` operations for each element, by default the function's own."""
        applied = function if isinstance(function, Function) else function_named(function)
        op = self._op("vector", pipe, applied.name, (m, n, k, v), tuple(reads), into, wait, signal)
        op.function, op.passes = applied, applied.passes if passes is None else passes
        self._issue(op)

    def store(
        self,
        pipe: str,
        source: Slot,
        *,
        m: Span = None,
        n: Span = None,
        k: Span = None,
        v: Span = None,
        wait: Flags = (),
        signal: Flags = (),
        target: Tensor | None = None,
        plane: Position | None = None,
        add: bool = False,
        applying: str | None = None,
        served_by: str | None = None,
    ) -> None:
        """Convert to the target's type, and copy to global memory or `add` to it atomically.

        What lies outside the tile is dropped. `applying` names a function that the pipe applies on the way.
        """
        tensor = target or _held_by(source)
        label = f"{'add to' if add else 'store'} {tensor.name}"
        op = self._op("store", pipe, label, (m, n, k, v), (source,), None, wait, signal)
        op.region, op.adds, op.served_by = Region(tensor, op.origin, op.size, plane), add, served_by
        op.function = function_named(applying) if applying else None
        self._issue(op)

    def wait(self, *semaphores: Semaphore) -> None:
        for semaphore in semaphores:
            self._draft.add(self._name, Wait(semaphore))

    def signal(self, *semaphores: Semaphore) -> None:
        for semaphore in semaphores:
            self._draft.add(self._name, Signal(semaphore))

    def drain(self, pipe: str, pending: int = 0) -> None:
        """Wait until at most `pending` of this agent's ops on the pipe are unfinished."""
        self._draft.add(self._name, Drain(pipe, pending))

    def spend(self, cycles: float) -> None:
        """Run instructions of the agent's own, such as address arithmetic."""
        if not cycles >= 0:
            raise SimgemmError(f"An agent cannot spend {cycles} cycles.")
        if cycles:
            self._draft.add(self._name, Spend(cycles))

    def _op(
        self,
        kind: Kind,
        pipe: str,
        label: str,
        spans: tuple[Span, ...],
        reads: tuple[Slot, ...],
        writes: Slot | None,
        wait: Flags,
        signal: Flags,
        shape: Shape | None = None,
    ) -> Op:
        draft = self._draft
        extents = shape or draft.shape
        origin: list[Position] = [0, 0, 0, 0]
        size, inside = list(extents[:4]), list(extents[:4])
        for axis, span in enumerate(spans):
            if span is None:
                continue
            try:
                start, length = span
            except (TypeError, ValueError):
                raise SimgemmError(
                    "An op's m, n and k are each a pair (start, length), such as k=(64, 32)."
                ) from None
            # What is inside the tile is judged at the loops' first iteration.
            first, extent = start.constant if isinstance(start, Index) else start, size[axis]
            origin[axis], size[axis], inside[axis] = start, length, length
            if extent != OPEN and (first < 0 or first + length > extent):
                inside[axis] = max(0, min(first + length, extent) - max(first, 0))
        if min(size) < 1:
            size, inside = _without_unused_axes(label, size, (*reads, writes)), list(map(abs, inside))
        waits = (wait,) if isinstance(wait, Semaphore) else tuple(wait)
        signals = (signal,) if isinstance(signal, Semaphore) else tuple(signal)
        box = tuple(size), tuple(origin), tuple(inside)
        return Op(kind, pipe, *box, reads, writes, waits, signals, draft.loop_counts, label)

    def _issue(self, op: Op) -> None:
        self._draft.ops.append(op)
        self._draft.add(self._name, op)


def check_slot(slot: object) -> None:
    if not isinstance(slot, Slot):
        given = f"the whole ring {slot.name!r}" if isinstance(slot, Ring) else repr(slot)
        raise SimgemmError(f"An op needs a slot, such as ring[0] or ring[step], not {given}.")


def _held_by(slot: Slot) -> Tensor:
    check_slot(slot)
    return slot.ring.holds


def _without_unused_axes(label: str, size: list[int], slots: Iterable[Slot | None]) -> list[int]:
    """An open or empty axis needs no span in an op whose slots do not lie along it."""
    used = "".join(slot.axes for slot in slots if isinstance(slot, Slot))
    for axis, length in zip(AXES, size, strict=True):
        if length < 1 and axis in used:
            problem = "is left open by the work table" if length == OPEN else f"is {length}"
            raise SimgemmError(
                f"The op {label!r} needs a length of at least 1 along {axis}, which {problem}. Give "
                f"{axis}=(start, length)."
            )
    return [max(length, 1) for length in size]
