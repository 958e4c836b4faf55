"""The smallest useful kernel: load, multiply, store."""

from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import Field

from simgemm.arch import Arch
from simgemm.kernels.generic.plain.tiles import STAGES, band_height, ranked_tilings
from simgemm.kernels.shared.choices import MAX_STAGES
from simgemm.kernels.shared.grouped_work import GroupTiles
from simgemm.kernels.shared.kernel import Kernel
from simgemm.kernels.shared.loops import walk
from simgemm.kernels.shared.orders import bands
from simgemm.kernels.shared.space import combinations, covering
from simgemm.kernels.shared.split_k import add_reduction, output_of_splits, split_grid
from simgemm.numerics.formats import FORMATS
from simgemm.operators.gemm import Problem
from simgemm.operators.grouped import Grouped
from simgemm.operators.values import Size, Values
from simgemm.program import Program, Tile
from simgemm.support.errors import SimgemmError

_MANY_TILES = 1024
_PLAIN_SIDE = 32
_TRIED_TILES, _SEARCHED_TILES = 8, 12
_SIDES = ("tile_m", "tile_n", "tile_k")


class Params(Values):
    tile_m: Size = Field(description="Rows of D in a tile.")
    tile_n: Size = Field(description="Columns of D in a tile.")
    tile_k: Size = Field(description="Steps of k in one stage.")
    stages: Size = Field(le=MAX_STAGES, description="Slots for A and for B. 2 if the whole tile is given.")
    group_m: Size = Field(description="Rows of tiles in each band of the tile order. 1 if the tile is given.")


class Simple(Kernel[Params]):
    """Load, multiply, store. Operands use the chip's first buffer and sums its last."""

    name = "simple"
    ops = ("gemm", "grouped")
    Params = Params
    features = frozenset({"split_k", "strides"})

    @classmethod
    def defaults(cls, problem: Problem, arch: Arch, given: Mapping[str, Any]) -> dict[str, Any]:
        # If nothing fits, the refusal is of a plain tile.
        plain = dict.fromkeys(_SIDES, arch.simple_tile_side or _PLAIN_SIDE) | {"stages": 2, "group_m": 1}
        if arch.simple_tile_side or given.keys() >= set(_SIDES):
            return plain
        return plain | next(iter(_likeliest(problem, arch, given, 1)), {})

    @classmethod
    def trials(cls, problem: Problem, arch: Arch, given: Mapping[str, Any]) -> list[list[dict[str, Any]]]:
        if arch.simple_tile_side or not (tilings := _likeliest(problem, arch, given, _TRIED_TILES)):
            return []
        depth = tilings[0]["tile_k"]
        rings = [(max(1, depth // 2), 6), (depth, 4), (2 * depth, 2), (2 * depth, 4), (4 * depth, 2)]
        return [tilings, [{"tile_k": k, "stages": stages} for k, stages in rings], [{"group_m": 1}]]

    @classmethod
    def search_space(cls, problem: Problem, arch: Arch, given: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
        sizes = (16, 32, 64, 128)
        points = combinations(
            given,
            tile_m=covering(sizes, problem.m),
            tile_n=covering(sizes, problem.n),
            tile_k=covering(sizes, problem.k),
            stages=(1, 2, 3, 4),
        )
        # A core with very many tiles gains no balance from small ones, which only add loads.
        fitting = list(arch.buffers.values())[-1].capacity_bytes / FORMATS[problem.acc_dtype].bytes
        share_of_core = problem.batch * problem.m * problem.n / arch.cores
        candidates = [(point["tile_m"] * point["tile_n"], point) for point in points]
        largest = max((area for area, _ in candidates if area <= fitting), default=0)
        least_area = min(largest / 4, share_of_core / _MANY_TILES)
        yield from (point for area, point in candidates if area >= least_area)
        for tiling in () if arch.simple_tile_side else _likeliest(problem, arch, given, _SEARCHED_TILES):
            depths = (max(1, tiling["tile_k"] // 2), tiling["tile_k"], 2 * tiling["tile_k"])
            yield from (tiling | each for each in combinations(given, tile_k=depths, stages=STAGES))

    def check(self) -> None:
        if FORMATS[self.problem.dtype].block:
            raise SimgemmError(f"The kernel simple loads no scales, so it cannot run {self.problem.dtype}.")

    def build(self, program: Program) -> None:
        problem, params, arch = self.problem, self.params, self.arch
        load, matrix, store = arch.pipe_for("load"), arch.matrix_pipe(problem.dtype), arch.pipe_for("store")
        buffers = list(arch.buffers)
        target = output_of_splits(program)
        sides, order = (params.tile_m, params.tile_n, params.tile_k), bands(params.group_m)
        if isinstance(problem, Grouped):
            phase = program.phase("gemm", GroupTiles(problem, sides[:2], order=order))
        else:
            phase = program.phase("gemm", split_grid(program, sides, order))
        a = phase.ring("A", "a", buffers[0], (params.tile_m, params.tile_k), params.stages)
        b = phase.ring("B", "b", buffers[0], (params.tile_k, params.tile_n), params.stages)
        acc = phase.ring("acc", "d", buffers[-1], (params.tile_m, params.tile_n), dtype=problem.acc_dtype)

        def issue(tile: Tile) -> None:
            agent = tile.agent()
            # An empty group's one step lies outside it, and so brings zeros.
            steps = walk(tile, max(tile.k, 1), params.tile_k, first_apart=True, last_apart=True)
            for step, depth, is_first, is_last in steps:
                k = (step * params.tile_k, depth)
                agent.load(load, a[step], k=k, wait=[a.free], signal=[a.full])
                agent.load(load, b[step], k=k, wait=[b.free], signal=[b.full])
                agent.mma(
                    matrix,
                    a[step],
                    b[step],
                    acc[0],
                    k=k,
                    start="zero" if is_first else "keep",
                    wait=[a.full, b.full, acc.free] if is_first else [a.full, b.full],
                    signal=[a.free, b.free, acc.full] if is_last else [a.free, b.free],
                )
            agent.store(store, acc[0], target=target, wait=[acc.full], signal=[acc.free])

        phase.each_tile(issue)
        add_reduction(program, buffers[0])


def _likeliest(problem: Problem, arch: Arch, given: Mapping[str, Any], count: int) -> list[dict[str, Any]]:
    return [
        tiling | {"group_m": band_height(arch, tiling["tile_m"], tiling["tile_n"])}
        for tiling in ranked_tilings(problem, arch, given, count)
    ]
