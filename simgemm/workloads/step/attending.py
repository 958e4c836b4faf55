"""The launches of one block's attention, from its first projection to its last."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from simgemm.support.integers import ceil_div
from simgemm.workloads.launches import Launch, Step, attention, pointwise, product
from simgemm.workloads.models.structure import Attention, Block
from simgemm.workloads.step.projections import projections
from simgemm.workloads.step.setup import Setup
from simgemm.workloads.step.stacks import cached_tokens

_PAGE_KEYS, _LATENT_PAGE_KEYS = 16, 64


def attention_launches(setup: Setup, block: Block, step: Step) -> Iterator[Launch]:
    part, stack = block.attention, setup.stack
    heads, kv_heads = setup.heads(part)
    inputs = [each for each in part.linears[:-1] if each.name != "kv_b_proj"]
    yield from projections(setup, block, inputs, step.rows, part.joined_qkv)
    if part.latent:
        for name, rank in (("q_a_norm", part.latent.q_rank), ("kv_a_norm", part.latent.kv_rank)):
            yield from stack.norm(name, step.rows, rank) if rank else ()
    if part.qk_norm:
        yield from stack.norm("q_norm", step.rows * heads, part.head_dim)
        yield from stack.norm("k_norm", step.rows * kv_heads, part.head_dim)
    if part.rotary_dim:
        yield from stack.rotary(step.rows, heads, 1 if part.latent else kv_heads, part.rotary_dim)
    if part.causal:
        yield from stack.cache(part, step, cache_widths(setup, part), setup.types.cache)
    yield from _latent(setup, block, step) if part.latent else _core(setup, part, step, kv_heads)
    yield from projections(setup, block, part.linears[-1:], step.rows)


def cache_widths(setup: Setup, part: Attention) -> tuple[int, int]:
    """The elements that each token has in one chip's two arrays."""
    if part.latent:
        return part.latent.kv_rank, part.rotary_dim or 1
    kv_heads = setup.heads(part)[1]
    return kv_heads * part.head_dim, kv_heads * part.v_dim


def _core(
    setup: Setup, part: Attention, step: Step, kv_heads: int, reads_cache: bool = True
) -> Iterator[Launch]:
    heads, types = setup.heads(part)[0], setup.types
    sizes = _span(part, step) | {"heads": heads, "kv_heads": kv_heads}
    sizes |= {"head_dim": part.head_dim, "v_dim": part.v_dim}
    name = "window" if part.window and part.window < step.keys else "attention"
    # The eager stack has just written all the keys and values.
    suggested: dict[str, Any] = {"dtype": types.wide} | ({} if setup.stack.is_serving else {"l2": "warm"})
    if part.causal and reads_cache:
        suggested |= {"kv_dtype": types.cache} | ({"page_size": _PAGE_KEYS} if setup.stack.is_serving else {})
    has_mask = step.keys >= (part.window or step.keys + 1) or 1 < step.tokens < step.keys
    if has_mask and not setup.stack.is_serving:
        # Given a mask, PyTorch visits every key, and transformers first copies each for every head.
        keys = cached_tokens(part, step)
        sizes |= {"batch": step.sequences, "q_len": step.tokens, "kv_len": keys, "kv_heads": heads}
        sizes |= {"causal": False, "window": None}
        if kv_heads < heads:
            elements = step.sequences * heads * keys * part.head_dim
            yield replace(pointwise("repeat_kv", "copy", elements, types.wide, access="strided"), count=2)
    yield attention(name, sizes, suggested)


def _span(part: Attention, step: Step) -> dict[str, Any]:
    """Which keys each query sees."""
    window = min(part.window or step.context, step.context)
    batch, queries, keys = step.sequences, step.tokens, step.keys
    if part.chunked and window < keys and queries == 1:
        keys = (keys - 1) % window + 1
    elif part.chunked and window < keys == queries:
        batch *= (chunks := ceil_div(keys, window))
        queries = keys = ceil_div(keys, chunks)
    span = {"batch": batch, "q_len": queries, "kv_len": keys}
    if window < keys:
        # An encoder's window lies on both sides, and is as much work.
        return span | {"causal": True, "window": window}
    return span | {"causal": part.causal and queries > 1}


def _latent(setup: Setup, block: Block, step: Step) -> Iterator[Launch]:
    """Either all the cached latents are expanded, or the expansion moves to the queries' side."""
    part, wide = block.attention, setup.types.wide
    heads, expansion = setup.heads(part)[0], next(each for each in part.linears if each.name == "kv_b_proj")
    rank, unrotated = expansion.inputs, expansion.outputs // part.heads - part.v_dim
    width = rank + part.head_dim - unrotated
    per_row, pairs = rank * (unrotated + part.v_dim), step.tokens * step.keys
    expanding = step.keys * per_row + pairs * (part.head_dim + part.v_dim)
    absorbing = step.tokens * per_row + pairs * (width + rank)
    if setup.stack.is_serving and (absorbing < expanding or step.tokens == 1):
        values, each_head = {"dtype": wide}, {"m": step.rows, "batch": heads}
        yield product("absorb_keys", each_head | {"n": rank, "k": unrotated}, values)
        sizes = _span(part, step) | {"heads": heads, "kv_heads": 1, "head_dim": width, "v_dim": rank}
        paged = values | {"kv_dtype": setup.types.cache, "page_size": _LATENT_PAGE_KEYS}
        yield attention("attention", sizes | {"latent": True}, paged)
        yield product("absorb_values", each_head | {"n": part.v_dim, "k": rank}, values)
        return
    keys = step.keys * step.sequences
    yield from projections(setup, block, [expansion], keys)
    access = "packed" if setup.stack.is_serving else "strided"
    yield pointwise("join_keys", "copy", keys * heads * part.head_dim, wide, access=access)
    yield from _core(setup, part, step, heads, reads_cache=False)
