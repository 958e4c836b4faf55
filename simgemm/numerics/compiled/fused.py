"""The twin of FusedStep.

It works in float64, which holds every product and sum of a step exactly and carries Inf and NaN by itself,
so there is no slow path for extreme values. Every inner loop runs along n, and is vectorised. Where the
operands allow, the products alone are cut in float32 and added in int32, in twice as many lanes.
"""

import numpy as np

from simgemm.numerics.compiled.jit import Grid, compiled, exponent_of, plain, power_of_two, round_to_grid
from simgemm.numerics.formats import FORMATS, Array, Format
from simgemm.numerics.rule import NO_EXPONENT, Factor

# One step of B at this width stays in the first-level cache while the rows of A go by.
_WIDTH = 128
# Keeps the shifts for Inf and NaN within float64's exponents; no finite term comes near.
_MAX_EXPONENT = 600
# The product of two operands within this exponent, and of at most 12 bits each, is exact in float32.
_MODEST_EXPONENT = 40
_MODEST_FRACTION_BITS = 11
# A float32 shift is held within this factor. A product that needed more is zero, or is cut to zero anyway.
_LARGEST_SHIFT = 2.0**110


def fits_narrow_lanes(terms: int, fraction_bits: int, *factors: tuple[Format, Array]) -> bool:
    """From each operand's format and exponents. A cut product is below 2^(fraction_bits + 2)."""
    return terms << fraction_bits + 2 <= 1 << 31 and all(
        held.fraction_bits <= _MODEST_FRACTION_BITS and _are_modest(exponents.ravel())
        for held, exponents in factors
    )


@compiled
def _are_modest(exponents: Array) -> bool:
    outside = False
    for at in range(len(exponents)):
        outside |= (abs(exponents[at]) > _MODEST_EXPONENT) & (exponents[at] != NO_EXPONENT)
    return not outside


def decode(factor: Factor) -> tuple[Array, Array]:
    """Each element's value in float64, and the exponent by which it is aligned."""
    values, exponents = _decode(plain(factor.values), factor.format.min_exponent)
    if factor.scales is not None:
        scales, scale_exponents = _decode(plain(factor.scales), FORMATS["e8m0"].min_exponent)
        values *= scales
        exponents += scale_exponents
    return values, exponents


@compiled
def _decode(matrix: Array, min_exponent: int) -> tuple[Array, Array]:
    values, exponents = np.empty(matrix.shape, np.float64), np.empty(matrix.shape, np.int16)
    for row in range(matrix.shape[0]):
        for column in range(matrix.shape[1]):
            value = values[row, column] = np.float64(matrix[row, column])
            exponents[row, column] = exponent_of(value, min_exponent) if value != 0 else NO_EXPONENT
    return values, exponents


@compiled
def fused_steps(
    acc: Array,
    a: Array,
    a_exponents: Array,
    b: Array,
    b_exponents: Array,
    terms: int,
    fraction_bits: int,
    exponent_floor: int,
    result: Grid,
    narrow: bool,
) -> None:
    panel, panel_exponents = np.empty((terms, _WIDTH)), np.empty((terms, _WIDTH), np.int16)
    largest, scale, total = np.empty(_WIDTH, np.int16), np.empty(_WIDTH), np.empty(_WIDTH)
    narrow_panel, shift = np.empty((terms, _WIDTH), np.float32), np.empty(_WIDTH, np.float32)
    cut = np.empty(_WIDTH, np.int32)
    for left in range(0, acc.shape[1], _WIDTH):
        width = min(_WIDTH, acc.shape[1] - left)
        for first in range(0, a.shape[1], terms):
            for k in range(terms):
                values, exponents = b[first + k, left:], b_exponents[first + k, left:]
                for j in range(width):
                    panel[k, j], panel_exponents[k, j] = values[j], exponents[j]
                    narrow_panel[k, j] = values[j]
            for row in range(acc.shape[0]):
                c = acc[row, left:]
                for j in range(width):
                    largest[j] = exponent_floor
                for k in range(0, terms, 4):
                    e0, e1 = a_exponents[row, first + k], a_exponents[row, first + k + 1]
                    e2, e3 = a_exponents[row, first + k + 2], a_exponents[row, first + k + 3]
                    for j in range(width):
                        # The casts keep the lanes 16 bits wide.
                        low = max(
                            np.int16(e0 + panel_exponents[k, j]), np.int16(e1 + panel_exponents[k + 1, j])
                        )
                        high = max(
                            np.int16(e2 + panel_exponents[k + 2, j]), np.int16(e3 + panel_exponents[k + 3, j])
                        )
                        largest[j] = max(largest[j], low, high)
                for j in range(width):
                    value = np.float64(c[j])
                    own = exponent_of(value, result[1]) if value != 0 else NO_EXPONENT
                    scale[j] = power_of_two(fraction_bits - min(max(own, largest[j]), _MAX_EXPONENT))
                    total[j] = np.trunc(value * scale[j])
                if narrow:
                    for j in range(width):
                        shift[j], cut[j] = min(max(scale[j], 1 / _LARGEST_SHIFT), _LARGEST_SHIFT), 0
                    for k in range(0, terms, 4):
                        f0, f1 = np.float32(a[row, first + k]), np.float32(a[row, first + k + 1])
                        f2, f3 = np.float32(a[row, first + k + 2]), np.float32(a[row, first + k + 3])
                        for j in range(width):
                            cut[j] += (
                                np.int32(f0 * narrow_panel[k, j] * shift[j])
                                + np.int32(f1 * narrow_panel[k + 1, j] * shift[j])
                                + np.int32(f2 * narrow_panel[k + 2, j] * shift[j])
                                + np.int32(f3 * narrow_panel[k + 3, j] * shift[j])
                            )
                    for j in range(width):
                        total[j] += cut[j]
                else:
                    for k in range(0, terms, 4):
                        a0, a1 = a[row, first + k], a[row, first + k + 1]
                        a2, a3 = a[row, first + k + 2], a[row, first + k + 3]
                        for j in range(width):
                            up = scale[j]
                            low = np.trunc(a0 * panel[k, j] * up) + np.trunc(a1 * panel[k + 1, j] * up)
                            high = np.trunc(a2 * panel[k + 2, j] * up) + np.trunc(a3 * panel[k + 3, j] * up)
                            total[j] += low + high
                for j in range(width):
                    quantum = power_of_two(-exponent_of(scale[j], NO_EXPONENT))
                    c[j] = round_to_grid(total[j] * quantum, result) + 0.0
