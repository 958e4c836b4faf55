"""CATLASS's types for a tiling, and why it might build another kernel from them."""

from collections.abc import Iterator

from pydantic import Field

from simgemm.arch import Arch
from simgemm.kernels.ascend.cube.family import CubeParams
from simgemm.operators.gemm import Problem
from simgemm.operators.values import Size

# Each slot of A and of B takes one of a pipe's eight events.
_MOST_SLOTS = 4


class CatlassParams(CubeParams):
    swizzle: Size = Field(1, description="`o` of `GemmIdentityBlockSwizzle<o, d>`: tiles across a band.")
    swizzle_direction: int = Field(0, ge=0, le=1, description="`d`: bands of rows (0) or of columns (1).")
    unit_flag: bool = Field(
        description="Whether the store trails the last Mmad piece by piece. On by default where "
        "CATLASS allows it: with one L0C slot, and for int8 only on the 950."
    )
    preload: bool = Field(False, description="Whether the next tile's first load is issued early.")
    shuffle_k: bool = Field(False, description="Whether block b starts at K tile b and wraps round.")


def is_950(arch: Arch) -> bool:
    """The blaze library runs on no earlier chip."""
    return "blaze-swat" in arch.kernels


def allows_unit_flag(problem: Problem, arch: Arch, l0c_stages: int) -> bool:
    return l0c_stages == 1 and (problem.dtype != "int8" or is_950(arch))


def catlass_objections(problem: Problem, params: CatlassParams, arch: Arch) -> Iterator[str]:
    if params.unit_flag and not allows_unit_flag(problem, arch, params.l0c_stages):
        yield "the unit flag needs l0c_stages = 1, and before the 950 a type other than int8"
    if params.shuffle_k and not params.preload:
        yield "it shuffles K only together with preloading"
    if params.preload and (is_950(arch) or not _has_usual_slots(params) or problem.split_k > 1):
        yield "its preloading policy is for A2 and A3, with the default numbers of slots and no split_k"
    if params.preload and problem.dtype == "hf32":
        yield "its preloading policy has no hf32"
    if max(params.stages, params.l0_stages) > _MOST_SLOTS:
        yield f"it has events for at most {_MOST_SLOTS} slots of each operand"
    if problem.split_k > 1 and problem.batch > 1:
        yield "it has no kernel that splits k in a batch"


def catlass_source(problem: Problem, params: CatlassParams, arch: Arch) -> str:
    unit_flag, shuffle, hf32 = (
        str(flag).lower() for flag in (params.unit_flag, params.shuffle_k, problem.dtype == "hf32")
    )
    shape, block = "GemmShape<{}, {}, {}>", "BlockMmad"
    if params.preload:
        policy = f"MmadAtlasA2Preload<{unit_flag}, {shuffle}>"
    elif _has_usual_slots(params) and not is_950(arch) and problem.dtype != "hf32":
        policy = f"MmadAtlasA2Pingpong<{unit_flag}>"
    else:
        slots = f"{params.stages}, {params.stages}, {params.l0_stages}, {params.l0_stages}"
        policy = f"MmadPingpong<ArchTag, {unit_flag}, {hf32}, {params.l0c_stages}, false, {slots}>"
        shape, block = "tla::Shape<tla::Int<{}>, tla::Int<{}>, tla::Int<{}>>", "BlockMmadTla"
    swizzle = "Splitk" * (problem.split_k > 1) + "GemmIdentityBlockSwizzle"
    swizzle += f"<{params.swizzle}, {params.swizzle_direction}>"
    lines = [
        f"// For Gemm::Block::{block}.",
        f"using ArchTag = Arch::{'Ascend950' if is_950(arch) else 'AtlasA2'};",
        f"using DispatchPolicy = Gemm::{policy};",
        f"using L1TileShape = {shape.format(params.tile_m, params.tile_n, params.tile_k)};",
        f"using L0TileShape = {shape.format(params.l0_m, params.l0_n, params.l0_k)};",
        f"using BlockScheduler = typename Gemm::Block::{swizzle};",
        f"constexpr uint32_t BLOCK_NUM = {params.blocks};",
    ]
    if problem.split_k > 1:
        lines.append("// For the split-K kernel's Params, in place of the factor that GetSplitkFactor picks.")
        lines.append(f"constexpr uint32_t splitkFactor = {problem.split_k};")
    return "\n".join(lines)


def _has_usual_slots(params: CatlassParams) -> bool:
    return (params.stages, params.l0_stages, params.l0c_stages) == (2, 2, 1)
