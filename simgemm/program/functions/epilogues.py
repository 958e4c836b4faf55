"""What a GEMM does to its sums outside the matrix unit: alpha, beta, the bias, the activation and scales."""

import numpy as np

from simgemm.numerics.activations import ACTIVATIONS
from simgemm.numerics.formats import Array
from simgemm.numerics.rounding import fma
from simgemm.program.functions.function import Function, Site


def _epilogue(site: Site, acc: Array, *others: Array) -> Array:
    """activation(alpha acc + beta C + bias), each step rounded in acc's type. Reads acc, [C], [bias]."""
    problem, number = site.problem, acc.dtype.type
    if acc.dtype.kind == "i" and (problem.alpha % 1 or problem.beta % 1 or problem.dequantizes):
        # Integer sums with fractional factors are scaled in f32 and rounded back, as CUTLASS does.
        number = np.float32
    result: Array = number(problem.alpha) * acc.astype(number)
    if problem.beta:
        result = result + number(problem.beta) * others[0].astype(number)
    if len(others) > bool(problem.beta):
        result = result + others[-1].astype(number)
    return ACTIVATIONS[problem.activation](result) if problem.activation != "none" else result


def _activation(name: str) -> Function:
    return Function(name, lambda _, source: ACTIVATIONS[name](source), passes=ACTIVATIONS[name].passes)


def _spread(site: Site, like: Array, scale_a: Array, scale_b: Array) -> tuple[Array, Array]:
    """A column of A's scales and a row of B's, with one scale for each row and column of `like`."""
    rows, columns = like.shape
    return (
        scale_a[np.arange(rows) // (site.problem.scale_group_m or 1)],
        scale_b[:, np.arange(columns) // (site.problem.scale_group_n or 1)],
    )


def _add_scaled_separate(site: Site, acc: Array, partial: Array, *scales: Array) -> Array:
    a, b = _spread(site, acc, *scales)
    return np.asarray(partial.astype(acc.dtype) * a * b + acc)


def _add_scaled_fused(site: Site, acc: Array, partial: Array, *scales: Array) -> Array:
    a, b = _spread(site, acc, *scales)
    return fma(partial.astype(acc.dtype) * a, b, acc)


def _add_scaled_product(site: Site, acc: Array, partial: Array, *scales: Array) -> Array:
    a, b = _spread(site, acc, *scales)
    return fma(partial.astype(acc.dtype), a * b, acc)


def _scale(site: Site, acc: Array, *scales: Array) -> Array:
    a, b = _spread(site, acc, *scales)
    return np.asarray(acc * (a * b))


def _rescale(site: Site, acc: Array, old_a: Array, old_b: Array, new_a: Array, new_b: Array) -> Array:
    """From the units of one group's scales to the next one's."""
    return _scale(site, acc, old_a * np.reciprocal(new_a), old_b * np.reciprocal(new_b))


EPILOGUES = (
    Function("epilogue", _epilogue, optional_reads=2),
    *map(_activation, ("relu", "gelu", "silu")),
    Function("add scaled, separate", _add_scaled_separate, 4, 3),
    Function("add scaled, fused", _add_scaled_fused, 4, 2),
    Function("add scaled, product", _add_scaled_product, 4),
    Function("scale", _scale, 3),
    Function("rescale", _rescale, 5),
)
