"""The real kernel behind `triton-attention`. Importing this needs Triton."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from math import e, log2
from typing import Any

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

from simgemm.calibration.runners.runner import Timing
from simgemm.calibration.runners.torch_attention import Tensors, random_tensors, wrong_attention
from simgemm.calibration.runners.torch_timing import CudaTimer, Launch, torch_type
from simgemm.calibration.runners.triton_building import build
from simgemm.cases.case import Case
from simgemm.operators.attention import Attention

_MAX_GRID_ROWS = 65_535


@triton.jit
def _attend(  # type: ignore[no-untyped-def]
    q, k, v, acc, top, total, kv_head, start, stop, first_key, last_key, scale,
    BN: tl.constexpr, D: tl.constexpr, MASK: tl.constexpr, GUARD: tl.constexpr,
):  # fmt: skip
    for key in range(start, stop, BN):
        scores = tl.dot(q, k.load([kv_head, key, 0]).reshape(BN, D).T)
        if MASK:
            keys = key + tl.arange(0, BN)[None, :]
            seen = keys <= last_key[:, None]
            if GUARD:
                seen = seen & (keys >= first_key[:, None])
            scores = tl.where(seen, scores, -float("inf"))
        new_top = tl.maximum(top, tl.max(scores, 1) * scale)
        base = new_top
        if GUARD:
            base = tl.where(new_top == -float("inf"), 0.0, new_top)
        weights = tl.exp2(tl.fma(scores, scale, -base[:, None]))
        shrink = tl.exp2(top - base)
        total = tl.fma(total, shrink, tl.sum(weights, 1))
        acc = tl.dot(weights.to(q.dtype), v.load([kv_head, key, 0]).reshape(BN, D), acc * shrink[:, None])
        top = new_top
    return acc, top, total


@triton.jit(do_not_specialize=["q_len", "kv_len", "heads", "group", "window"])
def attention_kernel(  # type: ignore[no-untyped-def]
    q, k, v, o, lengths, scale, q_len, kv_len, heads, group, window,
    BM: tl.constexpr, BN: tl.constexpr, D: tl.constexpr,
    CAUSAL: tl.constexpr, WINDOW: tl.constexpr, GUARD: tl.constexpr,
):  # fmt: skip
    """With GUARD, a row that has seen no key yet gives zeros and not NaN."""
    row, head = tl.program_id(0) * BM, tl.program_id(1)
    if lengths is not None:
        q_len, kv_len = tl.load(lengths + head // heads * 2), tl.load(lengths + head // heads * 2 + 1)
        if row >= q_len:
            return
    first_key, last_key = tl.zeros((BM,), tl.int32), tl.zeros((BM,), tl.int32) + kv_len - 1
    clear, whole, stop = 0, kv_len // BN * BN, kv_len
    if CAUSAL:
        own = row + kv_len - q_len
        last_key = tl.minimum(last_key, own + tl.arange(0, BM))
        whole, stop = tl.maximum(own + 1, 0) // BN * BN, tl.minimum(own + BM, kv_len)
    tile, kv_head = q.load([head, row, 0]).reshape(BM, D), head // group
    acc, total = tl.zeros((BM, D), tl.float32), tl.zeros((BM,), tl.float32)
    top = tl.full((BM,), -float("inf"), tl.float32)
    if WINDOW:
        first_key = own + tl.arange(0, BM) - window + 1
        start, clear = (
            tl.maximum(own - window + 1, 0) // BN * BN,
            tl.cdiv(tl.maximum(stop - window, 0), BN) * BN,
        )
        whole = tl.maximum(whole, clear)
        acc, top, total = _attend(
            tile, k, v, acc, top, total, kv_head, start, clear, first_key, last_key, scale, BN, D, True, GUARD
        )
    acc, top, total = _attend(
        tile, k, v, acc, top, total, kv_head, clear, whole, first_key, last_key, scale, BN, D, False, GUARD
    )
    acc, top, total = _attend(
        tile, k, v, acc, top, total, kv_head, whole, stop, first_key, last_key, scale, BN, D, True, GUARD
    )
    if GUARD:
        total = tl.where(total == 0, 1.0, total)
    o.store([head, row, 0], (acc * tl.div_rn(1.0, total)[:, None]).to(tile.dtype).reshape(1, BM, D))


def compiled_values(problem: Attention, tiling: Mapping[str, Any]) -> dict[str, Any]:
    """All that the compiled kernel depends on."""
    switches = {"causal": problem.causal, "window": bool(problem.window), "ragged": problem.is_ragged}
    sizes = {name: tiling[name] for name in ("tile_m", "tile_n", "stages", "warps")}
    return (
        {"dtype": problem.dtype, "head_dim": problem.head_dim, "guard": problem.may_hide_all}
        | switches
        | sizes
    )


def launch(problem: Attention, built: Mapping[str, Any], tensors: Tensors, run: bool = True) -> Any:
    """Compile, and unless told otherwise run, a case. `built` are its `compiled_values`."""
    m, n, size = built["tile_m"], built["tile_n"], built["head_dim"]
    matrices = (tensors.query, tensors.key, tensors.value, tensors.output)
    return attention_kernel.run(
        *(
            TensorDescriptor.from_tensor(each.flatten(0, 1), [1, rows, size])
            for each, rows in zip(matrices, (m, n, n, m), strict=True)
        ),
        tensors.lengths if built["ragged"] else None,
        log2(e) * problem.scale,
        *(problem.q_len, problem.kv_len, problem.heads, problem.group, problem.window or 0),
        *(m, n, size, built["causal"], built["window"], built["guard"]),
        num_stages=built["stages"],
        num_warps=built["warps"],
        enable_fp_fusion=False,
        grid=(triton.cdiv(problem.q_len, m), problem.matrices),
        warmup=not run,
    )


def compile_case(built: Mapping[str, Any]) -> dict[str, Any] | str:
    problem = Attention.model_validate({"q_len": 256, "head_dim": built["head_dim"], "dtype": built["dtype"]})
    matrix = torch.empty(1, 1, 256, problem.head_dim, dtype=torch_type(problem.dtype), device="cuda")
    lengths = torch.empty(2, dtype=torch.int32, device="cuda")
    return build(partial(launch, problem, built, Tensors(matrix, matrix, matrix, matrix, lengths), run=False))


def measure_attention(
    cases: Mapping[int, Case], timer: CudaTimer, compile_each: Callable[..., list[dict[str, Any] | str]]
) -> Iterator[tuple[int, Timing | str]]:
    values = {index: compiled_values(case.problem, case.values) for index, case in cases.items()}
    seen = dict(zip(cases, compile_each(compile_case, list(values.values())), strict=True))
    by_problem: dict[Attention, dict[int, Mapping[str, object]]] = {}
    for index, case in cases.items():
        if isinstance(built := seen[index], str):
            yield index, built
        elif case.problem.matrices > _MAX_GRID_ROWS:
            yield index, f"the real kernel's grid holds at most {_MAX_GRID_ROWS:,} heads of all sequences"
        else:
            by_problem.setdefault(case.problem, {})[index] = built
    for problem, members in by_problem.items():
        tensors, launches = random_tensors(problem, "cuda"), {}
        for index in members:
            tensors.output.fill_(float("nan"))
            (run := partial(launch, problem, values[index], tensors))()
            if reason := wrong_attention(problem, tensors, tensors.output):
                yield index, reason
            else:
                launches[index] = Launch(run, problem)
        for index, repeats in zip(launches, timer.time(list(launches.values())), strict=True):
            yield index, repeats.timing(members[index])
