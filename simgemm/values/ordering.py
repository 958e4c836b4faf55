"""Walks one block's ops in an order that its waits allow, and finds the accesses that they leave unordered.

No time is involved. Every pipe runs as far ahead as its waits let it, so a missing wait does its harm.
"""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from simgemm.program import Op, Phase, Ring, Semaphore, Slot
from simgemm.program.index import evaluate
from simgemm.program.ops import Drain, Instruction, Loop, Script, Signal, Wait
from simgemm.support.errors import DeadlockError

Clock = dict[tuple[str, str], int]
"""For each (agent, pipe): how many of its ops are known to have ended."""


_Place = tuple[tuple[str, str], bool, int, int, int, int]
"""Who touched a slot, whether to write, and from which row and column to which."""

RaceKey = tuple[Ring, str, str]
"""A ring and two ops' labels. Only the first race of each kind is kept."""


class Window(NamedTuple):
    """The part of a slot that an op touches."""

    ring: Ring
    slot: int
    rows: slice
    columns: slice


class Issued(NamedTuple):
    """An op with its loop counters put in."""

    op: Op
    tile: int
    counters: tuple[int, ...]
    reads: tuple[Window, ...]
    writes: Window | None
    raced: bool = False
    """Whether it conflicts with an earlier op that no wait orders it after."""

    def __str__(self) -> str:
        depth = evaluate(self.op.origin[2], self.counters)
        return f"{self.op.label!r} on {self.op.pipe} (tile {self.tile} of its block, k = {depth})"


@dataclass(frozen=True)
class Race:
    """Two ops that touch the same slot, one or both writing, with no wait that orders them."""

    slot: str
    first: str
    second: str

    def __str__(self) -> str:
        return f"Race on {self.slot}: no wait orders {self.first} and {self.second}."


@dataclass
class _Stream:
    """One agent's ops on one pipe."""

    key: tuple[str, str]
    queue: deque[tuple[Issued, Clock]] = field(default_factory=deque)
    clock: Clock = field(default_factory=dict)
    waits_done: int = 0
    issued: int = 0
    ended: deque[Clock] = field(default_factory=lambda: deque(maxlen=256))


class BlockWalk:
    def __init__(self, phase: Phase, scripts: Sequence[Script], execute: Callable[[Issued], None]) -> None:
        self._races: dict[RaceKey, Race] = {}
        self._phase, self._scripts, self._execute = phase, scripts, execute
        self._tokens: dict[Semaphore, deque[Clock]] = {}
        self._streams: dict[tuple[str, str], _Stream] = {}
        self._accesses: dict[tuple[Ring, int], dict[_Place, tuple[int, Window, Issued]]] = {}
        self._sharing = {
            ring: [other for other in phase.rings if other in ring.reuses or ring in other.reuses]
            for ring in phase.rings
        }
        self._clocks: dict[str, Clock] = {name: {} for script in scripts for name in script.agents}
        self._moves = 0

    def run(self) -> dict[RaceKey, Race]:
        agents = [self._walk_tiles(name) for name in self._clocks]
        while agents or any(stream.queue for stream in self._streams.values()):
            moves = self._moves
            running = [agent for agent in agents if next(agent, False)]
            for stream in self._streams.values():
                self._advance(stream)
            if self._moves == moves and len(running) == len(agents):
                raise DeadlockError(f"Deadlock in the phase {self._phase.name!r}.")
            agents = running
        return self._races

    def _walk_tiles(self, agent: str) -> Iterator[bool]:
        turned: dict[Ring, int] = {}
        for tile, script in enumerate(self._scripts):
            yield from self._walk(agent, script.agents.get(agent, []), tile, (), turned)
            for ring, uses in script.ring_uses.items():
                turned[ring] = turned.get(ring, 0) + uses

    def _walk(
        self,
        agent: str,
        body: list[Instruction],
        tile: int,
        counters: tuple[int, ...],
        turned: dict[Ring, int],
    ) -> Iterator[bool]:
        for instruction in body:
            match instruction:
                case Op():
                    stream = self._stream(agent, instruction.pipe)
                    while len(stream.queue) >= self._phase.program.arch.pipe(instruction.pipe).queue_depth:
                        yield True
                    stream.queue.append((_issue(instruction, tile, counters, turned), self._clocks[agent]))
                    stream.issued += 1
                case Wait(semaphore):
                    while not self._tokens_of(semaphore):
                        yield True
                    self._clocks[agent] = _join(self._clocks[agent], self._tokens[semaphore].popleft())
                case Signal(semaphore):
                    self._tokens_of(semaphore).append(self._clocks[agent])
                case Drain(pipe, pending):
                    stream = self._stream(agent, pipe)
                    while len(stream.queue) > pending:
                        yield True
                    # Only the ops that the drain waits for are known to have ended, however far the pipe got.
                    if (beyond := pending - len(stream.queue)) < len(stream.ended):
                        self._clocks[agent] = _join(self._clocks[agent], stream.ended[-1 - beyond])
                case Loop():
                    for counter in range(instruction.count):
                        yield from self._walk(
                            agent, instruction.bodies[agent], tile, (*counters, counter), turned
                        )
            self._moves += 1

    def _stream(self, agent: str, pipe: str) -> _Stream:
        if (agent, pipe) not in self._streams:
            self._streams[agent, pipe] = _Stream((agent, pipe))
        return self._streams[agent, pipe]

    def _tokens_of(self, semaphore: Semaphore) -> deque[Clock]:
        if semaphore not in self._tokens:
            self._tokens[semaphore] = deque({} for _ in range(semaphore.initial))
        return self._tokens[semaphore]

    def _advance(self, stream: _Stream) -> None:
        while stream.queue:
            issued, agent_clock = stream.queue[0]
            for semaphore in issued.op.wait[stream.waits_done :]:
                if not self._tokens_of(semaphore):
                    return
                stream.clock = _join(stream.clock, self._tokens[semaphore].popleft())
                stream.waits_done += 1
                self._moves += 1
            stream.queue.popleft()
            stream.waits_done = 0
            stream.clock = _join(stream.clock, agent_clock)
            stream.clock[stream.key] = stream.issued - len(stream.queue)
            raced = [self._access(stream, window, issued, False) for window in issued.reads]
            if issued.writes:
                raced.append(self._access(stream, issued.writes, issued, True))
            self._execute(issued._replace(raced=True) if any(raced) else issued)
            stream.ended.append(stream.clock)
            for semaphore in issued.op.signal:
                self._tokens_of(semaphore).append(stream.clock)
            self._moves += 1

    def _access(self, stream: _Stream, window: Window, issued: Issued, writes: bool) -> bool:
        """Record an access, and say whether it races with an earlier one."""
        raced = False
        ring, slot, rows, columns = window
        latest = self._accesses.setdefault((ring, slot), {})
        rivals = list(latest.items())
        for other in self._sharing[ring]:
            rivals += [
                each for at in range(other.slots) for each in self._accesses.get((other, at), {}).items()
            ]
        for (key, wrote, *_), (count, touched, earlier) in rivals:
            unordered = (writes or wrote) and stream.clock.get(key, 0) < count
            if unordered and (touched.ring is not ring or _overlap(touched, window)):
                race = Race(f"slot {slot} of {ring.name!r}", str(earlier), str(issued))
                first, second = sorted((earlier.op.label, issued.op.label))
                self._races.setdefault((ring, first, second), race)
                raced = True
        place = (stream.key, writes, rows.start, rows.stop, columns.start, columns.stop)
        latest[place] = (stream.clock[stream.key], window, issued)
        return raced


def _issue(op: Op, tile: int, counters: tuple[int, ...], turned: dict[Ring, int]) -> Issued:
    def window(slot: Slot) -> Window:
        ring = slot.ring
        rows, columns = ring.holds.extent(op.size)
        row, column = evaluate(slot.row, counters), evaluate(slot.column, counters)
        number = (turned.get(ring, 0) + evaluate(slot.use, counters)) % ring.slots
        return Window(ring, number, slice(row, row + rows), slice(column, column + columns))

    return Issued(op, tile, counters, tuple(map(window, op.reads)), window(op.writes) if op.writes else None)


def _join(clock: Clock, other: Clock) -> Clock:
    """A new clock; the ones given are shared with tokens and never change."""
    joined = dict(clock)
    for key, count in other.items():
        if count > joined.get(key, 0):
            joined[key] = count
    return joined


def _overlap(one: Window, other: Window) -> bool:
    pairs = ((one.rows, other.rows), (one.columns, other.columns))
    return all(a.start < b.stop and b.start < a.stop for a, b in pairs)
