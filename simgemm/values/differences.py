"""How two outputs differ, bit by bit."""

from dataclasses import dataclass

import numpy as np

from simgemm.numerics.complex_chain import as_pairs
from simgemm.numerics.formats import Array


@dataclass(frozen=True)
class Differences:
    elements: int
    differing_elements: int
    differing_bits: int
    largest_ulps: int
    """The most steps from one representable value to the other, among pairs without a NaN."""


def count_differences(one: Array, other: Array) -> Differences | None:
    """None if the shapes or types differ, so that there is nothing to compare bit by bit."""
    if (one.shape, one.dtype) != (other.shape, other.dtype):
        return None
    if one.dtype.kind == "c":
        one, other = as_pairs(one), as_pairs(other)
    unsigned = np.dtype(f"u{one.itemsize}")
    differs = one.view(unsigned) != other.view(unsigned)
    left, right = one[differs], other[differs]
    bits = int(np.bitwise_count(left.view(unsigned) ^ right.view(unsigned)).sum())
    with np.errstate(invalid="ignore"):
        numbers = ~(np.isnan(left) | np.isnan(right))
    ranks = np.stack([_rank(left[numbers]), _rank(right[numbers])])
    # Unsigned, since two float64 ranks may be more than 2^63 apart.
    steps = ranks.max(axis=0).view(np.uint64) - ranks.min(axis=0).view(np.uint64)
    return Differences(one.size, left.size, bits, int(steps.max(initial=0)))


def _rank(values: Array) -> Array:
    """Each value's place among those of its type, with both zeros at 0."""
    signed = values.view(f"i{values.itemsize}")
    if values.dtype.kind == "i":
        return np.asarray(values, np.int64)
    size = (signed & np.iinfo(signed.dtype).max).astype(np.int64)
    return np.asarray(np.where(signed < 0, -size, size))
