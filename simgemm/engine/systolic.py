"""The cycles of a product on an array of cells, which takes it in folds of the array's own size."""

from typing import Any, NamedTuple

import numpy as np

from simgemm.arch import Pipe

_AXES_ON_ARRAY = {
    "weight-stationary": ("k", "n", "m"),
    "input-stationary": ("k", "m", "n"),
    "output-stationary": ("m", "n", "k"),
}
"""The axis along the array's rows, the one along its columns, and the one that streams through it."""


class ArrayTime(NamedTuple):
    hold_cycles: Any
    latency_cycles: float
    macs: Any
    """With those of the cells that the last folds leave empty."""


def array_sides(pipe: Pipe) -> dict[str, int]:
    """The cells along each of the two axes that stay in place; none without an array."""
    if not (pipe.array_rows and pipe.array_columns):
        return {}
    down, across, _ = _AXES_ON_ARRAY[pipe.dataflow]
    return {down: pipe.array_rows, across: pipe.array_columns}


def array_time(pipe: Pipe, macs_per_cycle: float, m: Any, n: Any, k: Any) -> ArrayTime:
    """The sizes may be arrays of them."""
    size = {"m": m, "n": n, "k": k}
    (down, rows), (across, columns) = array_sides(pipe).items()
    folds = -(-size[down] // rows) * -(-size[across] // columns)
    fold_macs = rows * columns * size[_AXES_ON_ARRAY[pipe.dataflow][2]]
    streaming = fold_macs / macs_per_cycle
    # An operand that stays is shifted in a row at a time. The last value then crosses the array diagonally.
    filling = 0 if pipe.dataflow == "output-stationary" else rows
    draining = rows + columns - 2
    if pipe.overlaps_folds:
        return ArrayTime(folds * np.maximum(streaming, filling), filling + draining, folds * fold_macs)
    return ArrayTime(folds * (filling + streaming + draining), 0, folds * fold_macs)
