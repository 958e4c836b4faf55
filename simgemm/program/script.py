"""What the agents do for one kind of tile."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from simgemm.program.index import Columns, Position, evaluate, repeats, trips
from simgemm.program.ops import Instruction, Loop, Op, Ring, Semaphore, Signal, Wait

OPEN = -1
"""The extent of a shape along an axis on which its tiles differ."""


class Shape(NamedTuple):
    """All that a kernel knows of a tile as plain numbers. Tiles of one shape share one script."""

    m: int
    n: int
    k: int
    v: int = 1
    variant: int = 0


@dataclass(slots=True, eq=False)
class Script:
    agents: dict[str, list[Instruction]]
    ops: list[Op]
    counts_vary: bool
    """Whether the number of its ops depends on a column."""
    knows_next: bool
    """Whether it depends on the tile that follows."""

    def instructions(self) -> Iterator[tuple[Instruction, tuple[Position, ...]]]:
        """Every agent's instructions, each with the counts of the loops around it."""

        def walk(
            agent: str, body: list[Instruction], counts: tuple[Position, ...]
        ) -> Iterator[tuple[Instruction, tuple[Position, ...]]]:
            for instruction in body:
                if isinstance(instruction, Loop):
                    yield from walk(agent, instruction.bodies[agent], (*counts, instruction.count))
                else:
                    yield instruction, counts

        for agent, body in self.agents.items():
            yield from walk(agent, body, ())

    def semaphores(self) -> Iterator[Semaphore]:
        for instruction, _ in self.instructions():
            if isinstance(instruction, Op):
                yield from (*instruction.wait, *instruction.signal)
            elif isinstance(instruction, Wait | Signal):
                yield instruction.semaphore

    def ring_uses(self, columns: Columns) -> dict[Ring, Any]:
        """How far a tile turns each ring: to just past the last slot that it reads."""
        uses: dict[Ring, Any] = {}
        for op in self.ops:
            last = [trips(count, columns) - 1 for count in op.loop_counts]
            runs = repeats(op.loop_counts, columns) > 0
            for slot in op.reads:
                if not slot.ring.stays:
                    reach = (evaluate(slot.use, last, columns) + 1) * runs
                    uses[slot.ring] = np.maximum(uses.get(slot.ring, 0), reach)
        return uses
