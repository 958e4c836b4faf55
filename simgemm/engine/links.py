"""Bandwidth that several pipes share equally, as drivers share a road by taking turns.

Time is kept as virtual time: the service that each busy pipe has had so far. A transfer's place in virtual
time is fixed when it is sent, so one that joins or leaves disturbs no other's.
"""

from collections.abc import Callable
from heapq import heappop, heappush
from math import inf

import simpy

from simgemm.engine.alarm import Alarm
from simgemm.engine.flights import Flight

_ROUNDING_CYCLES = 1e-6


class Flow:
    """One pipe's transfers on one link, served in order. `weight` is how many pipes it stands for."""

    __slots__ = ("backlog", "finish", "link", "on_done", "weight")

    def __init__(self, link: "Link", weight: float, on_done: Callable[[Flight, int, float], None]) -> None:
        self.link, self.weight, self.on_done = link, weight, on_done
        self.backlog = 0
        self.finish = 0.0

    def send(self, cycles: float, flight: Flight, now: float, awaited: bool = True) -> None:
        """Start a transfer that would take `cycles` with the link to itself."""
        link = self.link
        if link.transfers:
            link.virtual += (now - link.stamp) / link.weight
        link.stamp = now
        if not self.backlog:
            link.weight += self.weight
            self.finish = link.virtual
        self.backlog += 1
        self.finish += cycles
        heappush(
            link.transfers,
            (self.finish, 2 * flight.number + (not awaited), self, flight if awaited else None),
        )
        # An alarm that has become too early is left to ring and set itself again, which is cheaper.
        delay = (link.transfers[0][0] - link.virtual) * link.weight
        if now + delay < link.due:
            if link.due < inf:
                link.alarm = link.alarm.silence()
            link.due = now + delay
            link.alarm.set(delay if delay > 0 else 0.0)


class Link:
    __slots__ = ("_env", "_level", "alarm", "due", "stamp", "transfers", "virtual", "weight")

    def __init__(self, env: simpy.Environment, level: int) -> None:
        self._env, self._level = env, level
        self.virtual = self.stamp = self.weight = 0.0
        self.transfers: list[tuple[float, int, Flow, Flight | None]] = []
        self.due = inf
        self.alarm = Alarm(env, self._ring)

    def _ring(self, _alarm: simpy.Event) -> None:
        now, transfers = self._env.now, self.transfers
        self.virtual += (now - self.stamp) / self.weight
        self.stamp = now
        served = self.virtual + (_ROUNDING_CYCLES + now * 1e-14) / self.weight
        # What is sent from `on_done` sets no alarm of its own.
        self.due = -inf
        while transfers and transfers[0][0] <= served:
            _, _, flow, flight = heappop(transfers)
            flow.backlog -= 1
            if not flow.backlog:
                self.weight = self.weight - flow.weight if transfers else 0.0
            if flight is not None:
                flow.on_done(flight, self._level, now)
        if transfers:
            delay = (transfers[0][0] - self.virtual) * self.weight
            self.due = now + delay
            self.alarm.set(delay)
        else:
            self.due, self.virtual = inf, 0.0
