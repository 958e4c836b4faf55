"""Which tiles load and free the panels of an operand that stays in L1."""

import numpy as np

from simgemm.kernels.ascend.cube.tile_table import check_listable, count_before, within_runs
from simgemm.numerics.formats import Array
from simgemm.program import Items
from simgemm.program.work import distinct_rows


def runs_of(block: Array, *keys: Array) -> Array:
    """A number that changes whenever a block goes on to a tile with other keys."""
    order = np.argsort(block, kind="stable")
    table = np.array([block, *keys])[:, order]
    runs = np.empty_like(order)
    runs[order] = np.cumsum(np.append(0, (table[:, 1:] != table[:, :-1]).any(axis=0)))
    return runs


def with_residency(items: Items, name: str, *keys: Array) -> Items:
    """A block's tiles that agree in the keys share one load. Panels take the slots in turn."""
    first, panel = distinct_rows(np.array([items.block, *keys]))
    rows = np.arange(len(items))
    loads = 1 * (first[panel] == rows)
    last = np.zeros_like(first)
    np.maximum.at(last, panel, rows)
    # A count of free slots says nothing of which, so panels are freed in the order that they came.
    order, offset = np.lexsort((first, items.block[first])), items.block[first] * len(items)
    freed_by = np.maximum.accumulate((last + offset)[order]) - offset[order]
    return items.changed(
        **{
            f"loads_{name}": loads,
            f"slot_{name}": count_before(items.block, loads)[first][panel],
            f"frees_{name}": np.bincount(freed_by, minlength=len(items)),
        }
    )


def base_blocks(tiles: Items, l0_m: int, l0_n: int) -> Items:
    """Each L1 tile as its L0 tiles, row by row. `l1_m0` and `l1_n0` keep the L1 tile's corner."""
    across = -(-tiles.n // l0_n)
    counts = -(-tiles.m // l0_m) * across
    check_listable(int(counts.sum()))
    tile, place = within_runs(counts)
    own, (row, column) = tiles.take(tile), np.divmod(place, across[tile])
    top, left = row * l0_m, column * l0_n
    m, n = np.minimum(own.m - top, l0_m), np.minimum(own.n - left, l0_n)
    return own.changed(l1_m0=own.m0, l1_n0=own.n0, m0=own.m0 + top, n0=own.n0 + left, m=m, n=n)


def staying(items: Items, name: str) -> Items:
    """The operand stays for as long as its block's next L1 tile has the same one."""
    corner = "m0" if name == "a" else "n0"
    own = items.columns[corner]
    run = runs_of(items.block, items.batch, items.k0, items.columns.get(f"l1_{corner}", own))
    return with_residency(items, name, run, own, items.m if name == "a" else items.n)
