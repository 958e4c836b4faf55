"""The OCP microscaling formats: blocks of 32 elements along k that share one power-of-two scale."""

from typing import Any

import numpy as np

from simgemm.numerics.arrays import as_array, read_as
from simgemm.numerics.formats import FORMATS, Array, Format, format_named, format_stored_as
from simgemm.numerics.rounding import exponent_of, round_to, to_storage
from simgemm.support.errors import SimgemmError
from simgemm.support.integers import ceil_div

_SCALE = FORMATS["e8m0"]
_SCALE_BIAS = 127
_NAN_SCALE = 0xFF
_FP4 = FORMATS["mxfp4"]
BLOCK = _FP4.block


def quantize_mx(values: Any, dtype: str = "mxfp4", axis: int = -1) -> tuple[Array, Array]:
    """The elements and their e8m0 scales, by the rule of OCP MX v1.0, section 6.3.

    Blocks run along `axis`, which is k: -1 for A and -2 for B. The last block may be short.
    A block of zeros gets the smallest scale, and one that holds Inf or NaN gets the NaN scale.
    """
    target = _mx_format(dtype)
    array = as_array(values, "values")
    _check_axis(array, axis)
    wide = read_as(array, FORMATS["f64" if array.itemsize > 4 else "f32"], "values")
    peaks = np.maximum.reduceat(np.abs(wide), np.arange(0, wide.shape[axis], BLOCK), axis)
    top_exponent = int(np.frexp(target.largest)[1]) - 1
    exponents = np.minimum(exponent_of(peaks, top_exponent - _SCALE_BIAS) - top_exponent, _SCALE_BIAS)
    finite = np.isfinite(peaks)
    with np.errstate(all="ignore"):
        scaled = np.ldexp(wide, -per_element(exponents, BLOCK, wide.shape[axis], axis))
    elements = round_to(np.where(per_element(finite, BLOCK, wide.shape[axis], axis), scaled, 0), target)
    codes = np.where(finite, exponents + _SCALE_BIAS, _NAN_SCALE).astype(np.uint8)
    return to_storage(elements, target), codes.view(_SCALE.storage)


def dequantize_mx(elements: Any, scales: Any, axis: int = -1) -> Array:
    """The float32 values that `quantize_mx`'s elements and scales stand for."""
    array = as_array(elements, "elements")
    _check_axis(array, axis)
    if format_stored_as(array.dtype) is None:
        raise SimgemmError(f"elements has the type {array.dtype}. Accepted: an array of floats, such as fp4.")
    factors = read_as(as_array(scales, "scales"), _SCALE, "scales")
    expected = list(array.shape)
    expected[axis] = ceil_div(expected[axis], BLOCK)
    if factors.shape != tuple(expected):
        raise SimgemmError(
            f"scales has the shape {factors.shape}, but elements of shape {array.shape} in blocks of {BLOCK} "
            f"along axis {axis} need {tuple(expected)}."
        )
    if array.dtype == np.int8:
        array = read_as(array, FORMATS["mxint8"], "elements")
    with np.errstate(all="ignore"):
        return np.asarray(array.astype(np.float32) * per_element(factors, BLOCK, array.shape[axis], axis))


def pack_fp4(elements: Any) -> Array:
    """Two fp4 elements to a byte along the last axis, the even one in the low nibble."""
    array = as_array(elements, "elements")
    _check_axis(array, -1)
    values = read_as(array, _FP4, "elements")
    if array.dtype.kind != "u" and format_stored_as(array.dtype) != _FP4 and (values != array).any():
        raise SimgemmError("elements holds values that fp4 lacks. Round them with quantize_mx first.")
    codes = np.zeros((*array.shape[:-1], ceil_div(array.shape[-1], 2) * 2), np.uint8)
    codes[..., : array.shape[-1]] = to_storage(values, _FP4).view(np.uint8)
    return np.asarray(codes[..., ::2] | codes[..., 1::2] << 4)


def unpack_fp4(packed: Any) -> Array:
    """The fp4 elements that `pack_fp4` put into these bytes: twice as many along the last axis."""
    array = as_array(packed, "packed")
    _check_axis(array, -1)
    if array.dtype != np.uint8:
        raise SimgemmError(f"packed has the type {array.dtype}. Accepted: uint8.")
    return np.stack([array & 0xF, array >> 4], axis=-1).reshape(*array.shape[:-1], -1).view(_FP4.storage)


def per_element(shared: Array, group: int, length: int, axis: int) -> Array:
    """One value for each of `length` elements along an axis, from one for each group."""
    return np.take(shared, np.arange(length) // group, axis)


def _mx_format(dtype: str) -> Format:
    target = format_named(dtype, "dtype")
    if not target.block:
        accepted = ", ".join(name for name, entry in FORMATS.items() if entry.block)
        raise SimgemmError(f"dtype = {target.name} has no block scales. Accepted: {accepted}.")
    return target


def _check_axis(array: Array, axis: int) -> None:
    if not (isinstance(axis, int | np.integer) and -array.ndim <= axis < array.ndim and array.size):
        raise SimgemmError(f"An array of shape {array.shape} has no elements along axis {axis!r}.")
