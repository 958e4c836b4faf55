"""CUTLASS's multistage kernel: every thread copies with `cp.async`, and each warp multiplies its own part
of the tile with `mma.sync` or plain FMAs. It is Ampere's kernel, and what cuBLAS falls back to on Hopper."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Annotated, Any, Literal

from pydantic import Field

from simgemm.arch import Arch
from simgemm.kernels.nvidia.cublas.choice import cublas_tiling
from simgemm.kernels.nvidia.threaded import block, tilings
from simgemm.kernels.nvidia.threaded.block import MMA_COLUMNS, MMA_DEPTH_BYTES, MMA_ROWS
from simgemm.kernels.nvidia.threaded.schedule import Plan, Schedule, add_zeroing, adds_plainly
from simgemm.kernels.shared.alignment import WIDEST_ACCESS_BYTES, check_plain_layouts
from simgemm.kernels.shared.choices import MAX_STAGES, spelt
from simgemm.kernels.shared.kernel import Kernel
from simgemm.kernels.shared.orders import bands, transposed
from simgemm.kernels.shared.space import combinations
from simgemm.kernels.shared.split_k import Threads, add_reduction, equal_k_parts, output_of_splits
from simgemm.numerics.formats import FORMATS
from simgemm.operators.gemm import Problem
from simgemm.operators.values import Size, Values
from simgemm.program import Program
from simgemm.support.errors import SimgemmError

_SEARCHED_TILES = 8
_LEAST_OTHER_REGISTERS = 32
_WORKSPACE_BYTES = 32 << 20
"""What PyTorch gives cuBLAS on Hopper."""


class Params(Values):
    tile_m: Size = Field(description="Rows of D in a tile.")
    tile_n: Size = Field(description="Columns of D in a tile.")
    tile_k: Size = Field(description="Steps of k in one stage.")
    stages: Size = Field(
        le=MAX_STAGES,
        description="Stages in the ring. Copies of under 4 bytes pass through registers, and always use two.",
    )
    warps: Size = Field(le=32, description="Warps in a block. Each has an equal part of the tile.")
    swizzle: Size = Field(8, description="Columns of tiles in each band of the tile order.")
    reduction: Annotated[Literal["workspace", "in-place"], spelt(parallel="workspace", serial="in-place")] = (
        Field(
            description="How the splits of k meet. `workspace`: a second launch adds their sums. "
            "`in-place`: each adds to D, in D's type."
        )
    )


class Multistage(Kernel[Params]):
    """cp.async with mma.sync or plain FMAs: Ampere's kernel, and cuBLAS's fallback on Hopper."""

    name = tilings.NAME
    Params = Params
    portable = False
    features = frozenset(
        {
            "alpha",
            "beta",
            "has_bias",
            "activation",
            "split_k",
            "output_scales",
            "dequantize",
            "scale_group_m",
            "scale_group_n",
        }
    )
    aliases = {"swizzle_size": "swizzle", "split_k_mode": "reduction"}

    @classmethod
    def defaults(cls, problem: Problem, arch: Arch, given: Mapping[str, Any]) -> dict[str, Any]:
        check_plain_layouts(problem, cls.name)
        values = cublas_tiling(problem, arch, cls.name, given)
        if not (values and tilings.fits(problem, arch, values := {**values, **given})):
            values = tilings.ranked(problem, arch, given)[0]
        splits = values.get("split_k", problem.split_k)
        partial_bytes = splits * problem.batch * problem.m * problem.n * FORMATS[problem.acc_dtype].bytes
        in_place = problem.leaves_split_open and splits > 1 and partial_bytes > _WORKSPACE_BYTES
        return {"reduction": "in-place" if in_place and adds_plainly(problem) else "workspace"} | values

    @classmethod
    def search_space(cls, problem: Problem, arch: Arch, given: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
        for tile in tilings.ranked(problem, arch, given, splits=False)[:_SEARCHED_TILES]:
            depths = (tile["tile_k"], 2 * tile["tile_k"])
            for rest in combinations(given, tile_k=depths, stages=(3, 4, 6)):
                yield tile | rest

    def check(self) -> None:
        params, problem = self.params, self.problem
        check_plain_layouts(problem, self.name)
        if block.warp_tile(params.tile_m, params.tile_n, params.warps) is None:
            raise SimgemmError(
                f"tile_m x tile_n = {params.tile_m} x {params.tile_n} cannot be cut into {params.warps} "
                f"equal parts, one for each warp, of whole {MMA_ROWS} x {MMA_COLUMNS} instructions."
            )
        if params.tile_k * problem.element_bytes % MMA_DEPTH_BYTES:
            raise SimgemmError(
                f"tile_k = {params.tile_k} must be a multiple of "
                f"{MMA_DEPTH_BYTES / problem.element_bytes:g}, the least depth of a step."
            )
        if self._adds_in_place and not adds_plainly(problem):
            raise SimgemmError(
                "reduction = in-place takes no alpha, beta, bias or activation, and no 8-bit D. "
                "Use reduction = workspace."
            )
        sums = block.sum_registers(problem, params.tile_m * params.tile_n, params.warps)
        block.check_fit(self.arch, self.block_bytes, sums + _LEAST_OTHER_REGISTERS)

    @property
    def _adds_in_place(self) -> bool:
        return self.problem.split_k > 1 and self.params.reduction == "in-place"

    @cached_property
    def block_bytes(self) -> dict[str, int]:
        return tilings.block_bytes(self.problem, self.arch, self.params.model_dump())

    @property
    def blocks_per_core(self) -> int:
        return block.blocks_per_core(self.arch, self.block_bytes, self.params.warps, self.cost("max_warps"))

    def orders_its_adds(self) -> bool:
        return True

    def details(self) -> dict[str, Any]:
        params = self.params
        rows, columns = block.warp_tile(params.tile_m, params.tile_n, params.warps) or (0, 0)
        return {
            "occupancy": {
                "blocks_per_sm": self.blocks_per_core,
                "part of a warp": f"{rows}x{columns}",
                "bytes in a thread's copy": tilings.thread_bytes(self.problem, self.arch),
                "smem_bytes_per_block": self.block_bytes["smem"],
            }
        }

    def build(self, program: Program) -> None:
        problem, params, cost = self.problem, self.params, self.cost
        tile = (params.tile_m, params.tile_n, params.tile_k)
        slots = tilings.slots(problem, self.arch, params.stages)
        widths = tilings.operand_thread_bytes(problem, self.arch)
        parts = equal_k_parts(program, int(WIDEST_ACCESS_BYTES / problem.element_bytes))
        if self._adds_in_place:
            add_zeroing(program)
        else:
            output_of_splits(program, len(parts))
        plan = Plan(
            tile=tile,
            order=transposed(bands(params.swizzle)),
            k_parts=parts,
            short_step_first=True,
            adds_in_place=self._adds_in_place,
            resident=self.blocks_per_core,
            slots=slots,
            ahead=slots - 1,
            copies="beside",
            thread_bytes=widths,
            product=block.product_by_warps(self.arch, problem, tile, params.warps, widths, cost),
            start_cycles=cost("block_start_cycles"),
            step_cycles=cost("step_cycles"),
            # The copies are spread between the mmas.
            copy_cycles=0,
            epilogue_cycles=cost("epilogue_cycles"),
            epilogue_passes=cost("convert_passes"),
        )
        Schedule(program, plan)
        if not self._adds_in_place:
            add_reduction(
                program,
                "smem",
                launches=True,
                threads=Threads(block.copy_pipe(self.arch), cost("reduction_cycles")),
            )
