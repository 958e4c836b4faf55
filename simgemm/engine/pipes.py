"""A pipe starts the ops in its queue in order, each once its semaphores have been signalled."""

from collections import deque
from math import log2
from typing import TYPE_CHECKING, Any

import simpy

from simgemm.arch import Pipe
from simgemm.engine.links import Flow
from simgemm.engine.steps import OpStep
from simgemm.trace import FIRST_SEMAPHORE, OWN_PIPE, PIPE_BUSY, TRAILED

if TYPE_CHECKING:
    from simgemm.engine.agents import AgentRun
    from simgemm.engine.skipping import LoopRun

Token = tuple[float, int, "Flight | None"]
"""A signal: when it takes effect, the op that gave it, and that op itself if the waiter is to trail it."""


class Signals:
    """One block's semaphore."""

    __slots__ = ("tokens", "waiters")

    def __init__(self, initial: int) -> None:
        self.tokens: deque[Token] = deque([(0.0, -1, None)] * initial)
        self.waiters: list[PipeRun | AgentRun] = []

    def give(self, token: Token) -> None:
        self.tokens.append(token)
        if self.waiters:
            self.waiters.pop(0).resume()


class Flight:
    """An op between its issue and its end."""

    __slots__ = (
        "agent",
        "ended",
        "issue",
        "iteration",
        "latency",
        "limit",
        "marks",
        "number",
        "outstanding",
        "reason",
        "release",
        "start",
        "step",
        "tile",
        "trailers",
        "trails",
        "waited_for",
        "waits_done",
    )

    def __init__(self, number: int, step: OpStep, agent: "AgentRun", tile: int, iteration: int) -> None:
        self.number, self.step, self.agent, self.tile, self.iteration = number, step, agent, tile, iteration
        self.issue = self.start = agent.clock
        self.waited_for, self.reason = agent.waited_for, agent.reason
        self.waits_done = self.outstanding = 0
        self.release = 0.0
        self.latency = step.latency_cycles
        self.limit = OWN_PIPE
        self.ended = False
        self.trails: tuple[tuple[Flight, int], ...] = ()
        self.trailers: tuple[tuple[PipeRun, Flight, float], ...] = ()
        self.marks: tuple[LoopRun, ...] = ()


class PipeRun:
    def __init__(self, env: simpy.Environment, pipe: Pipe, traffic: list[Any], record: Any) -> None:
        self.queue: deque[Flight] = deque()
        self.stalled = False
        self.flows: list[Flow] = []
        self._env, self._traffic, self._record = env, traffic, record
        self._in_flight, self._crowding = pipe.transfers_in_flight, pipe.same_address_slowdown
        self._moving: deque[Flight] = deque()
        self._full = False
        self._free_at = self._last_end = 0.0
        self._last_number = -1

    def resume(self, _event: simpy.Event | None = None) -> None:
        """Start ops until one has to wait. A self-timed op may be booked ahead of the clock."""
        queue, now = self.queue, self._env.now
        self.stalled = True
        while queue:
            flight = queue[0]
            step = flight.step
            if len(self._moving) >= self._in_flight:
                self._full = True
                return
            waits = step.waits
            while flight.waits_done < len(waits):
                number = waits[flight.waits_done]
                signals = flight.agent.signals[number]
                if not signals.tokens:
                    signals.waiters.append(self)
                    return
                time, giver, leader = signals.tokens.popleft()
                flight.waits_done += 1
                if time > flight.start:
                    flight.start, flight.waited_for, flight.reason = time, giver, FIRST_SEMAPHORE + number
                if leader is not None:
                    flight.trails += ((leader, number),)
            if self._free_at > flight.start:
                flight.start, flight.waited_for, flight.reason = self._free_at, self._last_number, PIPE_BUSY
            if step.level_cycles and flight.start > now + 1e-6 + now * 1e-14:
                self._env.timeout(flight.start - now).callbacks.append(self.resume)
                return
            queue.popleft()
            flight.release = flight.start + step.hold_cycles
            self._last_number = flight.number
            if step.self_timed and not self._moving:
                self._free_at = flight.release
                self._book_end(flight, now)
            else:
                self._begin_moving(flight, now)
            for number, pieces in step.leads:
                first_piece = flight.start + step.hold_cycles / pieces
                flight.agent.signals[number].give((first_piece, flight.number, flight))
        self.stalled = False

    def _begin_moving(self, flight: Flight, now: float) -> None:
        step = flight.step
        self._moving.append(flight)
        if step.level_cycles:
            *shares, latency, sharers = self._traffic[flight.tile][step.stream]
            flight.latency += latency
            if self._crowding:
                flight.release += step.hold_cycles * self._crowding * log2(sharers)
            for flow, cycles, share in zip(self.flows, step.level_cycles, shares, strict=True):
                if cycles and share:
                    flight.outstanding += 1
                    cycles *= share if share < step.multicast_share else step.multicast_share
                    flow.link.send(flow, cycles, flight.number, flight, now)
        self._free_at = flight.release
        for leader, number in flight.trails:
            if not leader.ended:
                flight.outstanding += 1
                leader.trailers += ((self, flight, step.hold_cycles / flight.agent.run.pieces[number]),)
        if not flight.outstanding:
            self._release_moved(now)

    def served(self, flight: Flight, level: int) -> None:
        """A memory level has moved its part of an op."""
        now = self._env.now
        if now > flight.release:
            flight.release, flight.limit = now, level
        self._part_done(flight, now)

    def _part_done(self, flight: Flight, now: float) -> None:
        flight.outstanding -= 1
        if not flight.outstanding:
            self._release_moved(now)
            if self._full and len(self._moving) < self._in_flight:
                self._full = False
                self.resume()

    def _release_moved(self, now: float) -> None:
        moving = self._moving
        while moving and not moving[0].outstanding:
            held_last_place = len(moving) >= self._in_flight
            flight = moving.popleft()
            if flight.release < now:
                flight.release = now
            if held_last_place and flight.release > self._free_at:
                self._free_at, self._last_number = flight.release, flight.number
            self._book_end(flight, now)

    def _book_end(self, flight: Flight, now: float) -> None:
        end = flight.release + flight.latency
        if end < self._last_end:
            end = self._last_end
        self._last_end = end
        self._env.timeout(end - now if end > now else 0, flight).callbacks.append(self._end)

    def _end(self, event: simpy.Event) -> None:
        flight: Any = event.value
        now, step, agent, number = self._env.now, flight.step, flight.agent, flight.number
        flight.ended = True
        self._record(
            (
                number,
                flight.issue,
                flight.start,
                flight.release,
                now,
                step.template,
                flight.tile,
                flight.iteration,
                flight.waited_for,
                flight.reason,
                flight.limit,
            )
        )
        for pipe, trailer, last_piece in flight.trailers:
            if now + last_piece > trailer.release:
                trailer.release, trailer.limit, trailer.waited_for = now + last_piece, TRAILED, number
            pipe._part_done(trailer, now)
        for loop in flight.marks:
            loop.mark(now)
        for semaphore in step.signals:
            agent.signals[semaphore].give((now, number, None))
        agent.op_ended(step.pipe, number, now)
