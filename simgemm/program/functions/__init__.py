"""The one table of functions that a vector op can name. A column or a row spreads over a larger slot."""

import numpy as np

from simgemm.numerics.special import exp2
from simgemm.program.functions.epilogues import EPILOGUES
from simgemm.program.functions.function import Function as Function
from simgemm.program.functions.function import Site as Site
from simgemm.program.functions.quantized import QUANTIZED
from simgemm.support.errors import unknown

_BASIC = (
    Function("zero", lambda _: np.zeros((), np.float32), 0),
    Function("minus infinity", lambda _: np.full((), -np.inf, np.float32), 0),
    Function("copy", lambda _, source: source),
    Function("add", lambda _, left, right: left + right, 2),
    Function("subtract", lambda _, left, right: left - right, 2),
    Function("multiply", lambda _, left, right: left * right, 2),
    Function("divide", lambda _, left, right: left / right, 2),
    Function("maximum", lambda _, left, right: np.maximum(left, right), 2),
    Function("row maximum", lambda _, source: source.max(axis=1, keepdims=True)),
    Function("row sum", lambda _, source: np.cumsum(source, axis=1, dtype=source.dtype)[:, -1:]),
    Function("exp2", lambda site, source: exp2(source, site.arithmetic)),
)

FUNCTIONS = {function.name: function for function in (*_BASIC, *EPILOGUES, *QUANTIZED)}


def function_named(name: str) -> Function:
    if name not in FUNCTIONS:
        raise unknown("vector function", name, FUNCTIONS)
    return FUNCTIONS[name]
