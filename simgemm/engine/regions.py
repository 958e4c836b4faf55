"""The regions of global memory that a phase's tiles ask for, in the order that a cache would see them."""

from typing import NamedTuple

import numpy as np

from simgemm.engine import cache
from simgemm.engine.scripts import Stream
from simgemm.engine.survey import Survey
from simgemm.numerics.formats import Array

_SLICES = 8
"""Tiles whose extents differ keep step only roughly, so their regions are cut up and visited in turn."""
_MIXERS = np.array([0x9E3779B1, 0x85EBCA77, 0xC2B2AE3D])


class Requests(NamedTuple):
    regions: Array
    streams: Array
    sizes: Array
    stored: Array
    """For each stream."""
    rounds_a_wave: int
    asked: Array
    """streams x tiles: the bytes of all a tile's copies, which may cover its region many times."""


def requests_of(survey: Survey, streams: list[Stream]) -> Requests:
    """`streams` are those of the survey's table from 1 on."""
    open_axes, tiles, flat = survey.phase.work.open_axes, len(survey), survey.table.flat
    asked = survey.of_ops(
        (flat.of_ops("stream") == np.arange(1, len(streams) + 1)[:, None]) * flat.inside_bytes
    )
    regions = np.zeros((8, len(streams), tiles), np.int64)
    regions[cache.ROUND], regions[cache.TILE] = survey.schedule.wave, np.arange(tiles)
    sizes: Array = np.empty(asked.shape)
    pitches = np.ones((2, len(streams), 1), np.int64)
    for number, stream in enumerate(streams):
        sizes[number] = _place(survey, stream, regions[:, number], pitches[:, number])
    sizes = np.minimum(sizes, asked)
    stored = np.array([is_stored for _, is_stored in streams], np.int64)
    # Within a round stores come first, so that what another block reads back is there.
    order = np.argsort(-stored, kind="stable")
    table, which = regions[:, order].reshape(8, -1), np.repeat(order, tiles)
    sizes, pitches, slices = sizes[order].ravel(), pitches[:, which, 0], 1
    if open_axes:
        walked = np.array([_walked_side(stream, open_axes) for stream in streams])[which]
        table, which, sizes, pitches = _sliced(table, which, sizes, pitches, walked)
        slices = _SLICES
    cells = (table[cache.MATRIX], table[cache.TOP] // pitches[0], table[cache.LEFT] // pitches[1])
    table[cache.CELL] = (_MIXERS @ np.array(cells)) >> 8
    kept = np.flatnonzero(sizes)
    kept = kept[np.argsort(table[cache.ROUND, kept], kind="stable")]
    return Requests(np.ascontiguousarray(table[:, kept]), which[kept], sizes[kept], stored, slices, asked)


def _place(survey: Survey, stream: Stream, region: Array, pitches: Array) -> Array:
    """Fill in each tile's region of one tensor and the widest extents, and return the regions' bytes."""
    (tensor, is_stored), columns = stream, survey.schedule.items.columns
    tensors = list(survey.phase.program.tensors)
    number = tensors.index(tensor.name) if tensor.name in tensors else len(tensors)
    # A load may visit every plane. A block's own workspace is one region.
    planes = 1 if is_stored and not tensor.per_block else tensor.planes
    matrix = survey.schedule.lane if tensor.per_block else columns[tensor.chosen_by]
    if tensor.planes > planes:
        matrix = matrix * tensor.planes + columns["plane"] % tensor.planes
    elif tensor.planes > 1:
        matrix = matrix * tensor.planes
    region[cache.MATRIX] = matrix * (len(tensors) + 1) + number
    size = np.full(len(matrix), tensor.format.bytes * planes)
    for side, (axis, group) in enumerate(zip(tensor.axes, tensor.groups, strict=True)):
        first, stop = region[cache.TOP + 2 * side], region[cache.BOTTOM + 2 * side]
        if axis == "1" or tensor.per_block:
            stop[:] = tensor.shape[side]
        else:
            first[:] = columns[f"{axis}0"]
            stop[:] = first + columns[axis]
            if group > 1:
                first //= group
                stop[:] = -(-stop // group)
        size *= (extent := stop - first)
        pitches[side] = max(extent.max(), 1)
    return size


def _walked_side(stream: Stream, open_axes: str) -> int:
    tensor, _ = stream
    return next((side for side in (1, 0) if tensor.axes[side] in open_axes and not tensor.per_block), -1)


def _sliced(regions: Array, streams: Array, sizes: Array, pitches: Array, side: Array) -> tuple[Array, ...]:
    """Cut regions along their open axis, on a grid that is the same for all of them."""
    every, cut = np.arange(len(sizes)), side >= 0
    side = np.maximum(side, 0)
    pitch = -(-pitches[side, every] // _SLICES)
    first, stop = (regions[row + 2 * side, every] for row in (cache.TOP, cache.BOTTOM))
    first_cell = (first + pitch // 2) // pitch
    cells = np.where(cut, np.clip((stop + pitch // 2) // pitch - first_cell, 1, _SLICES), 1)
    source = np.repeat(every, cells)
    step = np.arange(len(source)) - (np.cumsum(cells) - cells)[source]
    parts, pitches = regions[:, source], pitches[:, source]
    parts[cache.ROUND] = parts[cache.ROUND] * _SLICES + step
    rows = np.flatnonzero(cut[source])
    own, start = source[rows], (first_cell[source] + step) * pitch[source]
    parts[cache.TOP + 2 * side[own], rows] = start[rows]
    parts[cache.BOTTOM + 2 * side[own], rows] = start[rows] + pitch[own]
    pitches[side[own], rows] = pitch[own]
    return parts, streams[source], (sizes / cells)[source], pitches
