"""Special functions, to the bit where a chip's are known, and otherwise correctly rounded."""

from functools import cache

import numpy as np

from simgemm.numerics.formats import Array
from simgemm.support import files

_FRACTION_BITS = 23
_PAST_ANY_EXPONENT = 200


def exp2(x: Array, arithmetic: str) -> Array:
    """2 to the power of float32 values, as a pipe with this `arithmetic` works it out."""
    if arithmetic == "h100":
        return _hopper_exp2(x)
    return np.asarray(np.exp2(x.astype(np.float64)).astype(np.float32))


def _hopper_exp2(x: Array) -> Array:
    """`ex2.approx.ftz`: the argument is cut to 23 binary places, and its fraction goes through a table."""
    magnitude = np.fmin(np.abs(x), _PAST_ANY_EXPONENT).astype(np.float64)
    cut = np.ldexp(magnitude, _FRACTION_BITS).astype(np.int64)
    one = 1 << _FRACTION_BITS
    whole, fraction = np.divmod(np.where(x < 0, -cut - (cut % one != 0), cut), one)
    rounded = np.exp2(1 + fraction / one).astype(np.float32)
    measured = (rounded.view(np.int32) + _hopper_exp2_ulps()[fraction]).view(np.float32)
    result = np.ldexp(measured, (whole - 1).astype(np.int32))
    return np.where(np.isnan(x), x, np.where(result < np.finfo(np.float32).tiny, np.float32(0), result))


@cache
def _hopper_exp2_ulps() -> Array:
    with np.load(files.DATA / "measurements" / "microbenchmarks" / "hopper-exp2.npz") as tables:
        return np.asarray(tables["ulps"])
