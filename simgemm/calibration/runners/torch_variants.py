"""PyTorch's calls for grouped and quantised products, each checked against plain float32 ones."""

from collections.abc import Callable
from functools import partial
from itertools import accumulate
from typing import Any

from simgemm.calibration.runners.torch_timing import (
    Launch,
    import_torch,
    random_matrix,
    torch_type,
    wrong_result,
)
from simgemm.operators.gemm import Problem
from simgemm.operators.grouped import Grouped
from simgemm.support.integers import ceil_div

_FP8 = ("e4m3", "e5m2")
_CHECKED_ROWS = 16
_INT4_GROUPS = (32, 64, 128, 256)
_INT4_INNER_TILES = 8
_BLOCK = 128

_Call = tuple[Callable[[], Any], Any, Any]
"""With A and B as the float32 numbers that they stand for."""


def is_variant(problem: Problem) -> bool:
    return isinstance(problem, Grouped) or problem.has_scales or problem.widens_b or problem.is_strided


def checked_variant(problem: Problem, device: str) -> Launch | str:
    """The launch, or why there is none."""
    if reason := _why_not(problem):
        return reason
    import_torch().set_float32_matmul_precision("highest")
    if isinstance(problem, Grouped):
        return _grouped(problem, device)
    call, a, b = (_weight_only if problem.widens_b else _scaled)(problem, device)
    rows = _some_of(problem.m)
    return wrong_result(call()[rows], a[rows] @ b) or Launch(call, problem)


def _why_not(problem: Problem) -> str | None:
    groups = (problem.scale_group_m or 1, problem.scale_group_n or 1, problem.scale_group_k)
    is_plain = problem.alpha == 1 and not (problem.beta or problem.has_bias) and problem.activation == "none"
    if not is_plain or problem.batch > 1:
        return (
            "torch's grouped and quantised products are timed with no alpha, beta, bias, activation or batch"
        )
    if problem.is_strided:
        return "torch is timed on packed matrices"
    if not {problem.layout_a, problem.layout_b} <= {"row", "column"} or problem.layout_c != "row":
        return "torch takes row or column inputs and gives a row output"
    if isinstance(problem, Grouped):
        is_wide = problem.dtype == problem.dtype_b == problem.out_dtype and not problem.has_scales
        is_scaled = problem.dtype == "e4m3" and problem.scales_output and groups == (1, 1, None)
        if not (is_wide or (is_scaled and problem.axis == "m")):
            return "torch groups plain products, or the rows of e4m3 with a scale for each row and column"
    elif problem.widens_b:
        is_int4 = problem.dtype_b == "int4" and groups[1] == 1 and groups[2] in _INT4_GROUPS
        is_int8 = problem.dtype_b == "int8" and problem.has_scales and groups[1:] == (1, None)
        if not (is_int4 or is_int8) or problem.out_dtype != problem.dtype:
            return "torch takes int8 weights scaled by column, or int4 scaled for every 32 to 256 of k"
    elif problem.dtype not in _FP8:
        return f"torch has no one kernel for {problem.dtype} with scales"
    elif groups not in ((1, 1, None), (1, _BLOCK, _BLOCK), (1, 1, _BLOCK)):
        return f"torch scales by row and column, or by 1 x {_BLOCK} of A and {_BLOCK} x 1 or {_BLOCK} of B"
    return None


def _some_of(rows: int) -> slice:
    return slice(None, None, ceil_div(rows, _CHECKED_ROWS))


def _scales(rows: int, columns: int, layout: str, device: str) -> Any:
    return random_matrix(rows, columns, "f32", layout, device).uniform_(0.5, 2)


def _spread(scales: Any, patch: tuple[int, int], like: Any) -> Any:
    spread = scales.float().repeat_interleave(patch[0], 0).repeat_interleave(patch[1], 1)
    return spread[: like.shape[0], : like.shape[1]] * like.float()


def _scaled(problem: Problem, device: str) -> _Call:
    m, n, k = problem.m, problem.n, problem.k
    depth, width = problem.scale_group_k or k, problem.scale_group_n or 1
    a = random_matrix(m, k, problem.dtype, problem.layout_a, device)
    b = random_matrix(k, n, problem.dtype_b, problem.layout_b, device)
    scale_a = _scales(m, ceil_div(k, depth), "column" if problem.scaled_k else "row", device)
    scale_b = _scales(ceil_div(k, depth), ceil_div(n, width), "column" if width > 1 else "row", device)
    options = {"out_dtype": torch_type(problem.out_dtype), "use_fast_accum": _sums_in_one_run(problem)}
    call = partial(import_torch()._scaled_mm, a, b, scale_a, scale_b, **options)
    return call, _spread(scale_a, (1, depth), a), _spread(scale_b, (depth, width), b)


def _sums_in_one_run(problem: Problem) -> bool:
    return not (problem.promote_k or problem.scaled_k)


def _weight_only(problem: Problem, device: str) -> _Call:
    torch, (m, n, k), depth = import_torch(), problem.extents[:3], problem.scale_group_k or problem.k
    a = random_matrix(m, k, problem.dtype, "row", device)
    limit = 8 if problem.dtype_b == "int4" else 128
    weights = torch.randint(-limit, limit, (n, k), dtype=torch.int8, device=device)
    scales = (_scales(ceil_div(k, depth), n, "row", device) / limit).to(a.dtype)
    call = partial(torch._weight_int8pack_mm, a, weights, scales[0])
    if problem.dtype_b == "int4":
        # Its codes count from -8, and each scale goes with an offset.
        codes, pairs = (
            (weights + limit).to(torch.uint8),
            torch.stack([scales, torch.zeros_like(scales)], dim=2),
        )
        if device == "cpu":
            packed = torch._convert_weight_to_int4pack_for_cpu(codes.int(), _INT4_INNER_TILES)
            call = partial(torch._weight_int4pack_mm_for_cpu, a, packed, depth, pairs)
        else:
            packed = torch._convert_weight_to_int4pack(codes[:, ::2] << 4 | codes[:, 1::2], _INT4_INNER_TILES)
            call = partial(torch._weight_int4pack_mm, a, packed, depth, pairs)
    return call, a.float(), _spread(scales, (depth, 1), weights.T)


def _grouped(problem: Grouped, device: str) -> Launch | str:
    torch, (m, n, k), count = import_torch(), problem.extents[:3], len(problem.lengths)
    by_rows = problem.axis == "m"
    a = random_matrix(m, k, problem.dtype, problem.layout_a, device)
    b = random_matrix(k, n, problem.dtype_b, problem.layout_b, device, count if by_rows else 1)
    b = b[None] if by_rows and count == 1 else b
    ends = torch.tensor(list(accumulate(problem.lengths)), dtype=torch.int32, device=device)
    scale_a, scale_b = torch.ones(m, device=device), torch.ones(count, n, device=device)
    call = partial(torch._grouped_mm, a, b, ends)
    if problem.has_scales:
        scales = (scale_a.uniform_(0.5, 2), scale_b.uniform_(0.5, 2))
        options = {"out_dtype": torch_type(problem.out_dtype), "use_fast_accum": _sums_in_one_run(problem)}
        call = partial(torch._scaled_grouped_mm, a, b, *scales, offs=ends, **options)
    output, found, expected = call(), [], []
    for number, start, length in (group for group in problem.groups() if group.length):
        own, rows = slice(start, start + length), _some_of(length if by_rows else m)
        if by_rows:
            found.append(output[own][rows])
            product = a[own][rows].float() @ b[number].float()
            expected.append(product * scale_a[own][rows, None] * scale_b[number])
        else:
            found.append(output[number, rows])
            expected.append(a[rows, own].float() @ b[own].float())
    return wrong_result(torch.cat(found), torch.cat(expected)) or Launch(call, problem)
