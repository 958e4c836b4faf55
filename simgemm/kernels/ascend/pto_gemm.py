"""PTO's performance samples for f16, MXFP8 and MXFP4: each block owns a fixed panel of the output."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import product
from math import gcd, lcm, prod
from typing import Any

import numpy as np
from pydantic import Field

from simgemm.arch import Arch
from simgemm.kernels.ascend.cube import family, tiling
from simgemm.kernels.ascend.cube.assembly import Plan, assemble
from simgemm.kernels.ascend.cube.feeds import Policy
from simgemm.kernels.ascend.cube.panels import PanelWork, balanced_panel, panel_count
from simgemm.kernels.ascend.cube.residency import base_blocks, staying
from simgemm.kernels.ascend.cube.tile_table import Role, check_listable, listed
from simgemm.kernels.shared.alignment import check_multiples
from simgemm.kernels.shared.rough_tiles import likeliest_tiles
from simgemm.kernels.shared.space import combinations
from simgemm.numerics.formats import FORMATS
from simgemm.numerics.layout import FRACTAL_ROWS
from simgemm.operators.gemm import Problem
from simgemm.operators.values import Size
from simgemm.program import Items, Program
from simgemm.support.errors import SimgemmError
from simgemm.support.integers import ceil_div, round_up

_SIDES = range(FRACTAL_ROWS, 513, FRACTAL_ROWS)
_TRIED_TILES = 8


class PtoParams(family.CubeParams):
    tile_k_b: Size = Field(description="k of B's L1 tile. `tile_k`, which is A's, by default.")
    single_core_m: Size = Field(description="Rows of D in a block's panel.")
    single_core_n: Size = Field(description="Columns of D in a block's panel.")
    unit_flag: bool = Field(False, description="Whether the store trails the last Mmad piece by piece.")
    shuffle_k: bool = Field(False, description="Whether the blocks start at different places along k.")
    step_kb: Size | None = Field(None, exclude=True, description="Gives `tile_k_b` as a multiple of `l0_k`.")
    step_m: Size | None = Field(None, exclude=True, description="Gives `tile_m` as a multiple of `l0_m`.")
    step_n: Size | None = Field(None, exclude=True, description="Gives `tile_n` as a multiple of `l0_n`.")
    single_core_k: Size | None = Field(
        None, description="Steps of k in a block's panel, if not all. The parts are added atomically."
    )


class PtoGemm(family.CubeKernel[PtoParams]):
    """PTO's GEMM on Ascend, with MX scales: a fixed panel of the output for each block."""

    name = "pto-gemm"
    Params = PtoParams
    least_trial_gain = 0.05
    pipe_titles = {"cube": "TMATMUL", "mte2": "TLOAD", "mte1": "TEXTRACT", "fixpipe": "TSTORE"}
    aliases = {"blockDim": "blocks", "usedCoreNum": "blocks"}
    refusals = {
        "scaleK": "it is always k / 32.",
        "OpType": "it follows from dtype: MxMatmul for mxfp4 and mxfp8.",
        "depthA1": "it is stepKa x stages; give those.",
        "depthB1": "it is stepKb x stages; give those.",
    }

    def __init__(self, problem: Problem, params: PtoParams, arch: Arch) -> None:
        is_whole = (params.single_core_k or 0) >= problem.k
        super().__init__(
            problem, params.model_copy(update={"single_core_k": None}) if is_whole else params, arch
        )

    @classmethod
    def defaults(cls, problem: Problem, arch: Arch, given: Mapping[str, Any]) -> dict[str, Any]:
        """The tiling of the sample for this type, shrunk where it would not fit."""
        base = {f"l0_{axis}": size for axis in "mn" if (size := _given_base(given, axis))}
        base |= {"l0c_stages": given.get("l0c_stages", 1)}
        l0_m, l0_n = tiling.output_tile(arch, base, 256 if problem.element_bytes < 1 else 128, 256)
        m, n = (
            given.get("tile_m", l0_m * given.get("step_m", 1)),
            given.get("tile_n", l0_n * given.get("step_n", 1)),
        )
        l0_k = tiling.given_l0_k(given) or _slice_depth(problem, arch, given, l0_m, l0_n)
        k = min(problem.k, given.get("single_core_k", problem.k))
        fits_l1 = max(m, n) * k * problem.element_bytes * given.get("stages", 2) < arch.capacity_bytes("l1")
        if not tiling.fits_l0c(arch, m, n, base["l0c_stages"]) and (m, n) != (l0_m, l0_n) and fits_l1:
            given = _with_whole_k(given, round_up(k, l0_k), l0_k, m > l0_m, n > l0_n)
        depths = _l1_depths(problem, arch, given, m, n, l0_k)
        parts = ceil_div(problem.k, k)
        panel = balanced_panel(
            problem,
            (m, n),
            max(1, given.get("blocks", arch.cores) // parts),
            given.get("single_core_m"),
            given.get("single_core_n"),
        )
        blocks = min(panel_count(problem, panel) * parts, family.MAX_BLOCKS)
        split = {"single_core_m": panel[0], "single_core_n": panel[1], "blocks": blocks}
        tile = tiling.tile_values(m, n, depths["tile_k"], l0_k) | {"l0_m": l0_m, "l0_n": l0_n}
        return family.route_values(problem, arch, given) | tile | depths | split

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

    @property
    def has_base_blocks(self) -> bool:
        return (self.params.tile_m, self.params.tile_n) != (self.params.l0_m, self.params.l0_n)

    def check(self) -> None:
        super().check()
        problem, params = self.problem, self.params
        self.check_steps("tile_k_b", "stepKb", params.step_kb)
        reason = "a base block is made of whole fractals"
        check_multiples(params, reason, tile_m=FRACTAL_ROWS, tile_n=FRACTAL_ROWS)
        reason = "an L1 tile holds whole base blocks of l0_k (baseK)"
        check_multiples(params, reason, tile_k=params.l0_k, tile_k_b=params.l0_k)
        for axis, steps in (("m", params.step_m), ("n", params.step_n)):
            side, base = getattr(params, f"tile_{axis}"), getattr(params, f"l0_{axis}")
            if steps is not None and side != steps * base:
                raise SimgemmError(
                    f"tile_{axis} = {side} and step{axis.upper()} = {steps} conflict: tile_{axis} is "
                    f"base{axis.upper()} x step{axis.upper()}, which is {base * steps}."
                )
        if self._core_k < problem.k:
            step = params.tile_k_b if family.converts_b(problem) else family.k_step(problem)
            check_multiples(params, "a part of k starts where the cube's steps do", single_core_k=step)
        self.refuse_together(full_load=params.full_load != "none", **{"stepM or stepN": self.has_base_blocks})
        needed = {"a": params.tile_m > params.l0_m, "b": params.tile_n > params.l0_n}
        if self._takes_blocks_in_turn and any(
            needed[name] and name not in self._whole_in_l1 for name in "ab"
        ):
            raise SimgemmError(
                f"L0C cannot hold the stepM x stepN = {params.tile_m // params.l0_m} x "
                f"{params.tile_n // params.l0_n} base blocks at once, so they take turns, and L1 must hold "
                f"all {self._core_k} of their k. Raise stepKa and stepKb, or lower baseM, baseN or "
                "singleCoreK."
            )

    @property
    def _core_k(self) -> int:
        return self.params.single_core_k or self.problem.k

    @property
    def _takes_blocks_in_turn(self) -> bool:
        params = self.params
        return self.has_base_blocks and not tiling.fits_l0c(
            self.arch, params.tile_m, params.tile_n, params.l0c_stages
        )

    @property
    def _whole_in_l1(self) -> list[str]:
        depths = {
            "a": self.params.tile_k,
            "b": 0 if family.converts_b(self.problem) else self.params.tile_k_b,
        }
        return [name for name, depth in depths.items() if depth >= self._core_k]

    def build(self, program: Program) -> None:
        problem, params = self.problem, self.params
        scale_loads = params.mx_scale_para or 1
        round_k = lcm(params.tile_k, params.tile_k_b) * scale_loads
        policy = Policy(params.unit_flag, params.tile_k_b, round_k, scale_loads, shares_flags=True)
        starts = ceil_div(problem.k, round_k) if params.shuffle_k else 1
        panel, tile = (params.single_core_m, params.single_core_n), (params.tile_m, params.tile_n)
        work = PanelWork(problem, panel, tile, params.blocks, starts)
        plan = Plan(work, work.blocks, policy)
        if self._core_k < problem.k:
            plan = self._split(panel, tile, policy)
        if not self._takes_blocks_in_turn and params.full_load == "none":
            assemble(program, params, plan)
            return
        tiles = plan.tiles if isinstance(plan.tiles, Items) else listed(work, work.blocks)
        slots: dict[str, int] = {params.full_load: 1}
        if params.full_load == "b":
            tiles = tiles.take(np.lexsort((tiles.n0, tiles.k0, tiles.batch)))
        elif params.full_load == "none":
            tiles = base_blocks(tiles, params.l0_m, params.l0_n)
            steps = {"a": params.tile_m // params.l0_m, "b": params.tile_n // params.l0_n}
            slots = {name: params.stages * steps[name] for name in self._whole_in_l1}
            params = params.model_copy(update={"tile_m": params.l0_m, "tile_n": params.l0_n})
        for name in slots:
            tiles = staying(tiles, name)
        assemble(program, params, plan._replace(tiles=tiles, policy=replace(policy, resident=slots)))

    def _split(self, panel: tuple[int, int], tile: tuple[int, int], policy: Policy) -> Plan:
        """Panels are numbered through one part of k, and then through the next."""
        problem, panels = self.problem, panel_count(self.problem, panel)
        tiles, parts = (
            listed(PanelWork(problem, panel, tile, panels, 1), panels),
            ceil_div(problem.k, self._core_k),
        )
        check_listable(parts * len(tiles))
        part, place = np.divmod(np.arange(parts * len(tiles)), len(tiles))
        tiles, blocks = (
            tiles.take(np.argsort(tiles.block, kind="stable")[place]),
            min(self.params.blocks, panels * parts),
        )
        block, k0 = (part * panels + tiles.block) % blocks, part * self._core_k
        k = np.minimum(problem.k - k0, self._core_k)
        start = block % -(-k // policy.round_k) * self.params.shuffle_k
        return Plan(
            tiles.changed(block=block, k0=k0, k=k, start=start, role=k * 0 + Role.ADDED_PART),
            blocks,
            policy,
            "atomic",
        )

    def untimed(self) -> Iterator[str]:
        yield from super().untimed()
        if self.has_base_blocks:
            yield "stepM or stepN above 1"
        if self._core_k < self.problem.k:
            yield "singleCoreK below k"

    def details(self) -> dict[str, Any]:
        params = self.params
        constants = {
            "blockDim": params.blocks,
            "singleCoreM": params.single_core_m,
            "singleCoreK": self._core_k,
            "singleCoreN": params.single_core_n,
            "baseM": params.l0_m,
            "baseK": params.l0_k,
            "baseN": params.l0_n,
            "stepM": params.tile_m // params.l0_m,
            "stepKa": params.tile_k // params.l0_k,
            "stepKb": params.tile_k_b // params.l0_k,
            "stepN": params.tile_n // params.l0_n,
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
        if self.has_base_blocks or self._core_k < problem.k:
            yield "its code reads neither stepM nor stepN, and has no sum over the parts of k"
        has_epilogue = problem.has_bias or problem.activation != "none" or params.output_route != "fixpipe"
        if has_epilogue or problem.dtype != problem.dtype_b:
            yield "it has no epilogue, and one type for A and B"
        if params.full_load != "none" or params.l2_bypass != "none":
            yield "it has no full load and no way past L2"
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


def _given_base(given: Mapping[str, Any], axis: str) -> int | None:
    """baseM or baseN as given, or as the L1 tile and its steps imply."""
    side: int | None = given.get(f"tile_{axis}")
    base: int | None = given.get(f"l0_{axis}", side and ceil_div(side, given.get(f"step_{axis}", 1)))
    return base


def _with_whole_k(given: Mapping[str, Any], k: int, l0_k: int, of_a: bool, of_b: bool) -> dict[str, Any]:
    """Base blocks that take turns in L0C share an L1 tile only if that has all of their k."""
    depth_a = tiling.given_depth(given, l0_k)
    depth_b = tiling.given_depth(given, l0_k, "tile_k_b", "step_kb") or depth_a
    usual = min(k, 2 * l0_k)
    return dict(given) | {
        "tile_k": depth_a or (k if of_a else usual),
        "tile_k_b": depth_b or (k if of_b else usual),
    }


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
