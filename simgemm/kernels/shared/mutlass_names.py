"""MUTLASS's names for case values and types, which both of its kernels share."""

from collections.abc import Iterator

from simgemm.operators.gemm import Problem

ALIASES = {
    "TileShape": "tile",
    "TileShapeMNK": "tile",
    "StageCount": "stages",
    "StageCountType": "stages",
    "l": "batch",
    "ElementA": "dtype",
    "TypeA": "dtype",
    "ElementB": "dtype_b",
    "TypeB": "dtype_b",
    "ElementC": "c_dtype",
    "TypeC": "out_dtype",
    "ElementD": "out_dtype",
    "ElementAccumulator": "acc_dtype",
    "accum": "acc_dtype",
    "LayoutD": "layout_c",
    "ldd": "ldc",
    "batch_stride_d": "batch_stride_c",
}

REFUSALS = {
    "ArchTag": "give arch = mtt-s4000 for Mp22, or mtt-s5000 for Mp31.",
    **dict.fromkeys(
        ("OpClass", "OperatorClass"), "dtype decides it: f32 runs as SIMT, tf32 and the rest as TensorOp."
    ),
    "DispatchPolicy": "give kernel = mutlass-two-stage or warp-specialized.",
    "ElementCompute": "the epilogue computes in the accumulator's type.",
    "ThreadEpilogueOp": "the epilogue is LinearCombination: give alpha and beta.",
    "EpilogueTile": "the epilogue's strips are chosen automatically.",
    "cluster_k": "clusters span m and n only; use split_k to divide k.",
    **dict.fromkeys(
        ("TiledMma", "inst_m", "inst_n", "inst_k"), "the instruction follows from the type and the tile."
    ),
    **{
        f"Stride{operand}": f"give ld{own} and batch_stride_{own}."
        for operand, own in zip("ABCD", "abcc", strict=True)
    },
    **{
        f"{name}{operand}": "copies are modelled by their bytes and alignment, not thread by thread."
        for name in ("GmemTiledCopy", "SmemLayoutAtom", "SmemCopyAtom")
        for operand in "AB"
    },
}

_TYPES = {
    "f32": "float",
    "tf32": "float",
    "f64": "double",
    "cf32": "{}::complex<float>",
    "f16": "{}::half_t",
    "bf16": "{}::bfloat16_t",
    "e4m3": "{}::float_e4m3_t",
    "e5m2": "{}::float_e5m2_t",
    "int8": "int8_t",
    "int32": "int32_t",
}


def type_in_cpp(dtype: str, library: str) -> str:
    return _TYPES[dtype].format(library)


def beyond_printed_code(problem: Problem) -> Iterator[str]:
    kinds = {
        "a grouped GEMM": problem.op != "gemm",
        "an activation": problem.activation != "none",
        "matrices that are not packed": problem.is_strided,
        "narrow weights": problem.widens_b,
        "a dequantising epilogue": problem.scales_output or problem.dequantizes,
    }
    return (f"simgemm prints no code for {kind}" for kind, is_used in kinds.items() if is_used)


def objections_to_problem(problem: Problem) -> Iterator[str]:
    yield from beyond_printed_code(problem)
    if problem.split_k > 1:
        yield "it has no kernel that splits k"
    if problem.has_bias:
        yield "its epilogue adds no bias"


def operand_declarations(problem: Problem, *tile: int) -> list[str]:
    """The C++ lines for the operands' types and layouts, and for the tile."""
    types = {
        "A": problem.dtype,
        "B": problem.dtype_b,
        "C": problem.c_dtype,
        "D": problem.out_dtype,
        "Accumulator": problem.acc_dtype,
    }
    layouts = {"A": problem.layout_a, "B": problem.layout_b, "C": problem.layout_c}
    return [
        *(f"using Element{name} = {type_in_cpp(each, 'mutlass')};" for name, each in types.items()),
        *(f"using Layout{name} = mutlass::layout::{each.title()}Major;" for name, each in layouts.items()),
        "using TileShape = Shape<Int<{}>, Int<{}>, Int<{}>>;".format(*tile),
    ]
