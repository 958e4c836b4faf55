"""Global memory: each tensor laid out as its layout says."""

import numpy as np

from simgemm.numerics.formats import Array
from simgemm.program import Tensor

_ROWS_AT_ONCE = 256


class StoredTensor:
    def __init__(self, tensor: Tensor, batch: int) -> None:
        self.tensor = tensor
        self._flat = np.full((batch, tensor.planes, tensor.layout.span), unwritten(tensor.format.carrier))

    def read(self, batch: int, plane: int, rows: range, columns: range) -> Array:
        return np.take(self._flat[batch, plane], self.tensor.layout.offsets(rows, columns))

    def write(self, batch: int, plane: int, rows: range, columns: range, block: Array) -> None:
        self._flat[batch, plane][self.tensor.layout.offsets(rows, columns)] = block

    def fill(self, matrices: Array) -> None:
        """From logical matrices: batch x rows x columns."""
        for batch, matrix in enumerate(matrices):
            for rows in self._strips():
                self.write(batch, 0, rows, range(matrix.shape[1]), matrix[rows.start : rows.stop])

    def matrices(self) -> Array:
        columns = range(self.tensor.shape[1])
        return np.array(
            [
                np.concatenate([self.read(batch, 0, rows, columns) for rows in self._strips()])
                for batch in range(len(self._flat))
            ]
        )

    def _strips(self) -> list[range]:
        rows = self.tensor.shape[0]
        return [range(first, min(first + _ROWS_AT_ONCE, rows)) for first in range(0, rows, _ROWS_AT_ONCE)]


def unwritten(carrier: np.dtype[np.generic]) -> np.generic:
    """What memory holds before it is written, chosen to spoil any result that uses it."""
    return carrier.type(0x55AA55AA if carrier.kind == "i" else np.nan)
