"""An op with its tile's columns and its loop counters put in: which slots and which memory it touches."""

from collections.abc import Iterator
from typing import NamedTuple

from simgemm.operators.operator import AXES
from simgemm.program import Gather, Op, Ring, Script, Slot, Tensor
from simgemm.program.index import Columns, evaluate
from simgemm.support.errors import SimgemmError
from simgemm.support.integers import ceil_div

Patch = tuple[slice, slice]


class Visit(NamedTuple):
    """One tile, as its block runs it."""

    block: int
    number: int
    """Among its block's tiles."""
    script: Script
    columns: Columns
    next_columns: Columns
    turned: dict[Ring, int]
    """How far the block's earlier tiles turned each ring."""


class Window(NamedTuple):
    """The part of a slot that an op touches."""

    block: int
    ring: Ring
    slot: int
    rows: slice
    columns: slice


class Area(NamedTuple):
    """The part of global memory that an op touches."""

    tensor: Tensor
    matrix: int
    plane: int
    patch: Patch
    in_box: Patch
    """Where that lies in the op's box."""


class Issued(NamedTuple):
    op: Op
    visit: Visit
    counters: tuple[int, ...]
    reads: tuple[Window, ...]
    writes: tuple[Window, ...]
    """A multicast load writes its part of the slot in each of several blocks."""
    areas: tuple[Area, ...]

    def offset(self, axis: str) -> int:
        """Where its box starts in its tile."""
        return int(evaluate(self.op.origin[AXES.index(axis)], self.counters, self.visit.columns))

    @property
    def tile(self) -> Columns:
        """The tile whose data it works on."""
        return self.visit.next_columns if self.op.for_next_tile else self.visit.columns

    def described(self, names_block: bool) -> str:
        block = f"block {self.visit.block}" if names_block else "its block"
        axis = next((axis for axis in "knmv" if self.offset(axis)), "k")
        place = f"tile {self.visit.number} of {block}, {axis} = {self.offset(axis)}"
        return f"{self.op.label!r} on {self.op.pipe} ({place})"


def issue(op: Op, visit: Visit, counters: tuple[int, ...], cluster: list[Visit]) -> Issued:
    """`cluster` has the tiles that its block's cluster runs side by side."""
    columns = visit.columns

    def window(slot: Slot) -> Window:
        ring, (rows, width) = slot.ring, slot.extent(op.size)
        row, column = evaluate(slot.row, counters, columns), evaluate(slot.column, counters, columns)
        number = (visit.turned.get(ring, 0) + evaluate(slot.use, counters, columns)) % ring.slots
        return Window(visit.block, ring, number, slice(row, row + rows), slice(column, column + width))

    issued = Issued(
        op, visit, counters, tuple(map(window, op.reads)), (window(op.writes),) if op.writes else (), ()
    )
    for each in (*issued.reads, *issued.writes):
        _check_inside(each, issued)
    if op.region is None:
        return issued
    return issued._replace(areas=tuple(_areas(issued)), writes=_filled(issued, cluster) if op.writes else ())


def _check_inside(window: Window, issued: Issued) -> None:
    _, ring, _, rows, columns = window
    if min(rows.start, columns.start) < 0 or rows.stop > ring.shape[0] or columns.stop > ring.shape[1]:
        raise SimgemmError(
            f"{issued.described(False)} touches rows {rows.start}:{rows.stop} and columns "
            f"{columns.start}:{columns.stop} of {ring.name!r}, whose slots are "
            f"{ring.shape[0]} x {ring.shape[1]}."
        )


def _filled(issued: Issued, cluster: list[Visit]) -> tuple[Window, ...]:
    """What a load writes."""
    op, (window,) = issued.op, issued.writes
    assert op.tensor is not None
    axes = op.tensor.axes
    if "k" in axes and issued.offset("k") + op.size[AXES.index("k")] >= issued.tile["k"]:
        # A unit may take more of k than the short last load brings, and finds zeros there.
        spans = [window.rows, window.columns]
        spans[axes.index("k")] = slice(spans[axes.index("k")].start, window.ring.shape[axes.index("k")])
        window = window._replace(rows=spans[0], columns=spans[1])
    if op.multicast == 1:
        return (window,)
    corner = [op.tensor.chosen_by, *(f"{axis}0" for axis in axes if axis != "1")]
    peers = [
        each.block
        for each in cluster
        if all(each.columns[name] == issued.visit.columns[name] for name in corner)
    ]
    if len(peers) != op.multicast:
        raise SimgemmError(
            f"{issued.described(True)} has multicast={op.multicast}, but the blocks of its cluster that work "
            f"on that part of {op.tensor.name} number {len(peers)}."
        )
    height = ceil_div(window.rows.stop - window.rows.start, len(peers))
    top = min(window.rows.start + height * peers.index(window.block), window.rows.stop)
    return tuple(
        window._replace(block=peer, rows=slice(top, min(top + height, window.rows.stop))) for peer in peers
    )


def _areas(issued: Issued) -> Iterator[Area]:
    """The part of a copy that lies within its tile."""
    assert issued.op.region is not None
    (tensor, _, size, plane, gather), tile = issued.op.region, issued.tile
    patch, in_box = [], []
    for axis, group, whole in zip(tensor.axes, tensor.groups, tensor.shape, strict=True):
        start, first, stop = 0, 0, 1
        if axis != "1":
            corner, extent = (0, whole * group) if tensor.per_block else (tile[f"{axis}0"], tile[axis])
            start, length = corner + issued.offset(axis), size[AXES.index(axis)]
            first, stop = max(start, corner), min(start + length, corner + extent)
            if stop <= first:
                return
            start, first = start // group, first // group
            stop = min(ceil_div(stop, group), start + ceil_div(length, group))
        patch.append(slice(first, stop))
        in_box.append(slice(first - start, stop - start))
    plane = tile["plane"] if plane is None else evaluate(plane, issued.counters, issued.visit.columns)
    matrix = issued.visit.block if tensor.per_block else tile[tensor.chosen_by]
    area = Area(tensor, matrix, plane % tensor.planes, (patch[0], patch[1]), (in_box[0], in_box[1]))
    for each in _pages(area, gather, issued) if gather else (area,):
        beyond = any(part.stop > whole for part, whole in zip(each.patch, tensor.shape, strict=True))
        if beyond or not (tensor.per_block or 0 <= each.matrix < tensor.matrices):
            raise SimgemmError(
                f"{issued.described(True)} reaches outside {tensor.name}, which is {tensor.matrices} x "
                f"{tensor.shape[0]} x {tensor.shape[1]}."
            )
        yield each


def _pages(area: Area, gather: Gather, issued: Issued) -> Iterator[Area]:
    rows, height = area.patch[0], gather.page_rows
    if area.matrix >= len(gather.pages) or ceil_div(rows.stop, height) > gather.pages.shape[1]:
        raise SimgemmError(f"{issued.described(True)} reaches past its table of {gather.pages.shape} pages.")
    for page in range(rows.start // height, ceil_div(rows.stop, height)):
        first, stop = max(rows.start, page * height), min(rows.stop, (page + 1) * height)
        matrix, top = divmod(
            int(gather.pages[area.matrix, page]) * height + first % height, area.tensor.shape[0]
        )
        into = area.in_box[0].start + first - rows.start
        yield area._replace(
            matrix=matrix,
            patch=(slice(top, top + stop - first), area.patch[1]),
            in_box=(slice(into, into + stop - first), area.in_box[1]),
        )
