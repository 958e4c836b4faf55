"""Blocks, and the agents in them that walk their scripts and issue ops."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING

from simgemm.engine.alarm import Alarm
from simgemm.engine.flights import Flight
from simgemm.engine.pipes import Signals
from simgemm.engine.skipping import LoopRun
from simgemm.engine.steps import DRAIN, ISSUE, LOOP, SPEND, WAIT, Step
from simgemm.engine.trace import BLOCK_START, DRAINED, FIRST_SEMAPHORE, QUEUE_FULL
from simgemm.program.ops import Loop

if TYPE_CHECKING:
    from simgemm.engine.cores import CoreRun, PhaseRun


class BlockRun:
    def __init__(self, run: "PhaseRun", core: "CoreRun", tiles: list[int], start: float, after: int) -> None:
        self.core, self.tiles = core, tiles
        self.signals = [Signals(semaphore.initial) for semaphore in run.semaphores]
        self.loops: dict[tuple[int, Loop, int], LoopRun] = {}
        self.marked: dict[int, LoopRun] = {}
        """The loop that last ended an iteration, at each depth."""
        names = dict.fromkeys(name for tile in tiles for name in run.steps[tile].agents)
        self.agents = [AgentRun(run, self, name, start, after) for name in names]
        self.unfinished = len(self.agents)


class AgentRun:
    """Its `clock` may run ahead of simpy's, as long as no other agent could get to its pipes first."""

    def __init__(self, run: "PhaseRun", block: BlockRun, name: str, start: float, after: int) -> None:
        self.run, self.block, self.name, self.signals = run, block, name, block.signals
        self.clock = start
        self.waited_for, self.reason = after, BLOCK_START
        self.blocked_on_semaphore: int | None = None
        self.blocked_on_pipe: int | None = None
        self.pending = [0] * len(block.core.pipes)
        self._pending_allowed = 0
        self._blocked_reason = DRAINED
        self._latest: Flight | None = None
        # `next` takes the cause of the call as its default, which keeps the end of the walk quiet.
        self.resume: Callable[[object], object] = partial(next, self._walk_tiles())
        self._alarm = Alarm(run.env, self.resume)

    def op_ended(self, pipe: int, number: int, now: float) -> None:
        """One of its ops has ended on the pipe that it is blocked on."""
        if self.pending[pipe] <= self._pending_allowed:
            self.blocked_on_pipe = None
            if now > self.clock:
                self.clock, self.waited_for, self.reason = now, number, self._blocked_reason
            self.resume(now)

    def _walk_tiles(self) -> Iterator[None]:
        run, block = self.run, self.block
        for tile in block.tiles:
            yield from self._walk(run.steps[tile].agents.get(self.name, []), tile, (0,))
        yield from self._walk([(DRAIN, (pipe, 0)) for pipe, left in enumerate(self.pending) if left], 0, (0,))
        if self._sleep():
            yield
        block.unfinished -= 1
        if not block.unfinished:
            run.block_ended(block, self.waited_for)

    def _sleep(self) -> bool:
        """Ask to be resumed when simpy's clock reaches the agent's, if it has not yet."""
        delay = self.clock - self.run.env.now
        if delay <= 0:
            return False
        self._alarm.set(delay)
        return True

    def _walk(self, steps: list[Step], tile: int, iterations: Iterable[int]) -> Iterator[None]:
        run, env, pending, pipes = self.run, self.run.env, self.pending, self.block.core.pipes
        for iteration in iterations:
            for code, step in steps:
                if code == ISSUE:
                    index = step.pipe
                    if pending[index] >= step.queue_depth:
                        self.blocked_on_pipe, self._blocked_reason = index, QUEUE_FULL
                        self._pending_allowed = step.queue_depth - 1
                        yield
                    self.clock += step.issue_cycles
                    now = env.now
                    if self.clock > now and run.contended[index]:
                        self._alarm.set(self.clock - now)
                        yield
                        now = env.now
                    flight = self._latest = Flight(run.issued, step, self, tile, iteration)
                    run.issued += 1
                    pending[index] += 1
                    pipe = pipes[index]
                    pipe.queue.append(flight)
                    if not pipe.stalled:
                        pipe.resume(now)
                    if step.queued_cycles is not None and flight.release - step.queued_cycles > self.clock:
                        self.clock = flight.release - step.queued_cycles
                        self.waited_for, self.reason = flight.number, QUEUE_FULL
                elif code == WAIT:
                    if step in run.contended_semaphores and self._sleep():
                        yield
                    signals = self.signals[step]
                    while not signals.tokens:
                        self.blocked_on_semaphore = step
                        signals.waiters.append(self)
                        yield
                    self.blocked_on_semaphore = None
                    time, giver, _ = signals.tokens.popleft()
                    if time > self.clock:
                        self.clock, self.waited_for, self.reason = time, giver, FIRST_SEMAPHORE + step
                elif code == SPEND:
                    self.clock += step
                elif code == DRAIN:
                    if pending[step[0]] > step[1]:
                        self.blocked_on_pipe, self._pending_allowed = step
                        self._blocked_reason = DRAINED
                        yield
                elif code == LOOP:
                    yield from self._walk(step[1], tile, self._iterations(step[0], tile, iteration))
                else:
                    self.signals[step].give((self.clock, self.waited_for, None), env.now)

    def _iterations(self, loop: Loop, tile: int, outer: int) -> Iterable[int]:
        first, skipper = outer * loop.count, self.run.skipper
        if skipper is None or loop not in self.run.table.periods:
            return range(first, first + loop.count)
        key = (tile, loop, outer)
        if key not in self.block.loops:
            self.block.loops[key] = LoopRun(skipper, self.block, loop, self.run.table.periods[loop])
        return self._unskipped(self.block.loops[key], first, self.name == loop.pacer)

    def _unskipped(self, loop: LoopRun, first: int, paces: bool) -> Iterator[int]:
        counter = 0
        while counter < loop.count:
            if counter == loop.begun:
                loop.begun += 1
            yield first + counter
            counter += 1
            if paces and self._latest is not None:
                if self._latest.processed:
                    loop.mark(self.clock)
                else:
                    self._latest.marks += (loop,)
                    if self.run.contended[self._latest.step.pipe]:
                        loop.allow_for_bursts()
