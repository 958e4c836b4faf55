"""What each op does to the numbers in one block's slots, and in global memory."""

import numpy as np

from simgemm.numerics.formats import Array, Format
from simgemm.numerics.layout import Layout, layout_name, matrix_layout
from simgemm.numerics.mx import per_element
from simgemm.numerics.rounding import round_to
from simgemm.numerics.rule import Factor
from simgemm.numerics.units import accumulate, unit_named
from simgemm.program import Items, Program, Ring, Tensor
from simgemm.program.index import evaluate
from simgemm.program.ops import AXES
from simgemm.support.errors import SimgemmError, unknown
from simgemm.support.integers import ceil_div
from simgemm.values.functions import FUNCTIONS
from simgemm.values.ordering import Issued, Window
from simgemm.values.storage import GlobalMemory, Packed, unwritten

_Block = tuple[slice, slice]


class BlockValues:
    def __init__(self, program: Program, memory: GlobalMemory, items: Items) -> None:
        self._program, self._memory, self._items = program, memory, items
        self._slots: dict[tuple[Ring, int], Packed] = {}
        self._matrices: dict[tuple[Tensor, int, int], Packed] = {}

    def execute(self, issued: Issued) -> None:
        op = issued.op
        for window in (*issued.reads, *filter(None, [issued.writes])):
            _check_inside(window, issued)
        if issued.writes is None:
            self._store(issued)
        elif op.kind == "load":
            self._load(issued, issued.writes)
        elif op.kind == "mma":
            self._multiply(issued, issued.writes)
        elif op.kind == "move":
            source = issued.reads[0]
            self._write(issued.writes, self._read(source), source.ring.format)
        elif op.function in FUNCTIONS:
            reads = map(self._read, issued.reads)
            self._write(issued.writes, FUNCTIONS[op.function](self._program.problem, *reads))
        else:
            raise unknown("vector function", op.function, FUNCTIONS)
        if issued.raced:
            self._spoil(issued)

    def _spoil(self, issued: Issued) -> None:
        """What a racing op gives is undefined, so it must not come out right by the luck of this order."""
        if target := issued.writes:
            self._write(target, unwritten((), target.ring.format.carrier), target.ring.format)
        else:
            tensor, matrix, in_tensor, _ = self._place(issued)
            matrix.write(*in_tensor, unwritten((), tensor.format.carrier))

    def _multiply(self, issued: Issued, target: Window) -> None:
        op = issued.op
        a, b = (Factor(self._read(window), window.ring.format) for window in issued.reads[:2])
        others = list(issued.reads[2:])
        if op.function:
            self._write(target, self._read(others.pop()) if op.function == "bias" else np.zeros(1))
        if others:
            block, k = others[0].ring.holds.groups[1], op.size[2]
            a = a._replace(scales=per_element(self._read(others[0]), block, k, 1))
            b = b._replace(scales=per_element(self._read(others[1]), block, k, 0))
        unit = unit_named(self._program.arch.pipe(op.pipe).arithmetic)
        acc = self._read(target)
        rule = unit.rule_for(a.format.name, target.ring.format.name)
        accumulate(rule, acc, a, b, op.instruction[2] if op.instruction else None)
        self._write(target, acc, target.ring.format)

    def _load(self, issued: Issued, target: Window) -> None:
        tensor, matrix, in_tensor, in_window = self._place(issued)
        ring, _, *window = target
        if "k" in tensor.axes and self._ends_k(issued):
            # A unit may take more of k than the short last load brings, and finds zeros there.
            along = tensor.axes.index("k")
            window[along] = slice(window[along].start, ring.shape[along])
        block = matrix.read(*in_tensor)
        shape = tuple(part.stop - part.start for part in window)
        if block.shape != shape:
            padded = np.zeros(shape, block.dtype)
            padded[in_window] = block
            block = padded
        self._write(Window(ring, target.slot, *window), block, tensor.format)

    def _store(self, issued: Issued) -> None:
        tensor, matrix, in_tensor, in_window = self._place(issued)
        source = issued.reads[0]
        block = self._read(source)[in_window]
        matrix.write(
            *in_tensor, block if source.ring.format is tensor.format else round_to(block, tensor.format)
        )

    def _ends_k(self, issued: Issued) -> bool:
        op = issued.op
        end = evaluate(op.origin[2], issued.counters) + op.size[2]
        return bool(end >= self._items.k[issued.tile + op.for_next_tile])

    def _place(self, issued: Issued) -> tuple[Tensor, Packed, _Block, _Block]:
        """The part of a transfer that lies within its tile: where it is in the tensor, and in the window."""
        op, items = issued.op, self._items
        assert op.tensor is not None
        tensor, tile = op.tensor, issued.tile + op.for_next_tile
        in_tensor, in_window = [], []
        for axis, group in zip(tensor.axes, tensor.groups, strict=True):
            start, first, stop = 0, 0, 1
            if axis != "1":
                corner, extent = int(getattr(items, f"{axis}0")[tile]), int(getattr(items, axis)[tile])
                size = op.size[AXES.index(axis)]
                start = corner + evaluate(op.origin[AXES.index(axis)], issued.counters)
                first, stop = max(start, corner), min(start + size, corner + extent)
                if stop <= first:
                    start = first = stop = 0
                start, first = start // group, first // group
                stop = min(ceil_div(stop, group), start + ceil_div(size, group))
            in_tensor.append(slice(first, stop))
            in_window.append(slice(first - start, stop - start))
        plane = items.plane[tile] if op.plane is None else evaluate(op.plane, issued.counters)
        key = (tensor, int(items.batch[tile]), int(plane))
        if key not in self._matrices:
            self._matrices[key] = self._memory.matrix(*key)
        return tensor, self._matrices[key], (in_tensor[0], in_tensor[1]), (in_window[0], in_window[1])

    def _read(self, window: Window) -> Array:
        return self._slot(window).read(window.rows, window.columns)

    def _write(self, window: Window, block: Array, source: Format | None = None) -> None:
        """Values that are not known to be of the ring's format are rounded to it."""
        held = window.ring.format
        self._slot(window).write(
            window.rows, window.columns, block if source is held else round_to(block, held)
        )

    def _slot(self, window: Window) -> Packed:
        ring = window.ring
        if (ring, window.slot) not in self._slots:
            layout: Layout | str = ring.layout
            if isinstance(layout, str):
                layout = matrix_layout(layout_name(layout), *ring.shape, ring.format.bits)
            self._slots[ring, window.slot] = Packed(layout, unwritten((layout.span,), ring.format.carrier))
        return self._slots[ring, window.slot]


def _check_inside(window: Window, issued: Issued) -> None:
    ring, _, rows, columns = window
    if min(rows.start, columns.start) < 0 or rows.stop > ring.shape[0] or columns.stop > ring.shape[1]:
        raise SimgemmError(
            f"{issued} touches rows {rows.start}:{rows.stop} and columns {columns.start}:{columns.stop} "
            f"of {ring.name!r}, whose slots are {ring.shape[0]} x {ring.shape[1]}."
        )
