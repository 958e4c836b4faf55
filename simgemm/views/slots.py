"""What each buffer slot of a core is doing over time."""

import heapq
from collections.abc import Iterator
from operator import add, gt
from typing import NamedTuple

import numpy as np

from simgemm.engine.trace import Trace
from simgemm.numerics.formats import Array
from simgemm.operators.operator import AXES
from simgemm.program import Ring
from simgemm.views.lanes import Spans

FILLING, PART_FILLED, FULL, BEING_READ = range(4)
SLOT_STATE_NAMES = ("filling", "part filled", "full", "being read")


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
    rows, rings, numbers, writes = trace.slot_uses_of(np.flatnonzero(trace.core == core))
    parts = _places(trace, rows), rings, numbers
    sizes = [int(part.max(initial=0)) + 1 for part in parts]
    slots = np.ravel_multi_index(parts, sizes)
    for slot in np.unique(slots):
        here, (place, ring, number) = slots == slot, map(int, np.unravel_index(slot, sizes))
        writers, reading = rows[here & writes], rows[here & ~writes]
        # An op that updates a slot in place goes on filling it.
        in_place = np.isin(reading, writers)
        readers, updates = reading[~in_place], reading[in_place]
        yield SlotHistory(trace.rings[ring], place, number, _states(trace, writers, readers, updates))


def contents(trace: Trace, slot: SlotHistory) -> Array:
    """For each span, the part of its tensor that the slot is for: first and last + 1, on each of the axes.

    Several ops may each write a piece of it, as the mmas of two warp groups do.
    """
    writers, which = np.unique(slot.spans.row, return_inverse=True)
    firsts = trace.origins(writers)
    ends = firsts + np.array([each.op.size for each in trace.templates], np.int64)[trace.template[writers]]
    tensor = slot.ring.holds
    room = np.full(len(AXES), np.inf)
    for axis, length, group in zip(tensor.axes, slot.ring.shape, tensor.groups, strict=True):
        if axis in AXES:
            room[AXES.index(axis)] = length * group
    axes = np.isfinite(room)
    if (ends - firsts < room)[:, axes].any():
        order = np.argsort(trace.start[writers], kind="stable")
        boxes = np.hstack((-firsts, ends))[order]
        starts = _fillings(boxes[:, np.tile(axes, 2)].tolist(), trace.tile[writers[order]], room[axes])
        boxes[order] = np.maximum.reduceat(boxes, starts).repeat(np.diff(starts, append=len(boxes)), axis=0)
        firsts, ends = -boxes[:, : len(AXES)], boxes[:, len(AXES) :]
    return np.asarray(np.stack((firsts, ends), axis=1)[which])


def _fillings(boxes: list[list[int]], tiles: Array, room: Array) -> list[int]:
    """The writes that begin anew: a tile's first, and those that do not fit the slot beside the earlier ones.

    A box is its negated firsts and then its ends, so that the larger of each gives a union.
    """
    starts, union, limits = [], boxes[0], room.tolist()
    for at, (box, is_new) in enumerate(zip(boxes, np.diff(tiles, prepend=-1).tolist(), strict=True)):
        union = list(map(max, union, box))
        if is_new or any(map(gt, map(add, union, union[len(limits) :]), limits)):
            starts.append(at)
            union = box
    return starts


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


def _states(trace: Trace, writers: Array, readers: Array, updates: Array) -> Spans:
    writers = writers[np.argsort(trace.start[writers], kind="stable")]
    rows = np.concatenate((writers, readers))
    edges = np.unique(np.concatenate((trace.start[rows], trace.end[rows])))
    since = edges[:-1]

    def starts_of(ops: Array) -> tuple[Array, Array, Array]:
        """At each time: how many of the ops have begun, the last one's start, and the next one's."""
        starts = np.concatenate(([-np.inf], np.sort(trace.start[ops]), [np.inf]))
        begun = starts.searchsorted(since, "right") - 1
        return begun, starts[begun], starts[begun + 1]

    def ended(ops: Array) -> Array:
        return np.asarray(np.sort(trace.end[ops]).searchsorted(since, "right"))

    (writes, last_write, next_write), (reads, last_read, next_read) = starts_of(writers), starts_of(readers)
    *_, next_update = starts_of(updates)
    # It holds data from a write until the last read before the next write.
    holds = (last_write > last_read) | (next_read < next_write)
    # A running sum is kept for its next update, though others have read it meanwhile.
    is_kept = np.isfinite(next_update) & (next_update == next_write)
    awaits_more = holds & (next_write < next_read)
    cases = [writes > ended(writers), reads > ended(readers), awaits_more, holds | (is_kept & (writes > 0))]
    state = np.select(cases, [FILLING, BEING_READ, PART_FILLED, FULL], -1)
    spans = Spans(since, edges[1:], state, np.append(-1, writers)[writes])
    return spans.take(state >= 0)
