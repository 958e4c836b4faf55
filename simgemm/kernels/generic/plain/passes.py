"""The arithmetic and the cost of each elementwise function, in f32."""

from collections.abc import Callable

import numpy as np

from simgemm.numerics.activations import ACTIVATIONS
from simgemm.numerics.formats import Array
from simgemm.operators.elementwise import FORMS, NORM_EPSILON, ROTARY_BASE
from simgemm.program.functions import Function, Site

_GELU, _SILU = ACTIVATIONS["gelu"], ACTIVATIONS["silu"]


def _mean(x: Array) -> Array:
    return np.asarray(x.mean(axis=1, keepdims=True))


def _rms_norm(x: Array, gain: Array) -> Array:
    return np.asarray(x / np.sqrt(_mean(x * x) + np.float32(NORM_EPSILON)) * gain)


def _softmax(x: Array) -> Array:
    weights = np.exp(x - x.max(axis=1, keepdims=True))
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))


def _rotary(x: Array, positions: Array) -> Array:
    first, second = np.split(x, 2, axis=1)
    angles = positions * ROTARY_BASE ** -np.linspace(0, 1, first.shape[1], endpoint=False)
    cos, sin = np.cos(angles).astype(np.float32), np.sin(angles).astype(np.float32)
    return np.hstack([first * cos - second * sin, second * cos + first * sin])


_ARITHMETIC: dict[str, tuple[Callable[..., Array], float]] = {
    "copy": (lambda x: x, 1),
    "negate": (np.negative, 1),
    "square": (np.square, 1),
    "tanh": (np.tanh, 5),
    **{name: (ACTIVATIONS[name].__call__, ACTIVATIONS[name].passes) for name in ("relu", "gelu", "silu")},
    "add": (np.add, 1),
    **dict.fromkeys(("multiply", "scale_rows", "scale_columns"), (np.multiply, 1)),
    "gated_gelu": (lambda x, y: _GELU(x) * y, _GELU.passes + 1),
    "gated_silu": (lambda x, y: _SILU(x) * y, _SILU.passes + 1),
    "row_mean": (_mean, 1),
    "softmax": (_softmax, 7),
    "rotary": (_rotary, 3),
    "rms_norm": (_rms_norm, 4),
    "layer_norm": (lambda x, gain: _rms_norm(x - _mean(x), gain), 6),
    "add_rms_norm": (lambda x, y, gain: _rms_norm(x + y, gain), 4),
}


def _function(name: str) -> Function:
    arithmetic, passes = _ARITHMETIC[name]

    def apply(_: Site, *arrays: Array) -> Array:
        with np.errstate(all="ignore"):
            return arithmetic(*(each.astype(np.float32) for each in arrays))

    return Function(name, apply, 1 + bool(FORMS[name].y) + FORMS[name].has_gain, passes)


PASSES = {name: _function(name) for name in FORMS}
