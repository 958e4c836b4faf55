"""Semaphores, and the blocks that own them."""

from typing import Any, NamedTuple

import simpy

from simgemm.engine.lowered import BLOCK, CLUSTER, NONE, Counting, Flag
from simgemm.engine.model.clock import Clock, Steps, take


class Token(NamedTuple):
    """One signal."""

    visible_at: int
    giver: int
    """The op that a wait for it is blamed on."""
    leader: Any = None
    """That op itself, if the taker is to trail it."""


class Count:
    """Signals are taken in the order given, by waiters in the order that they came."""

    def __init__(self, clock: Clock, initial: int) -> None:
        self._clock, self._initial = clock, initial
        self.tokens = simpy.Store(clock)
        self.arrivals = self.passed = 0
        """Of a barrier: how often this block has signalled it, and how often all have."""

    def acquire(self) -> Steps:
        if self._initial:
            self._initial -= 1
            return Token(0, NONE)
        token = yield from take(self.tokens)
        yield from self._clock.until(token.visible_at)
        return token


class Block:
    """A block's view of the semaphores: its own counts, its cluster's and the grid's."""

    def __init__(
        self,
        clock: Clock,
        semaphores: list[Counting],
        cluster: "list[Block]",
        grid: "list[Block]",
        grid_counts: dict[int, Count],
    ) -> None:
        self._clock, self._semaphores, self._grid_counts = clock, semaphores, grid_counts
        self._cluster, self._grid = cluster, grid
        self._counts = [Count(clock, semaphore.initial) for semaphore in semaphores]

    def count(self, flag: Flag, data: list[int]) -> Count:
        semaphore = self._semaphores[flag.semaphore]
        if semaphore.scope == BLOCK or semaphore.barrier:
            return self._counts[flag.semaphore]
        if semaphore.scope == CLUSTER:
            return self._cluster[0]._counts[flag.semaphore]
        number = semaphore.first_count + (0 if flag.column == NONE else data[flag.column])
        if number not in self._grid_counts:
            self._grid_counts[number] = Count(self._clock, semaphore.initial)
        return self._grid_counts[number]

    def signal(self, flag: Flag, data: list[int], giver: int) -> None:
        semaphore, own = self._semaphores[flag.semaphore], self.count(flag, data)
        token = Token(self._clock.tick + int(semaphore.latency), giver)
        if not semaphore.barrier or semaphore.scope == BLOCK:
            own.tokens.put(token)
            return
        own.arrivals += 1
        members = self._cluster if semaphore.scope == CLUSTER else self._grid
        counts = [member._counts[flag.semaphore] for member in members]
        if min(count.arrivals for count in counts) > own.passed:
            for count in counts:
                count.passed += 1
                count.tokens.put(token)
