"""CUTLASS's stream-K on Hopper: how it shares out the K tiles of the first waves, and its fix-up."""

from collections import Counter
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from simgemm.kernels.nvidia.specialized.orders import ClusterGrid
from simgemm.numerics.formats import Array
from simgemm.program import Agent, Items, Phase, Ring, Semaphore, Shape, Tile, Work
from simgemm.program.script import OPEN
from simgemm.support.integers import ceil_div, pieces

WHOLE, FIRST, MIDDLE, LAST, ONE_STEP = range(5)
"""Which part of its output tile's k a work item has: its variant. A whole k of one step has no loop."""

FEWEST_STEPS = 8
_MOST_GROUPS = 8
_STRIPS, _STRIPS_IN_FLIGHT = 8, 4


class Piece(NamedTuple):
    tile: int
    first: int
    stop: int
    """In K tiles."""


def partition(tiles: int, steps: int, workers: int, tiles_along_raster: int) -> list[list[Piece]]:
    """For each unit, its pieces in the order that it runs them. None if nothing is split."""
    if tiles % workers == 0 or steps <= FEWEST_STEPS:
        return []
    split = tiles - max(tiles // workers - 1, 0) * workers
    units = min(workers, split * steps // FEWEST_STEPS)
    groups = _group_count(split, steps, units, min(_MOST_GROUPS, tiles_along_raster))
    runs: list[list[Piece]] = [[] for _ in range(units)]
    for group in range(groups):
        own = range(group, split, groups)
        share, extra = divmod(len(own) * steps, units // groups)
        cuts = (_moved(unit * share + min(unit, extra), steps) for unit in range(units // groups + 1))
        for unit, (first, stop) in enumerate(pairwise(cuts)):
            for at in reversed(range(first // steps, ceil_div(stop, steps) if stop > first else 0)):
                piece = Piece(own[at], max(first - at * steps, 0), min(stop - at * steps, steps))
                runs[unit * groups + group].append(piece)
    return runs


def _group_count(tiles: int, steps: int, units: int, most: int) -> int:
    usable = [
        count
        for count in range(most, 1, -1)
        if units % count == 0 and tiles // count * steps // (units // count) >= FEWEST_STEPS
    ]
    return next((count for count in usable if tiles % count == 0), usable[0] if usable else 1)


def _moved(cut: int, steps: int) -> int:
    """A cut that would leave a short piece goes to the tile's edge."""
    within = cut % steps
    return (
        cut - within
        if within < FEWEST_STEPS
        else cut - within + steps
        if steps - within < FEWEST_STEPS
        else cut
    )


class StreamGrid(Work):
    """Each cluster's pieces first, then its whole tiles. `piece` numbers each block's pieces in rising k.

    `first_piece` is that of the tile's first, and `middles` counts those between its first and its last.
    """

    open_axes = "k"

    def __init__(self, grid: ClusterGrid, runs: list[list[Piece]], cores: int, step_k: int) -> None:
        self._grid, self._size, self._step_k = grid, grid.cluster_size, step_k
        self.split_tiles = 1 + max(piece.tile for run in runs for piece in run)
        workers = cores // self._size if self.split_tiles * self._size < grid.count else len(runs)
        self.blocks = workers * self._size
        numbers = {
            piece: number for number, piece in enumerate(sorted(piece for run in runs for piece in run))
        }
        counts = Counter(piece.tile for piece in numbers)
        firsts = {piece.tile: number for piece, number in reversed(numbers.items())}
        table = np.zeros((max(map(len, runs)), workers, 6), np.int64)
        for unit, run in enumerate(runs):
            for step, piece in enumerate(run):
                table[step, unit] = (*piece, numbers[piece], firsts[piece.tile], counts[piece.tile] - 2)
        self._pieces = table.reshape(-1, 6)
        self.count = len(self._pieces) * self._size + grid.count - self.split_tiles * self._size

    def locate(self, positions: Array) -> Items:
        turn, rank = np.divmod(positions, self._size)
        is_piece = turn < len(self._pieces)
        tile, first, stop, number, first_piece, middles = self._pieces[np.where(is_piece, turn, 0)].T
        tile = np.where(is_piece, tile, turn - len(self._pieces) + self.split_tiles)
        items = self._grid.locate(tile * self._size + rank)
        k0 = first * self._step_k * is_piece
        k1 = np.where(is_piece, np.minimum(stop * self._step_k, items.k), items.k)
        variant = np.where(k0 > 0, np.where(k1 < items.k, MIDDLE, LAST), np.where(k1 < items.k, FIRST, WHOLE))
        steps = -(-(k1 - k0) // self._step_k)
        cut = items.changed(k0=k0, k=k1 - k0, variant=variant, steps=steps, piece=number * self._size + rank)
        cut = cut.changed(first_piece=first_piece * self._size + rank, middles=middles)
        return cut.changed(first=1 * (positions < self.blocks)).only(items.real & (k1 > k0))

    def census(self) -> Counter[Shape]:
        counts: Counter[Shape] = Counter()
        for shape, tiles in self._grid.census().items():
            counts[shape._replace(k=OPEN)] += tiles
        listed = ((-1, self._grid, self.split_tiles), (1, self, len(self._pieces)))
        for sign, work, clusters in listed:
            items = work.locate(np.arange(clusters * self._size))
            shapes, which = items.take(items.real).shapes(self.open_axes)
            counts.update(dict(zip(shapes, (sign * np.bincount(which)).tolist(), strict=True)))
        return +counts


class FixUp:
    """One consumer group's part in adding a tile's pieces through a workspace."""

    def __init__(self, phase: Phase, acc: Ring, corner: tuple[int, int], in_order: bool) -> None:
        self._in_order = in_order
        program, arch = phase.program, phase.program.arch
        self._acc, self._corner, self._cluster = acc, corner, phase.cluster
        self._load, self._vector, self._store = (
            arch.pipe_for("load"),
            arch.pipe_for("vector"),
            arch.pipe_for("store"),
        )
        self._workspace = program.tensors.get("fix-up") or program.tensor("fix-up", "mn", acc.format.name)
        self._height = ceil_div(acc.shape[0], _STRIPS)
        shape = (self._height, acc.shape[1])
        self._earlier = phase.ring(
            f"earlier pieces for {acc.name}", "fix-up", acc.buffer, shape, _STRIPS_IN_FLIGHT
        )
        # The counter's update goes out to the cache, and so does the poll that sees it.
        latency = 2 * next(
            (level.latency_cycles for level in arch.memory.values() if level.latency_cycles), 0
        )
        self._added = Semaphore(
            f"earlier pieces of {acc.name}", 0, "peer", scope="grid", latency_cycles=latency
        )

    @property
    def register_bytes(self) -> int:
        return self._earlier.slots * self._earlier.slot_bytes

    def issue(self, tile: Tile, agent: Agent) -> None:
        """After the last piece, the accumulator holds the whole sum."""
        piece, (rows, columns) = tile.column("piece"), self._acc.shape
        n = (self._corner[1], columns)
        if self._in_order:
            awaited, done = self._added[piece], self._added[piece + self._cluster]
        else:
            # The first piece's count lets the middle ones start, and the second's counts for the last.
            start = tile.column("first_piece")
            started, done = self._added[start], self._added[start + self._cluster]
            awaited = started if tile.variant == MIDDLE else done
        if tile.variant in (MIDDLE, LAST):
            with tile.loop(1 if self._in_order or tile.variant == MIDDLE else tile.column("middles") + 1):
                self.wait_for_earlier(agent, awaited)
        if tile.variant in (FIRST, MIDDLE):
            m = (self._corner[0], rows)
            agent.store(
                self._store,
                self._acc[0],
                m=m,
                n=n,
                target=self._workspace,
                add=tile.variant == MIDDLE,
                signal=done,
            )
            agent.drain(self._store)
        if tile.variant == FIRST and not self._in_order:
            with tile.loop(tile.column("middles")):
                agent.signal(started)
        if tile.variant == LAST:
            ring = self._earlier
            for number, (top, height) in enumerate(pieces(rows, self._height)):
                m, own = (self._corner[0] + top, height), self._acc[0].at(top, 0)
                agent.load(self._load, ring[number], m=m, n=n, wait=ring.free, signal=ring.full)
                agent.vector(
                    self._vector, "add", [ring[number], own], own, m=m, n=n, wait=ring.full, signal=ring.free
                )
            agent.drain(self._vector)

    def wait_for_earlier(self, agent: Agent, added: Semaphore) -> None:
        agent.wait(added)
