"""The work table of a phase: its tiles in order. Rows are computed on demand, as there may be billions."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import cached_property
from math import prod
from typing import Any

import numpy as np

from simgemm.numerics.formats import Array
from simgemm.program.script import OPEN, Shape
from simgemm.support.errors import SimgemmError
from simgemm.support.integers import ceil_div

TileOrder = Callable[[Array, int, int], tuple[Array, Array]]
"""From positions in the order, and the grid's rows and columns, to each position's row and column."""

_CHUNK, _MOST_KEPT_ROWS = 1 << 18, 1 << 15
_ZERO_BY_DEFAULT = ("batch", "m0", "n0", "k0", "v0", "plane", "variant", "shared")
"""`shared` chooses the one matrix of an operand that all batches share."""
_WITH_DEFAULTS = {*_ZERO_BY_DEFAULT, "v"}


class Items:
    """Rows of the work table, as columns of whole numbers.

    Every tile has a corner (`m0`, `n0`, `k0`, `v0`), a size (`m`, `n`, `k`, `v`), a `batch`, the `plane` of a
    workspace that it writes, and a `variant`, which tells apart tiles of one size that issue different ops.
    A kernel may add columns of its own.
    """

    def __init__(self, /, **columns: Array) -> None:
        self.columns = columns
        if not columns.keys() >= _WITH_DEFAULTS:
            zeros = np.zeros_like(columns["m"])
            self.columns = dict.fromkeys(_ZERO_BY_DEFAULT, zeros) | {"v": zeros + 1} | columns
        self._shapes: dict[str, tuple[list[Shape], Array]] = {}

    def __getattr__(self, name: str) -> Array:
        if name == "columns" or name not in self.columns:
            raise AttributeError(f"The work table has no column {name!r}.")
        return self.columns[name]

    def __len__(self) -> int:
        return len(self.columns["m"])

    @property
    def real(self) -> Array:
        """A row whose m, n and k are all 0 is a gap, which nobody runs."""
        return np.asarray((self.m | self.n | self.k) != 0)

    def changed(self, /, **columns: Array) -> "Items":
        return Items(**self.columns | columns)

    def only(self, kept: Array) -> "Items":
        """With gaps in place of the others."""
        return self.changed(m=self.m * kept, n=self.n * kept, k=self.k * kept)

    def take(self, rows: Array) -> "Items":
        return Items(**{name: column[rows] for name, column in self.columns.items()})

    def row(self, row: int) -> dict[str, int]:
        return {name: int(column[row]) for name, column in self.columns.items()}

    def shapes(self, open_axes: str) -> tuple[list[Shape], Array]:
        """The distinct shapes, and for each row its place among them.

        With a column such as `script_m`, a tile runs the script of a taller one. Its copies still end at `m`.
        """
        if open_axes not in self._shapes:
            columns = self.columns
            sizes = np.array([columns.get(f"script_{name}", columns[name]) for name in Shape._fields])
            for axis in open_axes:
                sizes[Shape._fields.index(axis)] = OPEN
            first, which = distinct_rows(sizes)
            self._shapes[open_axes] = [Shape(*shape) for shape in sizes[:, first].T.tolist()], which
        return self._shapes[open_axes]


MoreColumns = Callable[[Array, Items], Mapping[str, Array]]
"""From positions in the order and their rows so far, to further columns."""


def distinct_rows(columns: Array) -> tuple[Array, Array]:
    """The first row of each kind, and the kind of each row."""
    least = columns.min(axis=1)
    spans = (columns.max(axis=1) - least + 1).tolist()
    if (kinds := prod(spans)) == 1:
        return np.zeros(1, np.int64), np.zeros(columns.shape[1], np.int64)
    if kinds >= 1 << 62:
        _, first, which = np.unique(columns, return_index=True, return_inverse=True, axis=1)
        return first, which.ravel()
    keys: Any = 0
    for column, low, span in zip(columns, least.tolist(), spans, strict=True):
        if span > 1:
            keys = keys * span + (column - low)
    order = keys.argsort(kind="stable")
    ordered = keys[order]
    first = order[np.concatenate(([True], ordered[1:] != ordered[:-1]))]
    return first, keys[first].searchsorted(keys)


class Work(ABC):
    count: int
    open_axes: str = ""
    """Tiles that differ only along these axes share a script, which takes its trip counts from columns."""
    matrices_apart: int = 1
    """How many runs of tiles each describe their matrices to the DMA engine anew."""
    is_ragged: bool = False
    """Whether it has stretches of unlike tiles, so that a few waves say little of the others."""

    @abstractmethod
    def locate(self, positions: Array) -> Items:
        """The rows at these positions in the order."""

    def located(self, positions: Array) -> Items:
        """As `locate`, but a small table is worked out only once."""
        if self.count > _MOST_KEPT_ROWS:
            return self.locate(positions)
        is_all = len(positions) == self.count and (positions[1:] > positions[:-1]).all()
        return self._kept if is_all else self._kept.take(positions)

    @cached_property
    def _kept(self) -> Items:
        return self.locate(np.arange(self.count if self.count <= _MOST_KEPT_ROWS else 1))

    @property
    def column_names(self) -> Collection[str]:
        return self._kept.columns.keys()

    def in_parts(self) -> Iterator[Items]:
        """Every tile, some at a time."""
        for start in range(0, self.count, _CHUNK):
            items = self.located(np.arange(start, min(start + _CHUNK, self.count)))
            if (real := items.real).any():
                yield items if real.all() else items.take(real.nonzero()[0])

    def census(self) -> Counter[Shape]:
        """How many tiles there are of each shape. Variants that issue as many ops may be counted as 0."""
        counts: Counter[Shape] = Counter()
        for items in self.in_parts():
            shapes, which = items.shapes(self.open_axes)
            counts.update(dict(zip(shapes, np.bincount(which).tolist(), strict=True)))
        return counts


class WorkList(Work):
    """Tiles written out, each as a dict of its columns. It needs m, n and k; a column left out is 0."""

    def __init__(self, tiles: Iterable[Mapping[str, int]], *, open_axes: str = "") -> None:
        rows = list(tiles)
        if not rows or not all(isinstance(row, Mapping) and {"m", "n", "k"} <= row.keys() for row in rows):
            raise SimgemmError("WorkList needs at least one tile, each a dict with m, n and k at least.")
        names = dict.fromkeys(name for row in rows for name in row)
        self._items = Items(**{name: _whole(name, [row.get(name, 0) for row in rows]) for name in names})
        self.count, self.open_axes = len(rows), _checked_axes(open_axes)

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
        columns: MoreColumns | None = None,
    ) -> None:
        """`k_parts` are the (start, length) of the K splits. `columns` adds to the work table."""
        if (len(size), len(tile)) != (3, 2) or min(*size, *tile) < 1:
            raise SimgemmError(
                f"TileGrid needs the problem's (m, n, k) and a tile's (rows, columns), each at least 1, not "
                f"{size} and {tile}."
            )
        self._size, self._tile, self._batch, self._order, self._more = size, tile, batch, order, columns
        self._k_parts = np.array(k_parts or [(0, size[2])]).T
        self.rows, self.columns = ceil_div(size[0], tile[0]), ceil_div(size[1], tile[1])
        self.count = self.rows * self.columns * self._k_parts.shape[1] * batch

    def locate(self, positions: Array) -> Items:
        grid, position = np.divmod(positions, self.rows * self.columns)
        items = self.at(grid, *self._order(position, self.rows, self.columns))
        more = self._more(positions, items) if self._more else {}
        return items.changed(
            **{name: np.broadcast_to(each, len(items)).astype(np.int64) for name, each in more.items()}
        )

    def at(self, grid: Array, row: Array, column: Array) -> Items:
        """The tiles at these places. One past an edge has no rows or no columns."""
        batch, plane = np.divmod(grid, self._k_parts.shape[1])
        m0, n0 = row * self._tile[0], column * self._tile[1]
        m = np.maximum(np.minimum(self._size[0] - m0, self._tile[0]), 0)
        n = np.maximum(np.minimum(self._size[1] - n0, self._tile[1]), 0)
        k0, k = self._k_parts[:, plane]
        return Items(batch=batch, m0=m0, n0=n0, k0=k0, m=m, n=n, k=k, plane=plane)

    def census(self) -> Counter[Shape]:
        if (
            self._more
            and self.count <= _CHUNK
            and self._more(first := np.zeros(1, np.int64), self.at(first, first, first)).keys() & {"variant"}
        ):
            return super().census()
        down, across = (
            [(length, count) for length, count in ((tile, size // tile), (size % tile, 1)) if length * count]
            for size, tile in zip(self._size, self._tile, strict=False)
        )
        depths = Counter(self._k_parts[1].tolist()).items()
        return Counter(
            {
                Shape(m, n, k): rows * columns * parts * self._batch
                for m, rows in down
                for n, columns in across
                for k, parts in depths
            }
        )


def split_evenly(k: int, step: int, parts: int) -> list[tuple[int, int]]:
    """(start, length) of `parts` ranges of whole steps; the first ones take any steps left over."""
    steps, extra = divmod(ceil_div(k, step), parts)
    starts = [(part * steps + min(part, extra)) * step for part in range(parts)]
    return [(start, end - start) for start, end in zip(starts, [*starts[1:], k], strict=True)]


def _whole(name: str, values: list[Any]) -> Array:
    column = np.array(values)
    if column.ndim != 1 or column.dtype.kind not in "biu" or column.min() < 0:
        raise SimgemmError(f"The column {name!r} of a WorkList must hold whole numbers from 0 up.")
    return column.astype(np.int64)


def _checked_axes(axes: str) -> str:
    if not set(axes) <= set(Shape._fields):
        raise SimgemmError(f"open_axes = {axes!r} may only have the letters m, n, k and v.")
    return axes
