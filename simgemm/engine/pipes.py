"""A pipe starts the ops in its queue in order, each once its semaphores have been signalled."""

from collections import deque
from typing import TYPE_CHECKING, Any

import simpy
from simpy.events import NORMAL

from simgemm.arch import Pipe
from simgemm.engine.alarm import Alarm
from simgemm.engine.flights import Flight
from simgemm.engine.links import Flow
from simgemm.engine.prices import SharedFetch
from simgemm.engine.trace import FIRST_SEMAPHORE, PIPE_BUSY, TRAILED

if TYPE_CHECKING:
    from simgemm.engine.agents import AgentRun

Token = tuple[float, int, Flight | None]
"""A signal: when it takes effect, the op that gave it, and that op itself if the waiter is to trail it."""


class Signals:
    """One block's semaphore."""

    __slots__ = ("tokens", "waiters")

    def __init__(self, initial: int) -> None:
        self.tokens: deque[Token] = deque([(0.0, -1, None)] * initial)
        self.waiters: list[PipeRun | AgentRun] = []

    def give(self, token: Token, now: float) -> None:
        self.tokens.append(token)
        if self.waiters:
            self.waiters.pop(0).resume(now)


class PipeRun:
    def __init__(self, env: simpy.Environment, pipe: Pipe, traffic: list[Any]) -> None:
        self.queue: deque[Flight] = deque()
        self.stalled = False
        self.flows: list[Flow] = []
        self._env, self._traffic = env, traffic
        self._in_flight = pipe.transfers_in_flight
        self._queueing_power = pipe.queueing_power
        self._moving: deque[Flight] = deque()
        self._alarm = Alarm(env, self._wake)
        self._full = False
        self._free_at = self._last_end = 0.0
        self._last_number = -1

    def resume(self, now: float) -> None:
        """Start ops until one has to wait. A self-timed op may be booked ahead of the clock."""
        queue, moving = self.queue, self._moving
        self.stalled = True
        while queue:
            if moving and len(moving) >= self._in_flight:
                self._full = True
                return
            flight = queue[0]
            step, start = flight.step, flight.start
            for number in flight.waits:
                signals = flight.agent.signals[number]
                if not signals.tokens:
                    flight.start = start
                    signals.waiters.append(self)
                    return
                time, giver, leader = signals.tokens.popleft()
                flight.waits = flight.waits[1:]
                if time > start:
                    start, flight.waited_for, flight.reason = time, giver, FIRST_SEMAPHORE + number
                if leader is not None:
                    flight.trails += ((leader, number),)
            if self._free_at > start:
                start, flight.waited_for, flight.reason = self._free_at, self._last_number, PIPE_BUSY
            flight.start = start
            if step.level_cycles and start > now + 1e-6 + now * 1e-14:
                self._alarm.set(start - now)
                return
            queue.popleft()
            flight.release = start + step.hold_cycles
            self._last_number = flight.number
            if step.self_timed and not moving:
                self._free_at = flight.release
                self._book_end(flight, flight.release + step.latency_cycles, now)
            else:
                self._begin_moving(flight, now)
            if step.leads:
                for number, pieces in step.leads:
                    first_piece = start + step.hold_cycles / pieces
                    flight.agent.signals[number].give((first_piece, flight.number, flight), now)
        self.stalled = False

    def _wake(self, _event: simpy.Event) -> None:
        self.resume(self._env.now)

    def _begin_moving(self, flight: Flight, now: float) -> None:
        step = flight.step
        self._moving.append(flight)
        flight.latency, outstanding = step.latency_cycles, 0
        if step.level_cycles:
            traffic = self._traffic[flight.tile][step.stream]
            if step.multicast_share < 1:
                traffic = [min(share, step.multicast_share) for share in traffic[:-2]] + traffic[-2:]
            if step.shared_fetch:
                traffic = _with_shared_fetch(traffic, step.shared_fetch, step.first_step + flight.iteration)
            flight.latency += traffic[-2]
            flight.release += step.hold_cycles * (traffic[-1] - 1)
            for level, cycles, far_cycles in step.level_cycles:
                if share := traffic[level]:
                    outstanding += 1
                    cycles = cycles * share + far_cycles * traffic[-3]
                    if level > step.last_awaited_level:
                        # An empty transfer waits for the earlier write-backs, and this one's follows it.
                        self.flows[level].send(0, flight, now)
                    self.flows[level].send(cycles, flight, now, level <= step.last_awaited_level)
        self._free_at = flight.release
        for leader, number in flight.trails:
            if not leader.processed:
                outstanding += 1
                leader.trailers += ((self, flight, step.hold_cycles / flight.agent.run.pieces[number]),)
        flight.trails, flight.outstanding = (), outstanding
        if not outstanding:
            self._release_moved(now)

    def served(self, flight: Flight, level: int, now: float) -> None:
        """A memory level has moved its part of an op."""
        if now > flight.release:
            flight.release, flight.limit = now, level
        flight.outstanding -= 1
        if not flight.outstanding:
            self._release_moved(now)

    def leader_ended(self, flight: Flight, leader: int, earliest_release: float, now: float) -> None:
        """An op that this one trails has ended, so its last piece can follow."""
        if earliest_release > flight.release:
            flight.release, flight.limit, flight.waited_for = earliest_release, TRAILED, leader
        flight.outstanding -= 1
        if not flight.outstanding:
            self._release_moved(now)

    def _release_moved(self, now: float) -> None:
        moving = self._moving
        while moving and not moving[0].outstanding:
            held_last_place = len(moving) >= self._in_flight
            flight = moving.popleft()
            if flight.release < now:
                flight.release = now
            if held_last_place and flight.release > self._free_at:
                self._free_at, self._last_number = flight.release, flight.number
            end = flight.release + flight.latency
            if (power := self._queueing_power) > 1:
                queued = flight.release - flight.start - flight.step.hold_cycles
                end = flight.release - queued + (abs(queued) ** power + flight.latency**power) ** (1 / power)
            self._book_end(flight, end, now)
        if self._full and len(moving) < self._in_flight:
            self._full = False
            self.resume(now)

    def _book_end(self, flight: Flight, end: float, now: float) -> None:
        if end < self._last_end:
            end = self._last_end
        self._last_end = end
        self._env.schedule(flight, NORMAL, end - now if end > now else 0.0)


def _with_shared_fetch(traffic: list[float], fetch: SharedFetch, k_step: int) -> list[float]:
    """The traffic of a step that either fetches for the next ones too, or finds its bytes already fetched."""
    near, far = traffic[: fetch.level + 1], traffic[fetch.level + 1 : -2]
    if k_step % fetch.steps:
        return near + [0.0] * len(far) + [fetch.hit_latency_cycles, traffic[-1]]
    return near + [share * fetch.steps for share in far] + traffic[-2:]
