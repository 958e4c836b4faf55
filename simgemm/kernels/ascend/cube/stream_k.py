"""Stream-K: the last wave's tiles are cut along k, and the vector cores add the parts meanwhile."""

import numpy as np

from simgemm.kernels.ascend.cube.tile_table import Role, count_before, dealt, joined, within_runs
from simgemm.numerics.formats import Array
from simgemm.program import Items
from simgemm.support.integers import ceil_div, round_up


def streamed_parts(tiles: Items, blocks: int, tile_k: int) -> tuple[Items, Array]:
    """CATLASS's: the K tiles of these tiles, laid end to end, are dealt to the blocks.

    Returns the parts, with the column `tile`, and which of them begin a block's run.
    """
    steps = ceil_div(k := int(tiles.k[0]), tile_k)
    taker = dealt(len(tiles) * steps, blocks)
    begins_run = np.append(True, taker[1:] != taker[:-1])
    firsts = np.flatnonzero(begins_run | (np.arange(len(taker)) % steps == 0))
    tile, step = np.divmod(firsts, steps)
    k0, lengths = step * tile_k, np.diff(firsts, append=len(taker))
    parts = tiles.take(tile).changed(
        tile=tile, block=taker[firsts], k0=k0, k=np.minimum(lengths * tile_k, k - k0)
    )
    return parts, begins_run[firsts]


def sliced_parts(tiles: Items, blocks: int, k_step: int) -> tuple[Items, Array]:
    """blaze's: each of these tiles is cut into as many slices as there are blocks for."""
    k = int(tiles.k[0])
    depth = round_up(ceil_div(k, blocks // len(tiles)), k_step)
    block = np.arange(len(tiles) * ceil_div(k, depth))
    tile, number = np.divmod(block, ceil_div(k, depth))
    k0 = number * depth
    parts = tiles.take(tile).changed(tile=tile, block=block, k0=k0, k=np.minimum(depth, k - k0))
    return parts, block >= 0


def stream_k_work(whole: Items, tiles: Items, parts: Items, reduces: Array) -> Items:
    """A block runs its parts before its last whole tile. Those of the parts that `reduces` share the rows."""
    counts = np.bincount(parts.tile)
    parts = parts.changed(plane=within_runs(counts)[1], role=parts.m * 0 + Role.PART, start=parts.m * 0)
    tile = parts.tile[reduces]
    sharers = np.bincount(tile, minlength=len(tiles))
    rows = (-(-tiles.m // sharers))[tile]
    top = within_runs(sharers)[1] * rows
    own = tiles.take(tile)
    reductions = own.changed(
        block=parts.block[reduces],
        m0=own.m0 + top,
        m=np.minimum(rows, own.m - top),
        role=tile * 0 + Role.REDUCTION,
        start=tile * 0,
        parts=counts[tile],
        awaited_parts=(np.arange(len(tile)) == 0) * len(parts),
    ).take(top < own.m)
    is_last = count_before(whole.block[::-1], whole.m * 0 + 1)[::-1] == 0
    return joined([whole.take(~is_last), parts, reductions, whole.take(is_last)])
