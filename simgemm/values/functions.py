"""The element-wise functions that a vector op can name. Each takes the problem and the slots read."""

from collections.abc import Callable

import numpy as np

from simgemm.numerics.formats import Array
from simgemm.numerics.rounding import fma
from simgemm.operators.gemm import Problem


def _epilogue(problem: Problem, acc: Array, *others: Array) -> Array:
    """alpha acc + beta C + bias, each step rounded in the accumulator's type. Reads acc, [C], [bias]."""
    number = acc.dtype.type
    if acc.dtype.kind == "i" and (problem.alpha % 1 or problem.beta % 1):
        # Integer sums with fractional factors are scaled in f32 and rounded back, as CUTLASS does.
        number = np.float32
    result: Array = number(problem.alpha) * acc.astype(number)
    if problem.beta:
        result = result + number(problem.beta) * others[0].astype(number)
    if len(others) > bool(problem.beta):
        result = result + others[-1].astype(number)
    return result


def _spread(problem: Problem, like: Array, scale_a: Array, scale_b: Array) -> tuple[Array, Array]:
    """A column of A's scales and a row of B's, with one scale for each row and column of `like`."""
    rows, columns = like.shape
    return (
        scale_a[np.arange(rows) // (problem.scale_group_m or 1)],
        scale_b[:, np.arange(columns) // (problem.scale_group_n or 1)],
    )


def _add_scaled_separate(problem: Problem, acc: Array, partial: Array, *scales: Array) -> Array:
    a, b = _spread(problem, acc, *scales)
    return np.asarray(partial * a * b + acc)


def _add_scaled_fused(problem: Problem, acc: Array, partial: Array, *scales: Array) -> Array:
    a, b = _spread(problem, acc, *scales)
    return fma(partial * a, b, acc)


def _add_scaled_product(problem: Problem, acc: Array, partial: Array, *scales: Array) -> Array:
    a, b = _spread(problem, acc, *scales)
    return fma(partial, a * b, acc)


def _scale(problem: Problem, acc: Array, *scales: Array) -> Array:
    a, b = _spread(problem, acc, *scales)
    return np.asarray(acc * (a * b))


def _rescale(problem: Problem, acc: Array, old_a: Array, old_b: Array, new_a: Array, new_b: Array) -> Array:
    """From the units of one group's scales to the next one's."""
    return _scale(problem, acc, old_a * np.reciprocal(new_a), old_b * np.reciprocal(new_b))


FUNCTIONS: dict[str, Callable[..., Array]] = {
    "zero": lambda problem: np.zeros((), np.float32),
    "copy": lambda problem, source: source,
    "add": lambda problem, left, right: left + right,
    "epilogue": _epilogue,
    "add scaled, separate": _add_scaled_separate,
    "add scaled, fused": _add_scaled_fused,
    "add scaled, product": _add_scaled_product,
    "scale": _scale,
    "rescale": _rescale,
}
