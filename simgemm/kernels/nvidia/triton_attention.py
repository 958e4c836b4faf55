"""Triton's fused attention with descriptor loads, as Triton 3.6 compiles it for Hopper."""

from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

import numpy as np
from pydantic import Field

from simgemm.arch import Arch
from simgemm.kernels.nvidia.attention.family import GROUP_ROWS, MMA_DEPTH, MOST_HEAD_DIM, AttentionKernel
from simgemm.kernels.nvidia.threaded import block
from simgemm.kernels.shared.attention.limits import check_head_sizes, check_unsplit, check_wide_cache
from simgemm.kernels.shared.attention.recurrence import Recurrence
from simgemm.kernels.shared.attention.row_sums import triton_sums
from simgemm.kernels.shared.attention.softmax import OnlineSoftmax, Passes
from simgemm.kernels.shared.attention.work import QueryTiles, parts_of
from simgemm.kernels.shared.space import combinations
from simgemm.numerics.formats import Array
from simgemm.operators.attention import Attention
from simgemm.operators.values import Size, Values
from simgemm.program import Agent, Items, Program, Ring, Tile
from simgemm.program.index import Position
from simgemm.support.errors import SimgemmError
from simgemm.support.integers import ceil_div

_SIZES = (16, 32, 64, 128, MOST_HEAD_DIM)
_WARPS, _GROUP_WARPS = (1, 2, 4, 8, 16), 4
_BOX_BYTES = 128
_WIDE_SUMS, _MOST_WEIGHT_REGISTERS = 128, 32
_MOST_SPILLS = 128


class Params(Values):
    tile_m: Size = Field(description="`BLOCK_M`: queries in a tile.")
    tile_n: Size = Field(description="`BLOCK_N`: keys in a step.")
    stages: Size = Field(le=64, description="`num_stages`.")
    warps: Size = Field(description="`num_warps`.")


class TritonAttention(AttentionKernel[Params]):
    """Triton's fused attention with TMA descriptor loads on Hopper."""

    name = "triton-attention"
    Params = Params
    features = frozenset({"window", "q_lens", "kv_lens"})
    aliases = {"num_warps": "warps"}

    @classmethod
    def defaults(cls, problem: Attention, arch: Arch, given: Mapping[str, Any]) -> dict[str, Any]:
        tile_m = given.get("tile_m", GROUP_ROWS)
        tile_n = given.get("tile_n", 64 if problem.head_dim <= 128 else 32)
        row_bytes = problem.head_dim * problem.element_bytes
        room = (arch.capacity_bytes("smem") // (2 if tile_m <= GROUP_ROWS else 1) / row_bytes - tile_m) // (
            2 * tile_n
        )
        warps = max(_GROUP_WARPS, tile_m // block.MMA_ROWS)
        return {"tile_m": tile_m, "tile_n": tile_n, "stages": int(np.clip(room, 1, 3)), "warps": warps}

    @classmethod
    def search_space(
        cls, problem: Attention, arch: Arch, given: Mapping[str, Any]
    ) -> Iterator[dict[str, Any]]:
        for each in combinations(
            given, tile_m=(64, 128), tile_n=(32, 64, 128), stages=(1, 2, 3, 4), warps=(4, 8)
        ):
            chosen = {**each, **given}
            if "warps" in given or chosen["warps"] * block.MMA_ROWS <= max(chosen["tile_m"], GROUP_ROWS):
                yield each

    def check(self) -> None:
        params, problem = self.params, self.problem
        check_head_sizes(self.name, problem, [(size, size) for size in _SIZES])
        check_unsplit(self.name, problem)
        check_wide_cache(self.name, problem)
        for name, accepted in (("tile_m", _SIZES), ("tile_n", _SIZES), ("warps", _WARPS)):
            if (size := getattr(params, name)) not in accepted:
                listed = ", ".join(map(str, accepted))
                raise SimgemmError(
                    f"{name} = {size} must be a power of two in {self.name}. Accepted: {listed}."
                )
        if self.spills > _MOST_SPILLS:
            raise SimgemmError(
                f"The tile does not fit registers: it needs {self.thread_registers} for each thread, and a "
                f"thread has {self.thread_registers - self.spills}. Use more warps or a smaller tile."
            )

    @property
    def uses_wgmma(self) -> bool:
        return self.params.tile_m >= GROUP_ROWS and self.params.warps >= _GROUP_WARPS

    @property
    def warps_across(self) -> int:
        """How many warps divide a row of scores."""
        params = self.params
        if self.uses_wgmma or params.tile_m >= self.problem.head_dim:
            return 1
        return min(params.warps, params.tile_n // block.MMA_COLUMNS)

    @property
    def copies(self) -> int:
        """Warps beyond those that the rows need work the same scores out again."""
        return max(1, self.params.warps * block.MMA_ROWS // (self.params.tile_m * self.warps_across))

    @property
    def thread_registers(self) -> int:
        params, threads = self.params, self.params.warps * block.WARP_THREADS
        sums = params.tile_m * self.problem.v_dim // threads
        scores = params.tile_m * params.tile_n * self.copies // threads
        # In a pipelined loop the last step's weights are still being read while the next scores are formed.
        weights = min(scores // 2, _MOST_WEIGHT_REGISTERS) if params.stages > 1 else scores // 8
        others = self.cost("other_registers") + self.cost("wide_registers") * (sums >= _WIDE_SUMS)
        return sums + scores + weights + int(others)

    @property
    def spills(self) -> int:
        of_core = self.arch.capacity_bytes("registers") // block.REGISTER_BYTES
        most = min(block.MAX_THREAD_REGISTERS, of_core // (self.params.warps * block.WARP_THREADS))
        return max(0, self.thread_registers - most)

    @property
    def blocks_per_core(self) -> int:
        params, problem = self.params, self.problem
        rows = params.tile_m + params.tile_n * (2 * params.stages if params.stages > 1 else 1)
        # Its barriers take a little more.
        smem = int(rows * problem.head_dim * problem.element_bytes + self.cost("reserved_smem_bytes")) + 1
        registers = block.register_bytes(self.thread_registers - self.spills, params.warps)
        taken = {"smem": smem, "registers": registers}
        return block.blocks_per_core(self.arch, taken, params.warps, self.cost("max_warps"))

    def caveats(self) -> list[str]:
        if self.uses_wgmma and self.copies == 1:
            return super().caveats()
        return [
            *super().caveats(),
            "no timed row had under 64 queries in a tile, under 4 warps, or under 16 queries for a warp",
        ]

    def softmax_trust(self) -> tuple[bool, str]:
        return True, "every bit of 41 outputs recorded on an H100 with Triton 3.6"

    def details(self) -> dict[str, Any]:
        registers = {"registers": self.thread_registers - self.spills, "spills": self.spills}
        return {"occupancy": {"blocks_per_sm": self.blocks_per_core} | registers}

    def source(self) -> str:
        params = self.params
        sizes = f'"BLOCK_M": {params.tile_m}, "BLOCK_N": {params.tile_n}'
        return f"triton.Config({{{sizes}}}, num_stages={params.stages}, num_warps={params.warps})"

    def build(self, program: Program[Attention]) -> None:
        _Schedule(self, program)


@cache
def _recurrence(warps_across: int, guards: bool) -> Recurrence:
    return Recurrence(triton_sums(warps_across), "scaled", guards=guards)


class _Schedule:
    """The steps with a mask and those without are loops of their own, each pipelined by itself."""

    def __init__(self, kernel: TritonAttention, program: Program[Attention]) -> None:
        problem, params, arch, cost = kernel.problem, kernel.params, kernel.arch, kernel.cost
        self.params, self.cost, self.ahead, self.parts = params, cost, params.stages - 1, parts_of(problem)
        self.load_pipe, self.store_pipe = arch.pipe_for("load"), arch.pipe_for("store")
        self.size, self.copies, self.is_async = problem.head_dim, kernel.copies, kernel.uses_wgmma
        self.matrix = (
            arch.matrix_pipe(problem.dtype) if self.is_async else block.warp_pipe(arch, problem.dtype)
        )
        self.rows = GROUP_ROWS if self.is_async else block.MMA_ROWS
        boxes = ceil_div(int(self.size * problem.element_bytes), _BOX_BYTES)
        self.load_cycles = cost("load_cycles" if self.ahead else "serial_load_cycles") + boxes * cost(
            "box_cycles"
        )
        self.softmax_cycles = cost("softmax_cycles") + kernel.spills * cost("spill_cycles")
        self.step_cycles = cost("step_cycles") + cost("extra_group_cycles") * (params.warps > _GROUP_WARPS)

        issuing = cost("issue_cycles") * params.warps / _GROUP_WARPS
        self.crowding_cycles = kernel.crowding_cycles(params.tile_m, params.tile_n, self.matrix) + issuing

        work = QueryTiles(program, params.tile_m, params.tile_n, columns=self._steps_loaded_ahead)
        phase = program.phase(
            "attention", work, blocks=work.count, resident=kernel.blocks_per_core, dynamic=True
        )
        self.m, step = (0, params.tile_m), (params.tile_n, self.size)
        self.query = phase.ring("Q", "query", "smem", (params.tile_m, self.size))
        self.key = phase.ring("K", "key", "smem", step, params.stages)
        self.value = phase.ring(
            "V", "value", "smem", step, params.stages, reuses=[self.key] * (not self.ahead)
        )
        self.staging = phase.ring("O", "output", "smem", (params.tile_m, self.size), reuses=[self.query])
        own = kernel.passes
        passes = Passes(*(each * self.copies for each in own))._replace(rescale=own.rescale)
        recurrence = _recurrence(kernel.warps_across, problem.may_hide_all)
        self.softmax = OnlineSoftmax(
            phase, recurrence, self.m, params.tile_n, "registers", passes, in_place=True
        )
        phase.each_tile(self.issue)

    def _steps_loaded_ahead(self, items: Items) -> dict[str, Array]:
        return {
            f"{part}_ahead": np.minimum(items.columns[f"{part}_steps"], self.ahead) for part in self.parts
        }

    def issue(self, tile: Tile) -> None:
        warps = tile.agent("warps")
        warps.spend(self.cost("block_start_cycles"))
        warps.load(self.load_pipe, self.query[0], m=self.m, signal=self.query.full)
        self.softmax.begin(warps)
        warps.wait(self.query.full)
        first: Position = 0
        for part in self.parts:
            steps, ahead, masked = tile.column(f"{part}_steps"), tile.column(f"{part}_ahead"), part != "clear"
            if self.ahead:
                warps.spend(self.params.stages * self.cost("stage_setup_cycles"))
                with tile.loop(ahead) as counter:
                    self._load(warps, counter + first, self.key, self.value)
            with tile.loop(steps - ahead) as counter:
                self._step(warps, counter + first, masked, True)
            if self.ahead:
                with tile.loop(ahead) as counter:
                    self._step(warps, counter + first + steps - ahead, masked, False)
                warps.drain(self.matrix)
            first += steps
        warps.spend(self.cost("epilogue_cycles"))
        self.softmax.finish(warps, self.staging[0])
        warps.store(self.store_pipe, self.staging[0], m=self.m)

    def _step(self, warps: Agent, step: Position, masked: bool, loads: bool) -> None:
        softmax, keys = self.softmax, self.params.tile_n
        m, n = self.m, (step * keys, keys)
        if not self.ahead:
            self._load(warps, step, self.key)
        warps.wait(self.key.full)
        warps.spend(self.step_cycles)
        slots, shape = (self.query[0], self.key[step], softmax.scores), (self.rows, keys, MMA_DEPTH)
        for _ in range(self.copies):
            warps.mma(self.matrix, *slots, m=m, n=n, start="zero", instruction=shape, label="Q K")
        # This waits for the product with V of the step before too.
        warps.drain(self.matrix)
        if not self.ahead:
            self._load(warps, step, self.value)
        warps.spend(self.softmax_cycles)
        softmax.step(warps, step * keys, masked)
        warps.wait(self.value.full)
        slots, shape = (softmax.weights, self.value[step], softmax.acc), (self.rows, self.size, MMA_DEPTH)
        warps.mma(self.matrix, *slots, m=m, n=n, instruction=shape, label="P V")
        softmax.crowd(warps, self.crowding_cycles)
        if not (self.ahead and self.is_async):
            warps.drain(self.matrix)
        if self.ahead and loads:
            self._load(warps, step + self.ahead, self.key, self.value)
        elif self.ahead:
            # A load past the last key is predicated off, but its instructions still run.
            warps.spend(2 * self.load_cycles)

    def _load(self, warps: Agent, step: Position, *rings: Ring) -> None:
        for ring in rings:
            warps.spend(self.load_cycles)
            warps.load(
                self.load_pipe,
                ring[step],
                n=(step * self.params.tile_n, self.params.tile_n),
                signal=ring.full,
            )
