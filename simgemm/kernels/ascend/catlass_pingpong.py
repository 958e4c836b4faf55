"""CATLASS's basic matmul: `MmadAtlasA2Pingpong`, and `MmadAtlasA2Preload` with its shuffled K."""

from collections.abc import Iterator, Mapping
from typing import Any

from simgemm.arch import Arch
from simgemm.kernels.ascend.cube import family, tiling
from simgemm.kernels.ascend.cube.catlass_source import (
    CatlassParams,
    allows_unit_flag,
    catlass_objections,
    catlass_source,
)
from simgemm.kernels.ascend.cube.schedule import CubeSchedule, Policy
from simgemm.kernels.shared.alignment import check_multiples
from simgemm.kernels.shared.orders import bands, transposed
from simgemm.kernels.shared.space import combinations
from simgemm.kernels.shared.split_k import add_reduction, output_of_splits, split_grid
from simgemm.numerics.layout import LAYOUT_NAMES
from simgemm.operators.gemm import Problem
from simgemm.program import Program
from simgemm.support.errors import SimgemmError


class CatlassPingpong(family.CubeKernel[CatlassParams]):
    """CATLASS's ping-pong matmul on Ascend."""

    name = "catlass-pingpong"
    Params = CatlassParams
    features = frozenset({"split_k"})
    operand_layouts = LAYOUT_NAMES
    aliases = {
        "L1TileShape": "tile",
        "L0TileShape": "l0_tile",
        "SwizzleOffset": "swizzle",
        "ENABLE_UNIT_FLAG": "unit_flag",
        "ENABLE_SHUFFLE_K": "shuffle_k",
        "BLOCK_NUM": "blocks",
        "ElementA": "dtype",
        "ElementB": "dtype_b",
        "ElementC": "out_dtype",
    }
    refusals = {
        "DispatchPolicy": "give its parts as unit_flag, preload and shuffle_k.",
        "BlockScheduler": "give GemmIdentityBlockSwizzle<o, d> as swizzle = o and swizzle_direction = d.",
        "BlockEpilogue": "the basic matmul has none, and fused epilogues are not modelled.",
        "problemShape": "give m, n and k.",
        "deviceId": "nothing runs on a device. Choose the chip with arch.",
        **dict.fromkeys(
            ("AType", "BType", "CType"), "give the type and the layout apart, as dtype and layout_a."
        ),
        **dict.fromkeys(("BlockMmad", "MatmulKernel"), "it follows from kernel, tile and l0_tile."),
    }

    @classmethod
    def defaults(cls, problem: Problem, arch: Arch, given: Mapping[str, Any]) -> dict[str, Any]:
        """The guide's tiles, 512 and 128 bytes deep, halved where they would not fit."""
        m, n = tiling.output_tile(arch, given, 128, 256)
        c0 = family.fractal_width(problem)
        most_k = tiling.most_tile_k(problem, arch.capacity_bytes("l1"), given, m, n)
        k = given.get("tile_k", tiling.halved_to(16 * c0, most_k, c0))
        usual_l0_k = tiling.halved_to(4 * c0, tiling.most_l0_k(problem, arch, given, m, n), c0)
        l0_k = tiling.given_l0_k(given) or min(k, usual_l0_k)
        k = tiling.given_depth(given, l0_k) or max(k, l0_k)
        unit_flag = allows_unit_flag(problem, arch, given.get("l0c_stages", 1))
        return tiling.tile_values(m, n, k, l0_k) | {"blocks": arch.cores, "unit_flag": unit_flag}

    @classmethod
    def search_space(cls, problem: Problem, arch: Arch, given: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
        direction = 0 if problem.m > problem.n else 1
        for tile in tiling.searched_tiles(problem, arch, given):
            for depth in tiling.searched_depths(problem, arch, given, tile):
                for order in combinations(given, swizzle=(1, 3, 4), swizzle_direction=(direction,)):
                    yield tile | depth | order

    def check(self) -> None:
        super().check()
        c0 = family.fractal_width(self.problem)
        check_multiples(self.params, "CATLASS needs whole 32-byte blocks", tile_m=c0, tile_n=c0)
        if self.params.preload and self.params.stages == 1:
            raise SimgemmError("preload needs a second L1 slot to load into, but stages = 1. Give 2 or more.")

    def build(self, program: Program) -> None:
        params = self.params
        order = bands(params.swizzle, snake=True)
        work = split_grid(
            program,
            (params.tile_m, params.tile_n, params.tile_k),
            transposed(order) if params.swizzle_direction else order,
            (lambda at, tiles: {"variant": at % params.blocks % -(-tiles.k // params.tile_k)})
            if params.shuffle_k
            else None,
        )
        target = output_of_splits(program)
        phase = program.phase("gemm", work, blocks=params.blocks, looks_ahead=params.preload)
        CubeSchedule(
            phase, params, Policy(params.unit_flag, params.tile_k, loads_ahead=params.stages - 1), target
        )
        add_reduction(program, "ub")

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
