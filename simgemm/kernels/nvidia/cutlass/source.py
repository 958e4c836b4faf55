"""A whole CUDA file: the kernel's types, and a function that launches it as it was timed."""

from simgemm.kernels.nvidia.cutlass.rules import FP8, USUAL_WIDTHS, WGMMA_K_BYTES, Build, Side
from simgemm.kernels.shared.alignment import contiguous_axis
from simgemm.kernels.shared.mutlass_names import type_in_cpp
from simgemm.support.integers import ceil_div

_FLAGS = "-std=c++17 -O3 -DNDEBUG --expt-relaxed-constexpr -gencode=arch=compute_90a,code=sm_90a"
_HEADERS = (
    "epilogue/collective/collective_builder.hpp",
    "gemm/collective/collective_builder.hpp",
    "gemm/device/gemm_universal_adapter.h",
    "gemm/kernel/gemm_universal.hpp",
)
_BUILDERS = """\
using Epilogue = cutlass::epilogue::collective::CollectiveBuilder<
    cutlass::arch::Sm90, cutlass::arch::OpClassTensorOp, TileShape, ClusterShape,
    cutlass::epilogue::collective::EpilogueTileAuto, ElementAccumulator, ElementCompute,
    ElementC, LayoutC, {c}, ElementD, LayoutC, {d}, EpilogueSchedule{fusion}>::CollectiveOp;
using Mainloop = cutlass::gemm::collective::CollectiveBuilder<
    cutlass::arch::Sm90, cutlass::arch::OpClassTensorOp,
    ElementA, {layout_a}, {a}, ElementB, {layout_b}, {b},
    ElementAccumulator, TileShape, ClusterShape, StageCountType, KernelSchedule>::CollectiveOp;
using Gemm = cutlass::gemm::device::GemmUniversalAdapter<
    cutlass::gemm::kernel::GemmUniversal<Shape<int, int, int, int>, Mainloop, Epilogue{scheduler}>>;
static_assert(Mainloop::DispatchPolicy::Stages == {stages});"""
_REDUCTION = """\
__global__ void add_parts({parameters}) {{
  int64_t at = blockIdx.x * int64_t(blockDim.x) + threadIdx.x;
  if (at >= {size}) return;
  ElementAccumulator sum = parts[at];
  for (int part = 1; part < {splits}; ++part) sum += parts[at + part * int64_t({size})];
  d[at] = {out}({value});
}}
"""
_RUN = "  if (status == cutlass::Status::kSuccess) status = Gemm().run(args, nullptr, stream);"
_RUN_WITH_WORKSPACE = """\
  if (status != cutlass::Status::kSuccess) return status;
  void* workspace = nullptr;  // Stream-K's partial sums and locks. Keep it between calls if you can.
  if (cudaMallocAsync(&workspace, Gemm::get_workspace_size(args) + 1, stream) != cudaSuccess)
    return cutlass::Status::kErrorMemoryAllocation;
  status = Gemm().run(args, workspace, stream);
  cudaFreeAsync(workspace, stream);"""
_REDUCTION_THREADS = 256
_LEAST_SCALES_FOR_TMA = 32
_FACTORS = ("alpha", "beta")


def cutlass_source(build: Build) -> str:
    lines = [f"// CUTLASS 4.7: nvcc {_FLAGS}"]
    if build.instruction_width not in USUAL_WIDTHS:
        lines.append("#define CUTE_SM90_EXTENDED_MMA_SHAPES_ENABLED")
    lines += [f"#include <cutlass/{header}>" for header in _HEADERS]
    lines += ["using namespace cute;", "", *_choices(build), _builders(build), ""]
    if build.problem.split_k > 1:
        lines.append(_reduction(build))
    return "\n".join([*lines, *_launcher(build)])


def _cpp(dtype: str) -> str:
    return type_in_cpp(dtype, "cutlass")


def _choices(build: Build) -> list[str]:
    problem, params, (rows, columns) = build.problem, build.params, build.sides
    inputs = {"a": problem.dtype, "b": problem.dtype_b}

    def layout(operand: str) -> str:
        is_row = (getattr(problem, f"layout_{operand}") == "row") != params.swap_ab
        return f"cutlass::layout::{'Row' if is_row else 'Column'}Major"

    staged = "TmaWarpSpecialized" + "Cooperative" * build.is_cooperative
    types = {
        "ElementA": _cpp(inputs[rows.operand]),
        "ElementB": _cpp(inputs[columns.operand]),
        "ElementC": _cpp(problem.c_dtype) if build.reads_c else "void",
        "ElementD": _cpp(build.stored_dtype),
        "ElementAccumulator": _cpp(problem.acc_dtype),
        "ElementCompute": _cpp(problem.acc_dtype),
        "LayoutA": layout(rows.operand),
        "LayoutB": layout(columns.operand),
        "LayoutC": layout("c"),
        "TileShape": f"Shape<Int<{rows.tile}>, Int<{columns.tile}>, Int<{params.tile_k}>>",
        "ClusterShape": f"Shape<_{rows.cluster}, _{columns.cluster}, _1>",
        "StageCountType": f"cutlass::gemm::collective::StageCount<{params.stages}>",
        "KernelSchedule": f"cutlass::gemm::{_schedule(build)}",
        "EpilogueSchedule": "cutlass::epilogue::"
        + (staged if params.epilogue == "staged" else "NoSmemWarpSpecialized"),
    }
    if build.adds_bias:
        fusion = f"cutlass::epilogue::fusion::LinCombPer{'Row' if params.swap_ab else 'Col'}Bias"
        source = "ElementC" if build.reads_c else "ElementD"
        types["Fusion"] = f"{fusion}<ElementD, ElementCompute, ElementCompute, {source}, ElementCompute, 1>"
    if problem.scale_group_k:
        groups = f"{build.scale_group(rows)}, {build.scale_group(columns)}, {problem.scale_group_k}"
        majors = ", ".join(f"GMMA::Major::{_scale_major(build, side)}" for side in build.sides)
        # This builder takes no StageCount.
        carveout = build.carveout_bytes()
        types["StageCountType"] = f"cutlass::gemm::collective::StageCountAutoCarveout<{carveout}>"
        types["Scales"] = f"cutlass::detail::Sm90BlockwiseScaleConfig<{groups}, {majors}>"
    note = ["// The kernel computes the transposed product, B^T A^T. run() exchanges the operands."]
    return note * params.swap_ab + [f"using {name} = {value};" for name, value in types.items()]


def _scale_major(build: Build, side: Side) -> str:
    """Along m or n as in the model, unless TMA would load them and their pitch does not suit it."""
    group = build.scale_group(side)
    is_misaligned = ceil_div(getattr(build.problem, side.axis), group) % 4
    return "K" if is_misaligned and side.tile // group >= _LEAST_SCALES_FOR_TMA else "MN"


def _schedule(build: Build) -> str:
    problem, params = build.problem, build.params
    kind = "Cooperative" if build.is_cooperative else "Pingpong" if params.persistent else ""
    if params.loads == "threads":
        return f"KernelCpAsyncWarpSpecialized{kind}"
    if problem.scale_group_k:
        kind += "FP8Blockwise"
    elif problem.dtype in FP8 and not problem.promote_k:
        kind += "FP8FastAccum"
    return f"KernelTmaWarpSpecialized{kind}"


def _builders(build: Build) -> str:
    layouts = {
        f"layout_{name.lower()}": f"tuple<Layout{name}, Scales::LayoutSF{name}>"
        if build.problem.scale_group_k
        else f"Layout{name}"
        for name in "AB"
    }
    a, b = (build.alignment(side.operand) for side in build.sides)
    c, d = build.alignment("c", build.problem.c_dtype), build.alignment("c", build.stored_dtype)
    return _BUILDERS.format(
        scheduler=", cutlass::gemm::StreamKScheduler" * build.params.stream_k,
        stages=build.params.stages,
        a=a,
        b=b,
        c=c,
        d=d,
        fusion=", Fusion" * build.adds_bias,
        **layouts,
    )


def _pointers(build: Build) -> dict[str, str]:
    """What `run` takes, with the types."""
    problem = build.problem
    inputs = {"a": problem.dtype, "b": problem.dtype_b}
    inputs |= {"scale_a": "f32", "scale_b": "f32"} if problem.scale_group_k else {}
    inputs |= {"c": problem.c_dtype} if problem.beta else {}
    inputs |= {"bias": problem.acc_dtype} if problem.has_bias else {}
    outputs = {"d": problem.out_dtype} | ({"parts": problem.acc_dtype} if problem.split_k > 1 else {})
    return {
        name: f"{_cpp(dtype)}{' const' * (name in inputs)}*" for name, dtype in (inputs | outputs).items()
    }


def _reduced(build: Build) -> dict[str, str]:
    return {name: kind for name, kind in _pointers(build).items() if name not in ("a", "b")}


def _reduction(build: Build) -> str:
    problem = build.problem
    column = f"at % {problem.n}" if problem.layout_c == "row" else f"at / {problem.m}"
    terms = ["sum" if problem.alpha == 1 else f"ElementCompute({problem.alpha}) * sum"]
    terms += [f"ElementCompute({problem.beta}) * ElementCompute(c[at])"] * bool(problem.beta)
    terms += [f"bias[{column}]"] * problem.has_bias
    return _REDUCTION.format(
        parameters=", ".join(f"{kind} {name}" for name, kind in _reduced(build).items()),
        size=problem.m * problem.n,
        splits=problem.split_k,
        out=f"static_cast<{_cpp(problem.out_dtype)}>",
        value=" + ".join(terms),
    )


def _stride(build: Build, operand: str, axes: str) -> str:
    """Along the two axes, and then from one GEMM of the batch, or one part of k, to the next."""
    problem = build.problem
    contiguous = contiguous_axis(problem, operand)
    steps = {axis: 1 if axis == contiguous else getattr(problem, contiguous) for axis in axes}
    between = getattr(problem, axes[0]) * getattr(problem, axes[1]) * (problem.batch * problem.split_k > 1)
    if problem.split_k > 1 and "k" in axes:
        between = problem.k // problem.split_k * steps["k"]
    return f"{{{', '.join('_1{}' if axis == contiguous else str(steps[axis]) for axis in axes)}, {between}}}"


def _arguments(build: Build) -> dict[str, object]:
    problem, params, (rows, columns) = build.problem, build.params, build.sides
    is_split = problem.split_k > 1
    sizes = [getattr(problem, side.axis) for side in build.sides]
    sizes += [problem.k // problem.split_k, problem.batch * problem.split_k]
    values: dict[str, object] = {"problem_shape": f"{{{', '.join(map(str, sizes))}}}"}
    for name, side in zip("AB", build.sides, strict=True):
        values[f"mainloop.ptr_{name}"] = side.operand
        values[f"mainloop.d{name}"] = _stride(build, side.operand, side.axis + "k")
        if problem.scale_group_k:
            values[f"mainloop.ptr_SF{name}"] = f"scale_{side.operand}"
            values[f"mainloop.layout_SF{name}"] = f"Scales::tile_atom_to_shape_SF{name}(args.problem_shape)"
    if problem.promote_k and not problem.scale_group_k:
        values["mainloop.mma_promotion_interval"] = problem.promote_k // WGMMA_K_BYTES
    for name, pointer in {"C": "c" * build.reads_c, "D": "parts" if is_split else "d"}.items():
        if pointer:
            values[f"epilogue.ptr_{name}"] = pointer
            values[f"epilogue.d{name}"] = _stride(build, "c", rows.axis + columns.axis)
    if not is_split:
        values |= {
            f"epilogue.thread.{name}": f"ElementCompute({getattr(problem, name)})" for name in _FACTORS
        }
    if build.adds_bias:
        values["epilogue.thread.bias_ptr"] = "bias"
    if params.persistent:
        order = "AlongM" if build.is_along_m else "AlongN"
        values["scheduler.raster_order"] = f"cutlass::gemm::kernel::detail::RasterOrderOptions::{order}"
        values["scheduler.max_swizzle_size"] = params.swizzle
    if params.stream_k:
        order = "Deterministic" if params.deterministic else "Nondeterministic"
        values["scheduler.decomposition_mode"] = "cutlass::gemm::kernel::detail::DecompositionMode::StreamK"
        values["scheduler.reduction_mode"] = f"cutlass::gemm::kernel::detail::ReductionMode::{order}"
    if params.persistent and rows.cluster * columns.cluster > 2:
        # Without it, CUTLASS guesses how many clusters fit, and launches fewer than the card holds.
        values["hw_info"] = "cutlass::KernelHardwareInfo::make_kernel_hardware_info<Gemm::GemmKernel>()"
    return values


def _launcher(build: Build) -> list[str]:
    problem = build.problem
    parameters = ", ".join(f"{kind} {name}" for name, kind in _pointers(build).items())
    lines = [
        f"cutlass::Status run({parameters}, cudaStream_t stream) {{",
        "  Gemm::Arguments args{};",
        "  args.mode = cutlass::gemm::GemmUniversalMode::kGemm;",
        *(f"  args.{name} = {value};" for name, value in _arguments(build).items()),
        "  cutlass::Status status = Gemm::can_implement(args);",
        *(_RUN_WITH_WORKSPACE if build.params.stream_k else _RUN).splitlines(),
    ]
    if problem.split_k > 1:
        blocks = ceil_div(problem.m * problem.n, _REDUCTION_THREADS)
        launch = f"add_parts<<<{blocks}, {_REDUCTION_THREADS}, 0, stream>>>({', '.join(_reduced(build))})"
        lines.insert(0, f"// parts has room for {problem.split_k} x {problem.m} x {problem.n} sums.")
        lines.append(f"  if (status == cutlass::Status::kSuccess) {launch};")
    return [*lines, "  return status;", "}"]
