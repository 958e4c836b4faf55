"""Correct rounding between formats, the same with every version of numpy and ml_dtypes."""

from fractions import Fraction
from math import inf, isfinite

import numpy as np
from numpy.typing import ArrayLike

from simgemm.numerics.formats import Array, Format


def exponent_of(values: Array, min_exponent: int) -> Array:
    """floor(log2 |x|), but never below `min_exponent`, which zero also gets."""
    return np.where(values == 0, min_exponent, np.maximum(np.frexp(values)[1] - 1, min_exponent))


def round_to_grid(values: Array, fraction_bits: int, min_exponent: int, rule: np.ufunc = np.rint) -> Array:
    """Round to a float format that has no largest value. `rule` is np.rint or np.trunc."""
    shift = fraction_bits - exponent_of(values, min_exponent)
    return np.asarray(np.ldexp(rule(np.ldexp(values, shift)), -shift))


def round_to(values: Array, target: Format) -> Array:
    """The nearest values of a format, ties to even, as its carrier.

    Integers and floats of 8 bits or fewer saturate; wider floats overflow to infinity.
    """
    with np.errstate(all="ignore"):
        if target.is_integer:
            if values.dtype.kind != "i":
                values = np.rint(np.nan_to_num(values.astype(np.float64)))
            if values.dtype != target.storage:
                values = np.clip(values, np.int64(-target.largest - 1), np.int64(target.largest))
        elif target.is_fixed_point:
            within = values.astype(np.float64).clip(-target.largest, target.largest)
            values = round_to_grid(within, target.fraction_bits, target.min_exponent)
        elif target.bits < 32:
            if not np.can_cast(values.dtype, np.float32):
                # Some versions of ml_dtypes would round twice, by way of float32.
                values = round_to_grid(values.astype(np.float64), target.fraction_bits, target.min_exponent)
            values = values.astype(np.float32, copy=False)
            within = values.clip(-target.largest, target.largest) if target.bits <= 8 else values
            values = np.where(np.isnan(values), values, within.astype(target.storage).astype(np.float32))
        return values.astype(target.carrier, copy=False)


def to_storage(values: Array, target: Format) -> Array:
    """Carrier values that the format holds exactly, as its own type."""
    with np.errstate(invalid="ignore"):
        if target.is_fixed_point:
            return np.ldexp(values, target.fraction_bits).astype(target.storage)
        if not (target.is_integer or target.is_complex):
            # The sign of a fresh NaN differs between processors.
            values = np.where(np.isnan(values), np.abs(values), values)
        if target.name == "bf16":
            # A cast would drop a NaN's payload.
            upper_half = (values.view(np.uint32) >> 16).astype(np.uint16)
            return upper_half.view(target.storage)
        return values.astype(target.storage, copy=False)


def add_to_odd(left: Array, right: Array) -> Array:
    """The float64 sum, cut toward zero and made odd if inexact. Narrowing it then rounds only once."""
    total = left + right
    right_part = total - left
    lost = (left - (total - right_part)) + (right - right_part)
    inexact = np.abs(lost) > 0
    cut = np.where(inexact & ((lost < 0) != (total < 0)), np.nextafter(total, 0), total)
    return np.asarray(cut.view(np.uint64) | inexact).view(np.float64)


def fma(a: ArrayLike, b: ArrayLike, c: ArrayLike) -> Array:
    """a b + c with one rounding, in float32; or, slowly, in float64 if any of them is."""
    wide_a, wide_b, wide_c = (np.asarray(each, np.float64) for each in (a, b, c))
    with np.errstate(all="ignore"):
        if np.result_type(a, b, c) == np.float64:
            return np.asarray(np.vectorize(_exact_fma, [np.float64])(wide_a, wide_b, wide_c))
        return add_to_odd(wide_a * wide_b, wide_c).astype(np.float32)


def _exact_fma(a: float, b: float, c: float) -> float:
    if not (isfinite(a) and isfinite(b) and a and b):
        return a * b + c
    if not isfinite(c):
        return c
    exact = Fraction(a) * Fraction(b) + Fraction(c)
    try:
        return float(exact)
    except OverflowError:
        return inf if exact > 0 else -inf
