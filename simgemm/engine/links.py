"""Bandwidth that several pipes share equally, as drivers share a road by taking turns.

Time is kept as virtual time: the service that each busy pipe has had so far. A transfer's place in virtual
time is fixed when it is sent, so one that joins or leaves disturbs no other's.
"""

from collections.abc import Callable
from heapq import heappop, heappush
from math import inf
from typing import Any

import simpy

_ROUNDING_CYCLES = 1e-6


class Flow:
    """One pipe's transfers on one link, served in order. `weight` is how many pipes it stands for."""

    __slots__ = ("backlog", "finish", "link", "on_done", "weight")

    def __init__(self, link: "Link", weight: float, on_done: Callable[[Any, int], None]) -> None:
        self.link, self.weight, self.on_done = link, weight, on_done
        self.backlog = 0
        self.finish = 0.0


class Link:
    __slots__ = ("_alarm", "_due", "_env", "_level", "_stamp", "_transfers", "_virtual", "_weight")

    def __init__(self, env: simpy.Environment, level: int) -> None:
        self._env, self._level = env, level
        self._virtual = self._stamp = self._weight = 0.0
        self._transfers: list[tuple[float, int, Flow, Any]] = []
        self._alarm: simpy.Event | None = None
        self._due = inf

    def send(self, flow: Flow, cycles: float, number: int, transfer: Any, now: float) -> None:
        """Start a transfer that would take `cycles` with the link to itself."""
        if self._transfers:
            self._virtual += (now - self._stamp) / self._weight
        self._stamp = now
        if not flow.backlog:
            self._weight += flow.weight
            flow.finish = self._virtual
        flow.backlog += 1
        flow.finish += cycles
        heappush(self._transfers, (flow.finish, number, flow, transfer))
        self._set_alarm(now)

    def _set_alarm(self, now: float) -> None:
        # An alarm that has become too early is left to ring and set itself again, which is cheaper.
        delay = (self._transfers[0][0] - self._virtual) * self._weight
        if now + delay < self._due:
            self._due = now + delay
            self._alarm = self._env.timeout(delay if delay > 0 else 0)
            self._alarm.callbacks.append(self._ring)

    def _ring(self, alarm: simpy.Event) -> None:
        if alarm is not self._alarm:
            return
        now, transfers = self._env.now, self._transfers
        self._virtual += (now - self._stamp) / self._weight
        self._stamp = now
        served = self._virtual + (_ROUNDING_CYCLES + now * 1e-14) / self._weight
        done = []
        while transfers and transfers[0][0] <= served:
            _, _, flow, transfer = heappop(transfers)
            flow.backlog -= 1
            if not flow.backlog:
                self._weight -= flow.weight
            done.append((flow, transfer))
        self._due = inf
        if transfers:
            self._set_alarm(now)
        else:
            self._weight = self._virtual = 0.0
        for flow, transfer in done:
            flow.on_done(transfer, self._level)
