"""A tiling as the arguments of MUTLASS's collective builder, and why that might build another kernel."""

from collections.abc import Iterator

from simgemm.kernels.nvidia.specialized import tiling
from simgemm.kernels.nvidia.specialized.chip import Chip
from simgemm.kernels.nvidia.specialized.params import SpecializedParams
from simgemm.kernels.shared.mutlass_names import objections_to_problem, operand_declarations
from simgemm.operators.gemm import Problem

_RASTER_ORDERS = {"along-m": "AlongM", "along-n": "AlongN", "heuristic": "Heuristic"}
_ALWAYS = {
    "schedule": "in-turn",
    "swap_ab": False,
    "cluster_m": 1,
    "cluster_n": 1,
    "persistent": True,
    "tile_order": "mutlass",
    "loads": "dma",
    "epilogue": "direct",
}


def mutlass_objections(chip: Chip, params: SpecializedParams) -> Iterator[str]:
    problem, values = chip.problem, params.model_dump()
    yield from objections_to_problem(problem)
    if problem.promote_k and not problem.scale_group_k:
        yield "it promotes sums only together with scales"
    if params.stream_k:
        yield "it has no stream-K scheduler"
    if params.tile_m % (problem.scale_group_m or 1) or params.tile_n % (problem.scale_group_n or 1):
        yield "its tiles hold whole groups of scales"
    for name, value in _ALWAYS.items():
        if values[name] != value:
            yield f"its warp-specialised kernel has {name} = {str(value).lower()}"
    squads = tiling.groups_for(chip, params.tile_m, params.tile_n, values | {"consumers": None}).consumers
    if params.consumers != squads:
        yield f"its builder gives this tile {squads} consumer squads"


def mutlass_source(problem: Problem, params: SpecializedParams) -> str:
    schedule = "KernelTmeWarpSpecialized"
    if problem.scale_group_k:
        groups = (problem.scale_group_m or 1, problem.scale_group_n or 1, problem.scale_group_k)
        schedule += "ScaledAccum<{}, {}, {}>".format(*groups)
    return "\n".join(
        [
            *operand_declarations(problem, params.tile_m, params.tile_n, params.tile_k),
            "using ClusterShape = Shape<_1, _1, _1>;",
            f"using StageCountType = mutlass::gemm::collective::StageCount<{params.stages}>;",
            f"using KernelSchedule = mutlass::gemm::{schedule};",
            "using EpilogueSchedule = mutlass::epilogue::NoSmem;",
            "using TileScheduler = mutlass::gemm::PersistentScheduler;",
            "using RasterOrderOptions = "
            "mutlass::gemm::kernel::detail::TileSchedulerPersistParams::RasterOrderOptions;",
            f"arguments.scheduler.raster_order = RasterOrderOptions::{_RASTER_ORDERS[params.raster_order]};",
            f"arguments.scheduler.swizzle_size = {params.swizzle};",
        ]
    )
