"""A pipe starts its ops in order, each once its semaphores have been signalled, and ends them in order."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import simpy

from simgemm.engine.lowered import (
    FIRST_SEMAPHORE,
    NONE,
    NOT_STARTED,
    OWN_PIPE,
    PIPE_BUSY,
    TRAILED,
    Counting,
    Flag,
    PricedOp,
)
from simgemm.engine.model.clock import Bell, Clock, Steps, take
from simgemm.engine.model.links import Flow
from simgemm.engine.model.semaphores import Block, Token


@dataclass(eq=False)
class IssuedOp:
    """An op from its issue to its end. The fields up to `limit` become its row of the trace."""

    issue: int
    start: int
    iteration: int
    template: int
    tile: int
    waited_for: int
    reason: int

    number: int
    priced: PricedOp
    link_ticks: list[list[float]]
    traffic: list[float]
    block: Block
    data: list[int]
    on_end: Callable[[int], None]

    release: int = 0
    end: int = 0
    limit: int = NOT_STARTED
    latency: int = 0
    outstanding: int = 0
    """The memory levels and trailed ops that it still depends on."""
    ended: bool = False
    trailers: list[Callable[[], None]] = field(default_factory=list)


class Pipe:
    def __init__(
        self,
        clock: Clock,
        flags: list[Flag],
        semaphores: list[Counting],
        flows: list[Flow],
        in_flight: int,
        queueing_power: float,
        ranks: tuple[int, int],
    ) -> None:
        self._clock, self._flags, self._semaphores, self._flows = clock, flags, semaphores, flows
        self._in_flight, self._queueing_power = in_flight, queueing_power
        self.queue = simpy.Store(clock)
        self.booked_until = 0
        """When it would be done with what it has been given, if nothing held it up."""
        self.waiting: tuple[IssuedOp, int] | None = None
        self._moving: deque[IssuedOp] = deque()
        self._ending = simpy.Store(clock)
        self._room: Bell | None = None
        self._free_at = self._last_end = 0
        self._last_op = NONE
        clock.start(self._end_ops(), ranks[0])
        clock.start(self._start_ops(), ranks[1])

    def _start_ops(self) -> Steps:
        clock = self._clock
        while True:
            op = yield from take(self.queue)
            while clock.tick < self._free_at or len(self._moving) >= self._in_flight:
                if clock.tick < self._free_at:
                    yield from clock.until(self._free_at)
                else:
                    self._room = Bell(clock)
                    yield self._room
            if clock.tick > op.start:
                op.start, op.waited_for, op.reason = clock.tick, self._last_op, PIPE_BUSY
            for flag in self._flags[op.priced.first_wait : op.priced.first_signal]:
                self.waiting = (op, flag.semaphore)
                token = yield from op.block.count(flag, op.data).acquire()
                if clock.tick > op.start:
                    op.start, op.waited_for, op.reason = (
                        clock.tick,
                        token.giver,
                        FIRST_SEMAPHORE + flag.semaphore,
                    )
                if token.leader and not token.leader.ended:
                    op.outstanding += 1
                    piece = int(op.priced.hold) // self._semaphores[flag.semaphore].pieces
                    token.leader.trailers.append(partial(self._leader_ended, op, token.giver, piece))
            self.waiting = None
            self._begin(op)

    def _begin(self, op: IssuedOp) -> None:
        priced = op.priced
        op.release, op.latency, op.limit = op.start + int(priced.hold), int(priced.latency), OWN_PIPE
        if priced.levels:
            self._send(op)
        self._free_at, self._last_op = op.release, op.number
        self.booked_until = max(self.booked_until, op.release)
        self._moving.append(op)
        self._release_moved()
        for flag in self._flags[priced.first_signal : priced.flags_end]:
            if pieces := (semaphore := self._semaphores[flag.semaphore]).pieces:
                first_piece = op.start + int(priced.hold) // pieces + int(semaphore.latency)
                op.block.count(flag, op.data).tokens.put(Token(first_piece, op.number, op))

    def _send(self, op: IssuedOp) -> None:
        """A copy uses all the levels that it reaches at once."""
        priced, (*reaching, latency, slowdown) = op.priced, op.traffic
        shares = [min(share, 1 / priced.multicast) for share in reaching]
        if priced.fetch_steps > 1:
            # One step fetches for the next ones too, and those find their bytes in the cache.
            fetches = (priced.first_step + op.iteration) % priced.fetch_steps == 0
            latency = latency if fetches else priced.hit_latency
            for level in range(priced.fetch_level + 1, len(shares)):
                shares[level] *= priced.fetch_steps * fetches
        op.latency += int(latency)
        op.release = op.start + int(priced.hold * slowdown + 0.5)
        for level, flow in enumerate(self._flows[: priced.levels]):
            alone, outside = op.link_ticks[level]
            if shares[level] > 0:
                op.outstanding += 1
                ticks, on_done = alone * shares[level] + outside, partial(self._served, op, level)
                if level > priced.last_awaited_level:
                    # A posted write waits for the write-backs before it, but not for its own.
                    flow.link.send(flow, 0, on_done)
                    flow.link.send(flow, ticks, None)
                else:
                    flow.link.send(flow, ticks, on_done)

    def _served(self, op: IssuedOp, level: int) -> None:
        if self._clock.tick > op.release:
            op.release, op.limit = self._clock.tick, level
        op.outstanding -= 1
        self._release_moved()

    def _leader_ended(self, op: IssuedOp, leader: int, last_piece: int) -> None:
        if op.limit != NOT_STARTED and self._clock.tick + last_piece > op.release:
            op.release, op.limit, op.waited_for = self._clock.tick + last_piece, TRAILED, leader
        op.outstanding -= 1
        self._release_moved()

    def _release_moved(self) -> None:
        while self._moving and not self._moving[0].outstanding:
            held_last_place = len(self._moving) >= self._in_flight
            op = self._moving.popleft()
            op.release = max(op.release, self._clock.tick)
            if held_last_place and op.release > self._free_at:
                self._free_at, self._last_op = op.release, op.number
            op.end = op.release + op.latency
            queued, power = op.release - op.start - int(op.priced.hold), self._queueing_power
            if power > 1 and queued > 0:
                # Some of its requests were on their way while others queued.
                op.end = op.release - queued + int((queued**power + op.latency**power) ** (1 / power) + 0.5)
            op.end = self._last_end = max(op.end, op.release, self._last_end)
            self._ending.put(op)
            if self._room:
                self._room.succeed()
                self._room = None

    def _end_ops(self) -> Steps:
        while True:
            op = yield from take(self._ending)
            yield from self._clock.until(op.end)
            op.ended = True
            for trailer in reversed(op.trailers):
                trailer()
            for flag in self._flags[op.priced.first_signal : op.priced.flags_end]:
                if not self._semaphores[flag.semaphore].pieces:
                    op.block.signal(flag, op.data, op.number)
            op.on_end(op.number)
