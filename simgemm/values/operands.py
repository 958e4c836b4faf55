"""The input matrices: what they say about the case, and seeded ones where none are given."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from simgemm.numerics.formats import Array
from simgemm.program import Program

OPERAND_NAMES = ("a", "b", "c", "bias", "scale_a", "scale_b")


def implied_values(arrays: Mapping[str, Any]) -> dict[str, Any]:
    """The case values that the given arrays settle."""
    if "a" not in arrays:
        return {}
    a, b = arrays["a"], arrays["b"]
    values = {"m": a.shape[-2], "n": b.shape[-1], "k": a.shape[-1], "dtype": a.dtype}
    return values | ({"batch": a.shape[0]} if a.ndim == 3 else {})


def prepare_inputs(program: Program, arrays: Mapping[str, Any], seed: int) -> dict[str, Array]:
    """Every input tensor as a carrier of batch x rows x columns."""
    random = np.random.default_rng(seed)
    inputs = {}
    for name in OPERAND_NAMES:
        if tensor := program.tensors.get(name):
            shape = (program.problem.batch, *tensor.shape)
            if name in arrays:
                values = np.broadcast_to(arrays[name], shape)
            elif tensor.format.is_integer:
                values = random.integers(-128, 128, shape)
            elif name.startswith("scale"):
                values = 2.0 ** random.integers(-1, 2, shape)
            else:
                values = random.standard_normal(shape, np.float32)
            inputs[name] = values.astype(tensor.format.storage).astype(tensor.format.carrier)
    return inputs
