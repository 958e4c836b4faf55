"""The arithmetic of the online softmax, stated once, with the choices in which kernels differ.

Each row has a state: its running `top` score, the `shrink` that the last step's new top asks of all that
came before, and a running total for each lane that holds some of the row. All of it is float32.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from math import e, log, log2
from typing import Literal, NamedTuple

import numpy as np

from simgemm.kernels.shared.attention.row_sums import RowSums
from simgemm.numerics.formats import Array
from simgemm.numerics.rounding import fma
from simgemm.numerics.special import exp2
from simgemm.program.functions import Function, Site

TOP, SHRINK, TOTALS = slice(0, 1), slice(1, 2), slice(2, None)
"""The columns of a state."""

Special = Callable[[Array, str], Array]
"""From float32 values and a pipe's `arithmetic`, to float32 values."""


def exact_reciprocal(x: Array, arithmetic: str) -> Array:
    return np.float32(1) / x


def exact_exp(x: Array, arithmetic: str) -> Array:
    return np.asarray(np.exp(x.astype(np.float64)).astype(np.float32))


class Steps(NamedTuple):
    """The recurrence as functions for vector ops, each with what it reads and gives."""

    begin: Function
    """-> state"""
    raise_top: Function
    """state, scores -> state"""
    weigh: Function
    """scores, state -> unrounded weights"""
    masked_raise_top: Function
    masked_weigh: Function
    add_weights: Function
    """state, unrounded weights -> state"""
    rescale: Function
    """output, state -> output"""
    rescale_and_add: Function
    """output, state, a step's own product -> output"""
    normalise: Function
    """output, state -> output"""
    log_sum: Function
    """state -> a column: the natural logarithm of each row's sum of exponentials"""


@dataclass(frozen=True, eq=False)
class Recurrence:
    sums: RowSums
    top: Literal["raw", "scaled", "natural"]
    """The top is the largest score, or that times scale log2(e), or, working in base e, times the scale."""
    fuses: bool = True
    """Whether a score is scaled and has the top taken off in one rounding."""
    power: Special = exp2
    reciprocal: Special | None = exact_reciprocal
    """None if the output is divided by the total."""
    first_top: float = -np.inf
    masked_score: float = -np.inf
    guards: bool = True
    """Whether a row that has seen no key is kept from NaN. It then gives zeros."""

    @property
    def state_columns(self) -> int:
        return TOTALS.start + self.sums.lanes

    @cached_property
    def steps(self) -> Steps:
        def masked(name: str, apply: Callable[..., Array], at: int) -> Function:
            def on_masked(site: Site, *reads: Array) -> Array:
                return apply(site, *reads[:at], self.mask(site, reads[at]), *reads[at + 1 :])

            return Function(name, on_masked, 2)

        return Steps(
            Function("begin softmax", self.begin, 0),
            Function("raise top", self.raise_top, 2),
            Function("weigh", self.weigh, 2),
            masked("mask, raise top", self.raise_top, 1),
            masked("weigh", self.weigh, 0),
            Function("add weights", self.add_weights, 2),
            Function("rescale", self.rescale, 2),
            Function("rescale, add", lambda _, output, state, part: output * state[:, SHRINK] + part, 3, 2),
            Function("normalise", self.normalise, 2),
            Function("log sum", self.log_sum),
        )

    def begin(self, site: Site) -> Array:
        return np.array([[self.first_top, 0] + [0] * self.sums.lanes], np.float32)

    def mask(self, site: Site, scores: Array) -> Array:
        tile, (rows, keys) = site.columns, scores.shape
        token = (site.corner["m"] + np.arange(rows)[:, None]) // tile["packed"]
        first, stop = site.problem.keys_seen(token, tile["q_len"], tile["kv_len"])
        key = site.corner["n"] + np.arange(keys)
        seen = (key >= np.maximum(first, tile["n0"])) & (key < np.minimum(stop, tile["n0"] + tile["n"]))
        return np.where(seen, scores, np.float32(self.masked_score))

    def raise_top(self, site: Site, state: Array, scores: Array) -> Array:
        old, highest = state[:, TOP], np.fmax.reduce(scores, axis=1, keepdims=True)
        new = np.fmax(old, highest if self.top == "raw" else highest * self.factor(site))
        drop = old - self._guarded(new)
        shrink = self.power(drop * self.factor(site) if self.top == "raw" else drop, site.arithmetic)
        return np.hstack((new, shrink, state[:, TOTALS]))

    def weigh(self, site: Site, scores: Array, state: Array) -> Array:
        factor, top = self.factor(site), self._guarded(state[:, TOP])
        top = top * factor if self.top == "raw" else top
        return self.power(fma(scores, factor, -top) if self.fuses else scores * factor - top, site.arithmetic)

    def add_weights(self, site: Site, state: Array, weights: Array) -> Array:
        totals = self.sums.add(state[:, TOTALS], state[:, SHRINK], weights)
        return np.hstack((state[:, : TOTALS.start], totals))

    def rescale(self, site: Site, output: Array, state: Array) -> Array:
        return np.asarray(output * state[:, SHRINK])

    def normalise(self, site: Site, output: Array, state: Array) -> Array:
        total = self.sums.gather(state[:, TOTALS])
        if self.guards:
            total = np.where(total == 0, np.float32(1), total)
        return output * self.reciprocal(total, site.arithmetic) if self.reciprocal else output / total

    def log_sum(self, site: Site, state: Array) -> Array:
        to_natural = {"raw": site.problem.scale, "scaled": log(2), "natural": 1}[self.top]
        logarithm = np.log(self.sums.gather(state[:, TOTALS]).astype(np.float64)).astype(np.float32)
        return fma(self._guarded(state[:, TOP]), np.float32(to_natural), logarithm)

    def factor(self, site: Site) -> np.float32:
        """From a score to an exponent. CUDA kernels are handed the scale as a float32."""
        scale = site.problem.scale if self.top == "scaled" else float(np.float32(site.problem.scale))
        return np.float32(scale if self.top == "natural" else scale * log2(e))

    def _guarded(self, top: Array) -> Array:
        return np.where(top == -np.inf, np.float32(0), top) if self.guards else top
