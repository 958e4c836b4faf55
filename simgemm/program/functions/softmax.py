"""The steps of an online softmax in base 2. A row's running `top` is kept scaled, as Triton's kernel does."""

from math import e, log2

import numpy as np

from simgemm.numerics.formats import Array
from simgemm.numerics.rounding import fma
from simgemm.numerics.special import exp2
from simgemm.program.functions.function import Function, Site

_LANES, _KEYS_OF_A_LANE = 4, 2


def _base_2_scale(site: Site) -> np.float32:
    return np.float32(log2(e) * site.problem.scale)


def _mask(site: Site, scores: Array) -> Array:
    rows, columns = scores.shape
    seen = site.problem.keys_seen(site.corner["m"] + np.arange(rows))
    return np.where(site.corner["n"] + np.arange(columns) < seen[:, None], scores, np.float32(-np.inf))


def _raise_top(site: Site, top: Array, scores: Array) -> Array:
    return np.asarray(np.fmax(top, np.fmax.reduce(scores, axis=1, keepdims=True) * _base_2_scale(site)))


def _weigh(site: Site, scores: Array, top: Array) -> Array:
    return exp2(fma(scores, np.full_like(top, _base_2_scale(site)), -top), site.arithmetic)


def _add_weights(site: Site, total: Array, shrink: Array, weights: Array) -> Array:
    """Four lanes hold a row, each two neighbours of every eight keys, as a Hopper accumulator does."""
    padded = np.pad(weights, ((0, 0), (0, -weights.shape[1] % (_LANES * _KEYS_OF_A_LANE))))
    by_lane = padded.reshape(len(weights), -1, _LANES, _KEYS_OF_A_LANE).transpose(2, 0, 1, 3)
    # cumsum adds one by one, where sum would add in pairs.
    lanes = np.cumsum(by_lane.reshape(_LANES, len(weights), -1), axis=2)[:, :, -1:]
    return fma(total, shrink, (lanes[0] + lanes[2]) + (lanes[1] + lanes[3]))


SOFTMAX = (
    Function("mask", _mask, passes=2),
    Function("raise top", _raise_top, 2),
    Function("weigh", _weigh, 2),
    Function("shrink", lambda site, old, new: exp2(old - new, site.arithmetic), 2),
    Function("add weights", _add_weights, 3),
    Function("normalise", lambda _, acc, total: acc * (np.float32(1) / total), 2),
)
