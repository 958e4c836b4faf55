"""CATLASS's matmuls: the basic ping-pong one, and the examples that are built on it."""

from collections.abc import Iterator, Mapping
from typing import Any

from simgemm.arch import Arch
from simgemm.kernels.ascend.cube import family, tiling
from simgemm.kernels.ascend.cube.assembly import assemble
from simgemm.kernels.ascend.cube.catlass_choice import catlass_defaults, cheapest_padding
from simgemm.kernels.ascend.cube.catlass_params import CatlassParams, is_950
from simgemm.kernels.ascend.cube.catlass_source import catlass_objections, catlass_source
from simgemm.kernels.ascend.cube.catlass_work import catlass_plan
from simgemm.kernels.shared.alignment import check_multiples
from simgemm.kernels.shared.space import combinations
from simgemm.numerics.layout import LAYOUT_NAMES
from simgemm.operators.gemm import Problem
from simgemm.operators.grouped import Grouped
from simgemm.program import Program
from simgemm.support.errors import SimgemmError
from simgemm.support.integers import ceil_div

_LEAST_SPLIT_K = 1024
_VARIANTS = {"stream_k", "single_core_split_k", "full_load", "preload"}


class CatlassPingpong(family.CubeKernel[CatlassParams]):
    """CATLASS's ping-pong matmul on Ascend."""

    name = "catlass-pingpong"
    Params = CatlassParams
    ops = ("gemm", "grouped")
    features = family.CubeKernel.features | {"split_k"}
    operand_layouts = LAYOUT_NAMES
    aliases = {
        "L1TileShape": "tile",
        "L0TileShape": "l0_tile",
        "SwizzleOffset": "swizzle",
        "ENABLE_UNIT_FLAG": "unit_flag",
        "ENABLE_SHUFFLE_K": "shuffle_k",
        "BLOCK_NUM": "blocks",
        "workspaceStages": "workspace_stages",
        "L1_SCALE_FACTOR_K": "mx_scale_para",
        "ElementA": "dtype",
        "ElementB": "dtype_b",
        "ElementC": "out_dtype",
    }
    refusals = {
        "DispatchPolicy": "give its parts as unit_flag, preload, async_preload and shuffle_k.",
        "BlockScheduler": "give GemmIdentityBlockSwizzle<o, d> as swizzle = o and swizzle_direction = d.",
        "BlockEpilogue": "give what it does as activation, alpha, beta, has_bias and scale_group_m and n.",
        "problemShape": "give m, n and k.",
        "deviceId": "nothing runs on a device. Choose the chip with arch.",
        **dict.fromkeys(
            ("AType", "BType", "CType"), "give the type and the layout apart, as dtype and layout_a."
        ),
        **dict.fromkeys(("BlockMmad", "MatmulKernel"), "it follows from kernel, tile and l0_tile."),
    }

    @classmethod
    def defaults(cls, problem: Problem, arch: Arch, given: Mapping[str, Any]) -> dict[str, Any]:
        return family.route_values(problem, arch, given) | catlass_defaults(problem, arch, given)

    @classmethod
    def search_space(cls, problem: Problem, arch: Arch, given: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
        if given.get("single_core_split_k"):
            yield from combinations(given, swizzle_direction=(0, 1))
            return
        full_load = given.get("full_load", "none")
        direction = int(full_load == "b" if full_load != "none" else problem.m <= problem.n)
        offsets = (1, 3, 4) if full_load == "none" else (1,)
        for tile in tiling.searched_tiles(problem, arch, given):
            for depth in tiling.searched_depths(problem, arch, given, tile):
                for order in combinations(given, swizzle=offsets, swizzle_direction=(direction,)):
                    yield tile | depth | order
        if tiling.has_variants(problem, arch, given) and not given.keys() & _VARIANTS:
            yield from _variants(problem, arch, given)

    @property
    def has_base_blocks(self) -> bool:
        return self.params.single_core_split_k

    def check(self) -> None:
        super().check()
        problem, params = self.problem, self.params
        c0 = family.fractal_width(problem)
        check_multiples(params, "CATLASS needs whole 32-byte blocks", tile_m=c0, tile_n=c0)
        for name in ("preload", "async_preload"):
            if getattr(params, name) and params.stages == 1:
                raise SimgemmError(
                    f"{name} needs a second L1 slot to load into, but stages = 1. Give 2 or more."
                )
        divisions = {
            "groups": isinstance(problem, Grouped),
            "stream_k": params.stream_k,
            "single_core_split_k": params.single_core_split_k,
        }
        self.refuse_together(**divisions, split_k=problem.split_k > 1)
        self.refuse_together(**divisions, full_load=params.full_load != "none", preload=params.preload)
        self.refuse_together(preload=params.preload, async_preload=params.async_preload)
        self.refuse_together(preload=params.preload, mx_scale_para=(params.mx_scale_para or 1) > 1)
        converts = {"narrow weights": family.converts_b(problem)}
        self.refuse_together(
            **converts, preload=params.preload, single_core_split_k=params.single_core_split_k
        )
        self.refuse_together(single_core_split_k=params.single_core_split_k, shuffle_k=params.shuffle_k)
        self.refuse_together(groups=divisions["groups"], padding=params.padding != "none")
        self.refuse_together(**converts, **{"padding of B": params.padding in ("b", "both")})
        for name in "ab":
            if params.padding in (name, "both") and getattr(problem, f"layout_{name}") not in (
                "row",
                "column",
            ):
                raise SimgemmError(f"padding = {params.padding}: {name.upper()} already lies in fractals.")

    def build(self, program: Program) -> None:
        params = self.params
        of_l0 = {"tile_m": params.l0_m, "tile_n": params.l0_n}
        assemble(program, params.model_copy(update=of_l0), catlass_plan(program, params))

    def orders_its_adds(self) -> bool:
        return True

    def untimed(self) -> Iterator[str]:
        yield from super().untimed()
        if self.params.stream_k:
            yield "stream_k"

    def library(self) -> str:
        return "CATLASS"

    def objections(self) -> Iterator[str]:
        return catlass_objections(self.problem, self.params, self.arch)

    def source(self) -> str:
        return catlass_source(self.problem, self.params, self.arch)

    def details(self) -> dict[str, Any]:
        params = self.params
        return {
            "CATLASS": {
                "L1TileShape": f"{params.tile_m}x{params.tile_n}x{params.tile_k}",
                "L0TileShape": f"{params.l0_m}x{params.l0_n}x{params.l0_k}",
                "SwizzleOffset": params.swizzle,
                "SwizzleDirection": params.swizzle_direction,
                "BLOCK_NUM": params.blocks,
            }
        }


def _variants(problem: Problem, arch: Arch, given: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """The other kernels, on the examples' tiles, where they have a chance."""
    cores, may_split = given.get("blocks", arch.cores), "split_k" not in problem.model_fields_set
    may_split &= problem.k >= _LEAST_SPLIT_K
    for m, n in dict.fromkeys(tiling.output_tile(arch, given, *usual) for usual in ((128, 256), (256, 128))):
        tile: dict[str, Any] = {"tile_m": m, "tile_n": n}
        tiles = ceil_div(problem.m, m) * ceil_div(problem.n, n) * problem.batch
        padding = "none" if is_950(arch) else cheapest_padding(problem, tiles, 1, cores)
        padded = {"padding": padding} if padding != "none" and "padding" not in given else {}
        if padded:
            yield tile | padded | {"swizzle": given.get("swizzle", 3)}
        if may_split and tiles % cores and tiles < 8 * cores:
            yield tile | {"stream_k": True}
        if may_split and tiles <= cores // 2:
            yield from (tile | {"split_k": parts} for parts in {cores // tiles, max(2, cores // tiles // 2)})
        if may_split and tiles > 2 * cores and not given.keys() & {"tile_m", "tile_n", "swizzle_direction"}:
            yield tile | padded | {"single_core_split_k": True, "swizzle_direction": int(m > n)}
        if tiles > cores and m * problem.k * problem.element_bytes <= arch.capacity_bytes("l1") / 2:
            yield tile | {"full_load": "a"}
