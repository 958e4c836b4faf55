"""Bandwidth that the pipes with a copy under way share equally.

A link keeps virtual time: the service that each busy pipe has had so far. A transfer's end in virtual time is
fixed when it is sent, so one that joins or leaves disturbs no other's.
"""

from collections.abc import Callable
from dataclasses import dataclass
from heapq import heappop, heappush
from itertools import count

import simpy

from simgemm.engine.model.clock import Clock, Steps


@dataclass
class Flow:
    """One pipe's transfers on one link, which are served in order."""

    link: "Link"
    weight: float
    """How many pipes it stands for."""
    backlog: int = 0
    finish: float = 0


class Link:
    def __init__(self, clock: Clock, rank: int) -> None:
        self._clock = clock
        self._transfers: list[tuple[float, int, Flow, Callable[[], None] | None]] = []
        self._numbers = count()
        self._virtual = self._weight = 0.0
        self._stamp = 0
        self._process = clock.start(self._serve(), rank)

    def send(self, flow: Flow, ticks: float, on_done: Callable[[], None] | None) -> None:
        """Start a transfer that would take `ticks` with the link to itself."""
        self._catch_up()
        if not flow.backlog:
            self._weight += flow.weight
            flow.finish = self._virtual
        flow.backlog += 1
        flow.finish += ticks
        heappush(self._transfers, (flow.finish, next(self._numbers), flow, on_done))
        self._process.interrupt()

    @property
    def _sharers(self) -> float:
        return max(self._weight, 1.0)

    def _catch_up(self) -> None:
        now = self._clock.tick
        self._virtual = self._virtual + (now - self._stamp) / self._sharers if self._transfers else 0.0
        self._stamp = now

    def _serve(self) -> Steps:
        while True:
            try:
                if not self._transfers:
                    yield self._clock.event()
                yield self._clock.timeout(
                    max(int((self._transfers[0][0] - self._virtual) * self._sharers + 0.5), 0)
                )
            except simpy.Interrupt:
                continue
            self._catch_up()
            served = max(self._transfers[0][0], self._virtual + 0.5 / self._sharers)
            while self._transfers and self._transfers[0][0] <= served:
                _, _, flow, on_done = heappop(self._transfers)
                flow.backlog -= 1
                if not flow.backlog:
                    self._weight -= flow.weight
                if on_done:
                    on_done()
