"""Arrays as users bring them: numpy or torch, any strides or byte order, values or raw bit patterns."""

import sys
from typing import Any

import numpy as np

from simgemm.numerics.formats import FORMATS, Array, Format, format_named, format_stored_as
from simgemm.numerics.rounding import round_to
from simgemm.support.errors import SimgemmError

_ELEMENTS_AT_ONCE = 1 << 18


def as_array(given: Any, name: str) -> Array:
    """A numpy array of real numbers or raw bits in this machine's byte order, copied only if need be."""
    torch = sys.modules.get("torch")
    if torch and isinstance(given, torch.Tensor):
        given = _from_torch(torch, given, name)
    if np.ma.is_masked(given):
        raise SimgemmError(f"{name} has masked elements. Fill them first.")
    try:
        array = np.asarray(given)
    except (TypeError, ValueError):
        raise SimgemmError(f"{name} is not an array. Accepted: a numpy array or a torch tensor.") from None
    if not (array.dtype.kind in "iu" or is_raw(array) or format_stored_as(array.dtype)):
        what = repr(given) if isinstance(given, str) else f"of type {array.dtype}"
        raise SimgemmError(
            f"{name} is {what}. Accepted: a numpy array or a torch tensor of float64, float32, float16, "
            "bfloat16, float8_e4m3fn, float8_e5m2, float4_e2m1fn, complex64 or integers."
        )
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def is_raw(array: Array) -> bool:
    """Whether its type names no format, so that its bits can stand for any of the same width."""
    return array.dtype.kind == "u" or (array.dtype.type is np.void and array.dtype.names is None)


def read_as(array: Array, target: Format, name: str) -> Array:
    """The array as a carrier of the format.

    Unsigned integers of its width are bit patterns. float32, float64 and signed integers are rounded to it.
    Anything else must fit it exactly.
    """
    if is_raw(array) and (array.dtype.kind == "V" or not target.is_integer):
        array = _from_bits(array, target, name)
    if array.dtype == target.storage and target.is_fixed_point:
        return np.asarray(np.ldexp(array.astype(target.carrier), -target.fraction_bits))
    if array.dtype == target.storage:
        with np.errstate(invalid="ignore"):
            return array.astype(target.carrier, copy=False)
    if array.dtype.kind == "c":
        raise SimgemmError(f"{name} is complex, which {target.name} cannot hold. Use dtype = cf32.")
    if target.is_complex:
        return read_as(array, FORMATS["f32"], name).astype(target.carrier)
    carrier = np.empty(array.shape, target.carrier)
    flat, source = carrier.reshape(-1), array.reshape(-1)
    for first in range(0, array.size, _ELEMENTS_AT_ONCE):
        part = slice(first, first + _ELEMENTS_AT_ONCE)
        flat[part] = _converted(source[part], target, name)
    return carrier


def _converted(part: Array, target: Format, name: str) -> Array:
    with np.errstate(invalid="ignore"):
        wide = part.astype(np.float64)
    rounded = round_to(wide, target)
    may_round = part.dtype.kind == "i" or part.dtype in (np.float32, np.float64)
    lacks_nan = target.is_integer or target.is_fixed_point or target.bits < 8
    if may_round and not target.is_integer and target.name != "e8m0":
        wrong = np.isnan(wide) & lacks_nan
    else:
        wrong = (rounded != wide) & (lacks_nan | ~np.isnan(wide))
    if target.name == "e8m0":
        wrong |= (np.frexp(wide)[0] != 0.5) & ~np.isnan(wide)
    if wrong.any():
        raise SimgemmError(
            f"{name} is {part.dtype.name} and holds {wide[wrong][0]:g}, which {target.name} lacks. "
            f"Convert it to {target.storage_name} first, or name a type that holds it."
            + " With scale_group_n = 1 and no scales, floats are quantised."
            * (target.is_integer and name in ("a", "b"))
        )
    return rounded


def _from_bits(array: Array, target: Format, name: str) -> Array:
    if array.itemsize != target.storage.itemsize:
        raise SimgemmError(
            f"{name} holds raw {array.itemsize * 8}-bit patterns ({array.dtype}), but {target.name} needs "
            f"uint{target.storage.itemsize * 8}. If they are numbers, convert them to floats."
        )
    if target.bits == 6 and (array.view(np.uint8) > 0x3F).any():
        raise SimgemmError(f"{name} holds bytes above 63, so not one fp6 code each.")
    if target.bits == 4 and (array.view(np.uint8) > 0xF).any():
        raise SimgemmError(f"{name} holds bytes above 15, so not one fp4 code each. Use unpack_fp4 first.")
    return array.view(target.storage)


def _from_torch(torch: Any, tensor: Any, name: str) -> Any:
    try:
        tensor = tensor.detach().cpu().resolve_neg()
        if tensor.is_floating_point() and tensor.element_size() <= 2:
            # numpy knows none of torch's narrow floats, so they cross as integers.
            storage = format_named(tensor.dtype, f"of {name}").storage
            return (
                tensor.view(torch.int16 if tensor.element_size() == 2 else torch.int8).numpy().view(storage)
            )
        return tensor.numpy()
    except (RuntimeError, TypeError) as error:
        reason = str(error).splitlines()[0].rstrip(".")
        raise SimgemmError(f"{name} must be a dense tensor that holds data: {reason}.") from None
