"""Refusals of what an attention kernel lacks, each naming what it has."""

from collections.abc import Collection

from simgemm.operators.attention import Attention
from simgemm.support.errors import SimgemmError

LATENT_SIZES = (576, 512)
"""head_dim and v_dim: 512 latent columns, and 64 rotary ones."""


def check_head_sizes(name: str, problem: Attention, sizes: Collection[tuple[int, int]]) -> None:
    """`sizes` are pairs of head_dim and v_dim."""
    if (problem.head_dim, problem.v_dim) not in sizes:
        accepted = ", ".join(
            f"{size}" if size == v_dim else f"{size} with v_dim {v_dim}" for size, v_dim in sizes
        )
        raise SimgemmError(
            f"{name} has no kernel for head_dim = {problem.head_dim} with v_dim = {problem.v_dim}. Accepted "
            f"for head_dim: {accepted}."
        )


def check_unsplit(name: str, problem: Attention) -> None:
    if problem.split_kv not in (None, 1):
        raise SimgemmError(f"split_kv = {problem.split_kv}: {name} never splits its keys. Accepted: 1.")


def check_wide_cache(name: str, problem: Attention) -> None:
    if problem.kv_dtype != problem.dtype:
        raise SimgemmError(
            f"kv_dtype = {problem.kv_dtype}: {name} has no 8-bit cache. Accepted: {problem.dtype}."
        )


def check_page_size(name: str, problem: Attention, keys: int, *, or_multiple: bool = False) -> None:
    if problem.page_size and (problem.page_size % keys if or_multiple else problem.page_size != keys):
        accepted = f"a multiple of {keys}" if or_multiple else keys
        raise SimgemmError(
            f"page_size = {problem.page_size}: {name} has no such pages. Accepted: {accepted}."
        )


def check_latent(name: str, problem: Attention, otherwise: str) -> None:
    """For a kernel that has only DeepSeek's latent cache. The kernel `otherwise` takes separate values."""
    if not problem.latent:
        raise SimgemmError(
            f"{name} runs only with latent = true, head_dim = {LATENT_SIZES[0]} and v_dim = "
            f"{LATENT_SIZES[1]}. For separate values, use the kernel {otherwise}."
        )
    check_head_sizes(name, problem, [LATENT_SIZES])
