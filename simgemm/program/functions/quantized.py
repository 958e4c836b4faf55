"""Narrow numbers back to wide ones: weights before the matrix unit, and sums after it."""

import numpy as np

from simgemm.numerics.formats import Array
from simgemm.program.functions.function import Function, Site


def _spread(site: Site, name: str, axes: str, scales: Array, shape: tuple[int, ...]) -> Array:
    """A scale for each element of the op's box, whose corner may lie inside a group."""
    operand = next(each for each in site.problem.operands() if each.name == name)
    rows, columns = (
        (site.corner[axis] % group + np.arange(length)) // group if own != "1" else np.zeros(1, int)
        for axis, own, group, length in zip(axes, operand.axes, operand.groups, shape, strict=True)
    )
    # What lies past the matrix's edge is padding, and may take any scale.
    return np.take(np.take(scales, rows, 0, mode="clip"), columns, 1, mode="clip")


def _widen(site: Site, weights: Array, *scales: Array) -> Array:
    """The product is exact in float64, so the slot that takes it rounds once."""
    if not scales:
        return weights
    return np.asarray(weights.astype(np.float64) * _spread(site, "scale_b", "kn", scales[0], weights.shape))


def _dequantize(site: Site, acc: Array, *scales: Array) -> Array:
    result = acc.astype(np.float32)
    for name, each in zip(("scale_b", "scale_a"), reversed(scales), strict=False):
        result = result * _spread(site, name, "mn", each, acc.shape)
    return result


QUANTIZED = (
    Function("widen", _widen, optional_reads=1),
    Function("dequantize", _dequantize, passes=3, optional_reads=2),
)
