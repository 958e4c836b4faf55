"""A vector core's two stages, on its half of a task's rows: the softmax, and the update of the output."""

from simgemm.kernels.ascend.attention.arithmetic import BODY, DIAGONAL, ties_away
from simgemm.kernels.ascend.attention.handover import Held, ToCube, ToVectorCores, Workspace
from simgemm.kernels.ascend.attention.plan import PAGE_KEYS, Plan, Step, Turns, each_step
from simgemm.kernels.ascend.cube.vector_cores import VectorCore, VectorCores
from simgemm.operators.attention import Attention
from simgemm.program import Agent, Function, Phase, Semaphore, Slot, Tile
from simgemm.program.index import Position
from simgemm.support.integers import pieces

_SLOTS = 2
_STATE = (0, BODY.state_columns)
_ROUND_TO_EVEN = Function("round weights", lambda _, weights: weights)
_ROUND_AWAY = Function("round weights", ties_away)
_NORMALISE_AWAY = Function("normalise", lambda site, *reads: ties_away(site, BODY.normalise(site, *reads)), 2)


class VectorStages:
    def __init__(
        self,
        phase: Phase[Attention],
        plan: Plan,
        core: VectorCore,
        rows: tuple[int, int, int],
        links: tuple[ToVectorCores, ToCube, ToVectorCores],
    ) -> None:
        """`rows` are the most that it has, and that its softmax and its update take at a time."""
        program, number = phase.program, core.number
        self._problem, self._plan, self._core = program.problem, plan, core
        self._vectors, self._turns = VectorCores(program.arch), Turns(core.name, plan)
        self._scores, self._weights, self._parts = links
        share, self._softmax_rows, self._update_rows = rows
        dtype = program.problem.dtype

        # A step leaves its state in a new slot, for the update that follows later.
        shape, slots = (share, BODY.state_columns), 2 * (plan.lag + 2)
        self._state = phase.ring(f"softmax state {number}", "mk", core.ub, shape, slots, dtype="f32")
        self._updated = Semaphore(f"updated {number}", plan.lag + 1, "slot")
        shape = (self._softmax_rows, plan.step_keys)
        self._rounded = phase.ring(f"UB P {number}", "mn", core.ub, shape, _SLOTS, dtype=dtype)
        if plan.diagonal_apart:
            self._mask = phase.ring(f"UB mask {number}", "mask", core.ub, (self._softmax_rows, PAGE_KEYS))
        shape, slots = (self._update_rows, program.problem.v_dim), 1 + (share > self._update_rows)
        self._sums = phase.ring(f"UB O {number}", "mv", core.ub, shape, slots, dtype="f32", stays=True)
        if share > self._update_rows:
            shape_of_all = (share * len(self._vectors.cores), shape[1])
            self._kept = Workspace(program, f"O {number}", "mv", "f32", 1, shape_of_all)
        self._reloaded = Semaphore(f"O reloaded {number}", 0, "data")
        self._result = phase.ring(
            f"UB result {number}", "partial" if plan.is_split else "output", core.ub, shape
        )
        if plan.is_split:
            self._log_sum = phase.ring(f"UB log sum {number}", "log sum", core.ub, (self._update_rows, 1))

    def issue(self, tile: Tile) -> None:
        core, turns, steps, several = (
            self._core,
            self._turns,
            tile.column("steps"),
            tile.column("several_steps"),
        )
        first, second = tile.agent(f"{core.name}, softmax"), tile.agent(f"{core.name}, update")
        m = self._vectors.shares(tile.m)[core.number]
        with turns.task(tile, first, second):
            first.vector(core.vector, BODY.steps.begin, [], self._state[0], m=m, k=_STATE)
            for step in each_step(tile, self._plan, masks_apart=True):
                with turns.turn(first, is_first=True):
                    self._softmax(tile, first, step, m)
            runs: tuple[tuple[Position, Position, bool, bool], ...] = (
                (1 - several, 0, True, True),
                (several, 0, True, False),
                (steps - 2, 1, False, False),
                (several, steps - 1, False, True),
            )
            for count, start, opens, closes in runs:
                with tile.loop(count) as counter, turns.turn(second, is_first=False):
                    self._update(tile, second, start + counter, m, opens, closes)

    def _softmax(self, tile: Tile, agent: Agent, step: Step, share: tuple[int, int]) -> None:
        core, plan, rounded, pipe = self._core, self._plan, self._rounded, self._core.vector
        steps = (DIAGONAL if step.kind == "diagonal" else BODY).steps
        is_clear = step.kind == "clear"
        top, weigh = (
            (steps.raise_top, steps.weigh) if is_clear else (steps.masked_raise_top, steps.masked_weigh)
        )
        # A step that is merely short needs no mask on the chip.
        masks = step.kind == "diagonal" if plan.diagonal_apart else self._problem.causal and not is_clear
        before = plan.cost("top_passes") + masks * plan.cost("mask_passes")
        power = self._vectors.passes(plan.cost("subtract_passes"), exp=1)
        n, chunks = (step.first_key, step.pages * PAGE_KEYS), list(pieces(share[1], self._softmax_rows))
        agent.wait(self._scores.ready[core.number])
        for number, (row, rows) in enumerate(chunks):
            m, use = (share[0] + row, rows), step.number * len(chunks) + number
            if step.kind == "diagonal":
                agent.load(core.load, self._mask[0], m=m, n=(0, PAGE_KEYS))
            scores, full, free = self._scores.fetch(tile, agent, core, step.number, use, m, n[1])
            old, new = self._state[step.number].at(row), self._state[step.number + 1].at(row)
            wait = full + [self._updated] * (number == 0)
            agent.vector(pipe, top, [old, scores], new, m=m, n=n, k=_STATE, wait=wait, passes=before)
            agent.vector(pipe, weigh, [scores, new], scores, m=m, n=n, k=_STATE, passes=power)
            adding = plan.cost("add_passes")
            agent.vector(pipe, steps.add_weights, [new, scores], new, m=m, n=n, k=_STATE, passes=adding)
            rounding, done = _ROUND_AWAY if plan.on_chip else _ROUND_TO_EVEN, [*free, rounded.full]
            agent.vector(pipe, rounding, [scores], rounded[use], m=m, n=n, wait=rounded.free, signal=done)
            weights = Held.of(rounded, use)
            self._weights.send(tile, agent, core, weights, step.number, (*m, n[1]), number == len(chunks) - 1)

    def _update(
        self, tile: Tile, agent: Agent, step: Position, share: tuple[int, int], opens: bool, closes: bool
    ) -> None:
        core, ring, rows = self._core, self._sums, min(share[1], self._update_rows)
        chunks = share[1] // rows
        spills = chunks > 1
        agent.wait(self._parts.ready[core.number])
        if spills:
            agent.drain(core.store)
        for chunk in range(chunks):
            m, sums = (share[0] + chunk * rows, rows), ring[chunk]
            state = self._state[step + 1].at(chunk * rows)
            free = [ring.free] * spills
            part, wait, signal = self._parts.fetch(tile, agent, core, step, step * chunks + chunk, m, tile.v)
            if spills and not opens:
                self._kept.load(agent, core.load, Held(sums, [self._reloaded], free), 0, m=m)
                wait, free = [*wait, self._reloaded], []
            ends = [self._updated] * (chunk == chunks - 1)
            wait, signal = wait + free, signal + ([] if closes else ends + [ring.full] * spills)
            reads = [part] if opens else [sums, state, part]
            function = "copy" if opens else BODY.steps.rescale_and_add
            agent.vector(core.vector, function, reads, sums, m=m, k=_STATE, wait=wait, signal=signal)
            if closes:
                self._finish(agent, sums, state, m, ends + [ring.free] * spills)
            elif spills:
                self._kept.store(agent, core.store, Held.of(ring, chunk), 0, m=m)

    def _finish(
        self, agent: Agent, sums: Slot, state: Slot, m: tuple[int, int], done: list[Semaphore]
    ) -> None:
        core, plan, result = self._core, self._plan, self._result
        if plan.is_split:
            log_sum = self._log_sum
            function, free, full = BODY.steps.log_sum, log_sum.free, log_sum.full
            agent.vector(core.vector, function, [state], log_sum[0], m=m, k=_STATE, wait=free, signal=full)
            agent.store(core.store, log_sum[0], m=m, wait=full, signal=free)
        agent.vector(
            core.vector,
            _NORMALISE_AWAY if plan.on_chip else BODY.steps.normalise,
            [sums, state],
            result[0],
            m=m,
            k=_STATE,
            wait=result.free,
            signal=[result.full, *done],
            passes=self._vectors.passes(int(not plan.is_split), divide=1),
        )
        agent.store(core.store, result[0], m=m, wait=result.full, signal=result.free)
