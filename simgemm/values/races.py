"""Finds accesses to the same place, at least one a write, that no chain of waits puts in order."""

import threading
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from itertools import product
from typing import Literal, NamedTuple

from simgemm.program import AnyPhase, Ring, Tensor
from simgemm.values.issued import Issued, Patch

Stream = tuple[int, str, str]
"""One agent's ops on one pipe: (block, agent, pipe)."""
Clock = dict[Stream, int]
"""For each stream, how many of its ops are known to have ended."""
RaceKey = tuple[Hashable, str, str]
"""A ring or a tensor, and two ops' labels. Only the first race of each kind is kept."""

_Use = Literal["read", "write", "add"]


@dataclass(frozen=True)
class Race:
    """Two ops that touch the same slot or memory, one or both writing, with no wait that orders them."""

    slot: str
    first: str
    second: str

    def __str__(self) -> str:
        return f"Race on {self.slot}: no wait orders {self.first} and {self.second}."


class _Access(NamedTuple):
    stream: Stream
    count: int  # type: ignore[assignment]
    use: _Use
    patch: Patch
    issued: Issued


_Latest = dict[Hashable, _Access]
"""The last access of each stream to each part of one place."""


class RaceWatch:
    """One for a phase. Blocks that run on different threads share it."""

    def __init__(self, phase: AnyPhase) -> None:
        self.races: dict[RaceKey, tuple[int, Race]] = {}
        self._sharing = {
            ring: [other for other in phase.rings if other in ring.reuses or ring in other.reuses]
            for ring in phase.rings
        }
        self._slots: dict[int, dict[tuple[Ring, int], _Latest]] = {}
        self._written = {op.tensor for op in phase.op_runs if op.kind == "store"}
        self._memory: dict[tuple[Tensor, int, int, int, int], _Latest] = {}
        self._cells: dict[Tensor, tuple[int, int]] = {}
        self._lock = threading.Lock()

    def forget(self, block: int) -> None:
        self._slots.pop(block, None)

    def races_with_earlier(self, issued: Issued, stream: Stream, clock: Clock) -> bool:
        """Record what an op touches, and say whether it conflicts with one that it is not ordered after."""
        raced = False
        uses: tuple[tuple[_Use, Iterable[tuple[int, Ring, int, slice, slice]]], ...]
        uses = (("read", issued.reads), ("write", issued.writes))
        for use, windows in uses:
            for block, ring, slot, rows, columns in windows:
                slots = self._slots.setdefault(block, {})
                access = _Access(stream, clock[stream], use, (rows, columns), issued)
                rivals = _rivals(slots.setdefault((ring, slot), {}), access, clock)
                for other in self._sharing[ring]:
                    # Rings of one size lie slot upon slot.
                    alike = (other.slots, other.slot_bytes) == (ring.slots, ring.slot_bytes)
                    under = [slot] if alike else range(other.slots)
                    earlier = (each for at in under for each in slots.get((other, at), {}).values())
                    rivals += [each for each in earlier if _conflict(each, access, clock)]
                for rival in rivals:
                    raced = True
                    self._note(ring, f"slot {slot} of {ring.name!r}", rival.issued, issued)
        if issued.op.tensor in self._written:
            with self._lock:
                raced |= self._touch_memory(issued, stream, clock)
        return raced

    def _touch_memory(self, issued: Issued, stream: Stream, clock: Clock) -> bool:
        op, raced = issued.op, False
        use: _Use = "add" if op.adds else "write" if op.kind == "store" else "read"
        for tensor, matrix, plane, patch, _ in issued.areas:
            access = _Access(stream, clock[stream], use, patch, issued)
            # Accesses are filed under the cells of a grid, so that each meets only its neighbours.
            sides = self._cells.setdefault(tensor, tensor.extent(op.size))
            spans = (
                range(part.start // side, (part.stop - 1) // side + 1)
                for part, side in zip(patch, sides, strict=True)
            )
            for down, across in product(*spans):
                for rival in _rivals(
                    self._memory.setdefault((tensor, matrix, plane, down, across), {}), access, clock
                ):
                    raced = True
                    row, column = (max(a.start, b.start) for a, b in zip(patch, rival.patch, strict=True))
                    self._note(tensor, f"{tensor.name!r} at row {row}, column {column}", rival.issued, issued)
        return raced

    def _note(self, subject: Hashable, place: str, *ops: Issued) -> None:
        """Keep the race of the lowest blocks, so that it does not depend on which thread was quicker."""
        first, second = sorted(ops, key=lambda each: each.visit.block)
        one, other = sorted((first.op.label, second.op.label))
        block, apart = second.visit.block, first.visit.block != second.visit.block
        if (subject, one, other) not in self.races or block < self.races[subject, one, other][0]:
            self.races[subject, one, other] = (
                block,
                Race(place, first.described(apart), second.described(apart)),
            )


def _rivals(latest: _Latest, access: _Access, clock: Clock) -> list[_Access]:
    """Record an access, and return the earlier ones that it races with."""
    rows, columns = access.patch
    rivals = [
        each
        for each in latest.values()
        if _conflict(each, access, clock) and _overlap(each.patch, access.patch)
    ]
    latest[access.stream, access.use, rows.start, rows.stop, columns.start, columns.stop] = access
    return rivals


def _conflict(earlier: _Access, access: _Access, clock: Clock) -> bool:
    return (earlier.use != access.use or access.use == "write") and clock.get(
        earlier.stream, 0
    ) < earlier.count


def _overlap(one: Patch, other: Patch) -> bool:
    return all(max(a.start, b.start) < min(a.stop, b.stop) for a, b in zip(one, other, strict=True))
