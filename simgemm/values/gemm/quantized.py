"""Float arrays that are given for narrow operands with scales."""

from collections.abc import Mapping

import numpy as np

from simgemm.numerics.formats import Array, Format, format_stored_as
from simgemm.numerics.mx import quantize_mx
from simgemm.numerics.quantizing import quantize
from simgemm.numerics.rounding import round_to
from simgemm.program import Tensor


def is_wide_float(array: Array) -> bool:
    held = format_stored_as(array.dtype)
    return bool(held and held.bits > 8 and not held.is_integer)


def has_fractions(array: Array, target: Format) -> bool:
    """Whether it holds floats that the narrow type lacks."""
    return is_wide_float(array) and bool((round_to(wide := array.astype(np.float64), target) != wide).any())


def quantized(tensors: Mapping[str, Tensor], arrays: Mapping[str, Array]) -> dict[str, Array]:
    """The elements and the scales of each operand that needs scales, and came as wider numbers without."""
    made: dict[str, Array] = {}
    for name, k_axis in (("a", -1), ("b", -2)) if "scale_b" not in arrays else ():
        array, target, scales = arrays[name], tensors[name].format, tensors.get(f"scale_{name}")
        if scales and target.block and array.itemsize > 1:
            made[name], made[scales.name] = quantize_mx(array, target.name, k_axis)
        elif scales and target.bits <= 8 and is_wide_float(array):
            rows, columns = (
                extent if axis == "1" else group
                for axis, group, extent in zip(scales.axes, scales.groups, array.shape[-2:], strict=True)
            )
            made[name], made[scales.name] = quantize(array, name, target, (rows, columns), scales.format)
    return made
