"""How FlashAttention-3 hands tiles to its blocks, of which each SM holds one."""

from typing import Literal

import numpy as np

from simgemm.kernels.shared.attention.dealing import Dealt, all_tiles, first_free
from simgemm.kernels.shared.attention.work import QueryTiles
from simgemm.numerics.formats import FORMATS
from simgemm.operators.attention import Attention
from simgemm.program import Items, Phase, Program

Scheduler = Literal["static", "counter", "longest-first", "single"]

_SECTION_BYTES = 32 << 20
_STEPS_AROUND_A_TILE = 1.5
"""About what a tile's start and end take. It only decides which block asks the counter next."""


def add_scheduled_phase(
    program: Program[Attention], tiles: QueryTiles, scheduler: Scheduler, cluster: int
) -> Phase[Attention]:
    items, cores = all_tiles(tiles), program.arch.cores // cluster * cluster
    if scheduler == "longest-first":
        items = _longest_first(program.problem, items, tiles.packed)
    owner = np.arange(len(items))
    if scheduler == "static":
        owner %= cores
    elif scheduler != "single":
        owner = first_free(items.steps + _STEPS_AROUND_A_TILE, cores)
    work = Dealt(items, owner, tiles.open_axes)
    return program.phase(
        "attention", work, blocks=work.blocks, dynamic=scheduler == "single", cluster=cluster
    )


def _longest_first(problem: Attention, items: Items, packed: int) -> Items:
    """Within sections of as many heads as the cache holds the keys and values of."""
    head_bytes = problem.kv_len * (problem.head_dim + problem.v_dim) * FORMATS[problem.kv_dtype].bytes
    kv_heads = 1 << max(int(_SECTION_BYTES // head_bytes).bit_length() - 1, 0)
    section = items.batch // (kv_heads * problem.group // packed)
    return items.take(np.lexsort((items.batch, items.plane, -items.m0, section)))
