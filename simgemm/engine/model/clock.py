"""simpy's environment, with the rule for ties."""

from collections.abc import Generator
from typing import Any

import simpy
from simpy.core import SimTime
from simpy.events import NORMAL, EventPriority
from simpy.resources.store import StoreGet

Steps = Generator[simpy.Event, Any, Any]

_BEFORE_ANY_PROCESS = -1


class Clock(simpy.Environment):
    """Processes that can go on at the same tick do so in the order of their ranks."""

    def __init__(self, start: int) -> None:
        super().__init__(start)
        self._ranks: dict[simpy.Process | None, int] = {}

    @property
    def tick(self) -> int:
        return int(self.now)

    def schedule(self, event: simpy.Event, priority: EventPriority = NORMAL, delay: SimTime = 0) -> None:
        waiter = None
        if isinstance(event, simpy.Timeout):
            waiter = self.active_process
        elif isinstance(event, StoreGet | Bell):
            waiter = event.proc
        super().schedule(event, EventPriority(self._ranks.get(waiter, _BEFORE_ANY_PROCESS)), delay)

    def start(self, steps: Steps, rank: int) -> simpy.Process:
        def in_its_turn() -> Steps:
            yield self.timeout(0)
            yield from steps

        process = self.process(in_its_turn())
        self._ranks[process] = rank
        return process

    def until(self, tick: int) -> Steps:
        if tick > self.now:
            yield self.timeout(tick - self.now)


class Bell(simpy.Event):
    """An event that the process which makes it waits for."""

    def __init__(self, clock: Clock) -> None:
        super().__init__(clock)
        self.proc = clock.active_process


def take(store: simpy.Store) -> Steps:
    """The store's next item. If one is there, the process keeps its turn."""
    request = store.get()
    if not request.triggered:
        yield request
    return request.value
