"""One phase on the chip: cores with their pipes and links, taking blocks as they have room."""

from collections import deque

import numpy as np

from simgemm.engine.lowered import NONE, TIMES, Lowered, Ran, Stuck
from simgemm.engine.model.agents import Agent, Listing, tiles_from
from simgemm.engine.model.clock import Clock, Steps
from simgemm.engine.model.links import Flow, Link
from simgemm.engine.model.pipes import IssuedOp, Pipe
from simgemm.engine.model.semaphores import Block, Count
from simgemm.numerics.formats import Array


def run(phase: Lowered, rows: Array) -> Ran:
    """Fill in a row for each op, in the order of issue."""
    chip = _Chip(phase)
    chip.clock.run()
    for name in (*TIMES, "iteration", "template", "tile", "waited_for", "reason", "limit"):
        rows[name][: len(chip.issued)] = [getattr(op, name) for op in chip.issued]
    return Ran(chip.core_of_tile, chip.stuck())


class _Chip:
    def __init__(self, phase: Lowered) -> None:
        self.clock, self._phase, self._listing = Clock(phase.start), phase, Listing.of(phase)
        self.issued: list[IssuedOp] = []
        self.core_of_tile = np.zeros(len(phase.script), np.int64)
        self._links = [Link(self.clock, rank) for rank in range(phase.link_of.max() + 1)]
        numbers, firsts = np.unique(phase.pipe_of, return_index=True)
        self._first_agent_rank = len(self._links) + 2 * len(numbers)
        self._homes = [divmod(first, phase.pipe_of.shape[1]) for first in firsts.tolist()]
        self._pipes = [self._pipe(number, *home) for number, home in enumerate(self._homes)]
        self._grid: list[Block] = []
        self._grid_counts: dict[int, Count] = {}
        self._agents: dict[int, Agent] = {}
        queues = [deque(phase.clusters[first:stop].tolist()) for first, stop in phase.queues]
        for place in range(phase.resident):
            for group, queue in enumerate(phase.queue_of):
                self.clock.process(self._host(group, place, queues[queue]))

    def stuck(self) -> list[Stuck]:
        agents = [agent.waiting for _, agent in sorted(self._agents.items()) if agent.waiting]
        return agents + [
            Stuck(core, op=pipe.waiting[0].template, semaphore=pipe.waiting[1])
            for pipe, (core, _) in zip(self._pipes, self._homes, strict=True)
            if pipe.waiting
        ]

    def _pipe(self, number: int, core: int, kind: int) -> Pipe:
        phase, listing, rank = self._phase, self._listing, len(self._links) + number
        weights = phase.weight_of[core].tolist()
        return Pipe(
            self.clock,
            listing.flags,
            listing.semaphores,
            [Flow(self._links[link], weights[level]) for level, link in enumerate(phase.link_of[core])],
            listing.pipe_kinds[kind].in_flight,
            float(phase.queueing_powers[kind]),
            (rank, rank + len(self._homes)),
        )

    def _host(self, group: int, place: int, queue: deque[list[int]]) -> Steps:
        """One place on each core of a group, which holds one cluster after another."""
        phase, clock, last_op = self._phase, self.clock, NONE

        def run_agent(agent: Agent, tile: int) -> Steps:
            nonlocal last_op
            yield from agent.run(tile)
            last_op = agent.waited_for

        while queue:
            cluster: list[Block] = []
            running = []
            for member, tile in enumerate(tiles := queue.popleft()):
                if tile == NONE:
                    continue
                core = group * len(tiles) + member
                block = Block(clock, self._listing.semaphores, cluster, self._grid, self._grid_counts)
                cluster.append(block)
                self._grid.append(block)
                self.core_of_tile[list(tiles_from(phase, tile))] = core
                pipes = [self._pipes[pipe] for pipe in phase.pipe_of[core]]
                for name in range(names := phase.entries.shape[1]):
                    number = (core * phase.resident + place) * names + name
                    agent = self._agents[number] = Agent(
                        clock, phase, self._listing, self.issued, block, pipes, Stuck(core, name), last_op
                    )
                    running.append(clock.start(run_agent(agent, tile), self._first_agent_rank + number))
            yield clock.all_of(running)
