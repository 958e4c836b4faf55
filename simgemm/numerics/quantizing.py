"""Floats to a narrow type with one scale for each patch, so that the patch's peak becomes the type's."""

import numpy as np

from simgemm.numerics.formats import Array, Format
from simgemm.numerics.mx import per_element
from simgemm.numerics.rounding import round_to
from simgemm.support.errors import SimgemmError


def quantize(
    matrices: Array, name: str, target: Format, patch: tuple[int, int], scale_type: Format
) -> tuple[Array, Array]:
    """The elements and the scales, both as carriers. A patch of zeros gets the scale 1."""
    wide = matrices.astype(np.float64)
    if not np.isfinite(wide).all():
        raise SimgemmError(f"{name} holds NaN or infinity, so no scale can fit it to {target.name}.")
    peaks = np.abs(wide)
    for axis, side in zip((-2, -1), patch, strict=True):
        peaks = np.maximum.reduceat(peaks, np.arange(0, wide.shape[axis], side), axis)
    smallest = 2.0 ** (scale_type.min_exponent - scale_type.fraction_bits)
    wanted = np.where(peaks > 0, np.clip(peaks / target.largest, smallest, scale_type.largest), 1)
    scales = round_to(wanted, scale_type)
    return round_to(wide / spread(scales, patch, wide.shape), target), scales


def spread(scales: Array, patch: tuple[int, int], shape: tuple[int, ...]) -> Array:
    """The scale of each element."""
    return per_element(per_element(scales, patch[0], shape[-2], -2), patch[1], shape[-1], -1)
