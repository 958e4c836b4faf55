"""CATLASS's types for a tiling, and why it might build another kernel from them."""

from collections.abc import Iterator

from simgemm.arch import Arch
from simgemm.kernels.ascend.cube import family
from simgemm.kernels.ascend.cube.catlass_params import CatlassParams, allows_unit_flag, is_950
from simgemm.numerics.formats import FORMATS
from simgemm.operators.gemm import Problem
from simgemm.operators.grouped import Grouped

# Each slot of A and of B takes one of a pipe's eight events.
_MOST_SLOTS = 4

# The kernel for each set of parts, as `_parts` lists them, with the example that shows it.
_A2_KERNELS = {
    "": "",
    "preload": "",
    "split_k": "",
    "padding + preload": "OptimizedMatmul (example 06)",
    "relu": "BasicMatmul, with the TileCopy of example 26",
    "relu + preload": "OptimizedMatmul (example 26)",
    "relu + padding + preload": "OptimizedMatmul (example 26)",
    "bias": "MatmulBias (example 20)",
    "add": "MatmulEpilogue (example 03)",
    "gelu": "MatmulActivation (example 27)",
    "silu": "MatmulActivation (example 28)",
    "full_load a": "MatmulFullLoadA (example 25)",
    "stream_k + async_preload": "StreamkMatmul (example 37)",
    "single_core_split_k": "SingleCoreSplitkMatmul (example 34)",
    "single_core_split_k + padding": "SingleCoreSplitkMatmul (example 34)",
    "group_rows + async_preload": "GroupedMatmulSliceM (example 02)",
    "group_depths + async_preload": "GroupedMatmulSliceK (example 05)",
    "W8A8 + async_preload": "QuantMatmulMultiStageWorkspace (example 12)",
    "W8A8 + split_k": "QuantMultiCoreSplitkMatmulTla (example 52)",
    "W8A8 + full_load a": "QuantMatmulFullLoadATla (example 44)",
    "group_rows + W8A8 + async_preload": "GroupedMatmulSliceMPerTokenDequantMultiStageWorkspace (example 10)",
    "W8A16": "W8A16Matmul (example 30)",
}
_A5_KERNELS = {
    "": "",
    "split_k": "",
    "stream_k": "StreamkMatmulTla (example 66)",
    "full_load a": "MatmulFullLoadATla (example 73)",
    "group_rows": "GroupedMatmulSliceMTla (example 60)",
    "MX": "MxMatmulTla (example 53)",
}


def _parts(problem: Problem, params: CatlassParams) -> str:
    """All in which a case differs from the basic matmul."""
    is_w8a8 = (
        problem.dtype == problem.dtype_b == "int8" and problem.scale_group_m == problem.scale_group_n == 1
    )
    has_one_scale = not problem.scale_group_k and (problem.scale_group_n or problem.n) >= problem.n
    is_w8a16 = (problem.dtype, problem.dtype_b) == ("f16", "int8") and has_one_scale
    is_add = family.adds_in_output_type(problem)
    usual_route = "global" if family.needs_vector_cores(problem) else "fixpipe"
    parts = {
        "group_rows": isinstance(problem, Grouped) and problem.axis == "m",
        "group_depths": isinstance(problem, Grouped) and problem.axis == "k",
        "W8A8": is_w8a8,
        "W8A16": is_w8a16,
        "MX": bool(FORMATS[problem.dtype].block),
        "weights other than int8 under one scale": family.converts_b(problem) and not is_w8a16,
        "scales other than W8A8's": (problem.dequantizes or problem.scales_output) and not is_w8a8,
        "bias": problem.has_bias,
        "add": is_add,
        "such an alpha and beta": (problem.alpha, problem.beta) != (1, 0) and not is_add,
        problem.activation: problem.activation != "none",
        "split_k": problem.split_k > 1,
        "stream_k": params.stream_k,
        "single_core_split_k": params.single_core_split_k,
        f"full_load {params.full_load}": params.full_load != "none",
        "padding": params.padding != "none",
        "preload": params.preload,
        "async_preload": params.async_preload,
        "l2_bypass": params.l2_bypass != "none",
        "one vector core": params.vector_cores == 1,
        f"output_route {params.output_route}": params.output_route != usual_route,
        "such a workspace": params.output_route == "global" and bool(params.workspace_stages) != is_w8a8,
    }
    return " + ".join(name for name, is_on in parts.items() if is_on)


def catlass_objections(problem: Problem, params: CatlassParams, arch: Arch) -> Iterator[str]:
    parts, kernels = _parts(problem, params), _A5_KERNELS if is_950(arch) else _A2_KERNELS
    if params.unit_flag and not allows_unit_flag(problem, arch, params.l0c_stages):
        yield "the unit flag needs l0c_stages = 1, and before the 950 a type other than int8"
    if params.shuffle_k and not (params.preload or params.async_preload):
        yield "it shuffles K only together with preloading"
    if params.preload and (is_950(arch) or not _has_usual_slots(params) or problem.split_k > 1):
        yield "its preloading policy is for A2 and A3, with the default numbers of slots and no split_k"
    if params.preload and problem.dtype == "hf32":
        yield "its preloading policy has no hf32"
    if max(params.stages, params.l0_stages) > _MOST_SLOTS:
        yield f"it has events for at most {_MOST_SLOTS} slots of each operand"
    if problem.split_k > 1 and problem.batch > 1:
        yield "it has no kernel that splits k in a batch"
    if parts not in kernels:
        yield f"it has no kernel for this chip with {parts}"
    elif kernels[parts]:
        yield from _objections_of_example(problem, params, arch, "Tla" in kernels[parts])


def _objections_of_example(
    problem: Problem, params: CatlassParams, arch: Arch, is_tla: bool
) -> Iterator[str]:
    if problem.batch > 1 or (problem.dtype == "hf32" and not is_tla):
        yield "that kernel has no batch and no hf32"
    takes_stages = is_tla or params.single_core_split_k or (params.async_preload and not params.stream_k)
    if not (takes_stages or _has_usual_slots(params)) or (
        params.single_core_split_k and params.l0_stages != 2
    ):
        yield "that kernel has the default numbers of slots"
    if params.full_load == "a":
        if (params.swizzle, params.swizzle_direction) != (1, 0):
            yield "its full load takes the tiles row by row"
        sizes = (params.tile_m * problem.k, params.stages * params.tile_k * params.tile_n)
        if max(sizes) * problem.element_bytes > arch.capacity_bytes("l1") / 2:
            yield "its full load gives A and B half of L1 each"


def _policy(problem: Problem, params: CatlassParams, arch: Arch, kernel: str) -> str:
    unit_flag, shuffle, hf32 = (
        str(flag).lower() for flag in (params.unit_flag, params.shuffle_k, problem.dtype == "hf32")
    )
    l0, l0c = f"{params.l0_stages}, {params.l0_stages}", params.l0c_stages
    slots = f"{l0c}, false, {1 if params.full_load == 'a' else params.stages}, {params.stages}, {l0}"
    if params.preload:
        return f"MmadAtlasA2Preload<{unit_flag}, {shuffle}>"
    if params.single_core_split_k:
        return "MmadAtlasA2SingleCoreSplitk<{}, {}, {}, {}>".format(*params.operand_stages, l0c, unit_flag)
    if params.async_preload and params.stream_k:
        return f"MmadAtlasA2Streamk<{unit_flag}, {shuffle}>"
    if params.async_preload:
        name = "MmadAtlasA2PreloadAsync" + "WithCallback" * problem.dequantizes
        return f"{name}<{params.stages - 1}, {params.stages}, {l0}, {l0c}, {unit_flag}, {shuffle}>"
    if params.full_load == "a" and is_950(arch):
        return f"MmadAscend950FullLoadA<ArchTag, {unit_flag}, {hf32}, {slots}>"
    if params.full_load == "a" and "Tla" in kernel:
        return f"MmadFullLoadA<ArchTag, {unit_flag}, {shuffle}, {hf32}, {slots}>"
    if params.full_load == "a":
        return f"MmadAtlasA2FullLoadA<{unit_flag}>"
    if FORMATS[problem.dtype].block:
        return f"MmadMx<ArchTag, {unit_flag}, {params.mx_scale_para or 1}, {slots}>"
    if family.converts_b(problem):
        return f"MmadAtlasA2PingPongWithPrologue<{unit_flag}>"
    if _has_usual_slots(params) and not is_950(arch) and problem.dtype != "hf32" and "Tla" not in kernel:
        return f"MmadAtlasA2Pingpong{'Bias' * problem.has_bias}<{unit_flag}>"
    return f"MmadPingpong<ArchTag, {unit_flag}, {hf32}, {slots}>"


def _scheduler(problem: Problem, params: CatlassParams) -> str:
    prefixes = {
        "Splitk": problem.split_k > 1,
        "Streamk": params.stream_k,
        "SingleCoreSplitk": params.single_core_split_k,
    }
    name = "".join(prefix for prefix, is_on in prefixes.items() if is_on) + "GemmIdentityBlockSwizzle"
    name += "L1FullLoad" * (params.full_load == "a" and problem.m > params.tile_m)
    return f"{name}<{params.swizzle}, {params.swizzle_direction}>"


def catlass_source(problem: Problem, params: CatlassParams, arch: Arch) -> str:
    kernel = (_A5_KERNELS if is_950(arch) else _A2_KERNELS).get(_parts(problem, params), "")
    policy, shape, block = _policy(problem, params, arch, kernel), "GemmShape<{}, {}, {}>", "BlockMmad"
    if "ArchTag" in policy:
        shape, block = "tla::Shape<tla::Int<{}>, tla::Int<{}>, tla::Int<{}>>", "BlockMmadTla"
    lines = [
        f"// For Gemm::Block::{block}{f', in Gemm::Kernel::{kernel}' if kernel else ''}.",
        f"using ArchTag = Arch::{'Ascend950' if is_950(arch) else 'AtlasA2'};",
        f"using DispatchPolicy = Gemm::{policy};",
        f"using L1TileShape = {shape.format(params.tile_m, params.tile_n, params.tile_k)};",
        f"using L0TileShape = {shape.format(params.l0_m, params.l0_n, params.l0_k)};",
        f"using BlockScheduler = typename Gemm::Block::{_scheduler(problem, params)};",
        f"constexpr uint32_t BLOCK_NUM = {params.blocks};",
    ]
    if problem.split_k > 1:
        lines.append("// For the split-K kernel's Params, in place of the factor that GetSplitkFactor picks.")
        lines.append(f"constexpr uint32_t splitkFactor = {problem.split_k};")
    elif params.workspace_stages and params.output_route == "global":
        lines.append(f"constexpr uint32_t workspaceStages = {params.workspace_stages};")
    for name in "AB" if params.padding != "none" else "":
        tag = "PADDING_NZ" if params.padding in (name.lower(), "both") else "NO_PADDING"
        lines.append(f"constexpr auto paddingTag{name} = Gemm::Kernel::PaddingTag::{tag};")
    return "\n".join(lines)


def _has_usual_slots(params: CatlassParams) -> bool:
    return (params.stages, params.l0_stages, params.l0c_stages) == (2, 2, 1)
