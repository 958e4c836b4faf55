"""Work tables that a scheduler lays out beforehand, for blocks that each run many tiles."""

from heapq import heapreplace

import numpy as np

from simgemm.numerics.formats import Array
from simgemm.program import Items, Work
from simgemm.support.errors import SimgemmError

MAX_DEALT_TILES = 1 << 22


class Dealt(Work):
    """Each tile goes to the block that `owner` names, in the order listed. Give the phase `blocks`.

    The column `is_first` marks each block's first tile.
    """

    def __init__(self, items: Items, owner: Array, open_axes: str) -> None:
        self._items, self.open_axes, self.blocks = items, open_axes, int(owner.max()) + 1
        order, counts = np.argsort(owner, kind="stable"), np.bincount(owner)
        turn = np.arange(len(owner)) - (np.cumsum(counts) - counts)[owner[order]]
        self.count = int(counts.max()) * self.blocks
        self._rows = np.full(self.count, -1)
        self._rows[turn * self.blocks + owner[order]] = order

    def locate(self, positions: Array) -> Items:
        rows = self._rows[positions]
        return self._items.take(rows).changed(is_first=(positions < self.blocks) * 1).only(rows >= 0)


def check_dealable(tiles: int) -> None:
    if tiles > MAX_DEALT_TILES:
        raise SimgemmError(
            f"The case has {tiles:,} tiles; the limit for this kernel's scheduler is "
            f"{MAX_DEALT_TILES:,}. Time fewer sequences or heads, and scale the result."
        )


def all_tiles(work: Work) -> Items:
    """In order, without the gaps."""
    check_dealable(work.count)
    items = work.locate(np.arange(work.count))
    return items.take(items.real)


def first_free(costs: Array, blocks: int) -> Array:
    """Each tile's block, if each block takes the next tile from a shared counter once it is free."""
    free, owners = [(0.0, block) for block in range(blocks)], []
    for cost in costs.tolist():
        since, block = free[0]
        owners.append(block)
        heapreplace(free, (since + cost, block))
    return np.array(owners)
