"""What each buffer slot of a core is doing over time."""

import heapq
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from simgemm.engine.trace import Trace
from simgemm.numerics.formats import Array
from simgemm.program import Ring
from simgemm.views.lanes import Spans

FILLING, FULL, BEING_READ = range(3)
SLOT_STATE_NAMES = ("filling", "full", "being read")


class SlotHistory(NamedTuple):
    ring: Ring
    place: int
    """Which of the blocks that share the core at one time owns it."""
    number: int
    spans: Spans
    """Between them the slot is free. `row` is the op that last began to write it."""

    @property
    def name(self) -> str:
        return f"{self.ring.name} [{self.number}]"


def slot_histories(trace: Trace, core: int) -> Iterator[SlotHistory]:
    """Every slot that the core used, by place, ring and number."""
    uses = trace.slot_uses
    own = np.flatnonzero(trace.core[uses.op] == core)
    rows, writes = uses.op[own], uses.writes[own]
    slots, which = np.unique(
        np.column_stack((_places(trace, rows), uses.ring[own], uses.slot[own])), axis=0, return_inverse=True
    )
    for index, (place, ring, number) in enumerate(slots.tolist()):
        here = which.ravel() == index
        writers = rows[here & writes]
        # An op that updates a slot in place goes on filling it.
        readers = np.setdiff1d(rows[here & ~writes], writers)
        yield SlotHistory(trace.rings[ring], place, number, _states(trace, writers, readers))


def _places(trace: Trace, rows: Array) -> Array:
    """For each of a core's ops, the place of its block: the lowest that was free when the block began."""
    _, block = np.unique(trace.tiles.block[trace.tile[rows]], return_inverse=True)
    count = int(block.max(initial=-1)) + 1
    since, until, phase = np.full(count, np.inf), np.zeros(count), np.zeros(count, int)
    np.minimum.at(since, block, trace.start[rows])
    np.maximum.at(until, block, trace.end[rows])
    phase[block] = trace.tiles.phase[trace.tile[rows]]
    places = np.zeros(count, int)
    for number in np.unique(phase):
        free_from = [(0.0, place) for place in range(trace.program.phases[number].resident)]
        for each in sorted(np.flatnonzero(phase == number), key=since.__getitem__):
            places[each] = free_from[0][1]
            heapq.heapreplace(free_from, (until[each], free_from[0][1]))
    return np.asarray(places[block])


def _states(trace: Trace, writers: Array, readers: Array) -> Spans:
    writers = writers[np.argsort(trace.start[writers], kind="stable")]
    rows = np.concatenate((writers, readers))
    edges = np.unique(np.concatenate((trace.start[rows], trace.end[rows])))
    since = edges[:-1]

    def begun(ops: Array) -> Array:
        return np.searchsorted(np.sort(trace.start[ops]), since, "right")

    def active(ops: Array) -> Array:
        return begun(ops) > np.searchsorted(np.sort(trace.end[ops]), since, "right")

    def next_start(ops: Array) -> Array:
        return np.append(np.sort(trace.start[ops]), np.inf)[begun(ops)]

    def last_start(ops: Array) -> Array:
        return np.append(-np.inf, np.sort(trace.start[ops]))[begun(ops)]

    # It holds data from a write until the last read before the next write.
    holds = (last_start(writers) > last_start(readers)) | (next_start(readers) < next_start(writers))
    state = np.select([active(writers), active(readers), holds], [FILLING, BEING_READ, FULL], -1)
    spans = Spans(since, edges[1:], state, np.append(-1, writers)[begun(writers)])
    return spans.take(state >= 0)
