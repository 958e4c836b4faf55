"""FlashAttention-2's block: all its warps copy and multiply, with one buffer each for Q, K and V."""

from typing import Any, NamedTuple

import numpy as np

from simgemm.kernels.nvidia.attention.family import MMA_DEPTH, AttentionKernel
from simgemm.kernels.nvidia.threaded.block import (
    MMA_COLUMNS,
    MMA_ROWS,
    blocks_per_core,
    copy_pipe,
    register_bytes,
    warp_pipe,
)
from simgemm.kernels.shared.attention.combining import declare_partials
from simgemm.kernels.shared.attention.recurrence import Recurrence
from simgemm.kernels.shared.attention.softmax import OnlineSoftmax
from simgemm.kernels.shared.attention.work import QueryTiles, parts_of, steps_between
from simgemm.numerics.formats import Array
from simgemm.operators.attention import Attention
from simgemm.program import Agent, Items, Program, Slot, Tile
from simgemm.program.index import Position

_THREAD_BYTES = 16


class Plan(NamedTuple):
    tile_m: int
    tile_n: int
    warps: int
    thread_registers: int
    size: int
    """The head size that the kernel is compiled for."""
    v_size: int
    """The columns of the output that a block works out."""
    packed: int
    splits: int
    order: str
    masked_steps: int = 0
    """A tile's last so many steps run the mask, whether or not they need it."""
    spill_passes: float = 0
    """More work for each score of a masked step."""
    values_ahead: bool = False
    """Whether V is copied as soon as its buffer is free, so that two copies are under way at a time."""


def resident_blocks(kernel: AttentionKernel[Any], plan: Plan) -> int:
    elements = (plan.tile_m + plan.tile_n) * plan.size + plan.tile_n * plan.v_size
    taken = {
        "smem": int(elements * kernel.problem.element_bytes + kernel.cost("reserved_smem_bytes")),
        "registers": register_bytes(plan.thread_registers, plan.warps),
    }
    return blocks_per_core(kernel.arch, taken, plan.warps, kernel.cost("max_warps"))


class Schedule:
    """Keys descend. V's copy runs under Q K, and the next K's under the softmax and P V."""

    def __init__(
        self, kernel: AttentionKernel[Any], program: Program[Attention], plan: Plan, recurrence: Recurrence
    ) -> None:
        problem, arch = program.problem, program.arch
        self.plan, self.cost, self.parts = plan, kernel.cost, parts_of(problem)[::-1]
        self.load, self.matrix, self.store = (
            copy_pipe(arch),
            warp_pipe(arch, problem.dtype),
            arch.pipe_for("store"),
        )
        self.crowding_cycles = kernel.crowding_cycles(plan.tile_m, plan.tile_n, self.matrix)
        work = QueryTiles(
            program,
            plan.tile_m,
            plan.tile_n,
            packed=plan.packed,
            splits=plan.splits,
            order=plan.order,
            least_steps=1,
            tile_v=plan.v_size,
            columns=self._columns,
        )
        self.partials = declare_partials(program, plan.splits) if plan.splits > 1 else None
        phase = program.phase(
            "attention", work, blocks=work.count, resident=resident_blocks(kernel, plan), dynamic=True
        )
        self.m, self.k, self.v = (0, plan.tile_m), (0, plan.size), (0, plan.v_size)
        self.query = phase.ring("Q", "query", "smem", (plan.tile_m, plan.size))
        self.key = phase.ring("K", "key", "smem", (plan.tile_n, plan.size))
        self.value = phase.ring("V", "value", "smem", (plan.tile_n, plan.v_size))
        passes = kernel.passes._replace(mask=kernel.passes.mask + plan.spill_passes)
        self.softmax = OnlineSoftmax(
            phase, recurrence, self.m, plan.tile_n, "registers", passes, in_place=True, v=self.v
        )
        if self.partials:
            self.log_sum = phase.ring("log sum", "log sum", "registers", (plan.tile_m, 1))[0]
        else:
            self.staging = phase.ring("O", "output", "smem", (plan.tile_m, plan.v_size), reuses=[self.query])[
                0
            ]
        self.page_cycles = kernel.cost("page_cycles") if problem.page_size else 0
        phase.each_tile(self.issue)

    def issue(self, tile: Tile) -> None:
        warps, softmax, m, v = tile.agent("warps"), self.softmax, self.m, self.v
        step: Position = tile.column("steps") - 1
        warps.spend(self.cost("block_start_cycles"))
        warps.load(self.load, self.query[0], m=m, k=self.k, thread_bytes=_THREAD_BYTES)
        self._copy(warps, self.key[0], step)
        if ahead := int(self.plan.values_ahead):
            self._copy(warps, self.value[0], step)
        softmax.begin(warps)
        for part in self.parts:
            with tile.loop(count := tile.column(f"inner_{part}")) as counter:
                self._scores(warps, step - counter)
                self._copy(warps, self.key[0], step - counter - 1)
                softmax.weigh(warps, (step - counter) * self.plan.tile_n, part != "clear")
                self._add_values(warps, step - counter, ahead)
                if ahead:
                    self._copy(warps, self.value[0], step - counter - 1)
            step -= count
        self._scores(warps, 0)
        for masked, count in ((False, tile.column("ends_clear")), (True, 1 - tile.column("ends_clear"))):
            with tile.loop(count):
                softmax.weigh(warps, 0, masked)
        self._add_values(warps, 0, 0)
        warps.spend(self.cost("epilogue_cycles"))
        if self.partials:
            softmax.finish(warps, softmax.acc, self.log_sum)
            with tile.loop(tile.column("stores_log_sum")):
                warps.store(self.store, self.log_sum, m=m, target=self.partials.log_sum)
            warps.store(self.store, softmax.acc, m=m, v=v, target=self.partials.output)
        else:
            softmax.finish(warps, self.staging)
            warps.store(self.store, self.staging, m=m, v=v)

    def _scores(self, warps: Agent, step: Position) -> None:
        is_ahead = self.plan.values_ahead
        warps.drain(self.load, int(is_ahead))
        if not is_ahead:
            self._copy(warps, self.value[0], step)
        self._multiply(warps, step, (self.query[0], self.key[0], self.softmax.scores), self.plan.size, "Q K")
        if not is_ahead:
            warps.drain(self.load)
        warps.spend(self.cost("step_cycles"))

    def _add_values(self, warps: Agent, step: Position, later_copies: int) -> None:
        softmax = self.softmax
        softmax.convert(warps)
        softmax.rescale(warps)
        warps.drain(softmax.vector)
        softmax.crowd(warps, self.crowding_cycles)
        if self.plan.values_ahead:
            warps.drain(self.load, later_copies)
        self._multiply(warps, step, (softmax.weights, self.value[0], softmax.acc), self.plan.tile_n, "P V")

    def _multiply(
        self, warps: Agent, step: Position, slots: tuple[Slot, Slot, Slot], depth: int, label: str
    ) -> None:
        plan, result = self.plan, slots[2]
        # With too few rows for a warp to have its own, the warps divide the columns.
        rows = max(plan.tile_m // plan.warps, MMA_ROWS)
        columns = result.ring.shape[1] * plan.tile_m // (plan.warps * rows)
        warps.mma(
            self.matrix,
            *slots,
            m=self.m,
            n=(step * plan.tile_n, plan.tile_n),
            k=self.k,
            v=self.v,
            start="keep" if result is self.softmax.acc else "zero",
            instruction=(rows, columns, MMA_DEPTH),
            label=label,
        )
        # A warp reads each operand fragment before it multiplies, so alone it cannot fill the unit.
        fragments = columns * depth / (MMA_COLUMNS * MMA_DEPTH)
        warps.spend(fragments * (self.cost("fragment_cycles") + rows / MMA_ROWS * self.cost("mma_cycles")))
        warps.drain(self.matrix)

    def _copy(self, warps: Agent, into: Slot, step: Position) -> None:
        n = (step * self.plan.tile_n, self.plan.tile_n)
        warps.spend(self.page_cycles)
        warps.load(self.load, into, n=n, k=self.k, v=self.v, thread_bytes=_THREAD_BYTES)

    def _columns(self, items: Items) -> dict[str, Array]:
        taken = np.clip(self.plan.masked_steps - items.masked_steps, 0, items.clear_steps)
        items = items.changed(clear_steps=items.clear_steps - taken, masked_steps=items.masked_steps + taken)
        ends_clear = (items.early_steps == 0) & (items.clear_steps > 0)
        return steps_between(items, 1, 0) | {
            "ends_clear": ends_clear * 1,
            "stores_log_sum": (items.v0 == 0) * 1,
        }
