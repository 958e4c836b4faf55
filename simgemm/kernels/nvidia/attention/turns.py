"""FlashAttention-3's block: a producer feeds warp groups, each of whose softmax hides under a product."""

from typing import Any, NamedTuple

from simgemm.kernels.nvidia.attention.family import GROUP_ROWS, MMA_DEPTH, AttentionKernel
from simgemm.kernels.nvidia.attention.feeds import Feed
from simgemm.kernels.nvidia.attention.schedulers import Scheduler, add_scheduled_phase
from simgemm.kernels.shared.attention.combining import declare_partials
from simgemm.kernels.shared.attention.recurrence import Recurrence
from simgemm.kernels.shared.attention.row_sums import FLASH_SUMS
from simgemm.kernels.shared.attention.softmax import OnlineSoftmax
from simgemm.kernels.shared.attention.work import QueryTiles, parts_after_last, steps_between
from simgemm.operators.attention import Attention
from simgemm.program import Agent, Program, Semaphore, Tile
from simgemm.program.index import Position

_RECURRENCE = Recurrence(FLASH_SUMS, "raw")


class Plan(NamedTuple):
    tile_m: int
    tile_n: int
    stages: int
    size: int
    v_size: int
    """The head sizes that the kernel is compiled for."""
    scheduler: Scheduler
    takes_turns: bool = True
    overlaps: bool = True
    """Whether a group's P V runs under its own next softmax."""
    packed: int = 1
    splits: int = 1
    cluster: int = 1
    stages_in_values: bool = True
    """Whether the output leaves through V's memory, and not through a buffer of its own."""
    shares_weights: bool = False
    """Whether P goes through shared memory."""
    gathers: bool = False
    """Whether threads gather the rows of pages, in place of TMA."""


class Schedule:
    """Keys descend, so a tile's use u of a ring is its step `steps` - 1 - u."""

    def __init__(self, kernel: AttentionKernel[Any], program: Program[Attention], plan: Plan) -> None:
        problem, arch = program.problem, program.arch
        self.plan, self.cost, self.parts = plan, kernel.cost, parts_after_last(problem)
        self.load, self.store = arch.pipe_for("load"), arch.pipe_for("store")
        self.matrix, self.groups = arch.matrix_pipe(problem.dtype), range(plan.tile_m // GROUP_ROWS)
        self.crowding_cycles = kernel.crowding_cycles(GROUP_ROWS, plan.tile_n, self.matrix)
        tiles = QueryTiles(
            program,
            plan.tile_m,
            plan.tile_n,
            packed=plan.packed,
            splits=plan.splits,
            least_steps=1,
            columns=lambda items: steps_between(items, 0, 1),
        )
        self.partials = declare_partials(program, plan.splits) if plan.splits > 1 else None
        phase = add_scheduled_phase(program, tiles, plan.scheduler, plan.cluster)
        self.query = phase.ring("Q", "query", "smem", (plan.tile_m, plan.size))
        self.key, self.value = (
            Feed(kernel, phase, name, (plan.tile_n, size), plan.stages, len(self.groups), plan.gathers)
            for name, size in (("key", plan.size), ("value", plan.v_size))
        )
        self.softmaxes = [
            OnlineSoftmax(
                phase,
                _RECURRENCE,
                (group * GROUP_ROWS, GROUP_ROWS),
                plan.tile_n,
                "registers",
                kernel.passes,
                name=str(group),
                holds_weights=not plan.shares_weights,
                v=(0, plan.v_size),
            )
            for group in self.groups
        ]
        self.weights = [each.weights for each in self.softmaxes]
        if plan.shares_weights:
            shared = phase.ring("P", "mn", "smem", (plan.tile_m, plan.tile_n), dtype=problem.dtype)[0]
            self.weights = [shared.at(group * GROUP_ROWS) for group in self.groups]
        if self.partials:
            self.log_sum = phase.ring("log sum", "log sum", "registers", (plan.tile_m, 1))[0]
        else:
            reused = [self.value.ring] * plan.stages_in_values
            self.staging = phase.ring("O", "output", "smem", (plan.tile_m, plan.v_size), reuses=reused)[0]
        self.shares_memory = plan.stages_in_values and not self.partials

        self.query_full = [Semaphore(f"Q full {group}", 0, "data") for group in self.groups]
        self.query_free = [Semaphore(f"Q free {group}", 1, "slot") for group in self.groups]
        self.turns = [Semaphore(f"turn {group}", int(group == 0), "turn") for group in self.groups]
        self.values_done = {
            (by, group): Semaphore(f"V read by {by}, for {group}", 0, "slot")
            for by in self.groups
            for group in self.groups
            if by != group and self.shares_memory
        }
        # A peer's multicast lands in this block's V too.
        scope: Any = "cluster" if plan.cluster > 1 and self.shares_memory else "block"
        self.stored = [
            Semaphore(f"O stored {group}", 1, "slot", scope=scope, barrier=scope == "cluster")
            for group in self.groups
        ]
        phase.each_tile(self.issue)

    def issue(self, tile: Tile) -> None:
        self.last_step = tile.column("steps") - 1
        self._produce(tile)
        for group in self.groups:
            self._consume(tile, group)

    def _produce(self, tile: Tile) -> None:
        producer, plan, last = tile.agent("producer"), self.plan, self.last_step
        with tile.loop(tile.column("is_first")):
            producer.spend(self.cost("block_start_cycles"))
        producer.spend(self.cost("tile_cycles"))
        self.key.fill(tile, 0, last)
        producer.wait(*self.query_free)
        producer.load(self.load, self.query[0], m=(0, plan.tile_m), k=(0, plan.size), signal=self.query_full)
        if self.shares_memory:
            self.value.writer(tile).wait(*self.stored)
        with tile.loop(last) as use:
            # In the order in which the groups need them.
            for feed, ahead in ((self.key, 1), (self.value, 0))[:: 1 if plan.overlaps else -1]:
                feed.fill(tile, use + ahead, last - use - ahead)
        self.value.fill(tile, last, 0)

    def _consume(self, tile: Tile, group: int) -> None:
        agent, softmax, plan = tile.agent(f"warp group {group}"), self.softmaxes[group], self.plan
        last = self.last_step
        softmax.begin(agent)
        agent.wait(self.query_full[group], self.key.full[group])
        self._scores(agent, group, 0)
        agent.drain(self.matrix)
        agent.spend(self.cost("step_cycles"))
        softmax.weigh(agent, last * plan.tile_n, True)
        softmax.convert(agent, self.weights[group])
        agent.drain(softmax.vector)
        use: Position = 1
        for part in self.parts:
            with tile.loop(count := tile.column(f"inner_{part}")) as counter:
                self._step(agent, group, use + counter, part != "clear")
            use += count
        agent.signal(self.query_free[group])
        self._add_values(agent, group, last)
        agent.drain(self.matrix)
        self._finish(agent, group)

    def _step(self, agent: Agent, group: int, use: Position, masked: bool) -> None:
        softmax, plan = self.softmaxes[group], self.plan
        takes_turns = plan.takes_turns and len(self.groups) > 1
        if not plan.overlaps:
            self._add_values(agent, group, use - 1)
        agent.wait(self.key.full[group], *[self.turns[group]] * takes_turns)
        self._scores(agent, group, use)
        if plan.overlaps:
            self._add_values(agent, group, use - 1)
        agent.signal(*[self.turns[(group + 1) % len(self.groups)]] * takes_turns)
        softmax.crowd(agent, self.crowding_cycles)
        agent.drain(self.matrix, int(plan.overlaps))
        agent.spend(self.cost("step_cycles"))
        softmax.weigh(agent, self._keys(use)[0], masked)
        agent.drain(self.matrix)
        softmax.convert(agent, self.weights[group])
        softmax.rescale(agent)
        agent.drain(softmax.vector)

    def _keys(self, use: Position) -> tuple[Position, int]:
        return (self.last_step - use) * self.plan.tile_n, self.plan.tile_n

    def _scores(self, agent: Agent, group: int, use: Position) -> None:
        softmax, plan = self.softmaxes[group], self.plan
        agent.mma(
            self.matrix,
            self.query[0].at(softmax.m[0]),
            self.key.ring[use],
            softmax.scores,
            m=softmax.m,
            n=self._keys(use),
            k=(0, plan.size),
            start="zero",
            signal=self.key.free[group],
            instruction=(GROUP_ROWS, plan.tile_n, MMA_DEPTH),
            label="Q K",
        )

    def _add_values(self, agent: Agent, group: int, use: Position) -> None:
        softmax, plan = self.softmaxes[group], self.plan
        agent.wait(self.value.full[group])
        agent.mma(
            self.matrix,
            self.weights[group],
            self.value.ring[use].along("nv"),
            softmax.acc,
            m=softmax.m,
            n=self._keys(use),
            v=softmax.v,
            signal=self.value.free[group],
            instruction=(GROUP_ROWS, plan.v_size, MMA_DEPTH),
            label="P V",
        )

    def _finish(self, agent: Agent, group: int) -> None:
        softmax = self.softmaxes[group]
        m, v = softmax.m, softmax.v
        agent.signal(*(done for (by, _), done in self.values_done.items() if by == group))
        agent.spend(self.cost("epilogue_cycles") + self.plan.v_size * self.cost("column_cycles"))
        if self.partials:
            softmax.finish(agent, softmax.acc, log_sum := self.log_sum.at(m[0]))
            agent.store(self.store, log_sum, m=m, target=self.partials.log_sum)
            agent.store(self.store, softmax.acc, m=m, v=v, target=self.partials.output)
            agent.drain(self.store)
            return
        agent.wait(*(done for (_, waiter), done in self.values_done.items() if waiter == group))
        if not self.shares_memory:
            agent.wait(self.stored[group])
        softmax.finish(agent, staging := self.staging.at(m[0]))
        agent.store(self.store, staging, m=m, v=v, signal=self.stored[group])
