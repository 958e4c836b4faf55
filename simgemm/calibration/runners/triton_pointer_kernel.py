"""The real kernel behind `triton-pointer`. Importing this needs Triton."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import torch
import triton
import triton.language as tl

from simgemm.calibration.runners.runner import Timing
from simgemm.calibration.runners.torch_timing import (
    CudaTimer,
    Launch,
    random_matrix,
    torch_type,
    wrong_result,
)
from simgemm.calibration.runners.triton_building import build
from simgemm.cases.case import Case
from simgemm.operators.gemm import Problem

_COMPILED_VALUES = (
    *("dtype", "dtype_b", "out_dtype", "layout_a", "layout_b", "stages", "warps"),
    *(f"{name}_{axis}" for name in ("tile", "scale_group") for axis in "mnk"),
)


@triton.jit(do_not_specialize=["group_m"])
def matmul_kernel(  # type: ignore[no-untyped-def]
    a,
    b,
    d,
    scale_a,
    scale_b,
    M,
    N,
    K,
    a_m_stride,
    a_k_stride,
    b_k_stride,
    b_n_stride,
    group_m,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
    SPLITS: tl.constexpr,
    SCALE_M: tl.constexpr,
    SCALE_N: tl.constexpr,
    SCALE_K: tl.constexpr,
    PRECISION: tl.constexpr,
):
    block = tl.program_id(0)
    band_tiles = group_m * tl.cdiv(N, BLOCK_N)
    first = block // band_tiles * group_m
    height = tl.minimum(tl.cdiv(M, BLOCK_M) - first, group_m)
    rows = (first + block % band_tiles % height) * BLOCK_M + tl.arange(0, BLOCK_M)
    columns = block % band_tiles // height * BLOCK_N + tl.arange(0, BLOCK_N)
    depth = tl.arange(0, BLOCK_K)
    start, stop = 0, K
    if SPLITS:
        steps, part = tl.cdiv(K, BLOCK_K), tl.program_id(1)
        each, extra = steps // tl.num_programs(1), steps % tl.num_programs(1)
        start = (part * each + tl.minimum(part, extra)) * BLOCK_K
        stop = ((part + 1) * each + tl.minimum(part + 1, extra)) * BLOCK_K
    a_at = a + rows[:, None] * a_m_stride + (start + depth[None, :]) * a_k_stride
    b_at = b + (start + depth[:, None]) * b_k_stride + columns[None, :] * b_n_stride
    acc = tl.zeros((BLOCK_M, BLOCK_N), tl.int32 if a.dtype.element_ty.is_int() else tl.float32)
    for done in range(start, stop, BLOCK_K):
        a_tile = tl.load(a_at, (rows[:, None] < M) & (depth[None, :] < K - done), 0.0)
        b_tile = tl.load(b_at, (depth[:, None] < K - done) & (columns[None, :] < N), 0.0)
        if SCALE_K:
            group = done // SCALE_K
            of_a = tl.load(scale_a + group * tl.cdiv(M, SCALE_M) + rows // SCALE_M, rows < M, 0.0)
            of_b = tl.load(scale_b + group * tl.cdiv(N, SCALE_N) + columns // SCALE_N, columns < N, 0.0)
            acc += tl.dot(a_tile, b_tile) * of_a[:, None] * of_b[None, :]
        else:
            acc = tl.dot(a_tile, b_tile, acc, input_precision=PRECISION, out_dtype=acc.dtype)
        a_at += BLOCK_K * a_k_stride
        b_at += BLOCK_K * b_k_stride
    d_at, inside = d + rows[:, None] * N + columns[None, :], (rows[:, None] < M) & (columns[None, :] < N)
    if SPLITS:
        tl.atomic_add(d_at, acc.to(d.dtype.element_ty), inside, sem="relaxed")
    else:
        tl.store(d_at, acc.to(d.dtype.element_ty), inside)


def operands(problem: Problem) -> tuple[list[Any], Any]:
    """The arguments of `launch`, with D last, and the product in f32."""
    m, n, k = problem.m, problem.n, problem.k
    a = random_matrix(m, k, problem.dtype, problem.layout_a, "cuda")
    b = random_matrix(k, n, problem.dtype_b, problem.layout_b, "cuda")
    wide, scales = [a.float(), b.float()], [None, None]
    if depth := problem.scale_group_k:
        for at, (size, group) in enumerate(
            ((m, problem.scale_group_m or 1), (n, problem.scale_group_n or 1))
        ):
            scales[at] = scale = 0.5 + torch.rand(-(-k // depth), -(-size // group), device="cuda")
            spread = scale.repeat_interleave(depth, 0).repeat_interleave(group, 1)[:k, :size]
            wide[at] *= spread if at else spread.T
    d = torch.empty(m, n, dtype=torch_type(problem.out_dtype), device="cuda")
    return [a, b, *scales, d], wide[0] @ wide[1]


def launch(values: Mapping[str, Any], a: Any, b: Any, scale_a: Any, scale_b: Any, d: Any) -> None:
    if values["split_k"] > 1:
        d.zero_()
    _call(values, (a, b, d, scale_a, scale_b), run=True)


def _call(values: Mapping[str, Any], tensors: tuple[Any, ...], run: bool) -> Any:
    m, n, k = values["m"], values["n"], values["k"]
    return matmul_kernel.run(
        *tensors,
        m,
        n,
        k,
        *((k, 1) if values["layout_a"] == "row" else (1, m)),
        *((n, 1) if values["layout_b"] == "row" else (1, k)),
        values["group_m"],
        *(values[f"tile_{axis}"] for axis in "mnk"),
        values["split_k"] > 1,
        values["scale_group_m"] or 1,
        values["scale_group_n"] or 1,
        values["scale_group_k"] or 0,
        "ieee" if values["dtype"] == "f32" else "tf32",
        num_stages=values["stages"],
        num_warps=values["warps"],
        grid=(triton.cdiv(m, values["tile_m"]) * triton.cdiv(n, values["tile_n"]), values["split_k"]),
        warmup=not run,
    )


def compiled_values(values: Mapping[str, Any]) -> dict[str, Any]:
    """Values that compile to the same kernel. Of a size, Triton notes only if it is 1 or a multiple of 16."""
    sizes = {axis: 1 if values[axis] == 1 else 17 if values[axis] % 16 else 16 for axis in "mnk"}
    own = {name: values[name] for name in _COMPILED_VALUES}
    return own | sizes | {"split_k": min(values["split_k"], 2), "group_m": 8}


def compile_case(values: Mapping[str, Any]) -> dict[str, Any] | str:
    types = [values["dtype"], values["dtype_b"], values["out_dtype"]]
    types += ["f32" if values["scale_group_k"] else None] * 2
    tensors = (name and torch.empty(16, dtype=torch_type(name), device="cuda") for name in types)
    return build(partial(_call, values, tuple(tensors), run=False))


def measure_cases(
    cases: Mapping[int, Case], timer: CudaTimer, compile_each: Callable[..., list[dict[str, Any] | str]]
) -> Iterator[tuple[int, Timing | str]]:
    by_problem: dict[Problem, list[tuple[int, dict[str, Any]]]] = {}
    compiled = compile_each(compile_case, [compiled_values(case.values) for case in cases.values()])
    for (index, case), built in zip(cases.items(), compiled, strict=True):
        if isinstance(outcome := _why_not(case.problem) or built, str):
            yield index, outcome
        else:
            by_problem.setdefault(case.problem.model_copy(update={"split_k": 1}), []).append((index, outcome))
    for problem, members in by_problem.items():
        (tensors, expected), right = operands(problem), []
        for index, built in members:
            tensors[-1].fill_(float("nan") if tensors[-1].is_floating_point() else -1)
            (run := partial(launch, cases[index].values, *tensors))()
            if reason := wrong_result(tensors[-1], expected):
                yield index, reason
            else:
                right.append((index, built, Launch(run, problem)))
        for (index, built, _), repeats in zip(right, timer.time([each[2] for each in right]), strict=True):
            yield index, repeats.timing(built)


def _why_not(problem: Problem) -> str | None:
    if problem.batch > 1 or problem.layout_c != "row" or problem.acc_dtype not in ("f32", "int32"):
        return "the real kernel takes one batch with layout_c = row, and accumulates in f32 or int32"
    if (
        problem.alpha != 1
        or problem.beta
        or problem.has_bias
        or problem.activation != "none"
        or problem.scales_output
    ):
        return "the real kernel has no alpha, beta, bias, activation or scales over all of k"
    return None
