"""Attention's work table: a tile for each head's block of queries, with the keys that it visits."""

from collections.abc import Callable, Mapping

import numpy as np

from simgemm.numerics.formats import Array
from simgemm.operators.attention import Attention
from simgemm.program import Items, Program, Work
from simgemm.support.errors import SimgemmError
from simgemm.support.integers import ceil_div

_MOST_SCRIPTS = 3
_ROWS_FOR_ONE_SCRIPT = 4
"""Among so many tiles, the short last one's query and output are priced as a whole one's."""


class QueryTiles(Work):
    """Tiles of `tile_m` rows, each over the steps of `tile_n` keys that its mask does not wholly hide.

    With `packed` heads, row r of a tile's matrix is token r // packed. Beside the usual columns, a tile has:
    - `sequence`, `q_len`, `kv_len` and `packed`; `batch` and `kv_head` choose the matrices;
    - `n0` and `n`, its keys, in `steps` steps: `early_steps` that a window cuts, `clear_steps` that need no
      mask, and `masked_steps` that the diagonal or the sequence's end cuts;
    - `plane`, its part of split keys.
    """

    def __init__(
        self,
        program: Program[Attention],
        tile_m: int,
        tile_n: int,
        *,
        packed: int = 1,
        splits: int = 1,
        order: str = "qshb",
        least_steps: int = 0,
        tile_v: int | None = None,
        columns: Callable[[Items], Mapping[str, Array]] = lambda items: {},
    ) -> None:
        """`order` names what counts fastest first, of query tiles, splits, heads and the batch.

        A "Q" takes the query tiles from the last. Tiles past a sequence's end are gaps. With `tile_v`,
        neighbouring tiles divide the output's columns.
        """
        self.problem = problem = program.problem
        if problem.group % packed:
            raise SimgemmError(f"{packed} heads cannot be packed: {problem.group} share each head of keys.")
        for name in ("query", "output") if packed > program.output.interleaved else ():
            program.interleave(name, packed)
        self.tile_m, self.tile_n, self.packed, self.splits = tile_m, tile_n, packed, splits
        self._order, self._least_steps, self._more_columns = order, least_steps, columns
        self.rows, self.heads = ceil_div(problem.q_len * packed, tile_m), problem.heads // packed
        self._tile_v = min(tile_v or problem.v_dim, problem.v_dim)
        self._across = ceil_div(problem.v_dim, self._tile_v)
        self.count = self.rows * splits * self.heads * problem.batch * self._across
        self._queries, self._keys = problem.lengths
        heights = np.unique(self._queries * packed % tile_m) if problem.q_lens else ()
        self.open_axes = "mn" if len(heights) >= _MOST_SCRIPTS else "n"

    def locate(self, positions: Array) -> Items:
        positions, across = np.divmod(positions, self._across)
        items = self._locate(positions)
        if self._across == 1:
            return items
        v0 = across * self._tile_v
        items = items.changed(v0=v0, v=np.minimum(self.problem.v_dim - v0, self._tile_v))
        return items.changed(**self._more_columns(items))

    def _locate(self, positions: Array) -> Items:
        sizes, at = {"q": self.rows, "s": self.splits, "h": self.heads, "b": self.problem.batch}, {}
        for axis in self._order.lower():
            positions, at[axis] = np.divmod(positions, sizes[axis])
        row = self.rows - 1 - at["q"] if "Q" in self._order else at["q"]
        if self.splits == 1:
            return self.at(at["b"], at["h"], row)
        # Each part has the same share of the steps that any query of the sequence sees.
        queries, keys = self._queries[at["b"]], self._keys[at["b"]]
        first = self.problem.keys_seen(queries * 0, queries, keys)[0] // self.tile_n
        share = -((first + keys // -self.tile_n) // self.splits)
        first = first + at["s"] * share
        return self.at(at["b"], at["h"], row, (first, first + share), at["s"])

    def at(
        self,
        sequence: Array,
        head: Array,
        row: Array,
        within: tuple[Array, Array] | None = None,
        plane: Array | None = None,
    ) -> Items:
        """The tiles at these places, each kept `within` a first step and the one past the last."""
        problem, tile_n, packed = self.problem, self.tile_n, self.packed
        queries, keys, m0 = self._queries[sequence], self._keys[sequence], row * self.tile_m
        m = np.minimum(queries * packed - m0, self.tile_m)
        top_first, top_stop = problem.keys_seen(m0 // packed, queries, keys)
        bottom_first, bottom_stop = problem.keys_seen((m0 + m - 1) // packed, queries, keys)
        first, stop = top_first // tile_n, -(-bottom_stop // tile_n)
        if within:
            first, stop = np.maximum(first, within[0]), np.minimum(stop, within[1])
        steps = np.maximum(stop - first, self._least_steps)
        n = np.maximum(np.minimum(stop * tile_n, keys) - first * tile_n, 0)
        early = np.minimum(np.maximum(-(-bottom_first // tile_n) - first, 0), steps)
        clear = np.maximum(np.minimum(top_stop // tile_n, stop) - first - early, 0)
        ones, matrix = np.ones_like(m), sequence * self.heads + head
        items = Items(
            batch=matrix,
            kv_head=matrix // (problem.group // packed),
            sequence=sequence,
            q_len=queries,
            kv_len=keys,
            packed=ones * packed,
            m0=m0,
            m=m,
            n0=first * tile_n,
            n=n,
            k=ones * problem.head_dim,
            v=ones * problem.v_dim,
            plane=ones * 0 if plane is None else plane,
            steps=steps,
            early_steps=early,
            clear_steps=clear,
            masked_steps=steps - early - clear,
        )
        if self.rows >= _ROWS_FOR_ONE_SCRIPT:
            items = items.changed(script_m=ones * self.tile_m)
        items = items.changed(**self._more_columns(items))
        return items.only(m > 0) if problem.q_lens else items


PARTS = ("early", "clear", "masked")


def steps_between(items: Items, from_start: int, from_end: int) -> dict[str, Array]:
    """Columns `inner_early` and so on: each part's steps, less those issued outside the loops."""
    columns, start = {}, items.steps * 0
    for part in PARTS:
        stop = start + items.columns[f"{part}_steps"]
        columns[f"inner_{part}"] = np.maximum(
            np.minimum(stop, items.steps - from_end) - np.maximum(start, from_start), 0
        )
        start = stop
    return columns


def parts_after_last(problem: Attention) -> tuple[str, ...]:
    """Those that may follow a tile's last step, where keys descend. With no diagonal, only that is masked."""
    return parts_of(problem)[::-1] if problem.causal else ("clear",)


def parts_of(problem: Attention) -> tuple[str, ...]:
    """Those that some tile may have, in the order of the keys."""
    return PARTS if problem.window else PARTS[1:]
