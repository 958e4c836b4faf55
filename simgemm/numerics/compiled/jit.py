"""How the twins are compiled, and the few machine operations that numba does not offer."""

import sys
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numba
import numpy as np
from filelock import FileLock
from numba.core import event
from numba.extending import intrinsic

from simgemm.numerics.formats import Array

Grid = tuple[int, int, float, bool]
"""A float format: fraction bits, least exponent, largest value, and whether to round to nearest or cut."""

_BIAS = 1023
_FRACTION_BITS = 52


unsigned = numba.uint64
"""An index of this type is not checked for counting from the end."""

# Compiled so, code cannot allocate, and in return counts no references to arrays.
_BARE = {"_nrt": False, "error_model": "numpy"}


def compiled(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """Compile without fast-math, so that no rounding is changed, and keep the code between runs."""
    try:
        return numba.njit(function, nogil=True, cache=True, **options)  # type: ignore[no-any-return]
    except RuntimeError:
        # Neither the install folder nor the user's cache folder can be written.
        return numba.njit(function, nogil=True, **options)  # type: ignore[no-any-return]


def unchecked(function: Callable[..., Any]) -> Callable[..., Any]:
    return compiled(function, **_BARE)


def inlined(function: Callable[..., Any]) -> Callable[..., Any]:
    """A part of an `unchecked` function."""
    return numba.njit(  # type: ignore[no-any-return]
        function, forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True, **_BARE
    )


class _Announcer(event.Listener):  # type: ignore[misc]
    def __init__(self, what: str) -> None:
        self._what = what

    def on_start(self, _: object) -> None:
        if self._what:
            print(f"Compiling {self._what}, which is kept for later runs...", file=sys.stderr, flush=True)
        self._what = ""

    def on_end(self, _: object) -> None:
        pass


def is_kept(function: Any) -> bool:
    """Whether an earlier run seems to have left its compiled code, so that it need only be loaded."""
    if not (folder := function.stats.cache_path):
        return False
    source = Path(function.py_func.__code__.co_filename)
    indices = Path(folder).glob(f"{source.stem}.{function.__name__}-*.nbi")
    return any(index.stat().st_mtime >= source.stat().st_mtime for index in indices)


def call_compiled(function: Any, what: str, *arguments: Any) -> Any:
    """Call it. If it has to be compiled first, say so; other processes wait, and then load the result."""
    if not function.overloads:
        folder = function.stats.cache_path
        lock = FileLock(Path(folder, f"{function.__name__}.lock")) if folder else nullcontext()
        with lock, event.install_listener("numba:compile", _Announcer(what)):
            function.compile(tuple(map(numba.typeof, arguments)))
    return function(*arguments)


def plain(array: Array) -> Array:
    """C-contiguous and writable, so that one compiled version serves every caller."""
    return array if array.flags.c_contiguous and array.flags.writeable else np.array(array, order="C")


@intrinsic  # type: ignore[untyped-decorator]
def multiply_add(context: Any, a: Any, b: Any, c: Any) -> Any:
    """a b + c in c's type: with one rounding for floats, wrapping for integers."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        if isinstance(c, numba.types.Integer):
            return builder.add(builder.mul(values[0], values[1]), values[2])
        return builder.fma(*values)

    return c(c, c, c), emit


def _reinterpret(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.bitcast(values[0], context.get_value_type(signature.return_type))


@intrinsic  # type: ignore[untyped-decorator]
def bits_of(context: Any, value: Any) -> Any:
    return numba.int64(numba.float64), _reinterpret


@intrinsic  # type: ignore[untyped-decorator]
def float_of(context: Any, bits: Any) -> Any:
    return numba.float64(numba.int64), _reinterpret


@compiled
def power_of_two(exponent: int) -> Any:
    return float_of((exponent + _BIAS) << _FRACTION_BITS)


@compiled
def exponent_of(value: float, min_exponent: int) -> Any:
    return max((bits_of(value) >> _FRACTION_BITS & 0x7FF) - _BIAS, min_exponent)


@compiled
def round_to_grid(value: float, grid: Grid) -> Any:
    fraction_bits, min_exponent, largest, to_nearest = grid
    shift = fraction_bits - exponent_of(value, min_exponent)
    scaled = value * power_of_two(shift)
    rounded = (np.rint(scaled) if to_nearest else np.trunc(scaled)) * power_of_two(-shift)
    return rounded * np.inf if abs(rounded) > largest else rounded
