"""Each elementwise function in float64, sharing no arithmetic with the kernel."""

from collections.abc import Callable, Iterator, Mapping

import numpy as np

from simgemm.numerics.formats import FORMATS, Array
from simgemm.operators.elementwise import NORM_EPSILON, ROTARY_BASE, Elementwise
from simgemm.program import Program
from simgemm.values.verification import Checked, within

_F32_ERROR = 2.0**-20
"""A few roundings in f32, as a share of the magnitudes that went into a result."""


def _silu(x: Array) -> Array:
    return np.asarray(x * np.exp(-np.logaddexp(0, -x)))


def _gelu(x: Array) -> Array:
    return np.asarray(x * np.exp(-np.logaddexp(0, -2 * np.sqrt(2 / np.pi) * x * (1 + 0.044715 * x * x))))


def _unit_rms(x: Array) -> Array:
    return np.asarray(x * (np.einsum("mn,mn->m", x, x)[:, None] / x.shape[1] + NORM_EPSILON) ** -0.5)


def _rotary(x: Array, positions: Array) -> Array:
    half = x.shape[1] // 2
    turned = (x[:, :half] + 1j * x[:, half:]) * np.exp(
        1j * positions / ROTARY_BASE ** (np.arange(half) / half)
    )
    return np.hstack([turned.real, turned.imag])


_EXACT: dict[str, Callable[..., Array]] = {
    "copy": lambda x: x,
    "negate": lambda x: 0 - x,
    "square": lambda x: x**2,
    "tanh": lambda x: np.expm1(2 * np.minimum(x, 50)) / (np.exp(2 * np.minimum(x, 50)) + 1),
    "relu": lambda x: np.where(x < 0, 0, x),
    "gelu": _gelu,
    "silu": _silu,
    "add": lambda x, y: x + y,
    **dict.fromkeys(("multiply", "scale_rows", "scale_columns"), lambda x, y: x * y),
    "gated_gelu": lambda x, y: _gelu(x) * y,
    "gated_silu": lambda x, y: _silu(x) * y,
    "row_mean": lambda x: x.sum(axis=1, keepdims=True) / x.shape[1],
    "softmax": lambda x: np.exp(x - np.logaddexp.reduce(x, axis=1, keepdims=True)),
    "rotary": _rotary,
    "rms_norm": lambda x, gain: _unit_rms(x) * gain,
    "layer_norm": lambda x, gain: _unit_rms(x - x.sum(axis=1, keepdims=True) / x.shape[1]) * gain,
    "add_rms_norm": lambda x, y, gain: _unit_rms(x + y) * gain,
}


def check_output(
    program: Program[Elementwise], inputs: Mapping[str, Array], output: Array
) -> Iterator[Checked]:
    problem = program.problem
    for at, found in enumerate(output):
        arrays = [inputs[name][at % len(inputs[name])].astype(np.float64) for name in program.inputs]
        with np.errstate(all="ignore"):
            exact = _EXACT[problem.function](*arrays)
            magnitude = np.abs(exact)
            if problem.form.whole_rows:
                # A row's elements may cancel, and their errors do not.
                peak = np.abs(arrays[0]).max(axis=1, keepdims=True)
                if problem.function == "layer_norm":
                    peak = (
                        peak / np.sqrt(arrays[0].var(axis=1, keepdims=True) + NORM_EPSILON) * abs(arrays[1])
                    )
                magnitude = magnitude * (1 + peak) if problem.function == "softmax" else magnitude + peak
        accepted = within(found, exact, _F32_ERROR * magnitude + 2.0**-149, FORMATS[problem.out_dtype])
        yield Checked(found.astype(np.float64), exact, accepted)
