"""K is walked in rounds.

A round is the shortest stretch after which the loads of A, B and their scales all start afresh, so that
every whole round issues the same ops. A shuffled walk starts at a later round and wraps.
"""

from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from simgemm.kernels.ascend.cube.tile_table import Variant
from simgemm.numerics.formats import Array
from simgemm.program import Items, Tile
from simgemm.program.index import Position
from simgemm.support.integers import ceil_div

_NO_TAIL, _TAIL_FIRST, _TAIL_BETWEEN, _TAIL_LAST = range(4)


@dataclass(frozen=True)
class Round:
    number: Position
    """Its place in the order of issue."""
    start: Position
    depth: int
    short_by: int
    """The steps of k that the rounds before it lacked."""


class Turn(NamedTuple):
    """A round to multiply, and the one whose loads are issued early beside it."""

    round: Round
    opens: bool
    closes: bool
    ahead: Round | None = None


def fixed_round(k: int, round_k: int, first: int, number: int, counter: Position = 0) -> Round:
    """Of a walk that starts at the round `first`."""
    rounds = ceil_div(k, round_k)
    start = (number + first) % rounds * round_k
    short_by = rounds * round_k - k if number + first >= rounds else 0
    return Round(counter + number, counter * round_k + start, min(round_k, k - start), short_by)


def fixed_turns(tile: Tile, round_k: int, start: int, ahead: int) -> Iterator[Turn]:
    rounds = ceil_div(tile.k, round_k)
    # Between two cuts, every round issues the same ops one round further on.
    wrap = rounds - start
    special = (wrap - 1, wrap) if tile.k % round_k else (wrap,)
    cuts = {0, 1, rounds - ahead, rounds - 1, rounds, *special, *(number - ahead for number in special)}
    for first, stop in pairwise(sorted(cut for cut in cuts if 0 <= cut <= rounds)):
        with tile.loop(stop - first) if stop - first > 1 else nullcontext(0) as counter:
            own, coming = (fixed_round(tile.k, round_k, start, first + by, counter) for by in (0, ahead))
            yield Turn(own, first == 0, stop == rounds, coming if ahead and first + ahead < rounds else None)


def with_counted_rounds(items: Items, round_k: int, k_step: int, shuffles: bool) -> Items:
    """With the columns by which tiles of any depth, and any first round, share a few scripts."""
    rounds = np.maximum(-(-items.k // round_k), 1)
    tail = -(-(items.k % round_k) // k_step) * k_step
    first: Array = items.block % rounds * shuffles
    place = np.where(first == rounds - 1, _TAIL_FIRST, np.where(first == 0, _TAIL_LAST, _TAIL_BETWEEN))
    return items.changed(
        start=first * 0,
        walk=first,
        last_round=(first - 1) % rounds,
        before_wrap=np.maximum(rounds - 1 - first - ((tail > 0) | (first == 0)), 0),
        after_wrap=np.maximum(first - 1, 0),
        tail=tail,
        tail_place=np.where(tail > 0, place, _NO_TAIL),
        single_round=1 * (rounds == 1),
    )


def counted_turns(tile: Tile, round_k: int, variant: Variant, shuffles: bool) -> Iterator[Turn]:
    first, before, after = map(tile.column, ("walk", "before_wrap", "after_wrap"))
    place, short_by = variant.tail_place, round_k - variant.tail

    def depth(at: int) -> int:
        return variant.tail if place == at else round_k

    yield Turn(Round(0, first * round_k, depth(_TAIL_FIRST), 0), True, bool(variant.single_round))
    if variant.single_round:
        return
    if place != _TAIL_FIRST:
        with tile.loop(before) as counter:
            yield Turn(Round(counter + 1, (first + counter + 1) * round_k, round_k, 0), False, False)
    done = before + 1
    if place == _TAIL_BETWEEN:
        yield Turn(Round(done, (first + done) * round_k, variant.tail, 0), False, False)
        done += 1
    short_by *= place in (_TAIL_FIRST, _TAIL_BETWEEN)
    if shuffles and place != _TAIL_LAST:
        with tile.loop(after) as counter:
            yield Turn(Round(done + counter, counter * round_k, round_k, short_by), False, False)
    last = Round(done + after, tile.column("last_round") * round_k, depth(_TAIL_LAST), short_by)
    yield Turn(last, False, True)
