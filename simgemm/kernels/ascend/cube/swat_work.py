"""SWAT's scheduler: a sliding window of four rows, merged edge tiles, and a last wave cut into pieces."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from simgemm.numerics.formats import Array
from simgemm.operators.gemm import Problem
from simgemm.program import Items, Shape, Work
from simgemm.support.integers import ceil_div

_WINDOW_ROWS = 4


def sliding_window(positions: Array, rows: int, columns: int) -> tuple[Array, Array]:
    """Snaking bands of four rows. The last band takes the leftover rows too, so it is tall, never short."""
    window = min(_WINDOW_ROWS, rows)
    last = rows // window - 1
    band = np.minimum(positions // (window * columns), last)
    height = np.where(band < last, window, rows - last * window)
    column, down = np.divmod(positions - band * window * columns, height)
    return band * window + down, np.where(band % 2, columns - 1 - column, column)


@dataclass(frozen=True)
class Axis:
    """Tiles of `base`, but the last `merged` are of `main`, and the very last takes what is left."""

    extent: int
    base: int
    merged: int
    main: int

    @property
    def count(self) -> int:
        return ceil_div(self.extent, self.base)

    @property
    def last(self) -> int:
        return self.extent - (self.count - self.merged) * self.base - (self.merged - 1) * self.main

    def sizes(self) -> list[tuple[int, int]]:
        """(size, how many tiles have it)"""
        return [(self.base, self.count - self.merged), (self.main, self.merged - 1), (self.last, 1)]

    def place(self, tiles: Array) -> tuple[Array, Array]:
        """Their starts and sizes."""
        plain = self.count - self.merged
        start = np.minimum(tiles, plain) * self.base + np.maximum(tiles - plain, 0) * self.main
        return start, np.where(
            tiles < plain, self.base, np.where(tiles < self.count - 1, self.main, self.last)
        )


class SwatWork(Work):
    def __init__(
        self, problem: Problem, axes: tuple[Axis, Axis], blocks: int, splits: tuple[int, int], width_step: int
    ) -> None:
        """`splits` cut the last wave's tiles along m and n, to widths that are multiples of `width_step`."""
        self._k, self._batch, self._axes, self._width_step = problem.k, problem.batch, axes, width_step
        self._down, self._across = (
            ceil_div(axis.last, ceil_div(axis.last, split)) for axis, split in zip(axes, splits, strict=True)
        )
        self._tiles = axes[0].count * axes[1].count * problem.batch
        self._whole = self._tiles - self._tiles % blocks
        self.count = self._whole + (self._tiles - self._whole) * self._down * self._across

    def locate(self, positions: Array) -> Items:
        cut = positions >= self._whole
        tile, piece = np.divmod(positions - self._whole, self._down * self._across)
        items = self._tiles_at(np.where(cut, self._whole + tile, positions))
        height = -(-items.m // self._down)
        width = -(-items.n // (self._across * self._width_step)) * self._width_step
        top, left = cut * (piece % self._down) * height, cut * (piece // self._down) * width
        items = items.changed(
            m0=items.m0 + top,
            n0=items.n0 + left,
            m=np.where(cut, np.clip(items.m - top, 0, height), items.m),
            n=np.where(cut, np.clip(items.n - left, 0, width), items.n),
        )
        return items.only((items.m > 0) & (items.n > 0))

    def census(self) -> Counter[Shape]:
        counts: Counter[Shape] = Counter()
        for m, rows in self._axes[0].sizes():
            for n, columns in self._axes[1].sizes():
                counts[Shape(m, n, self._k)] += rows * columns * self._batch
        uncut = self._tiles_at(np.arange(self._whole, self._tiles))
        for sign, items in ((-1, uncut), (1, self.locate(np.arange(self._whole, self.count)))):
            for m, n in zip(items.m.tolist(), items.n.tolist(), strict=True):
                counts[Shape(m, n, self._k)] += sign * bool(m and n)
        return +counts

    def _tiles_at(self, tiles: Array) -> Items:
        down, across = self._axes
        batch, position = np.divmod(tiles, down.count * across.count)
        row, column = sliding_window(position, down.count, across.count)
        (m0, m), (n0, n), zero = down.place(row), across.place(column), np.zeros_like(tiles)
        return Items(batch=batch, m0=m0, n0=n0, m=m, n=n, k=zero + self._k)
