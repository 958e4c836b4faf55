"""The work items of a phase, in order. They are computed on demand, since there may be billions."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from simgemm.numerics.formats import Array
from simgemm.program.tile import Shape
from simgemm.support.errors import SimgemmError
from simgemm.support.integers import ceil_div

TileOrder = Callable[[Array, int, int], tuple[Array, Array]]
"""From positions in the order, and the grid's rows and columns, to each position's row and column."""

_CENSUS_CHUNK = 1 << 18


class Items(NamedTuple):
    """Columns of work items. An item with no rows or no columns is a gap, which nobody runs."""

    batch: Array
    m0: Array
    n0: Array
    k0: Array
    m: Array
    n: Array
    k: Array
    plane: Array
    """The plane of a workspace that it writes: its K split."""
    variant: Array
    """The kernel's own number, for tiles of one size that issue different ops."""

    def take(self, rows: Array) -> "Items":
        return Items(*(column[rows] for column in self))

    @property
    def real(self) -> Array:
        return (self.m > 0) & (self.n > 0)

    def shapes(self) -> tuple[list[Shape], Array]:
        """The distinct sizes, and for each item its place among them."""
        key = (self.m * (self.n.max() + 1) + self.n) * (self.k.max() + 1) + self.k
        _, first, inverse = np.unique(key, return_index=True, return_inverse=True)
        return [Shape(int(self.m[at]), int(self.n[at]), int(self.k[at])) for at in first], inverse


class Work(ABC):
    count: int

    @abstractmethod
    def locate(self, positions: Array) -> Items:
        """The items at these positions in the order."""

    def census(self) -> Counter[Shape]:
        """How many items there are of each size."""
        counts: Counter[Shape] = Counter()
        for start in range(0, self.count, _CENSUS_CHUNK):
            shapes, which = self.locate(np.arange(start, min(start + _CENSUS_CHUNK, self.count))).shapes()
            counts.update(dict(zip(shapes, np.bincount(which).tolist(), strict=True)))
        return Counter({shape: count for shape, count in counts.items() if shape.m > 0 and shape.n > 0})


class WorkList(Work):
    """Items written out, each as (batch, m0, n0, k0, m, n, k) and optionally plane and variant."""

    def __init__(self, items: Iterable[tuple[int, ...]]) -> None:
        width = len(Items._fields)
        rows = [item + (0,) * (width - len(item)) for item in items]
        self._items = Items(*np.array(rows, dtype=np.int64).reshape(-1, width).T)
        self.count = len(rows)

    def locate(self, positions: Array) -> Items:
        return self._items.take(positions)


def row_major(positions: Array, rows: int, columns: int) -> tuple[Array, Array]:
    return positions // columns, positions % columns


class TileGrid(Work):
    """Equal tiles over the output, short at the edges: one grid after another for each K split and batch."""

    def __init__(
        self,
        size: tuple[int, int, int],
        tile: tuple[int, int],
        *,
        batch: int = 1,
        order: TileOrder = row_major,
        k_parts: list[tuple[int, int]] | None = None,
        variant: Callable[[Array, Array], Array] | None = None,
    ) -> None:
        """`k_parts` are the (start, length) of the K splits. `variant` maps positions and k to variants."""
        if (len(size), len(tile)) != (3, 2) or min(*size, *tile) < 1:
            raise SimgemmError(
                f"TileGrid needs the problem's (m, n, k) and a tile's (rows, columns), each at least 1, not "
                f"{size} and {tile}."
            )
        self._size, self._tile, self._batch, self._order, self._variant = size, tile, batch, order, variant
        self._k_parts = np.array(k_parts or [(0, size[2])])
        self.rows, self.columns = ceil_div(size[0], tile[0]), ceil_div(size[1], tile[1])
        self.count = self.rows * self.columns * len(self._k_parts) * batch

    def locate(self, positions: Array) -> Items:
        grid, position = np.divmod(positions, self.rows * self.columns)
        batch, plane = np.divmod(grid, len(self._k_parts))
        row, column = self._order(position, self.rows, self.columns)
        m0, n0 = row * self._tile[0], column * self._tile[1]
        m, n = np.minimum(self._size[0] - m0, self._tile[0]), np.minimum(self._size[1] - n0, self._tile[1])
        k0, k = self._k_parts[plane].T
        variant = self._variant(positions, k) if self._variant else np.zeros_like(positions)
        return Items(batch, m0, n0, k0, m, n, k, plane, variant)

    def census(self) -> Counter[Shape]:
        along = [
            Counter({tile: size // tile}) + Counter({size % tile: int(size % tile > 0)})
            for size, tile in zip(self._size, self._tile, strict=False)
        ]
        return Counter(
            {
                Shape(m, n, k): rows * columns * parts * self._batch
                for m, rows in along[0].items()
                for n, columns in along[1].items()
                for k, parts in Counter(self._k_parts[:, 1].tolist()).items()
            }
        )


def split_evenly(k: int, step: int, parts: int) -> list[tuple[int, int]]:
    """(start, length) of `parts` ranges of whole steps; the first ones take any steps left over."""
    steps, extra = divmod(ceil_div(k, step), parts)
    starts = [(part * steps + min(part, extra)) * step for part in range(parts)]
    return [(start, end - start) for start, end in zip(starts, [*starts[1:], k], strict=True)]
