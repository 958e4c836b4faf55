"""The persistent schedulers of MUTLASS and CUTLASS, over a grid of clusters."""

from collections import Counter
from math import prod

import numpy as np

from simgemm.kernels.nvidia.specialized.params import SpecializedParams
from simgemm.kernels.shared.orders import bands, transposed
from simgemm.numerics.formats import Array
from simgemm.operators.gemm import Problem
from simgemm.program import Items, Shape, TileGrid, Work
from simgemm.program.work import TileOrder
from simgemm.support.integers import ceil_div, round_up

# CUTLASS's swizzles, each with the fewest tiles along the shorter side that it needs.
_CUTLASS_SWIZZLES = ((8, 6), (4, 3), (2, 2), (1, 0))


def snaking_bands(width: int) -> TileOrder:
    """MUTLASS's AlongN: bands of columns, walked to and fro, down one band and up the next."""

    def order(positions: Array, rows: int, columns: int) -> tuple[Array, Array]:
        band, within = np.divmod(positions, width * rows)
        own_width = np.minimum(width, columns - band * width)
        row, across = np.divmod(within, own_width)
        across = np.where(row % 2, own_width - 1 - across, across)
        return np.where(band % 2, rows - 1 - row, row), band * width + across

    return order


def cutlass_swizzle(params: SpecializedParams, rows: int, columns: int) -> int:
    """What CUTLASS makes of `swizzle` on a grid of so many tiles."""
    shorter = min(round_up(rows, params.cluster_m), round_up(columns, params.cluster_n))
    return next(size for size, least in _CUTLASS_SWIZZLES if size <= params.swizzle and shorter >= least)


def is_along_m(params: SpecializedParams, rows: int, columns: int) -> bool:
    if params.raster_order == "heuristic":
        return rows > columns if params.tile_order == "mutlass" else columns > rows
    return params.raster_order == "along-m"


class ClusterGrid(Work):
    """Tiles in the scheduler's order, in which those of a cluster are neighbours.

    A block past the matrix's edge still runs if another of its cluster has work, as it fetches for that one.
    """

    def __init__(self, problem: Problem, params: SpecializedParams, k_parts: list[tuple[int, int]]) -> None:
        size, tile = (problem.m, problem.n, problem.k), (params.tile_m, params.tile_n)
        self._tiles = TileGrid(size, tile, batch=problem.batch, k_parts=k_parts)
        self.rows, self.columns = self._tiles.rows, self._tiles.columns
        self._cluster = (params.cluster_m, params.cluster_n)
        swizzle, padding = params.swizzle, 1
        if params.tile_order == "cutlass":
            swizzle = padding = cutlass_swizzle(params, self.rows, self.columns)
        self._grid = (
            round_up(ceil_div(self.rows, params.cluster_m), padding),
            round_up(ceil_div(self.columns, params.cluster_n), padding),
        )
        order = snaking_bands(swizzle) if params.tile_order == "mutlass" else bands(swizzle)
        along_m = is_along_m(params, self.rows, self.columns)
        self._order = transposed(order) if along_m else order
        self.cluster_size, self.clusters_along_raster = prod(self._cluster), self._grid[not along_m]
        self._per_grid = prod(self._grid) * prod(self._cluster)
        self.count = self._per_grid * len(k_parts) * problem.batch
        self.blocks = self.count
        """So many tiles are their block's first, which pays for setting it up."""

    def locate(self, positions: Array) -> Items:
        grid, position = np.divmod(positions, self._per_grid)
        cluster, rank = np.divmod(position, prod(self._cluster))
        row, column = self._order(cluster, *self._grid)
        row, column = row * self._cluster[0], column * self._cluster[1]
        across, down = np.divmod(rank, self._cluster[0])
        items = self._tiles.at(grid, row + down, column + across).changed(first=1 * (positions < self.blocks))
        return items.only((row < self.rows) & (column < self.columns))

    def census(self) -> Counter[Shape]:
        counts = self._tiles.census()
        for axis, (tiles, size) in enumerate(zip((self.rows, self.columns), self._cluster, strict=True)):
            lines = Counter[Shape]()
            for shape, count in counts.items() if tiles % size else ():
                lines[shape._replace(**{"mn"[axis]: 0})] += count
            counts.update({shape: count // tiles * (-tiles % size) for shape, count in lines.items()})
        return counts
