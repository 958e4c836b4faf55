"""Orders in which tiles are handed out. Each maps positions in the order to rows and columns of the grid."""

import numpy as np

from simgemm.numerics.formats import Array
from simgemm.program.work import TileOrder


def bands(height: int, *, snake: bool = False) -> TileOrder:
    """Down `height` rows, then across, band after band. With `snake`, odd bands run right to left."""

    def order(positions: Array, rows: int, columns: int) -> tuple[Array, Array]:
        band, within = np.divmod(positions, height * columns)
        column, down = np.divmod(within, np.minimum(height, rows - height * band))
        return height * band + down, np.where(band % 2, columns - 1 - column, column) if snake else column

    return order


def transposed(order: TileOrder) -> TileOrder:
    """The same order with rows and columns exchanged."""

    def exchanged(positions: Array, rows: int, columns: int) -> tuple[Array, Array]:
        column, row = order(positions, columns, rows)
        return row, column

    return exchanged
