"""The blaze library's matmul: SWAT, with stream-K and full loads."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from pydantic import Field

from simgemm.arch import Arch
from simgemm.kernels.ascend.cube import family, tiling
from simgemm.kernels.ascend.cube.assembly import Plan, assemble
from simgemm.kernels.ascend.cube.blaze_choice import blaze_defaults
from simgemm.kernels.ascend.cube.feeds import Policy
from simgemm.kernels.ascend.cube.residency import with_residency
from simgemm.kernels.ascend.cube.stream_k import sliced_parts, stream_k_work
from simgemm.kernels.ascend.cube.swat_tiler import alignments
from simgemm.kernels.ascend.cube.swat_work import Axis, SwatWork, sliding_window
from simgemm.kernels.ascend.cube.tile_table import listed
from simgemm.kernels.shared.alignment import check_multiples
from simgemm.kernels.shared.grouped_work import GroupTiles
from simgemm.kernels.shared.split_k import split_grid
from simgemm.numerics.formats import FORMATS
from simgemm.numerics.layout import FRACTAL_ROWS
from simgemm.operators.gemm import Problem
from simgemm.operators.grouped import Grouped
from simgemm.operators.values import MAX_DIMENSION, Size
from simgemm.program import Program
from simgemm.support.errors import SimgemmError
from simgemm.support.integers import ceil_div, round_up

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
_SCALE_SLOTS = 2
_BY_LAYOUT = "give layout_{} as row (ND), column (ND transposed), NZ, or ZN (NZ transposed)."


class Params(family.CubeParams):
    tail_split_m: Size = Field(description="Pieces along m of each tile in the last wave.")
    tail_split_n: Size = Field(description="Pieces along n of each tile in the last wave.")
    edge_merge_m: Size = Field(description="How many of the last rows of tiles share out their rows evenly.")
    edge_merge_n: Size = Field(description="How many of the last columns of tiles share out their columns.")
    edge_main_m: int = Field(ge=0, le=MAX_DIMENSION, description="m of each merged tile but the last.")
    edge_main_n: int = Field(ge=0, le=MAX_DIMENSION, description="n of each merged tile but the last.")
    stream_k: bool = Field(False, description="Whether the last wave's tiles are cut along k.")


class BlazeSwat(family.CubeKernel[Params]):
    """The blaze library's matmul on Ascend 950, with SWAT's tiler and sliding window."""

    name = "blaze-swat"
    Params = Params
    ops = ("gemm", "grouped")
    features = family.CubeKernel.features | {"split_k"}
    aliases = _TILING_DATA | {
        **{f"{axis}l0": f"l0_{axis}" for axis in "mnk"},
        "l1Stages": "stages",
        "l2CacheMode": "l2_bypass",
        "FULL_LOAD_MODE": "full_load",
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
        "FUSED_OP_TYPE": "give what the epilogue does as activation, alpha, beta and has_bias.",
        "problemShape": "give m, n, k and batch.",
        "unit_flag": "blaze always has the unit flag on. catlass-pingpong and pto-gemm can switch it.",
    }

    @classmethod
    def defaults(cls, problem: Problem, arch: Arch, given: Mapping[str, Any]) -> dict[str, Any]:
        values = blaze_defaults(problem, arch, given)
        return family.route_values(problem, arch, values) | values

    @classmethod
    def library_choice(cls, problem: Problem, arch: Arch, given: Mapping[str, Any]) -> str:
        is_blaze_layout = {problem.layout_a, problem.layout_b} <= set(cls.operand_layouts)
        return cls.name if is_blaze_layout or "catlass-pingpong" not in arch.kernels else "catlass-pingpong"

    @classmethod
    def search_space(cls, problem: Problem, arch: Arch, given: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
        plain = {"stream_k": False, "full_load": "none"}
        variants: list[dict[str, Any]] = [{}]
        if tiling.has_variants(problem, arch, given) and not given.keys() & plain.keys():
            variants = [plain, plain | {"full_load": "a"}, plain | {"full_load": "b"}]
            variants += [plain | {"stream_k": True}] * ("split_k" not in problem.model_fields_set)
        for variant in variants:
            own = blaze_defaults(problem, arch, variant | dict(given))
            yield variant | {name: given.get(name, own[name]) for name in ("tile_m", "tile_n", "tile_k")}
        for tile in tiling.searched_tiles(problem, arch, given):
            for depth in tiling.searched_depths(problem, arch, given, tile):
                yield tile | depth

    def check(self) -> None:
        super().check()
        params = self.params
        step_m, step_n, _ = (min(step, FRACTAL_ROWS) for step in alignments(self.problem))
        check_multiples(params, "a base block is made of whole fractals", tile_m=step_m, tile_n=step_n)
        axes = self._axes()
        self._check_division()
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

    def _check_division(self) -> None:
        problem, params = self.problem, self.params
        divisions = {
            "groups": isinstance(problem, Grouped),
            "stream_k": params.stream_k,
            "split_k": problem.split_k > 1,
        }
        self.refuse_together(**divisions, full_load=params.full_load != "none")
        for axis, name in zip("mn", "ab", strict=True):
            for cut in (f"tail_split_{axis}", f"edge_merge_{axis}"):
                stays = {f"full_load = {name}": params.full_load == name}
                self.refuse_together(**divisions, **stays, **{cut: getattr(params, cut) > 1})

    def build(self, program: Program) -> None:
        assemble(program, self.params, self._plan(program))

    def _plan(self, program: Program) -> Plan:
        problem, params, blocks = self.problem, self.params, self.params.blocks
        scale_loads, is_grouped = params.mx_scale_para or 1, isinstance(problem, Grouped)
        policy = Policy(
            True,
            params.tile_k,
            params.tile_k * scale_loads,
            scale_loads,
            min(params.stages, _SCALE_SLOTS),
            shares_flags=True,
            counts_rounds=is_grouped,
        )
        tile = (params.tile_m, params.tile_n)
        if isinstance(problem, Grouped):
            return Plan(GroupTiles(problem, tile, order=sliding_window), blocks, policy)
        if problem.split_k > 1:
            return Plan(split_grid(program, (*tile, params.tile_k), sliding_window), blocks, policy, "planes")
        width_step = 1
        if "fractal" in problem.layout_a + problem.layout_b:
            b_is_transposed = problem.layout_b in ("column", "fractal-zn")
            width_step = FRACTAL_ROWS if b_is_transposed else family.fractal_width(problem)
        work = SwatWork(problem, self._axes(), blocks, (params.tail_split_m, params.tail_split_n), width_step)
        if (name := params.full_load) != "none":
            tiles = listed(work, blocks)
            tiles = with_residency(tiles, name, tiles.batch, tiles.m0 if name == "a" else tiles.n0)
            return Plan(tiles, blocks, replace(policy, resident={name: self._axes()[name == "b"].count}))
        if self._slices > 1:
            tiles = listed(work, blocks)
            whole, cut = map(tiles.take, np.split(np.arange(len(tiles)), [len(tiles) - len(tiles) % blocks]))
            return Plan(
                stream_k_work(whole, cut, *sliced_parts(cut, blocks, self._slice_step)),
                blocks,
                policy,
                "stream",
            )
        return Plan(work, blocks, policy)

    @property
    def _slices(self) -> int:
        """Into which stream-K cuts each tile of the last wave."""
        down, across = self._axes()
        leftover = down.count * across.count * self.problem.batch % self.params.blocks
        return self.params.blocks // leftover if leftover and self.params.stream_k else 1

    @property
    def _slice_step(self) -> int:
        """A slice starts where a fractal, a packed byte and a group of scales do."""
        problem = self.problem
        if family.converts_b(problem):
            return self.params.tile_k
        is_free = "fractal" not in problem.layout_a + problem.layout_b and not FORMATS[problem.dtype].block
        return 1 if is_free else alignments(problem)[2]

    def untimed(self) -> Iterator[str]:
        yield from super().untimed()
        if self.params.full_load == "a":
            yield "full_load = a"
        if self.params.stages > 2:
            yield "more than two L1 buffers"
        if self._slices > 1 or self.problem.split_k > 1:
            yield "a split k"

    def details(self) -> dict[str, Any]:
        values = self.problem.model_dump() | self.params.model_dump()
        fields = {field: values[name] for field, name in _TILING_DATA.items()}
        if self._slices > 1:
            fields["skSingleCoreK"] = round_up(ceil_div(self.problem.k, self._slices), self._slice_step)
        if self.params.mx_scale_para:
            fields["scaleKL1"] = self.params.mx_scale_para * self.params.tile_k
        return {"TilingData": fields}

    def library(self) -> str:
        return "blaze"

    def objections(self) -> Iterator[str]:
        if self.params.l0_stages != 2 or self.params.l0c_stages > 2:
            yield "it has two slots in L0A and L0B, and one or two in L0C"
        problem, params = self.problem, self.params
        if problem.split_k > 1:
            yield "it splits k only by stream_k"
        if params.stream_k and (self._slices == 1 or problem.batch > 1):
            yield "its stream-K needs one matrix, with a last wave that fills at most half the cores"
        if params.stream_k and (family.needs_vector_cores(problem) or problem.element_bytes < 2):
            yield "its stream-K has no fused epilogue and no narrow types"
        if family.converts_b(problem):
            yield "narrow weights run in the operator WeightQuantBatchMatmul, which has a tiling of its own"
        if params.vector_cores == 1 or params.output_route == "global":
            yield "it hands its sums to both vector cores through UB"

    def source(self) -> str:
        problem, params = self.problem, self.params
        fields = [f"tilingData.{field} = {value};" for field, value in self.details()["TilingData"].items()]
        lines = ["MatmulTilingData tilingData;", *fields]
        if params.stream_k:
            lines.append("// With the policy MatmulMultiBlockWithStreamK.")
        if params.mx_scale_para:
            lines.append("// With the policy MatmulWithScaleMx.")
        if params.output_route == "ub":
            lines.append("// With FixPipe writing UB, and an epilogue on both vector cores.")
        elif problem.activation == "relu":
            lines.append("constexpr uint64_t FUSED_OP_TYPE = OP_TYPE_RELU;")
        if params.full_load != "none":
            lines.append(f"constexpr uint64_t FULL_LOAD_MODE = {family.FULL_LOAD_MODES[params.full_load]};")
        if params.l2_bypass != "none":
            lines.append(f"schParams.l2CacheMode = Blaze::Gemm::{family.L2_CACHE_MODES[params.l2_bypass]};")
        return "\n".join(lines)

    def _axes(self) -> tuple[Axis, Axis]:
        problem, params = self.problem, self.params
        return (
            Axis(problem.m, params.tile_m, params.edge_merge_m, params.edge_main_m),
            Axis(problem.n, params.tile_n, params.edge_merge_n, params.edge_main_n),
        )
