"""Attention through torch: its operands, a check of its output, and `scaled_dot_product_attention`."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np

from simgemm.calibration.runners.torch_timing import Launch, import_torch, torch_type, wrong_result
from simgemm.cases.case import Case
from simgemm.operators.attention import Attention

_CHECKED_ROWS = 128
_NAME_LENGTH = 100


class Tensors(NamedTuple):
    query: Any
    key: Any
    value: Any
    output: Any
    lengths: Any
    """Each sequence's queries and keys."""


def random_tensors(problem: Attention, device: str) -> Tensors:
    torch, dtype = import_torch(), torch_type(problem.dtype)
    queries, keys = (problem.heads, problem.q_len), (problem.kv_heads, problem.kv_len)
    shapes = ((*queries, problem.head_dim), (*keys, problem.head_dim), (*keys, problem.v_dim))
    query, key, value = (torch.randn(problem.batch, *shape, device=device, dtype=dtype) for shape in shapes)
    output = torch.empty(problem.batch, *queries, problem.v_dim, device=device, dtype=dtype)
    lengths = torch.tensor(np.stack(problem.lengths, axis=1), dtype=torch.int32, device=device)
    return Tensors(query, key, value, output, lengths)


def wrong_attention(problem: Attention, tensors: Tensors, output: Any) -> str | None:
    """Checks rows from all along the last head of the sequence with the most pairs."""
    torch, (queries, keys) = import_torch(), problem.lengths
    at = int(np.argmax(queries * keys))
    rows = np.unique(np.linspace(0, queries[at] - 1, _CHECKED_ROWS).astype(np.int64))
    first, stop = problem.keys_seen(rows[:, None], queries[at], keys[at])
    hidden = (np.arange(keys[at]) < first) | (np.arange(keys[at]) >= stop)
    key, value = (each[at, -1, : keys[at]].float() for each in (tensors.key, tensors.value))
    scores = tensors.query[at, -1, rows.tolist()].float() @ key.T * problem.scale
    weights = scores.masked_fill(torch.tensor(hidden, device=key.device), -np.inf).softmax(1).nan_to_num()
    return wrong_result(output[at, -1, rows.tolist()], weights @ value)


def checked_launch(case: Case, device: str) -> Launch | str:
    """With the back end that torch chooses, or for a row that names flash-2, with that."""
    problem = case.problem
    if reason := _why_not(problem):
        return reason
    tensors = random_tensors(problem, device)
    call = _call(problem, tensors, getattr(case, "named", case.values).get("kernel") == "flash-2")
    return wrong_attention(problem, tensors, call()) or Launch(call, problem)


def seen(kernels: list[dict[str, Any]]) -> dict[str, Any]:
    """What the profiler showed of the longest kernel. Each library has one tiling for a shape."""
    name, grid = kernels[0]["name"], "x".join(map(str, kernels[0]["args"]["grid"]))
    found = {"seen_kernel": name[:_NAME_LENGTH], "seen_grid": grid, "seen_launches": len(kernels)}
    kernel = {"kernel": "flash-2"} if "pytorch_flash" in name else {}
    return found | kernel | {"tiling_known": bool(kernel) or "cudnn" in name}


def _why_not(problem: Attention) -> str | None:
    plain = not (
        problem.window or problem.is_ragged or problem.page_size or problem.latent or problem.split_kv
    )
    if not plain or problem.kv_dtype != problem.dtype:
        return "torch's attention has no window, lists of lengths, pages, latent, split_kv or kv_dtype"
    if problem.causal and problem.q_len > problem.kv_len:
        return "torch's attention gives no defined result for a query that sees no key"
    return None


def _call(problem: Attention, tensors: Tensors, flash: bool) -> Callable[[], Any]:
    torch = import_torch()
    from torch.nn.attention import SDPBackend, sdpa_kernel
    from torch.nn.attention.bias import causal_lower_right

    options: dict[str, Any] = {"scale": problem.softmax_scale, "enable_gqa": problem.group > 1}
    # torch's own causal mask starts at the first key, so it is the same one only for equal lengths.
    if problem.causal and problem.q_len == problem.kv_len:
        options["is_causal"] = True
    elif problem.causal and problem.q_len > 1:
        options["attn_mask"] = causal_lower_right(problem.q_len, problem.kv_len)

    def call() -> Any:
        with sdpa_kernel(SDPBackend.FLASH_ATTENTION) if flash else nullcontext():
            return torch.nn.functional.scaled_dot_product_attention(*tensors[:3], **options)

    return call
