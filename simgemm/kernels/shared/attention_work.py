"""Attention's work table: a tile for each head's block of queries, with the keys that it visits."""

from collections.abc import Callable

import numpy as np

from simgemm.numerics.formats import Array
from simgemm.operators.attention import Attention
from simgemm.program import Items, Work
from simgemm.support.integers import ceil_div


class QueryTiles(Work):
    """Blocks of queries count fastest, then heads. Under a mask tiles differ in n, so it is left open.

    The first `clear_steps` blocks of keys need no mask, and the `masked_steps` after them do.
    """

    open_axes = "n"

    def __init__(
        self, problem: Attention, tile_m: int, tile_n: int, more_columns: Callable[[Items], dict[str, Array]]
    ) -> None:
        self._problem, self._tile_m, self._tile_n, self._more_columns = problem, tile_m, tile_n, more_columns
        self._rows = ceil_div(problem.q_len, tile_m)
        self.count = self._rows * problem.matrices

    def locate(self, positions: Array) -> Items:
        problem, tile_n = self._problem, self._tile_n
        head, row = np.divmod(positions, self._rows)
        m0 = row * self._tile_m
        clear, steps = problem.keys_seen(m0) // tile_n, -(-problem.keys_seen(m0 + self._tile_m - 1) // tile_n)
        items = Items(
            batch=head,
            kv_head=head // (problem.heads // problem.kv_heads),
            m0=m0,
            m=np.minimum(problem.q_len - m0, self._tile_m),
            n=np.minimum(steps * tile_n, problem.kv_len),
            k=np.full_like(head, problem.head_dim),
            v=np.full_like(head, problem.v_dim),
            clear_steps=clear,
            masked_steps=steps - clear,
        )
        return items.changed(**self._more_columns(items))
