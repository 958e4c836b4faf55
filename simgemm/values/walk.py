"""Walks the ops of some blocks in an order that their waits allow.

No time is involved. Every pipe runs as far ahead as its waits let it, so a missing wait does its harm.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field

from simgemm.program import AnyPhase, Op, Ring, Semaphore
from simgemm.program.index import evaluate, trips
from simgemm.program.ops import Drain, Instruction, Loop, Signal, Wait
from simgemm.program.phase import Schedule
from simgemm.values.issued import Issued, Visit, issue
from simgemm.values.races import Clock, RaceWatch, Stream

Execute = Callable[[Issued, bool], None]
"""Is given each op in turn, and whether it races with an earlier one."""


def visits_of(phase: AnyPhase, schedule: Schedule) -> dict[int, list[Visit]]:
    """Each block's tiles."""
    blocks: dict[int, list[Visit]] = {}
    if not len(schedule.block):
        return blocks
    chains = phase.chain(schedule)
    for tile in chains.firsts.tolist():
        visits = blocks[block := int(schedule.block[tile])] = []
        turned: dict[Ring, int] = {}
        columns = schedule.items.row(tile)
        while tile >= 0:
            script, tile = chains.scripts[chains.script[tile]], chains.following[tile]
            coming = schedule.items.row(tile) if tile >= 0 else {}
            visits.append(Visit(block, len(visits), script, columns, coming, turned))
            turned = turned | {
                ring: turned.get(ring, 0) + int(uses) for ring, uses in script.ring_uses(columns).items()
            }
            columns = coming
    return blocks


@dataclass
class _Queue:
    """A stream's ops that have not run yet."""

    stream: Stream
    ops: deque[tuple[Issued, Clock]] = field(default_factory=deque)
    clock: Clock = field(default_factory=dict)
    waits_done: int = 0
    issued: int = 0
    ended: deque[Clock] = field(default_factory=lambda: deque(maxlen=256))


class Walk:
    """Of blocks that may wait for each other. One that waits for a block outside them is stuck."""

    def __init__(
        self,
        phase: AnyPhase,
        blocks: dict[int, list[Visit]],
        watch: RaceWatch,
        execute: Execute,
        on_end: Callable[[int], None] = lambda block: None,
    ) -> None:
        self._phase, self._blocks, self._watch, self._execute, self._on_end = (
            phase,
            blocks,
            watch,
            execute,
            on_end,
        )
        self._tokens: defaultdict[Hashable, deque[Clock]] = defaultdict(deque)
        self._taken: dict[Hashable, int] = {}
        """How many of each count's initial signals are gone."""
        self._arrivals: defaultdict[tuple[Semaphore, int], deque[Clock]] = defaultdict(deque)
        self._queues: dict[int, dict[Stream, _Queue]] = {block: {} for block in blocks}
        self._clocks: defaultdict[tuple[int, str], Clock] = defaultdict(dict)
        self._moves = 0

    def run(self) -> bool:
        """Whether all blocks got to their ends."""
        running = {
            block: [
                self._walk_tiles(block, name)
                for name in dict.fromkeys(name for each in visits for name in each.script.agents)
            ]
            for block, visits in self._blocks.items()
        }
        while running:
            moves = self._moves
            for block in list(running):
                if self._run_block(block, running[block]):
                    del running[block]
                    # A block's slots outlive it while its cluster may still write to them.
                    if running.keys().isdisjoint(cluster := self._cluster_of(block)):
                        for each in cluster:
                            self._watch.forget(each)
                            self._on_end(each)
            if self._moves == moves:
                return False
        return True

    def _run_block(self, block: int, agents: list[Iterator[bool]]) -> bool:
        """As far as it can go. Returns whether that was its end."""
        queues, moves = self._queues[block], -1
        while self._moves != moves:
            moves = self._moves
            agents[:] = [agent for agent in agents if next(agent, False)]
            for queue in queues.values():
                self._advance(queue)
        return not agents and not any(queue.ops for queue in queues.values())

    def _cluster_of(self, block: int) -> list[int]:
        first = block - block % self._phase.cluster
        return [each for each in range(first, first + self._phase.cluster) if each in self._blocks]

    def _walk_tiles(self, block: int, agent: str) -> Iterator[bool]:
        peers = [self._blocks[each] for each in self._cluster_of(block)]
        for visit in self._blocks[block]:
            cluster = [each[visit.number] for each in peers if visit.number < len(each)]
            yield from self._walk(agent, visit.script.agents.get(agent, []), visit, (), cluster)
        self._moves += 1

    def _walk(
        self,
        agent: str,
        body: list[Instruction],
        visit: Visit,
        counters: tuple[int, ...],
        cluster: list[Visit],
    ) -> Iterator[bool]:
        clocks, own = self._clocks, (visit.block, agent)
        for instruction in body:
            match instruction:
                case Op():
                    queue = self._queue(visit.block, agent, instruction.pipe)
                    while len(queue.ops) >= self._phase.program.arch.pipe(instruction.pipe).queue_depth:
                        yield True
                    queue.ops.append((issue(instruction, visit, counters, cluster), clocks[own]))
                    queue.issued += 1
                case Wait(semaphore):
                    while (token := self._take(semaphore, visit)) is None:
                        yield True
                    clocks[own] = _join(clocks[own], token)
                case Signal(semaphore):
                    self._give(semaphore, visit, clocks[own])
                case Drain(pipe, pending):
                    queue = self._queue(visit.block, agent, pipe)
                    while len(queue.ops) > pending:
                        yield True
                    # Only the ops that the drain waits for are known to have ended, however far the pipe got.
                    if (beyond := pending - len(queue.ops)) < len(queue.ended):
                        clocks[own] = _join(clocks[own], queue.ended[-1 - beyond])
                case Loop():
                    for counter in range(trips(instruction.count, visit.columns)):
                        yield from self._walk(
                            agent, instruction.bodies[agent], visit, (*counters, counter), cluster
                        )
            self._moves += 1

    def _queue(self, block: int, agent: str, pipe: str) -> _Queue:
        queues, stream = self._queues[block], (block, agent, pipe)
        return queues.get(stream) or queues.setdefault(stream, _Queue(stream))

    def _count(self, semaphore: Semaphore, visit: Visit) -> Hashable:
        if semaphore.scope == "block" or semaphore.barrier:
            return semaphore, visit.block
        if semaphore.scope == "cluster":
            return semaphore, visit.block // self._phase.cluster
        return semaphore.root, evaluate(semaphore.index, (), visit.columns)

    def _take(self, semaphore: Semaphore, visit: Visit) -> Clock | None:
        count = self._count(semaphore, visit)
        if (taken := self._taken.get(count, 0)) < semaphore.initial:
            self._taken[count] = taken + 1
            return {}
        return tokens.popleft() if (tokens := self._tokens[count]) else None

    def _give(self, semaphore: Semaphore, visit: Visit, clock: Clock) -> None:
        if semaphore.scope == "block" or not semaphore.barrier:
            self._tokens[self._count(semaphore, visit)].append(clock)
            return
        self._arrivals[semaphore, visit.block].append(clock)
        members = self._cluster_of(visit.block) if semaphore.scope == "cluster" else list(self._blocks)
        if all(self._arrivals[semaphore, member] for member in members):
            for member in members:
                clock = _join(clock, self._arrivals[semaphore, member].popleft())
            for member in members:
                self._tokens[semaphore, member].append(clock)

    def _advance(self, queue: _Queue) -> None:
        while queue.ops:
            issued, agent_clock = queue.ops[0]
            for semaphore in issued.op.wait[queue.waits_done :]:
                if (token := self._take(semaphore, issued.visit)) is None:
                    return
                queue.clock = _join(queue.clock, token)
                queue.waits_done += 1
                self._moves += 1
            queue.ops.popleft()
            queue.waits_done = 0
            queue.clock = _join(queue.clock, agent_clock)
            queue.clock[queue.stream] = queue.issued - len(queue.ops)
            self._execute(issued, self._watch.races_with_earlier(issued, queue.stream, queue.clock))
            queue.ended.append(queue.clock)
            for semaphore in issued.op.signal:
                self._give(semaphore, issued.visit, queue.clock)
            self._moves += 1


def _join(clock: Clock, other: Clock) -> Clock:
    """A new clock; the ones given are shared with tokens and never change."""
    joined = dict(clock)
    for key, count in other.items():
        if count > joined.get(key, 0):
            joined[key] = count
    return joined
