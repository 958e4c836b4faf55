"""A chain of multiply-adds in rising k."""

import numba

from simgemm.numerics.formats import Array


@numba.njit(cache=True, nogil=True)  # type: ignore[untyped-decorator]
def multiply_add_chain(acc: Array, a: Array, b: Array) -> None:
    for row in range(a.shape[0]):
        for depth in range(a.shape[1]):
            for column in range(b.shape[1]):
                acc[row, column] += a[row, depth] * b[depth, column]
