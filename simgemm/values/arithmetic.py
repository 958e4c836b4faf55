"""What each op does to the numbers in its block's slots, and in global memory."""

from collections import defaultdict

import numpy as np

from simgemm.numerics.formats import Array, Format
from simgemm.numerics.layout import layout_name, matrix_layout
from simgemm.numerics.mx import per_element
from simgemm.numerics.rounding import round_to
from simgemm.numerics.rule import Factor
from simgemm.numerics.units import accumulate, unit_named
from simgemm.operators.operator import AXES
from simgemm.program import AnyPhase, AnyProgram, Function, Ring
from simgemm.program.functions import Site
from simgemm.program.index import evaluate
from simgemm.support.errors import SimgemmError
from simgemm.values.issued import Issued, Window
from simgemm.values.storage import GlobalMemory, Packed, unwritten

_macs_so_far = 0
"""In this process. While they are few, the rules' definitions spare it the wait for the compiler."""


class Arithmetic:
    def __init__(self, program: AnyProgram, phase: AnyPhase, memory: GlobalMemory) -> None:
        global _macs_so_far
        _macs_so_far += sum(op.macs * runs for op, runs in phase.op_runs.items() if op.kind == "mma")
        self._program, self._memory = program, memory
        self._slots: defaultdict[int, dict[tuple[Ring, int], Packed]] = defaultdict(dict)

    def forget(self, block: int) -> None:
        self._slots.pop(block, None)

    def execute(self, issued: Issued, raced: bool) -> None:
        op = issued.op
        if raced:
            self._spoil(issued)
        elif op.kind == "store":
            self._store(issued)
        elif op.kind == "load":
            self._load(issued)
        elif op.kind == "mma":
            self._multiply(issued)
        elif op.function:
            self._apply(op.function, issued)
        else:
            (source,), (target,) = issued.reads, issued.writes
            self._write(target, self._read(source), source.ring.format)

    def _spoil(self, issued: Issued) -> None:
        """What a racing op gives is undefined, so it must not come out right by the luck of this order."""
        for target in issued.writes:
            self._write(target, unwritten((), target.ring.format.carrier), target.ring.format)
        for tensor, matrix, plane, patch, _ in () if issued.writes else issued.areas:
            self._memory.matrix(tensor, matrix, plane).write(*patch, unwritten((), tensor.format.carrier))

    def _site(self, issued: Issued) -> Site:
        corner = {axis: issued.tile[f"{axis}0"] + issued.offset(axis) for axis in AXES}
        arithmetic = self._program.arch.pipe(issued.op.pipe).arithmetic
        return Site(self._program.problem, corner, issued.tile, arithmetic.strip().lower())

    def _apply(self, function: Function, issued: Issued) -> None:
        (target,), site = issued.writes, self._site(issued)
        room = (target.rows.stop - target.rows.start, target.columns.stop - target.columns.start)
        try:
            result = np.broadcast_to(function.apply(site, *map(self._read, issued.reads)), room)
        except (ValueError, TypeError, AttributeError) as error:
            raise SimgemmError(
                f"{issued.described(False)} cannot be worked out on its slots: {error}"
            ) from None
        self._write(target, result)

    def _multiply(self, issued: Issued) -> None:
        op, (target,) = issued.op, issued.writes
        a, b = (Factor(self._read(window), window.ring.format) for window in issued.reads[:2])
        summed = op.product_axes[2]
        if op.reads[0].axes[0] == summed:
            a = a._replace(values=a.values.T)
        if op.reads[1].axes[1] == summed:
            b = b._replace(values=b.values.T)
        others = list(issued.reads[2:])
        if op.start != "keep":
            self._write(target, self._read(others.pop()) if op.start == "bias" else np.zeros(1))
        if others:
            block, depth = others[0].ring.holds.groups[1], a.values.shape[1]
            a = a._replace(scales=per_element(self._read(others[0]), block, depth, 1))
            b = b._replace(scales=per_element(self._read(others[1]), block, depth, 0))
        unit = unit_named(self._program.arch.pipe(op.pipe).arithmetic)
        acc = self._read(target)
        rule = unit.rule_for(a.format.name, target.ring.format.name)
        instruction_k = op.instruction[2] if op.instruction else None
        accumulate(rule, acc, a, b, instruction_k, compiled=_macs_so_far > rule.few_macs(a.format))
        self._write(target, acc, target.ring.format)

    def _load(self, issued: Issued) -> None:
        op, target = issued.op, issued.writes[0]
        assert op.tensor is not None and op.writes is not None
        # Of a multicast, this block fetches only some rows.
        skipped = target.rows.start - evaluate(op.writes.row, issued.counters, issued.visit.columns)
        shape = (skipped + target.rows.stop - target.rows.start, target.columns.stop - target.columns.start)
        parts = [self._memory.matrix(*area[:3]).read(*area.patch) for area in issued.areas]
        if len(parts) == 1 and parts[0].shape == shape:
            block = parts[0]
        else:
            block = np.zeros(np.maximum(shape, op.tensor.extent(op.size)), op.tensor.format.carrier)
            for area, part in zip(issued.areas, parts, strict=True):
                block[area.in_box] = part
        for window in issued.writes:
            self._write(window, block[skipped : shape[0], : shape[1]], op.tensor.format)

    def _store(self, issued: Issued) -> None:
        (source,) = issued.reads
        for tensor, matrix, plane, patch, in_box in issued.areas:
            block, target = self._read(source)[in_box], self._memory.matrix(tensor, matrix, plane)
            if issued.op.function:
                block = issued.op.function.apply(self._site(issued), block)
            if source.ring.format is not tensor.format:
                block = round_to(block, tensor.format)
            target.write(
                *patch, round_to(target.read(*patch) + block, tensor.format) if issued.op.adds else block
            )

    def _read(self, window: Window) -> Array:
        return self._slot(window).read(window.rows, window.columns)

    def _write(self, window: Window, block: Array, source: Format | None = None) -> None:
        """Values that are not known to be of the ring's format are rounded to it."""
        held = window.ring.format
        self._slot(window).write(
            window.rows, window.columns, block if source is held else round_to(block, held)
        )

    def _slot(self, window: Window) -> Packed:
        ring, slots = window.ring, self._slots[window.block]
        if (ring, window.slot) not in slots:
            layout = matrix_layout(layout_name(ring.layout), *ring.shape, ring.format.bits)
            slots[ring, window.slot] = Packed(layout, unwritten((layout.span,), ring.format.carrier))
        return slots[ring, window.slot]
