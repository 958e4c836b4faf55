"""Triton's fused attention with descriptor loads, as Triton 3.6 compiles it for Hopper."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from pydantic import Field

from simgemm.arch import Arch
from simgemm.kernels.shared.attention.limits import check_unsplit, check_wide_cache
from simgemm.kernels.shared.attention.recurrence import Recurrence
from simgemm.kernels.shared.attention.row_sums import TRITON_SUMS
from simgemm.kernels.shared.attention.softmax import OnlineSoftmax
from simgemm.kernels.shared.attention.work import QueryTiles
from simgemm.kernels.shared.kernel import Kernel
from simgemm.kernels.shared.space import combinations
from simgemm.numerics.formats import Array
from simgemm.operators.attention import Attention
from simgemm.operators.values import Size, Values
from simgemm.program import Agent, Items, Program, Tile
from simgemm.program.index import Position
from simgemm.support.errors import SimgemmError
from simgemm.support.integers import round_up

_WARP_THREADS = 32
_WGMMA_M, _WGMMA_K = 64, 16
_REGISTER_BYTES, _REGISTER_UNIT, _MAX_THREAD_REGISTERS = 4, 8, 255
_PARTS = ("early", "clear", "masked")
_RECURRENCE = Recurrence(TRITON_SUMS, "scaled")


class Params(Values):
    tile_m: Size = Field(128, description="`BLOCK_M`: queries in a tile.")
    tile_n: Size = Field(64, description="`BLOCK_N`: keys in a step.")
    stages: Size = Field(3, le=64, description="`num_stages`.")
    warps: Size = Field(description="`num_warps`: 4, 8 or 16.")


class TritonAttention(Kernel[Params, Attention]):
    """Triton's fused attention with TMA descriptor loads on Hopper."""

    name = "triton-attention"
    ops = ("attention",)
    Params = Params
    portable = False
    features = frozenset({"window", "q_lens", "kv_lens"})
    aliases = {"num_warps": "warps"}

    @classmethod
    def defaults(cls, problem: Attention, arch: Arch, given: Mapping[str, Any]) -> dict[str, Any]:
        return {
            "warps": 4 if given.get("tile_m", 128) <= _WGMMA_M else 8,
            "stages": 3 if problem.head_dim <= 128 else 2,
        }

    @classmethod
    def search_space(
        cls, problem: Attention, arch: Arch, given: Mapping[str, Any]
    ) -> Iterator[dict[str, Any]]:
        return combinations(given, tile_m=(64, 128), tile_n=(32, 64, 128), stages=(1, 2, 3, 4), warps=(4, 8))

    def check(self) -> None:
        params, problem = self.params, self.problem
        sizes = {"tile_m": params.tile_m, "tile_n": params.tile_n, "head_dim": problem.head_dim}
        for name, size in sizes.items():
            least = _WGMMA_M if name == "tile_m" else _WGMMA_K
            if size & (size - 1) or not least <= size <= 256:
                raise SimgemmError(
                    f"{name} = {size} must be a power of two from {least} to 256 in {self.name}."
                )
        if problem.v_dim != problem.head_dim:
            raise SimgemmError(
                f"v_dim = {problem.v_dim}: {self.name} needs it to be head_dim = {problem.head_dim}."
            )
        if params.warps not in (4, 8, 16):
            raise SimgemmError(f"warps = {params.warps} must be 4, 8 or 16: wgmma is issued by 4 warps.")
        check_unsplit(self.name, problem)
        check_wide_cache(self.name, problem)

    @property
    def blocks_per_core(self) -> int:
        params, problem, arch = self.params, self.problem, self.arch
        threads = params.warps * _WARP_THREADS
        sums = params.tile_m * (problem.v_dim + 1.5 * params.tile_n) / threads
        registers = min(
            round_up(int(sums + self.cost("other_registers")), _REGISTER_UNIT), _MAX_THREAD_REGISTERS + 1
        )
        rows = params.tile_m + 2 * params.stages * params.tile_n
        smem = rows * problem.head_dim * problem.element_bytes + self.cost("reserved_smem_bytes")
        by_registers = arch.capacity_bytes("registers") / (registers * _REGISTER_BYTES * threads)
        return max(
            1,
            int(min(arch.capacity_bytes("smem") / smem, by_registers, self.cost("max_warps") / params.warps)),
        )

    def details(self) -> dict[str, Any]:
        return {"occupancy": {"blocks_per_sm": self.blocks_per_core}}

    def source(self) -> str:
        params = self.params
        sizes = f'"BLOCK_M": {params.tile_m}, "BLOCK_N": {params.tile_n}'
        return f"triton.Config({{{sizes}}}, num_stages={params.stages}, num_warps={params.warps})"

    def build(self, program: Program[Attention]) -> None:
        _Schedule(self, program)


class _Schedule:
    """The steps without a mask and those with one are two loops, each pipelined by itself."""

    def __init__(self, kernel: TritonAttention, program: Program[Attention]) -> None:
        problem, params, arch = kernel.problem, kernel.params, kernel.arch
        self.params, self.cost, self.ahead = params, kernel.cost, params.stages - 1
        self.load_pipe, self.store_pipe = arch.pipe_for("load"), arch.pipe_for("store")
        self.matrix_pipe, self.size = arch.matrix_pipe(problem.dtype), problem.head_dim
        work = QueryTiles(program, params.tile_m, params.tile_n, columns=self._steps_loaded_ahead)
        phase = program.phase(
            "attention", work, blocks=work.count, resident=kernel.blocks_per_core, dynamic=True
        )
        self.m = (0, params.tile_m)
        self.query = phase.ring("Q", "query", "smem", (params.tile_m, self.size))
        self.key = phase.ring("K", "key", "smem", (params.tile_n, self.size), params.stages)
        self.value = phase.ring("V", "value", "smem", (params.tile_n, self.size), params.stages)
        self.staging = phase.ring("O", "output", "smem", (params.tile_m, self.size), reuses=[self.query])
        self.softmax = OnlineSoftmax(phase, _RECURRENCE, self.m, params.tile_n, "registers")
        phase.each_tile(self.issue)

    def _steps_loaded_ahead(self, items: Items) -> dict[str, Array]:
        return {f"{part}_ahead": np.minimum(items.columns[f"{part}_steps"], self.ahead) for part in _PARTS}

    def issue(self, tile: Tile) -> None:
        warps = tile.agent("warps")
        warps.spend(self.cost("block_start_cycles"))
        warps.load(self.load_pipe, self.query[0], m=self.m, signal=self.query.full)
        self.softmax.begin(warps)
        warps.wait(self.query.full)
        firsts: tuple[Position, ...] = (
            0,
            early := tile.column("early_steps"),
            early + tile.column("clear_steps"),
        )
        for part, first in zip(_PARTS, firsts, strict=True):
            steps, ahead = tile.column(f"{part}_steps"), tile.column(f"{part}_ahead")
            with tile.loop(ahead) as counter:
                self.load(warps, counter + first)
            with tile.loop(steps - ahead) as counter:
                self.step(warps, counter + first, part != "clear", True)
            with tile.loop(ahead) as counter:
                self.step(warps, counter + first + steps - ahead, part != "clear", False)
            warps.drain(self.matrix_pipe)
        warps.spend(self.cost("epilogue_cycles"))
        self.softmax.finish(warps, self.staging[0])
        warps.store(self.store_pipe, self.staging[0], m=self.m)

    def step(self, warps: Agent, step: Position, masked: bool, loads: bool) -> None:
        softmax, keys = self.softmax, self.params.tile_n
        m, n = self.m, (step * keys, keys)
        if not self.ahead:
            warps.drain(self.matrix_pipe)
            self.load(warps, step)
        warps.wait(self.key.full)
        warps.spend(self.cost("step_cycles"))
        shape = (_WGMMA_M, keys, _WGMMA_K)
        slots = (self.query[0], self.key[step], softmax.scores)
        warps.mma(self.matrix_pipe, *slots, m=m, n=n, start="zero", instruction=shape, label="Q K")
        # This waits for the product with V of the step before too.
        warps.drain(self.matrix_pipe)
        softmax.step(warps, step * keys, masked)
        warps.wait(self.value.full)
        shape = (_WGMMA_M, self.size, _WGMMA_K)
        slots = (softmax.weights, self.value[step], softmax.acc)
        warps.mma(self.matrix_pipe, *slots, m=m, n=n, instruction=shape, label="P V")
        if loads and self.ahead:
            self.load(warps, step + self.ahead)

    def load(self, warps: Agent, step: Position) -> None:
        n = (step * self.params.tile_n, self.params.tile_n)
        warps.spend(self.cost("load_cycles"))
        for ring in (self.key, self.value):
            warps.load(self.load_pipe, ring[step], n=n, signal=ring.full)
