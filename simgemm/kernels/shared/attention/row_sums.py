"""The orders in which kernels add up a row's weights. The accumulator's layout gives each lane its keys."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from simgemm.numerics.formats import Array
from simgemm.numerics.rounding import fma


class RowSums(NamedTuple):
    lanes: int
    """Totals that a row keeps apart until the end."""
    add: Callable[[Array, Array, Array], Array]
    """From the totals, the shrink and a step's weights to the new totals."""
    gather: Callable[[Array], Array] = lambda totals: totals
    """From the totals to one column."""


def by_lane(weights: Array, lanes: int, neighbours: int) -> Array:
    """rows x lanes x each lane's keys in order, where lanes hold so many neighbouring keys in turn."""
    padded = np.pad(weights, ((0, 0), (0, -weights.shape[1] % (lanes * neighbours))))
    return padded.reshape(len(weights), -1, lanes, neighbours).swapaxes(1, 2).reshape(len(weights), lanes, -1)


def one_by_one(terms: Array) -> Array:
    """Along the last axis. numpy's own sum would add in pairs."""
    return np.asarray(np.cumsum(terms, axis=-1, dtype=np.float32)[..., -1])


def butterfly(totals: Array, *distances: int) -> Array:
    """Each lane adds the one whose number differs by each of these bits in turn."""
    for distance in distances:
        totals = totals + totals[:, np.arange(totals.shape[1]) ^ distance]
    return totals[:, :1]


def triton_sums(warps_across: int) -> RowSums:
    """Each step's whole row: four lanes of a warp, then the warps that divide its keys."""
    distances = [2, 1, *(4 << bit for bit in reversed(range(warps_across.bit_length() - 1)))]

    def add(total: Array, shrink: Array, weights: Array) -> Array:
        return fma(total, shrink, butterfly(one_by_one(by_lane(weights, 4 * warps_across, 2)), *distances))

    return RowSums(1, add)


def _onto_each_lane(totals: Array, shrink: Array, weights: Array) -> Array:
    lanes = by_lane(weights, 4, 2)
    lanes[..., 0] = fma(totals, shrink, lanes[..., 0])
    return one_by_one(lanes)


FLASH_SUMS = RowSums(4, _onto_each_lane, lambda totals: butterfly(totals, 2, 1))
