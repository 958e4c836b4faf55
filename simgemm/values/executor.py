"""Moves real numbers through the slots, op by op, and so computes the bits that a schedule gives."""

from collections.abc import Iterator, Mapping

import numpy as np

from simgemm.errors import SimgemmError, unknown
from simgemm.numerics.formats import Array
from simgemm.numerics.units import unit_named
from simgemm.program import Items, Phase, Program, Ring, Tensor
from simgemm.program.index import evaluate
from simgemm.program.ops import AXES, Script
from simgemm.program.tile import Shape
from simgemm.values.functions import FUNCTIONS
from simgemm.values.ordering import BlockWalk, Issued, Race, Window
from simgemm.values.storage import StoredTensor, unwritten


def compute(program: Program, inputs: Mapping[str, Array]) -> tuple[Array, list[Race]]:
    """D as batch x m x n, and the races met. Inputs are carriers, each batch x rows x columns."""
    memory = {tensor: StoredTensor(tensor, program.problem.batch) for tensor in program.tensors.values()}
    for name, matrices in inputs.items():
        memory[program.tensors[name]].fill(matrices)
    races: dict[tuple[Ring, str, str], Race] = {}
    with np.errstate(all="ignore"):
        for phase in program.phases:
            for items, scripts in blocks_of(phase):
                walk = BlockWalk(phase, scripts, _BlockValues(program, memory, items).execute)
                walk.run()
                races = walk.races | races
    output = program.tensors["d"]
    return memory[output].matrices().astype(output.format.storage), list(races.values())


def find_races(program: Program) -> list[Race]:
    """The races in each phase's first block, found without any data."""
    races: list[Race] = []
    for phase in program.phases:
        walk = BlockWalk(phase, next(blocks_of(phase, most_tiles=3))[1], lambda issued: None)
        walk.run()
        races += walk.races.values()
    return races


def blocks_of(phase: Phase, most_tiles: int | None = None) -> Iterator[tuple[Items, list[Script]]]:
    for block in range(phase.blocks):
        items = phase.work.locate(np.array(range(block, phase.work.count, phase.blocks)[:most_tiles]))
        items = items.take(np.flatnonzero(items.real))
        shapes = list(
            map(Shape, items.m.tolist(), items.n.tolist(), items.k.tolist(), items.variant.tolist())
        )
        yield items, phase.scripts_of_block(shapes)


class _BlockValues:
    def __init__(self, program: Program, memory: dict[Tensor, StoredTensor], items: Items) -> None:
        self._program, self._memory, self._items = program, memory, items
        self._slots: dict[tuple[Ring, int], Array] = {}

    def execute(self, issued: Issued) -> None:
        op = issued.op
        if op.tensor is not None:
            self._transfer(issued, op.tensor)
            return
        assert issued.writes is not None
        reads, target = (
            [self._view(window, issued) for window in issued.reads],
            self._view(issued.writes, issued),
        )
        if op.kind == "move":
            target[:] = reads[0]
        elif op.kind == "mma":
            self._multiply(issued, issued.writes.ring, reads, target)
        elif op.function in FUNCTIONS:
            target[:] = FUNCTIONS[op.function](self._program.problem, *reads)
        else:
            raise unknown("vector function", op.function, FUNCTIONS)

    def _multiply(self, issued: Issued, accumulator: Ring, reads: list[Array], acc: Array) -> None:
        if issued.op.function:
            acc[:] = reads.pop() if issued.op.function == "bias" else 0
        a, b, *scales = reads
        if scales:
            block = issued.reads[2].ring.holds.groups[1]
            a = a * np.repeat(scales[0], block, axis=1)[:, : a.shape[1]]
            b = b * np.repeat(scales[1], block, axis=0)[: b.shape[0]]
        formats = (issued.reads[0].ring.format, issued.reads[1].ring.format, accumulator.format)
        unit_named(self._program.arch.pipes[issued.op.pipe].arithmetic).accumulate(acc, a, b, formats)

    def _transfer(self, issued: Issued, tensor: Tensor) -> None:
        op, items = issued.op, self._items
        tile = issued.tile + op.for_next_tile
        in_tensor, in_slot = [], []
        for axis, group in zip(tensor.axes, tensor.groups, strict=True):
            start, first, stop = 0, 0, 1
            if axis != "1":
                corner, extent = int(getattr(items, f"{axis}0")[tile]), int(getattr(items, axis)[tile])
                start = corner + evaluate(op.origin[AXES.index(axis)], issued.counters)
                first = max(start, corner)
                stop = max(first, min(start + op.size[AXES.index(axis)], corner + extent))
                start, first, stop = start // group, first // group, -(-stop // group) if stop > first else 0
            in_tensor.append(range(first, max(first, stop)))
            in_slot.append(slice(first - start, max(first, stop) - start))
        plane = evaluate(op.plane, issued.counters) if op.plane is not None else items.plane[tile]
        place = (int(items.batch[tile]), int(plane) % tensor.planes, in_tensor[0], in_tensor[1])
        if issued.writes:
            # The rest of the slot is cleared too, as the padding of a short tile is.
            target = self._view(issued.writes, issued)
            if not (issued.writes.rows.start or issued.writes.columns.start):
                self._slots[issued.writes[:2]][:] = 0
            target[:] = 0
            target[tuple(in_slot)] = self._memory[tensor].read(*place)
        else:
            block = self._view(issued.reads[0], issued)[tuple(in_slot)]
            self._memory[tensor].write(*place, block.astype(tensor.format.storage))

    def _view(self, window: Window, issued: Issued) -> Array:
        ring, number, rows, columns = window
        if min(rows.start, columns.start) < 0 or rows.stop > ring.shape[0] or columns.stop > ring.shape[1]:
            raise SimgemmError(
                f"{issued} touches rows {rows.start}:{rows.stop} and columns {columns.start}:{columns.stop} "
                f"of {ring.name!r}, whose slots are {ring.shape[0]} x {ring.shape[1]}."
            )
        if (ring, number) not in self._slots:
            self._slots[ring, number] = np.full(ring.shape, unwritten(ring.format.carrier))
        return self._slots[ring, number][rows, columns]
