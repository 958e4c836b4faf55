"""A work table that is written out, for schedules in which a tile's ops depend on its neighbours."""

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from simgemm.numerics.formats import Array
from simgemm.program import Items, Work
from simgemm.program.work import distinct_rows
from simgemm.support.errors import SimgemmError

MAX_LISTED_TILES = 1 << 20


class Role(IntEnum):
    WHOLE = 0
    PART = 1
    """Some of k, whose sum is stored in a workspace."""
    ADDED_PART = 2
    """Likewise, but added to what is there."""
    REDUCTION = 3
    """Rows of a split tile, whose parts the vector cores add."""
    EMPTY = 4
    """No k at all."""


class Variant(NamedTuple):
    """What a script depends on beside its size. Each field comes from the column of its name, or is 0."""

    start: int = 0
    """The round of k that it takes first."""
    role: int = Role.WHOLE
    parts: int = 0
    """Of a reduction: how many it adds."""
    awaited_parts: int = 0
    """Of the first reduction: the parts of all tiles. It releases the other reductions."""
    skips_bias: int = 0
    loads_a: int = 0
    frees_a: int = 0
    loads_b: int = 0
    frees_b: int = 0
    """Of a resident operand: whether it brings its panel, and how many panels it is the last to read."""
    bypasses_b: int = 0
    tail: int = 0
    tail_place: int = 0
    single_round: int = 0
    """These three are for rounds that columns count."""


class TileTable(Work):
    """From tiles that have a column `block`, in the order that each block runs its own."""

    def __init__(self, items: Items, blocks: int, open_axes: str = "") -> None:
        zeros = np.zeros(len(items), np.int64)
        fields = np.array([items.columns.get(name, zeros) for name in Variant._fields], np.int64)
        samples, variant = distinct_rows(fields)
        self.variants = [Variant(*row) for row in fields[:, samples].T.tolist()]
        turn = count_before(items.block, zeros + 1)
        positions = turn * blocks + items.block
        self.count, self.open_axes = int(positions.max()) + 1, open_axes
        # Tiles that take their rounds in one order meet at the same addresses.
        self._items = items.changed(variant=variant, turn=turn, walk=items.columns.get("walk", fields[0]))
        self._rows = np.full(self.count, -1)
        self._rows[positions] = np.arange(len(items))

    def locate(self, positions: Array) -> Items:
        rows = self._rows[positions]
        return self._items.take(rows).only(rows >= 0)


def check_listable(tiles: int) -> None:
    if tiles > MAX_LISTED_TILES:
        raise SimgemmError(
            f"The case has {tiles:,} tiles; the limit is {MAX_LISTED_TILES:,} for any but the plain "
            "schedule. Use larger tiles or a smaller case."
        )


def listed(work: Work, blocks: int) -> Items:
    """Every tile, with the block that a round robin gives it."""
    check_listable(work.count)
    positions = np.arange(work.count)
    items = work.locate(positions)
    return items.changed(block=positions % blocks, start=items.variant).take(items.real)


def dealt(units: int, takers: int) -> Array:
    """For each unit, its taker. Each has one run, and the first ones take what is left over."""
    return np.repeat(np.arange(takers), units // takers + (np.arange(takers) < units % takers))


def joined(parts: Sequence[Items]) -> Items:
    """One after another. A column that some lack is 0 for them."""
    names = dict.fromkeys(name for part in parts for name in part.columns)
    return Items(
        **{name: np.concatenate([part.columns.get(name, part.m * 0) for part in parts]) for name in names}
    )


def within_runs(lengths: Array) -> tuple[Array, Array]:
    """For runs of these lengths laid end to end: each element's run, and its place in that."""
    run = np.repeat(np.arange(len(lengths)), lengths)
    return run, np.arange(len(run)) - (np.cumsum(lengths) - lengths)[run]


def count_before(block: Array, amounts: Array) -> Array:
    """For each tile, the sum of the amounts of its block's earlier tiles."""
    order = np.argsort(block, kind="stable")
    before = np.cumsum(amounts[order]) - amounts[order]
    result: Array = np.empty_like(before)
    result[order] = before - before[np.searchsorted(block[order], block[order])]
    return result
