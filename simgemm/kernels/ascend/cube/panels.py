"""A fixed panel of the output for each block, as PTO's and Ascend C's samples divide the work."""

from collections import Counter

import numpy as np

from simgemm.numerics.formats import Array
from simgemm.operators.gemm import Problem
from simgemm.program import Items, Shape, Work
from simgemm.support.integers import ceil_div


def balanced_panel(
    problem: Problem, tile: tuple[int, int], blocks: int, given_m: int | None, given_n: int | None
) -> tuple[int, int]:
    """The panel of whole tiles that leaves each block the fewest; then the squarest, in the squarest grid."""
    rows, columns = ceil_div(problem.m, tile[0]), ceil_div(problem.n, tile[1])
    blocks = max(1, blocks // problem.batch)

    def share(tiles: int, size: int, other_panels: int) -> int:
        return ceil_div(tiles, max(1, blocks // other_panels)) * size

    if given_m:
        return given_m, given_n or share(columns, tile[1], ceil_div(problem.m, given_m))
    if given_n:
        return share(rows, tile[0], ceil_div(problem.n, given_n)), given_n
    heights = {ceil_div(rows, down) for down in range(1, min(rows, blocks) + 1)}
    panels = [(height * tile[0], share(columns, tile[1], ceil_div(rows, height))) for height in heights]

    def rank(panel: tuple[int, int]) -> tuple[int, ...]:
        down, across = ceil_div(problem.m, panel[0]), ceil_div(problem.n, panel[1])
        return panel[0] * panel[1], sum(panel), down + across, down

    return min(panels, key=rank)


def panel_count(problem: Problem, panel: tuple[int, int]) -> int:
    return ceil_div(problem.m, panel[0]) * ceil_div(problem.n, panel[1]) * problem.batch


class PanelWork(Work):
    """Panels are numbered down the columns; block b takes b, b + blocks, ... and walks each row by row."""

    def __init__(
        self, problem: Problem, panel: tuple[int, int], tile: tuple[int, int], blocks: int, variants: int
    ) -> None:
        """Block b's tiles have the variant b mod `variants`."""
        self._problem, self._tile, self._variants = problem, tile, variants
        self._panel = (min(panel[0], problem.m), min(panel[1], problem.n))
        self._panels = panel_count(problem, panel)
        self.blocks = min(blocks, self._panels)
        self._tiles_per_panel = ceil_div(self._panel[0], tile[0]) * ceil_div(self._panel[1], tile[1])
        self.count = ceil_div(self._panels, self.blocks) * self._tiles_per_panel * self.blocks

    def locate(self, positions: Array) -> Items:
        problem, (panel_m, panel_n), (tile_m, tile_n) = self._problem, self._panel, self._tile
        step, block = np.divmod(positions, self.blocks)
        turn, tile = np.divmod(step, self._tiles_per_panel)
        number = turn * self.blocks + block
        batch, within = np.divmod(number, self._panels // problem.batch)
        panel_column, panel_row = np.divmod(within, ceil_div(problem.m, panel_m))
        top, left = panel_row * panel_m, panel_column * panel_n
        height, width = np.minimum(problem.m - top, panel_m), np.minimum(problem.n - left, panel_n)
        # An edge panel has fewer tiles than the rest, and its block's other turns are gaps.
        row, column = np.divmod(tile, -(-width // tile_n))
        m = np.clip(height - row * tile_m, 0, tile_m) * (number < self._panels)
        n = np.minimum(width - column * tile_n, tile_n)
        m0, n0, zero = top + row * tile_m, left + column * tile_n, np.zeros_like(positions)
        items = Items(batch=batch, m0=m0, n0=n0, m=m, n=n, k=zero + problem.k, variant=block % self._variants)
        return items.only(m > 0)

    def census(self) -> Counter[Shape]:
        problem = self._problem
        down, across = map(_tile_sizes, (problem.m, problem.n), self._panel, self._tile)
        return Counter(
            {
                Shape(m, n, problem.k): rows * columns * problem.batch
                for m, rows in down.items()
                for n, columns in across.items()
            }
        )


def _tile_sizes(extent: int, panel: int, tile: int) -> Counter[int]:
    sizes: Counter[int] = Counter()
    for size, panels in ((panel, extent // panel), (extent % panel, 1)):
        sizes[tile] += size // tile * panels
        sizes[size % tile] += panels * bool(size % tile)
    return +sizes
