"""The twins of FmaChain and PairChain. Every inner loop runs along n, and is vectorised."""

from typing import Any

import numpy as np

from simgemm.numerics.compiled.jit import Grid, bits_of, compiled, float_of, multiply_add, round_to_grid
from simgemm.numerics.formats import Array

# Products added to a sum while it is in a register.
_DEPTH = 8
_LAST_F32_BIT = 1 << 29
_SMALLEST_NORMAL_F32 = 2.0**-126
_BEYOND_F32 = 2.0**128


@compiled
def fma_chain(acc: Array, a: Array, b: Array) -> None:
    whole = a.shape[1] - a.shape[1] % _DEPTH
    for k in range(0, whole, _DEPTH):
        for row in range(acc.shape[0]):
            a0, a1, a2, a3 = a[row, k], a[row, k + 1], a[row, k + 2], a[row, k + 3]
            a4, a5, a6, a7 = a[row, k + 4], a[row, k + 5], a[row, k + 6], a[row, k + 7]
            for j in range(acc.shape[1]):
                total = multiply_add(a1, b[k + 1, j], multiply_add(a0, b[k, j], acc[row, j]))
                total = multiply_add(a3, b[k + 3, j], multiply_add(a2, b[k + 2, j], total))
                total = multiply_add(a5, b[k + 5, j], multiply_add(a4, b[k + 4, j], total))
                acc[row, j] = multiply_add(a7, b[k + 7, j], multiply_add(a6, b[k + 6, j], total))
    for k in range(whole, a.shape[1]):
        for row in range(acc.shape[0]):
            for j in range(acc.shape[1]):
                acc[row, j] = multiply_add(a[row, k], b[k, j], acc[row, j])


@compiled
def narrow_fma_chain(acc: Array, a: Array, b: Array, result: Grid) -> None:
    for row in range(acc.shape[0]):
        for k in range(a.shape[1]):
            factor = np.float64(a[row, k])
            for j in range(acc.shape[1]):
                acc[row, j] = round_to_grid(acc[row, j] + factor * b[k, j], result)


@compiled
def pairs_to_nearest(acc: Array, a: Array, b: Array) -> None:
    for k in range(0, a.shape[1], 2):
        for row in range(acc.shape[0]):
            a0, a1 = a[row, k], a[row, k + 1]
            for j in range(acc.shape[1]):
                acc[row, j] += a0 * b[k, j] + a1 * b[k + 1, j]


@compiled
def pairs_to_odd(acc: Array, a: Array, b: Array) -> None:
    for k in range(0, a.shape[1], 2):
        for row in range(acc.shape[0]):
            a0, a1 = _in_range(np.float64(a[row, k])), _in_range(np.float64(a[row, k + 1]))
            for j in range(acc.shape[1]):
                first = _in_range(a0 * _in_range(np.float64(b[k, j])))
                second = _in_range(a1 * _in_range(np.float64(b[k + 1, j])))
                acc[row, j] = _add_to_odd(_in_range(np.float64(acc[row, j])), _add_to_odd(first, second))


@compiled
def _in_range(value: float) -> Any:
    size = abs(value)
    return value * (0.0 if size < _SMALLEST_NORMAL_F32 else np.inf if size >= _BEYOND_F32 else 1.0)


@compiled
def _add_to_odd(left: float, right: float) -> Any:
    total = left + right
    right_part = total - left
    lost = (left - (total - right_part)) + (right - right_part)
    bits = bits_of(total) - (lost * total < 0)
    inexact = (abs(lost) > 0) | (bits & _LAST_F32_BIT - 1 != 0)
    return _in_range(float_of(bits & -_LAST_F32_BIT | inexact * _LAST_F32_BIT))
