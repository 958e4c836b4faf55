"""A tiling as the arguments of MUTLASS's or CUTLASS's collective builder."""

from simgemm.kernels.nvidia.specialized.params import SpecializedParams
from simgemm.kernels.shared.mutlass_names import operand_declarations
from simgemm.operators.gemm import Problem

_RASTER_ORDERS = {"along-m": "AlongM", "along-n": "AlongN", "heuristic": "Heuristic"}


def builder_source(problem: Problem, params: SpecializedParams) -> str:
    library = "mutlass" if params.schedule == "in-turn" else "cutlass"
    m, n, cluster_m, cluster_n = params.tile_m, params.tile_n, params.cluster_m, params.cluster_n
    lines = operand_declarations(problem, library)
    if params.swap_ab:
        m, n, cluster_m, cluster_n = n, m, cluster_n, cluster_m
        lines.append("// The shapes below are for the transposed product, B^T A^T: exchange the operands.")
    if library == "mutlass":
        schedule, epilogue = "KernelTmeWarpSpecialized", "NoSmem"
        if problem.scale_group_k:
            groups = (problem.scale_group_m or 1, problem.scale_group_n or 1, problem.scale_group_k)
            schedule += "ScaledAccum<{}, {}, {}>".format(*groups)
    else:
        kind = "Pingpong" if params.schedule == "ping-pong" else "Cooperative"
        schedule = f"Kernel{'Tma' if params.loads == 'dma' else 'CpAsync'}WarpSpecialized{kind}"
        epilogue = "TmaWarpSpecialized" + ("Cooperative" if kind == "Cooperative" else "")
        epilogue = epilogue if params.epilogue == "staged" else "NoSmemWarpSpecialized"
    lines += [
        f"using TileShape = Shape<_{m}, _{n}, _{params.tile_k}>;",
        f"using ClusterShape = Shape<_{cluster_m}, _{cluster_n}, _1>;",
        f"using StageCountType = {library}::gemm::collective::StageCount<{params.stages}>;",
        f"using KernelSchedule = {library}::gemm::{schedule};",
        f"using EpilogueSchedule = {library}::epilogue::{epilogue};",
    ]
    if params.persistent:
        swizzle = "swizzle_size" if library == "mutlass" else "max_swizzle_size"
        lines += [
            f"using TileScheduler = {library}::gemm::PersistentScheduler;",
            f"arguments.scheduler.raster_order = RasterOrderOptions::{_RASTER_ORDERS[params.raster_order]};",
            f"arguments.scheduler.{swizzle} = {params.swizzle};",
        ]
    return "\n".join(lines)
