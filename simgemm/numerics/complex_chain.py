"""A complex product as a real one of twice the depth and twice the width: four FMAs for each k."""

import numpy as np

from simgemm.numerics.chains import FmaChain
from simgemm.numerics.formats import FORMATS, Array
from simgemm.numerics.rule import Factor, Loss, Rule

_REAL = FmaChain("f32")


def as_pairs(values: Array) -> Array:
    """Each real part beside its imaginary part, along the last axis."""
    return np.ascontiguousarray(values).view(np.float32)


def as_rotations(values: Array) -> Array:
    """Each element x + iy as the block [[x, y], [-y, x]], by which a pair is multiplied."""
    rotated = np.stack([-values.imag, values.real], axis=-1).reshape(*values.shape[:-1], -1)
    rows = np.stack([as_pairs(values), rotated], axis=-2)
    return rows.reshape(*values.shape[:-2], 2 * values.shape[-2], -1)


class ComplexChain(Rule):
    """Each part of the sum takes the term with A's real part first, then the one with its imaginary part."""

    @property
    def step(self) -> int:
        return 1

    def define(self, acc: Array, a: Factor, b: Factor) -> Array:
        return _REAL.define(as_pairs(acc), *_real_factors(a, b)).view(np.complex64)

    def run(self, acc: Array, a: Factor, b: Factor) -> None:
        _REAL.run(acc.view(np.float32), *_real_factors(a, b))

    def losses(self, k: int) -> list[Loss]:
        return _REAL.losses(2 * k)


def _real_factors(a: Factor, b: Factor) -> tuple[Factor, Factor]:
    return Factor(as_pairs(a.values), FORMATS["f32"]), Factor(as_rotations(b.values), FORMATS["f32"])
