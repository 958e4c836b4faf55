"""CATLASS's softmax: in base e, with every float32 operation rounded by itself."""

from dataclasses import dataclass

import numpy as np

from simgemm.kernels.shared.attention.recurrence import Recurrence, exact_exp
from simgemm.kernels.shared.attention.row_sums import RowSums, one_by_one
from simgemm.numerics.formats import FORMATS, Array
from simgemm.numerics.rounding import exponent_of
from simgemm.program.functions import Site

_VECTOR_ELEMENTS = 64
_WHOLE_TREES = (256, 512)


def _row_sums(terms: Array) -> Array:
    """Trees of neighbours: one for a row of 256 or 512, otherwise one for each 64, added in order."""
    leaves = terms.shape[1] if terms.shape[1] in _WHOLE_TREES else _VECTOR_ELEMENTS
    trees = np.pad(terms, ((0, 0), (0, -terms.shape[1] % leaves))).reshape(len(terms), -1, leaves)
    while trees.shape[2] > 1:
        trees = trees[..., ::2] + trees[..., 1::2]
    return one_by_one(trees[..., 0])[:, None]


@dataclass(frozen=True, eq=False)
class _Softmax(Recurrence):
    """Masked scores are -inf. The chip's -3e38 gives the same bits in every row that sees a key."""

    keys: str = "body_keys"
    """The column that says where the steps end. The last may be narrower than its slot."""

    def mask(self, site: Site, scores: Array) -> Array:
        return np.where(np.arange(scores.shape[1]) < self._width(site), super().mask(site, scores), -np.inf)

    def add_weights(self, site: Site, state: Array, weights: Array) -> Array:
        return super().add_weights(site, state, weights[:, : max(self._width(site), 1)])

    def _width(self, site: Site) -> int:
        return int(site.columns["n0"] + site.columns[self.keys] - site.corner["n"])


_SUMS = RowSums(1, lambda total, shrink, weights: shrink * total + _row_sums(weights))
BODY, DIAGONAL = (
    _Softmax(_SUMS, "natural", fuses=False, power=exact_exp, reciprocal=None, keys=keys)
    for keys in ("body_keys", "n")
)


def ties_away(site: Site, values: Array) -> Array:
    """To the input type, as `CAST_ROUND` does."""
    held, wide = FORMATS[site.problem.dtype], values.astype(np.float64)
    shift = held.fraction_bits - exponent_of(wide, held.min_exponent)
    return np.asarray(np.copysign(np.ldexp(np.floor(np.ldexp(np.abs(wide), shift) + 0.5), -shift), wide))


def part_weights(log_sums: Array) -> Array:
    """Of split keys: exp(a part's log sum - that of all)."""
    top = log_sums.max(axis=1, keepdims=True)
    top = np.where(top == -np.inf, np.float32(0), top)
    total = np.maximum(_row_sums(exact_exp(log_sums - top, "")), 1)
    return exact_exp(log_sums - (np.log(total.astype(np.float64)).astype(np.float32) + top), "")
