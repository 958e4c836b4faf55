"""Inputs for a run that was given none. They depend on the seed and the problem, never on chip or tiling."""

import numpy as np

from simgemm.numerics.formats import Array
from simgemm.numerics.rounding import round_to
from simgemm.program import AnyProgram, Tensor
from simgemm.support.errors import SimgemmError

_ELEMENTS_AT_ONCE = 1 << 18


def seeded_inputs(program: AnyProgram, seed: int) -> dict[str, Array]:
    """Every input tensor as a carrier of matrices x rows x columns."""
    if isinstance(seed, bool) or not isinstance(seed, int | np.integer) or seed < 0:
        raise SimgemmError(f"seed = {seed!r}: it needs a whole number of at least 0.")
    inputs = {}
    for number, name in enumerate(program.problem.INPUTS):
        if tensor := program.tensors.get(name):
            random = np.random.default_rng([seed, number])
            inputs[name] = np.empty(tensor.logical_shape, tensor.format.carrier)
            unit = _unit(program, tensor)
            flat = inputs[name].reshape(-1)
            for first in range(0, flat.size, _ELEMENTS_AT_ONCE):
                part = flat[first : first + _ELEMENTS_AT_ONCE]
                part[:] = round_to(_draw(random, tensor, part.size) * unit, tensor.format)
    return inputs


def _unit(program: AnyProgram, tensor: Tensor) -> float:
    """An integer's scale brings it to about 1, as a real one does, so that f16 can hold the sums."""
    scaled = program.tensors.get(tensor.name.removeprefix("scale_"), tensor)
    return 2.0 ** (1 - scaled.format.bits) if scaled is not tensor and scaled.format.is_integer else 1


def _draw(random: np.random.Generator, tensor: Tensor, count: int) -> Array:
    """The MX formats follow the data of the PTO samples."""
    held = tensor.format
    if held.is_complex:
        return random.standard_normal(2 * count, np.float32).view(held.carrier)
    if held.is_integer:
        limit = 1 << min(held.bits, 8) - 1
        return random.integers(-limit, limit, count)
    if held.name == "e8m0":
        return np.ldexp(1.0, random.integers(0, 3, count))
    if tensor.name.startswith("scale"):
        return random.uniform(0.5, 2, count)
    if held.bits == 4:
        return random.integers(-1, 2, count, np.int8)
    if held.block:
        return (
            random.uniform(-1, 1, count) * held.largest if held.largest < 5 else random.uniform(-5, 5, count)
        )
    return random.standard_normal(count, held.carrier)
