"""PTO's performance samples for f16, MXFP8 and MXFP4: each block owns a fixed panel of the output."""

from collections.abc import Iterator, Mapping
from itertools import product
from math import gcd, prod
from typing import Any

from pydantic import Field

from simgemm.arch import Arch
from simgemm.kernels.ascend.cube import family, tiling
from simgemm.kernels.ascend.cube.panels import PanelWork, balanced_panel, panel_count
from simgemm.kernels.ascend.cube.schedule import CubeSchedule, Policy
from simgemm.kernels.shared.alignment import check_multiples
from simgemm.kernels.shared.rough_tiles import likeliest_tiles
from simgemm.kernels.shared.space import combinations
from simgemm.numerics.formats import FORMATS
from simgemm.numerics.layout import FRACTAL_ROWS
from simgemm.operators.gemm import Problem
from simgemm.operators.values import Size
from simgemm.program import Program
from simgemm.support.errors import SimgemmError
from simgemm.support.integers import ceil_div

_SIDES = range(FRACTAL_ROWS, 513, FRACTAL_ROWS)
_TRIED_TILES = 8
_SCALE_LAYOUTS = {"fractal-nz": "row", "fractal-zn": "column"}


class Params(family.CubeParams):
    tile_k_b: Size = Field(description="k of B's L1 tile. `tile_k`, which is A's, by default.")
    single_core_m: Size = Field(description="Rows of D in a block's panel.")
    single_core_n: Size = Field(description="Columns of D in a block's panel.")
    mx_scale_para: Size | None = Field(None, description="How many L1 tiles one load of MX scales covers.")
    unit_flag: bool = Field(False, description="Whether the store trails the last Mmad piece by piece.")
    shuffle_k: bool = Field(False, description="Whether the blocks start at different places along k.")
    step_kb: Size | None = Field(None, exclude=True, description="Gives `tile_k_b` as a multiple of `l0_k`.")
    step_m: Size | None = Field(None, exclude=True, description="Base blocks along m in L1; must be 1.")
    step_n: Size | None = Field(None, exclude=True, description="Base blocks along n in L1; must be 1.")
    single_core_k: Size | None = Field(None, exclude=True, description="Must equal `k`, which is not split.")


class PtoGemm(family.CubeKernel[Params]):
    """PTO's GEMM on Ascend, with MX scales: a fixed panel of the output for each block."""

    name = "pto-gemm"
    Params = Params
    loads_scales = True
    least_trial_gain = 0.05
    pipe_titles = {"cube": "TMATMUL", "mte2": "TLOAD", "mte1": "TEXTRACT", "fixpipe": "TSTORE"}
    aliases = {"blockDim": "blocks", "usedCoreNum": "blocks"}
    refusals = {
        "scaleK": "it is always k / 32.",
        "OpType": "it follows from dtype: MxMatmul for mxfp4 and mxfp8.",
        "depthA1": "it is stepKa x stages; give those.",
        "depthB1": "it is stepKb x stages; give those.",
    }

    @classmethod
    def defaults(cls, problem: Problem, arch: Arch, given: Mapping[str, Any]) -> dict[str, Any]:
        """The tiling of the sample for this type, shrunk where it would not fit."""
        m, n = tiling.output_tile(arch, given, 256 if problem.element_bytes < 1 else 128, 256)
        l0_k = tiling.given_l0_k(given) or _slice_depth(problem, arch, given, m, n)
        depths = _l1_depths(problem, arch, given, m, n, l0_k)
        panel = balanced_panel(
            problem,
            (m, n),
            given.get("blocks", arch.cores),
            given.get("single_core_m"),
            given.get("single_core_n"),
        )
        blocks = min(panel_count(problem, panel), family.MAX_BLOCKS)
        split = {"single_core_m": panel[0], "single_core_n": panel[1], "blocks": blocks}
        return tiling.tile_values(m, n, depths["tile_k"], l0_k) | depths | split

    @classmethod
    def trials(cls, problem: Problem, arch: Arch, given: Mapping[str, Any]) -> list[list[dict[str, Any]]]:
        """The samples have one tiling each, and no rule for other shapes."""
        if given:
            return []
        depth = 16 * family.fractal_width(problem)
        searched = tiling.searched_tiles(problem, arch, given)
        tiles = likeliest_tiles(problem, arch, searched, _TRIED_TILES, depth, 2)
        deepest = [tile | tiling.searched_depths(problem, arch, given, tile)[-1] for tile in tiles]
        depths = [{"tile_k": k} for k in (depth // 2, depth, 2 * depth)]
        scales = [{"mx_scale_para": count} for count in (1, 4, 8)] if FORMATS[problem.dtype].block else []
        return [tiles + deepest, depths, scales]

    @classmethod
    def search_space(cls, problem: Problem, arch: Arch, given: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
        scales = {"mx_scale_para": (1, 4, 8)} if FORMATS[problem.dtype].block else {}
        for tile in tiling.searched_tiles(problem, arch, given):
            for depth in tiling.searched_depths(problem, arch, given, tile):
                for scale in combinations(given, **scales):
                    yield tile | depth | scale

    @classmethod
    def library_space(
        cls, problem: Problem, arch: Arch, given: Mapping[str, Any]
    ) -> Iterator[dict[str, Any]]:
        """Equal panels of whole tiles, for the samples that have no code for an edge."""
        if _takes_edges(problem):
            yield from cls.search_space(problem, arch, given)
            return
        scales = {"mx_scale_para": (1, 2, 4, 8)} if FORMATS[problem.dtype].block else {}
        sides = {
            f"tile_{axis}": [side for side in _SIDES if getattr(problem, axis) % side == 0] for axis in "mn"
        }
        for tile in combinations(given, **sides):
            if tiling.fits_l0c(arch, tile["tile_m"], tile["tile_n"], 1):
                panel = _even_panel(problem, tile, given.get("blocks", arch.cores))
                for depth in tiling.searched_depths(problem, arch, given, tile):
                    yield from (tile | depth | panel | each for each in combinations(given, **scales))

    def check(self) -> None:
        super().check()
        problem, params = self.problem, self.params
        self.check_steps("tile_k_b", "stepKb", params.step_kb)
        reason = "a base block is made of whole fractals"
        check_multiples(params, reason, tile_m=FRACTAL_ROWS, tile_n=FRACTAL_ROWS)
        reason = "an L1 tile holds whole base blocks of l0_k (baseK)"
        check_multiples(params, reason, tile_k=params.l0_k, tile_k_b=params.l0_k)
        for name, steps in (("stepM", params.step_m), ("stepN", params.step_n)):
            if steps not in (None, 1):
                raise SimgemmError(f"{name} = {steps} must be 1: L1 holds several base blocks only along k.")
        if params.single_core_k not in (None, problem.k):
            raise SimgemmError(
                f"singleCoreK = {params.single_core_k} must equal k = {problem.k}: {self.name} does not "
                "split k. For that, use catlass-pingpong with split_k."
            )
        if params.mx_scale_para and not FORMATS[problem.dtype].block:
            raise SimgemmError(
                f"mx_scale_para = {params.mx_scale_para} needs a type with scales, not {problem.dtype}. "
                "Accepted: mxfp4, mxfp8, mxfp8_e5m2."
            )

    def build(self, program: Program) -> None:
        problem, params = self.problem, self.params
        for name, layout in (("scale_a", problem.layout_a), ("scale_b", problem.layout_b)):
            if name in program.tensors and layout in _SCALE_LAYOUTS:
                scales = program.tensors[name]
                program.tensor(name, scales.axes, "e8m0", _SCALE_LAYOUTS[layout], groups=scales.groups)
        policy = Policy(params.unit_flag, params.tile_k_b, params.mx_scale_para or 1, shares_flags=True)
        starts = ceil_div(problem.k, policy.round_k(params.tile_k)) if params.shuffle_k else 1
        panel, tile = (params.single_core_m, params.single_core_n), (params.tile_m, params.tile_n)
        work = PanelWork(problem, panel, tile, params.blocks, starts)
        CubeSchedule(program.phase("gemm", work, blocks=work.blocks), params, policy)

    def details(self) -> dict[str, Any]:
        params = self.params
        constants = {
            "blockDim": params.blocks,
            "singleCoreM": params.single_core_m,
            "singleCoreK": self.problem.k,
            "singleCoreN": params.single_core_n,
            "baseM": params.l0_m,
            "baseK": params.l0_k,
            "baseN": params.l0_n,
            "stepM": 1,
            "stepKa": params.tile_k // params.l0_k,
            "stepKb": params.tile_k_b // params.l0_k,
            "stepN": 1,
        }
        return {
            "PTO tiling": constants | ({"mxScalePara": params.mx_scale_para} if params.mx_scale_para else {})
        }

    def library(self) -> str:
        return "PTO's sample"

    def objections(self) -> Iterator[str]:
        problem, params = self.problem, self.params
        if (params.stages, params.l0_stages, params.l0c_stages) != (2, 2, 1):
            yield "it has 2, 2 and 1 slots in L1, L0A/B and L0C"
        if params.unit_flag or params.shuffle_k or problem.batch > 1:
            yield "it has no unit flag, no shuffled K and no batch"
        if params.tile_k != params.tile_k_b:
            yield "it needs stepKa = stepKb"
        if params.blocks != panel_count(problem, (params.single_core_m, params.single_core_n)):
            yield "it needs one block for each panel"
        wholes = {
            "m": (problem.m, params.single_core_m),
            "n": (problem.n, params.single_core_n),
            "singleCoreM": (params.single_core_m, params.tile_m),
            "singleCoreN": (params.single_core_n, params.tile_n),
            "k": (problem.k, params.tile_k * (params.mx_scale_para or 1)),
        }
        for name, (whole, part) in wholes.items():
            if whole % part and not _takes_edges(problem):
                yield f"it has no code for an edge, and {name} = {whole} is no multiple of {part}"

    def source(self) -> str:
        constants = {axis: getattr(self.problem, axis) for axis in "mnk"} | self.details()["PTO tiling"]
        return "\n".join(f"constexpr uint32_t {name} = {value};" for name, value in constants.items())


def _takes_edges(problem: Problem) -> bool:
    return problem.dtype == "mxfp4"


def _even_panel(problem: Problem, tile: Mapping[str, int], blocks: int) -> dict[str, int]:
    """Of the panels that divide the output, the squarest of those that leave a block the least work."""
    tiles = (getattr(problem, axis) // tile[f"tile_{axis}"] for axis in "mn")
    counts = [[count for count in range(1, blocks + 1) if along % count == 0] for along in tiles]
    rows, columns = min(
        product(*counts),
        key=lambda grid: (
            ceil_div(prod(grid), blocks) / prod(grid),
            problem.m / grid[0] + problem.n / grid[1],
        ),
    )
    return {"single_core_m": ceil_div(problem.m, rows), "single_core_n": ceil_div(problem.n, columns)}


def _slice_depth(problem: Problem, arch: Arch, given: Mapping[str, Any], m: int, n: int) -> int:
    """The samples' 128 bytes, or less so that it fits L0 and divides the given L1 tiles."""
    step = family.k_step(problem)
    depth = tiling.halved_to(
        4 * family.fractal_width(problem), tiling.most_l0_k(problem, arch, given, m, n), step
    )
    return max(step, gcd(depth, given.get("tile_k", 0), given.get("tile_k_b", 0)))


def _l1_depths(
    problem: Problem, arch: Arch, given: Mapping[str, Any], m: int, n: int, l0_k: int
) -> dict[str, Any]:
    """As many steps and scales as the samples cache, or the most below that which L1 holds."""
    group = FORMATS[problem.dtype].block
    most_steps, most_scales = (2, 4) if problem.element_bytes < 1 else (4, 8)
    scale_counts = [given["mx_scale_para"]] if "mx_scale_para" in given else range(most_scales, 0, -1)
    for steps, scales in product(range(most_steps, 0, -1), scale_counts):
        depth_a = tiling.given_depth(given, l0_k) or steps * l0_k
        depth_b = tiling.given_depth(given, l0_k, "tile_k_b", "step_kb") or depth_a
        element_bytes = problem.element_bytes + (scales / group if group else 0)
        if (m * depth_a + n * depth_b) * element_bytes * given.get("stages", 2) <= arch.capacity_bytes("l1"):
            break
    return {"tile_k": depth_a, "tile_k_b": depth_b, "mx_scale_para": scales if group else None}
