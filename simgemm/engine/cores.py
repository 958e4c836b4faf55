"""One phase on the chip: cores with their pipes and links, taking blocks as they have room."""

from collections import deque

import numpy as np
import simpy

from simgemm.engine.agents import AgentRun, BlockRun
from simgemm.engine.links import Flow, Link
from simgemm.engine.pipes import PipeRun
from simgemm.engine.plan import Plan
from simgemm.engine.skipping import Skipper
from simgemm.engine.steps import StepTable
from simgemm.engine.warp import TimeWarp
from simgemm.program import Phase
from simgemm.support.errors import DeadlockError


class CoreRun:
    def __init__(self, index: int, pipes: list[PipeRun], waiting: deque[int]) -> None:
        self.index, self.pipes, self.waiting = index, pipes, waiting
        self.blocks: list[BlockRun] = []
        self.warp = TimeWarp()


class PhaseRun:
    def __init__(self, phase: Phase, plan: Plan, table: StepTable, skips: bool) -> None:
        self.phase, self.plan, self.table = phase, plan, table
        self.env = simpy.Environment()
        self.scripts = plan.scripts(phase)
        self.steps = [table[script] for script in self.scripts]
        self.semaphores = list(table.semaphores)
        self.pieces = [semaphore.pieces for semaphore in self.semaphores]
        self.issued = 0
        self.rows = bytearray()
        self.tile_cores = np.zeros(len(self.scripts), np.int16)
        self.block_starts = np.zeros(len(self.scripts))
        """When each tile's block started."""

        arch = phase.program.arch
        agents: dict[str, set[str]] = {name: set() for name in arch.pipes}
        for template in table.templates:
            agents[template.op.pipe].add(template.agent)
        self.contended = [
            len(agents[name]) * phase.resident * pipe.shared_by_cores > 1 for name, pipe in arch.pipes.items()
        ]
        self.contended_semaphores = {number for number, names in table.waiters.items() if len(names) > 1}
        self.cores = self._make_cores()
        self.skipper = Skipper(self.cores) if skips else None

    def run(self, start_cycles: float) -> None:
        for _ in range(self.phase.resident):
            for core in self.cores:
                self._start_block(core, start_cycles, -1)
        self.env.run()
        if any(core.blocks for core in self.cores):
            raise self._deadlock()

    def block_ended(self, block: BlockRun, last_op: int) -> None:
        block.core.blocks.remove(block)
        if self.skipper:
            self.skipper.block_ended(self.env.now)
        self._start_block(block.core, self.env.now, last_op)

    def _start_block(self, core: CoreRun, start: float, after: int) -> None:
        if core.waiting:
            tiles = self.plan.blocks[core.waiting.popleft()]
            self.tile_cores[tiles], self.block_starts[tiles] = core.index, start
            block = BlockRun(self, core, tiles, start, after)
            core.blocks.append(block)
            for agent in block.agents:
                agent.resume(start)

    def _make_cores(self) -> list[CoreRun]:
        arch, plan = self.phase.program.arch, self.plan
        rows = plan.traffic.tolist()
        traffic = [rows[row] for row in plan.traffic_row.tolist()]
        anywhere = deque(range(len(plan.blocks)))
        links = self._make_links()
        shared: dict[tuple[str, int], PipeRun] = {}
        cores = []
        for index, core in enumerate(plan.cores.tolist()):
            pipes = []
            for name, pipe in arch.pipes.items():
                key = (name, core // pipe.shared_by_cores)
                if key not in shared:
                    run = shared[key] = PipeRun(self.env, pipe, traffic)
                    run.flows = [Flow(link, weight, run.served) for link, weight in links[index]]
                pipes.append(shared[key])
            cores.append(
                CoreRun(index, pipes, anywhere if plan.queues is None else deque(plan.queues[index]))
            )
        return cores

    def _make_links(self) -> list[list[tuple[Link, float]]]:
        """For each core and level: the link, and the core's weight on it."""
        by_core: list[list[tuple[Link, float]]] = [[] for _ in self.plan.cores]
        for depth, (copies, weights) in enumerate(self.plan.links):
            links = {copy: Link(self.env, depth) for copy in copies.tolist()}
            for own, copy, weight in zip(by_core, copies.tolist(), weights.tolist(), strict=True):
                own.append((links[copy], weight))
        return by_core

    def _deadlock(self) -> DeadlockError:
        core = next(core for core in self.cores if core.blocks)
        names = list(self.phase.program.arch.pipes)
        waits = [self._agent_wait(agent, names) for agent in core.blocks[0].agents]
        for name, pipe in zip(names, core.pipes, strict=True):
            if pipe.queue and (flight := pipe.queue[0]).waits:
                semaphore = self.semaphores[flight.waits[0]]
                label = self.table.templates[flight.step.template].op.label
                waits.append(f"{label!r} on {name} waits for {semaphore.name!r}")
        return DeadlockError(
            f"Deadlock in the phase {self.phase.name!r} on core {self.plan.cores[core.index]}, after "
            f"{self.env.now:.0f} cycles: {'; '.join(filter(None, waits))}."
        )

    def _agent_wait(self, agent: AgentRun, pipe_names: list[str]) -> str:
        if agent.blocked_on_semaphore is not None:
            return f"the agent {agent.name!r} waits for {self.semaphores[agent.blocked_on_semaphore].name!r}"
        if agent.blocked_on_pipe is not None:
            return f"the agent {agent.name!r} waits for its ops on {pipe_names[agent.blocked_on_pipe]}"
        return ""
