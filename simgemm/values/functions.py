"""The element-wise functions that a vector op can name. Each takes the problem and the slots read."""

from collections.abc import Callable

from simgemm.numerics.formats import Array
from simgemm.problem import Problem


def _epilogue(problem: Problem, acc: Array, *others: Array) -> Array:
    """alpha acc + beta C + bias, each step rounded in the accumulator's type. Reads acc, [C], [bias]."""
    number = acc.dtype.type
    result: Array = number(problem.alpha) * acc
    if problem.beta:
        result = result + number(problem.beta) * others[0].astype(acc.dtype)
    if len(others) > bool(problem.beta):
        result = result + others[-1]
    return result


FUNCTIONS: dict[str, Callable[..., Array]] = {
    "copy": lambda problem, source: source,
    "add": lambda problem, left, right: left + right,
    "epilogue": _epilogue,
}
