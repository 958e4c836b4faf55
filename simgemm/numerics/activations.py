"""The functions that an epilogue may end with. No chip's own exp or tanh is modelled: these round once."""

from collections.abc import Callable
from math import pi, sqrt
from typing import NamedTuple

import numpy as np

from simgemm.numerics.formats import Array


class Activation(NamedTuple):
    exact: Callable[[Array], Array]
    passes: float
    """Vector operations for each element."""
    steepest: float
    """No error grows by more than this factor on its way through."""

    def __call__(self, values: Array) -> Array:
        with np.errstate(all="ignore"):
            return self.exact(values.astype(np.float64)).astype(values.dtype)


def _gated(x: Array, gate: Array) -> Array:
    return np.asarray(x / (1 + np.exp(-gate)))


ACTIVATIONS = {
    "none": Activation(lambda x: x, 0, 1),
    "relu": Activation(lambda x: np.maximum(x, 0), 1, 1),
    # The tanh form, which cuBLASLt and CATLASS both fuse.
    "gelu": Activation(lambda x: _gated(x, sqrt(8 / pi) * (x + 0.044715 * x**3)), 8, 1.13),
    "silu": Activation(lambda x: _gated(x, x), 5, 1.1),
}
