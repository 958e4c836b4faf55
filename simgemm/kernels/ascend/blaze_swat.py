"""The blaze library's basic matmul, tiled by `MatmulTilingSwat`."""

from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import Field

from simgemm.arch import Arch
from simgemm.kernels.ascend.cube import family, tiling
from simgemm.kernels.ascend.cube.schedule import CubeSchedule, Policy
from simgemm.kernels.ascend.cube.swat_tiler import alignments, swat_tiling
from simgemm.kernels.ascend.cube.swat_work import Axis, SwatWork
from simgemm.kernels.shared.alignment import check_multiples
from simgemm.numerics.layout import FRACTAL_ROWS
from simgemm.operators.gemm import Problem
from simgemm.operators.values import MAX_DIMENSION, Size
from simgemm.program import Program
from simgemm.support.errors import SimgemmError

_TILING_DATA = {
    "usedCoreNum": "blocks",
    **{axis: axis for axis in "mnk"},
    **{f"{axis}L1": f"tile_{axis}" for axis in "mnk"},
    **{f"base{axis.upper()}": f"l0_{axis}" for axis in "mnk"},
    "l1BufferNum": "stages",
    "l0cDB": "l0c_stages",
    **{f"{axis}TailCnt": f"tail_split_{axis}" for axis in "mn"},
    **{f"{axis}BaseTailSplitCnt": f"edge_merge_{axis}" for axis in "mn"},
    **{f"{axis}TailMain": f"edge_main_{axis}" for axis in "mn"},
}
_BY_LAYOUT = "give layout_{} as row (ND), column (ND transposed), NZ, or ZN (NZ transposed)."


class Params(family.CubeParams):
    tail_split_m: Size = Field(description="Pieces along m of each tile in the last wave.")
    tail_split_n: Size = Field(description="Pieces along n of each tile in the last wave.")
    edge_merge_m: Size = Field(description="How many of the last rows of tiles share out their rows evenly.")
    edge_merge_n: Size = Field(description="How many of the last columns of tiles share out their columns.")
    edge_main_m: int = Field(ge=0, le=MAX_DIMENSION, description="m of each merged tile but the last.")
    edge_main_n: int = Field(ge=0, le=MAX_DIMENSION, description="n of each merged tile but the last.")


class BlazeSwat(family.CubeKernel[Params]):
    """The blaze library's matmul on Ascend 950, with SWAT's tiler and sliding window."""

    name = "blaze-swat"
    Params = Params
    features = frozenset({"has_bias"})
    aliases = _TILING_DATA | {
        **{f"{axis}l0": f"l0_{axis}" for axis in "mnk"},
        "l1Stages": "stages",
        "AType": "dtype",
        "BType": "dtype_b",
        "CType": "out_dtype",
    }
    refusals = {
        **dict.fromkeys(("transA", "formatA", "isANz"), _BY_LAYOUT.format("a")),
        **dict.fromkeys(("transB", "formatB", "isBNz"), _BY_LAYOUT.format("b")),
        **dict.fromkeys(("inputElemBytes", "IsFp32", "C0"), "it follows from dtype."),
        **dict.fromkeys(("BiasType", "LayoutBias"), "the bias is a plain vector in the accumulator's type."),
        **dict.fromkeys(("sliceM", "srcNdStride", "innerBatch"), "strided slices of A are not modelled."),
        "IS_ND_FORMAT": "it follows from layout_a and layout_b.",
        "isHf32": "give dtype = hf32.",
        "l2CacheMode": "only the default mode is modelled. Use l2 for the cache's state at launch.",
        "FUSED_OP_TYPE": "the basic kernel has no epilogue, and fused epilogues are not modelled.",
        "problemShape": "give m, n, k and batch.",
        "unit_flag": "blaze always has the unit flag on. catlass-pingpong and pto-gemm can switch it.",
    }

    @classmethod
    def defaults(cls, problem: Problem, arch: Arch, given: Mapping[str, Any]) -> dict[str, Any]:
        return swat_tiling(problem, arch, given)

    @classmethod
    def search_space(cls, problem: Problem, arch: Arch, given: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
        own = swat_tiling(problem, arch, given)
        yield {name: given.get(name, own[name]) for name in ("tile_m", "tile_n", "tile_k")}
        for tile in tiling.searched_tiles(problem, arch, given):
            for depth in tiling.searched_depths(problem, arch, given, tile):
                yield tile | depth

    def check(self) -> None:
        super().check()
        params = self.params
        step_m, step_n, _ = (min(step, FRACTAL_ROWS) for step in alignments(self.problem))
        check_multiples(params, "a base block is made of whole fractals", tile_m=step_m, tile_n=step_n)
        axes = self._axes()
        for name, axis in zip("mn", axes, strict=True):
            if axis.merged > axis.count:
                raise SimgemmError(
                    f"edge_merge_{name} ({name}BaseTailSplitCnt) = {axis.merged} is more than the "
                    f"{axis.count} tiles along {name}."
                )
            if axis.merged > 1 and not (0 < axis.main <= axis.base and 0 < axis.last <= axis.base):
                raise SimgemmError(
                    f"Merging {axis.merged} tiles with edge_main_{name} ({name}TailMain) = {axis.main} "
                    f"leaves {axis.last} for the last. Both must be from 1 to tile_{name} = {axis.base}."
                )
        leftover = axes[0].count * axes[1].count * self.problem.batch % params.blocks
        pieces = params.tail_split_m * params.tail_split_n
        if pieces > 1 and not 0 < leftover * pieces <= params.blocks:
            raise SimgemmError(
                f"tail_split_m x tail_split_n (mTailCnt x nTailCnt) = {params.tail_split_m} x "
                f"{params.tail_split_n} needs {(leftover or params.blocks) * pieces} blocks for the last "
                f"wave's {leftover or params.blocks} tiles, but blocks (usedCoreNum) = {params.blocks}."
            )

    def build(self, program: Program) -> None:
        problem, params = self.problem, self.params
        width_step = 1
        if "fractal" in problem.layout_a + problem.layout_b:
            b_is_transposed = problem.layout_b in ("column", "fractal-zn")
            width_step = FRACTAL_ROWS if b_is_transposed else family.fractal_width(problem)
        splits = (params.tail_split_m, params.tail_split_n)
        work = SwatWork(problem, self._axes(), params.blocks, splits, width_step)
        phase = program.phase("gemm", work, blocks=params.blocks)
        CubeSchedule(phase, params, Policy(unit_flag=True, tile_k_b=params.tile_k, shares_flags=True))

    def details(self) -> dict[str, Any]:
        values = self.problem.model_dump() | self.params.model_dump()
        return {"TilingData": {field: values[name] for field, name in _TILING_DATA.items()}}

    def library(self) -> str:
        return "blaze"

    def objections(self) -> Iterator[str]:
        if self.params.l0_stages != 2 or self.params.l0c_stages > 2:
            yield "it has two slots in L0A and L0B, and one or two in L0C"

    def source(self) -> str:
        fields = [f"tilingData.{field} = {value};" for field, value in self.details()["TilingData"].items()]
        return "\n".join(["MatmulTilingData tilingData;", *fields])

    def _axes(self) -> tuple[Axis, Axis]:
        problem, params = self.problem, self.params
        return (
            Axis(problem.m, params.tile_m, params.edge_merge_m, params.edge_main_m),
            Axis(problem.n, params.tile_n, params.edge_merge_n, params.edge_main_n),
        )
