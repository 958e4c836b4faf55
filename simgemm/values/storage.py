"""Memory: each tensor and each slot holds its elements where its layout says."""

from math import prod

import numpy as np
from numpy.lib.stride_tricks import as_strided

from simgemm.numerics.formats import Array
from simgemm.numerics.layout import Layout, Mode
from simgemm.program import Tensor
from simgemm.support.integers import ceil_div

# Whole matrices are copied in strips, so that the offsets of a ragged one stay small.
_STRIP_ROWS = 64
_STRIP_ELEMENTS = 1 << 18


def unwritten(shape: tuple[int, ...], carrier: np.dtype[np.generic]) -> Array:
    """Memory before it is written, filled so as to spoil any result that uses it."""
    return np.full(shape, 0x55AA55AA if carrier.kind == "i" else np.nan, carrier)


class Packed:
    """A matrix in flat storage, reached through one strided view with an axis for each part of the layout."""

    def __init__(self, layout: Layout, flat: Array) -> None:
        self._layout, self._flat = layout, flat
        sizes, strides = (list(map(_slowest_first, modes)) for modes in (layout.shape, layout.stride))
        self._cells = as_strided(
            flat, [*sizes[0], *sizes[1]], [step * flat.itemsize for step in (*strides[0], *strides[1])]
        )
        self._inner_row_axes = (slice(None),) * (len(sizes[0]) - 1)
        self._cell_rows, self._cell_columns = prod(sizes[0][1:]), prod(sizes[1][1:])

    def read(self, rows: slice, columns: slice) -> Array:
        """A block, which is a view if the layout is flat, and otherwise may be a copy."""
        if self._cells.ndim == 2:
            return self._cells[rows, columns]
        cover = self._cover(rows, columns)
        width = cover.shape[len(self._inner_row_axes) + 1] * self._cell_columns
        top, left = rows.start % self._cell_rows, columns.start % self._cell_columns
        whole = cover.reshape(cover.shape[0] * self._cell_rows, width)
        return whole[top : top + rows.stop - rows.start, left : left + columns.stop - columns.start]

    def write(self, rows: slice, columns: slice, block: Array) -> None:
        shape = (rows.stop - rows.start, columns.stop - columns.start)
        if self._cells.ndim == 2:
            self._cells[rows, columns] = block
        elif (cover := self._cover(rows, columns)).size == prod(shape):
            cover[...] = np.broadcast_to(block, shape).reshape(cover.shape)
        else:
            # Touch nothing outside the block: another thread may be writing the rest of a cell.
            ranges = (range(part.start, part.stop) for part in (rows, columns))
            self._flat[self._layout.offsets(*ranges)] = block

    def _cover(self, rows: slice, columns: slice) -> Array:
        down = slice(rows.start // self._cell_rows, ceil_div(rows.stop, self._cell_rows))
        across = slice(columns.start // self._cell_columns, ceil_div(columns.stop, self._cell_columns))
        return self._cells[down, *self._inner_row_axes, across]


class GlobalMemory:
    """A program's tensors. A matrix comes to be when it is first touched."""

    def __init__(self) -> None:
        self._matrices: dict[tuple[str, int, int], Packed] = {}

    def matrix(self, tensor: Tensor, number: int, plane: int = 0) -> Packed:
        key = (tensor.name, number, plane)
        if key not in self._matrices:
            # Of two threads that get here at once, both go on with the first one's.
            self._matrices.setdefault(
                key, Packed(tensor.layout, unwritten((tensor.layout.span,), tensor.format.carrier))
            )
        return self._matrices[key]

    def fill(self, tensor: Tensor, matrices: Array) -> None:
        """From logical matrices: matrices x rows x columns."""
        if tensor.interleaved > 1:
            apart = matrices.reshape(tensor.matrices, tensor.interleaved, -1, tensor.shape[1])
            matrices = apart.swapaxes(1, 2).reshape(-1, *tensor.shape)
        for batch, matrix in enumerate(matrices):
            for rows, columns in _strips(tensor):
                self.matrix(tensor, batch).write(rows, columns, matrix[rows])

    def matrices(self, tensor: Tensor) -> Array:
        logical = np.empty((tensor.matrices, *tensor.shape), tensor.format.carrier)
        for batch, matrix in enumerate(logical):
            for rows, columns in _strips(tensor):
                matrix[rows] = self.matrix(tensor, batch).read(rows, columns)
        in_turn = logical.reshape(tensor.matrices, -1, tensor.interleaved, tensor.shape[1])
        return in_turn.swapaxes(1, 2).reshape(tensor.logical_shape)


def _strips(tensor: Tensor) -> list[tuple[slice, slice]]:
    rows, columns = tensor.shape
    height = _STRIP_ROWS * ceil_div(_STRIP_ELEMENTS, _STRIP_ROWS * columns)
    return [(slice(top, min(top + height, rows)), slice(0, columns)) for top in range(0, rows, height)]


def _slowest_first(mode: Mode) -> list[int]:
    if isinstance(mode, tuple):
        return [leaf for part in reversed(mode) for leaf in _slowest_first(part)]
    return [mode]
