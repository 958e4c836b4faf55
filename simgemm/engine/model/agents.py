"""An agent walks its block's scripts and issues their ops."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

from simgemm.engine.lowered import (
    BLOCK_START,
    DRAIN,
    DRAINED,
    END,
    FIRST_SEMAPHORE,
    ISSUE,
    LOOP,
    NEXT,
    NONE,
    QUEUE_FULL,
    SIGNAL,
    WAIT,
    Code,
    Counting,
    Flag,
    Lowered,
    PipeKind,
    PricedOp,
    Stuck,
)
from simgemm.engine.model.clock import Bell, Clock, Steps
from simgemm.engine.model.pipes import IssuedOp, Pipe
from simgemm.engine.model.semaphores import Block


class Listing(NamedTuple):
    """The lowered phase as Python's own lists, which are quicker to read one number at a time."""

    code: list[Code]
    ops: list[PricedOp]
    flags: list[Flag]
    semaphores: list[Counting]
    pipe_kinds: list[PipeKind]
    link_ticks: list[Any]

    @classmethod
    def of(cls, phase: Lowered) -> "Listing":
        return cls(
            list(map(Code._make, phase.code.tolist())),
            list(map(PricedOp._make, phase.ops.tolist())),
            list(map(Flag._make, phase.flags.tolist())),
            list(map(Counting._make, phase.semaphores.tolist())),
            list(map(PipeKind._make, phase.pipe_kinds.tolist())),
            phase.link_ticks.tolist(),
        )


def tiles_from(phase: Lowered, tile: int) -> Iterator[int]:
    while tile != NONE:
        yield tile
        tile = int(phase.following[tile])


class Agent:
    def __init__(
        self,
        clock: Clock,
        phase: Lowered,
        listing: Listing,
        issued: list[IssuedOp],
        block: Block,
        pipes: list[Pipe],
        place: Stuck,
        after: int,
    ) -> None:
        """`place` has its core and its number. `after` is the op that its block's start waited for."""
        self._clock, self._phase, self._listing, self._issued = clock, phase, listing, issued
        self._block, self._pipes, self._place = block, pipes, place
        self.waited_for, self._reason = after, BLOCK_START
        self.waiting: Stuck | None = None
        self._pending = [0] * len(pipes)
        self._drained: tuple[int, int, Bell] | None = None

    def run(self, first_tile: int) -> Steps:
        phase = self._phase
        for tile in tiles_from(phase, first_tile):
            if (entry := int(phase.entries[phase.script[tile], self._place.agent])) != NONE:
                self._tile, self._data = tile, phase.data[tile].tolist()
                self._traffic = phase.traffic[phase.traffic_row[tile]].tolist()
                yield from self._walk(entry, 0)
        for pipe in range(len(self._pipes)):
            yield from self._drain(pipe, 0, DRAINED)

    def _walk(self, at: int, iteration: int) -> Steps:
        """To the end of the script, or of one iteration of a loop."""
        clock, flags = self._clock, self._listing.flags
        while True:
            delay, opcode, operand, number, column = self._listing.code[at]
            yield from clock.until(clock.tick + int(delay))
            at += 1
            if opcode == ISSUE:
                yield from self._issue(operand, iteration)
            elif opcode == WAIT:
                yield from self._wait(flags[operand])
            elif opcode == SIGNAL:
                self._block.signal(flags[operand], self._data, self.waited_for)
            elif opcode == DRAIN:
                yield from self._drain(operand, number, DRAINED)
            elif opcode == LOOP:
                count = number if column == NONE else self._data[column]
                for counter in range(count):
                    yield from self._walk(at, iteration * count + counter)
                at = operand
            elif opcode in (NEXT, END):
                return

    def _issue(self, template: int, iteration: int) -> Steps:
        clock, priced = self._clock, self._listing.ops[template]
        kind, pipe = self._listing.pipe_kinds[priced.pipe], self._pipes[priced.pipe]
        yield from self._drain(priced.pipe, kind.queue_depth - 1, QUEUE_FULL)
        yield from clock.until(clock.tick + int(kind.issue))
        op = IssuedOp(
            issue=clock.tick,
            start=clock.tick,
            iteration=iteration,
            template=template,
            tile=self._tile,
            waited_for=self.waited_for,
            reason=self._reason,
            number=len(self._issued),
            priced=priced,
            link_ticks=self._listing.link_ticks[template],
            traffic=self._traffic[priced.stream],
            block=self._block,
            data=self._data,
            on_end=partial(self._op_ended, priced.pipe),
        )
        self._issued.append(op)
        self._pending[priced.pipe] += 1
        pipe.booked_until = max(pipe.booked_until, clock.tick) + int(priced.hold)
        pipe.queue.put(op)
        if priced.queued >= 0 and (queued_at := pipe.booked_until - int(priced.queued)) > clock.tick:
            self.waited_for, self._reason = op.number, QUEUE_FULL
            yield from clock.until(queued_at)

    def _wait(self, flag: Flag) -> Steps:
        since, self.waiting = self._clock.tick, self._place._replace(semaphore=flag.semaphore)
        token = yield from self._block.count(flag, self._data).acquire()
        self._held_up(since, token.giver, FIRST_SEMAPHORE + flag.semaphore)

    def _drain(self, pipe: int, allowed: int, reason: int) -> Steps:
        if self._pending[pipe] > allowed:
            since, self.waiting = self._clock.tick, self._place._replace(pipe=pipe)
            self._drained = (pipe, allowed, bell := Bell(self._clock))
            self._held_up(since, (yield bell), reason)

    def _op_ended(self, pipe: int, number: int) -> None:
        self._pending[pipe] -= 1
        if self._drained and self._drained[0] == pipe and self._pending[pipe] <= self._drained[1]:
            self._drained[2].succeed(number)
            self._drained = None

    def _held_up(self, since: int, by_op: int, reason: int) -> None:
        self.waiting = None
        if self._clock.tick > since:
            self.waited_for, self._reason = by_op, reason
