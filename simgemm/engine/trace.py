"""What happened in a run: columns with one row for each op, in the order of issue. Times are in cycles."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from simgemm.numerics.formats import Array
from simgemm.program import Items, Op, Program, Ring, Semaphore
from simgemm.program.index import evaluate
from simgemm.program.ops import Script

# Values of `reason`: why an op did not start sooner. From FIRST_SEMAPHORE on, they number the semaphores.
BLOCK_START, PIPE_BUSY, QUEUE_FULL, DRAINED, FIRST_SEMAPHORE = range(5)
_REASONS = ("its block to start", "the pipe", "room in the queue", "the agent's earlier ops")

# Values of `limit`: what set an op's length. From 0 on, they number the memory levels.
OWN_PIPE, TRAILED = -1, -2


class Template(NamedTuple):
    """What all the rows that come from one op of a script have in common."""

    op: Op
    agent: str
    bytes: float
    padding_share: float
    hold_cycles: float
    """How long it holds its pipe if nothing holds it up."""


@dataclass
class Tiles:
    """Columns with one row for each simulated tile. A block's tiles are in the order that it ran them."""

    items: Items
    scripts: list[Script]
    phase: Array
    block: Array
    core: Array
    core_weight: Array
    """How many cores its core stands for: 1 unless the run was folded."""
    weight: Array
    """How many of that core's tiles it stands for: 1 unless the run was folded."""


class SlotUses(NamedTuple):
    """Columns with one row for each time that an op reads or writes a slot, in the order of the ops."""

    op: Array
    ring: Array
    """An index into `Trace.rings`."""
    slot: Array
    writes: Array


@dataclass(eq=False)
class Trace:
    program: Program
    folded: bool
    """A folded trace has few ops, stretched to cover the time of those that were skipped."""
    launch_cycles: float
    issue: Array
    start: Array
    release: Array
    """When its pipe and the memory had done their work; only latency remains."""
    end: Array
    template: Array
    tile: Array
    iteration: Array
    """Its loop counters as one number, the innermost counting fastest."""
    waited_for: Array
    """The op that it last waited for, or -1."""
    reason: Array
    limit: Array
    templates: list[Template]
    semaphores: list[Semaphore]
    tiles: Tiles
    bytes_moved: dict[str, float]
    """Through each memory level and into each buffer, over the whole chip."""
    clock_share: float = 1
    """The clock during the run, over the nominal one in whose cycles the times are given."""

    def __len__(self) -> int:
        return len(self.end)

    @cached_property
    def cycles(self) -> float:
        return float(self.end.max())

    @property
    def pipe_names(self) -> list[str]:
        return list(self.program.arch.pipes)

    @cached_property
    def pipe(self) -> Array:
        """Each op's index into `pipe_names`."""
        names = self.pipe_names
        return np.array([names.index(each.op.pipe) for each in self.templates], np.int8)[self.template]

    @cached_property
    def core(self) -> Array:
        return np.asarray(self.tiles.core[self.tile])

    @property
    def bytes(self) -> Array:
        return np.array([template.bytes for template in self.templates])[self.template]

    @property
    def busy_until(self) -> Array:
        """When each op stops counting as work of its pipe."""
        counts_latency = np.array([pipe.counts_latency for pipe in self.program.arch.pipes.values()])
        return np.where(counts_latency[self.pipe], self.end, self.release)

    def op(self, row: int) -> Op:
        return self.templates[int(self.template[row])].op

    def reason_name(self, reason: int) -> str:
        """What was waited for, to follow the words "waited for"."""
        return (
            _REASONS[reason] if reason < FIRST_SEMAPHORE else self.semaphores[reason - FIRST_SEMAPHORE].name
        )

    def origin(self, row: int) -> tuple[int, int, int]:
        """Where an op's box starts in the problem's m, n and k."""
        op, tile, items = self.op(row), int(self.tile[row]), self.tiles.items
        if op.for_next_tile:
            tile += 1 + int(np.argmax(self.tiles.block[tile + 1 :] == self.tiles.block[tile]))
        counters = _counters(op, int(self.iteration[row]))
        m0, n0, k0 = (
            int(corner[tile] + evaluate(offset, counters))
            for corner, offset in zip((items.m0, items.n0, items.k0), op.origin, strict=True)
        )
        return m0, n0, k0

    @cached_property
    def rings(self) -> list[Ring]:
        return [ring for phase in self.program.phases for ring in phase.rings]

    @cached_property
    def slot_uses(self) -> SlotUses:
        turned = {ring: self._uses_before(ring) for ring in self.rings}
        order = np.argsort(self.template, kind="stable")
        bounds = np.searchsorted(self.template[order], np.arange(len(self.templates) + 1))
        parts = []
        for template, first, last in zip(self.templates, bounds, bounds[1:], strict=False):
            op, rows = template.op, order[first:last]
            counters = _counters(op, self.iteration[rows])
            for place, slot in enumerate((*op.reads, op.writes)):
                if slot is not None:
                    number = (
                        turned[slot.ring][self.tile[rows]] + evaluate(slot.use, counters)
                    ) % slot.ring.slots
                    ring, writes = self.rings.index(slot.ring), place == len(op.reads)
                    parts.append((rows, np.full(len(rows), ring), number, np.full(len(rows), writes)))
        columns = [np.concatenate(column) for column in zip(*parts, strict=True)]
        by_op = np.argsort(columns[0], kind="stable")
        return SlotUses(*(column[by_op] for column in columns))

    def _uses_before(self, ring: Ring) -> Array:
        """For each tile, how far its block's earlier tiles turned the ring."""
        order = np.argsort(self.tiles.block, kind="stable")
        uses = np.array([script.ring_uses.get(ring, 0) for script in self.tiles.scripts])[order]
        before = np.cumsum(uses) - uses
        blocks = self.tiles.block[order]
        result: Array = np.empty_like(before)
        result[order] = before - before[np.searchsorted(blocks, blocks)]
        return result


def _counters(op: Op, iteration: Any) -> list[Any]:
    counters = []
    for count in reversed(op.loop_counts):
        iteration, counter = divmod(iteration, count)
        counters.append(counter)
    return counters[::-1]
