"""The regions of global memory that a phase's tiles ask for, in the order that a cache would see them."""

from typing import Any, NamedTuple

import numpy as np

from simgemm.engine import cache
from simgemm.engine.scripts import Stream
from simgemm.engine.survey import Survey
from simgemm.numerics.formats import Array

_SLICES = 8
"""Tiles whose extents differ keep step only roughly, so their regions are cut up and visited in turn."""
_MIXERS = (0x9E3779B1, 0x85EBCA77, 0xC2B2AE3D)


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
    stored = [is_stored for _, is_stored in streams]
    # Within a round stores come first, so that what another block reads back is there.
    order = sorted(range(len(streams)), key=lambda number: not stored[number])
    # For each stream, what a step to the next slice adds to each row; for each region, its slices.
    strides, slices = np.zeros((8, len(streams)), np.int64), np.ones(asked.shape, np.int64)
    for place, number in enumerate(order):
        region = regions[:, place]
        sizes[place], pitches = _place(survey, streams[number], region)
        if (side := _walked_side(streams[number], open_axes)) is not None:
            slices[place], pitches[side] = _first_slice(region, side, pitches[side])
            strides[[cache.TOP + 2 * side, cache.BOTTOM + 2 * side], place] = pitches[side]
            strides[cache.CELL, place] = _MIXERS[1 + side]
        region[cache.CELL] = (
            region[cache.MATRIX] * _MIXERS[0]
            + region[cache.TOP] // pitches[0] * _MIXERS[1]
            + region[cache.LEFT] // pitches[1] * _MIXERS[2]
        )
    sizes, rounds_a_wave = np.minimum(sizes, asked[order]) / slices, _SLICES if open_axes else 1
    # By wave and slice, then by stream and tile. numpy sorts narrow numbers in linear time.
    step, source = np.nonzero(np.arange(rounds_a_wave)[:, None] < (slices * (sizes > 0)).ravel())
    rounds = regions[cache.ROUND].ravel()[source] * rounds_a_wave + step
    by_round = rounds.astype(np.min_scalar_type(survey.schedule.wave[-1] * _SLICES + _SLICES)).argsort(
        kind="stable"
    )
    source, step = source[by_round], step[by_round]
    table, place = regions.reshape(8, -1).take(source, axis=1), source // tiles
    for row in np.flatnonzero(strides.any(axis=1)):
        table[row] += strides[row][place] * step
    table[cache.ROUND] = rounds[by_round]
    table[cache.CELL] >>= 8
    return Requests(
        table, np.array(order)[place], sizes.ravel()[source], np.array(stored, np.int64), rounds_a_wave, asked
    )


def _place(survey: Survey, stream: Stream, region: Array) -> tuple[Array, list[int]]:
    """Fill in each tile's region of one tensor. Returns the regions' bytes, and their widest extents."""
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
    size: Any = tensor.format.bytes * planes
    pitches = []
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
        size = size * (extent := stop - first)
        pitches.append(max(int(extent.max()), 1))
    return size, pitches


def _walked_side(stream: Stream, open_axes: str) -> int | None:
    tensor, _ = stream
    return next((side for side in (1, 0) if tensor.axes[side] in open_axes and not tensor.per_block), None)


def _first_slice(region: Array, side: int, widest: int) -> tuple[Array, int]:
    """Cut regions down to their first slice, on one grid for all. Returns their slices, and its pitch."""
    first, stop = region[cache.TOP + 2 * side], region[cache.BOTTOM + 2 * side]
    pitch = -(-widest // _SLICES)
    first_cell = (first + pitch // 2) // pitch
    slices = np.minimum(np.maximum((stop + pitch // 2) // pitch - first_cell, 1), _SLICES)
    first[:] = first_cell * pitch
    stop[:] = first + pitch
    return slices, pitch
