"""The work table of a grouped GEMM: each group's grid of tiles, one group after another."""

import numpy as np

from simgemm.numerics.formats import Array
from simgemm.operators.grouped import Grouped
from simgemm.program import Items, Work
from simgemm.program.work import MoreColumns, TileOrder, row_major
from simgemm.support.integers import ceil_div

_MOST_HEIGHTS = 8


class GroupTiles(Work):
    """Blocks take these in turn, so the round robin runs on from group to group.

    The column `group` chooses the group's own matrices, and `group_tile_rows` is the height of its grid. An
    empty group along m has no tiles. One along k has tiles whose k is 0, which must still write D.
    """

    is_ragged = True

    def __init__(
        self,
        problem: Grouped,
        tile: tuple[int, int],
        *,
        order: TileOrder = row_major,
        cluster: tuple[int, int] = (1, 1),
        columns: MoreColumns | None = None,
        open_axes: str = "",
    ) -> None:
        """`order` is over each group's clusters. A cluster's tile past the edge has no rows or no columns."""
        self._problem, self._tile, self._order, self._cluster = problem, tile, order, cluster
        self._more, self.open_axes = columns, open_axes
        lengths: Array = np.array(problem.lengths, np.int64)
        starts, zeros = np.cumsum(lengths) - lengths, np.zeros_like(lengths)
        by_rows = problem.axis == "m"
        self._m0: Array = starts if by_rows else zeros
        self._k0: Array = zeros if by_rows else starts
        self._m, self._k = (lengths, zeros + problem.k) if by_rows else (zeros + problem.m, lengths)
        self._rows = -(-self._m // (tile[0] * cluster[0]))
        self._columns = ceil_div(problem.n, tile[1] * cluster[1])
        self._counts = self._rows * self._columns * cluster[0] * cluster[1]
        self._ends = np.cumsum(self._counts)
        self.count = int(self._ends[-1])
        self._heights = _shared_heights(self._m, tile[0])

    def group_at(self, positions: Array) -> Array:
        return np.asarray(np.searchsorted(self._ends, positions, side="right"))

    def locate(self, positions: Array) -> Items:
        (tile_m, tile_n), (down, across) = self._tile, self._cluster
        group = self.group_at(positions)
        place, rank = np.divmod(positions - (self._ends - self._counts)[group], down * across)
        row, column, grid_rows = np.empty_like(place), np.empty_like(place), self._rows[group]
        for rows in np.unique(grid_rows).tolist():
            alike = grid_rows == rows
            row[alike], column[alike] = self._order(place[alike], rows, self._columns)
        top, n0 = (row * down + rank % down) * tile_m, (column * across + rank // down) * tile_n
        m = np.clip(self._m[group] - top, 0, tile_m)
        n = np.clip(self._problem.n - n0, 0, tile_n)
        items = Items(
            group=group,
            group_tile_rows=-(-self._m[group] // tile_m),
            m0=self._m0[group] + top,
            n0=n0,
            k0=self._k0[group],
            m=m,
            script_m=self._heights[m],
            n=n,
            # With no extent at all it would be a gap, and its cluster would wait for it.
            k=np.maximum(self._k[group], m + n == 0),
        )
        more = self._more(positions, items) if self._more else {}
        return items.changed(
            **{name: np.broadcast_to(each, len(items)).astype(np.int64) for name, each in more.items()}
        )


def _shared_heights(rows: Array, tile_m: int) -> Array:
    """For each height of tile, the one whose script it uses. Ragged groups have too many for one each."""
    heights = np.arange(tile_m + 1)
    ragged = np.sort(rows[rows % tile_m > 0] % tile_m)
    if len(np.unique(ragged)) <= _MOST_HEIGHTS:
        return heights
    # Half of the steps follow the groups and half the tile, so that none is rounded up by much.
    shares = np.arange(1, _MOST_HEIGHTS // 2 + 1) / (_MOST_HEIGHTS // 2)
    kept = np.unique([0, *np.quantile(ragged, shares, method="higher"), *np.ceil(shares * tile_m)]).astype(
        int
    )
    return np.asarray(kept[np.searchsorted(kept, heights)])
