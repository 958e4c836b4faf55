"""How a kernel writes down what its agents issue for one tile."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from simgemm.program.agent import Agent, Draft, Watcher
from simgemm.program.index import Index, Position
from simgemm.program.ops import Loop, Op
from simgemm.program.script import OPEN, Script, Shape
from simgemm.program.work import Work
from simgemm.support.errors import SimgemmError, unknown


class Tile:
    """One work item, as the kernel sees it while it issues ops."""

    def __init__(
        self,
        shape: Shape,
        first: bool,
        next_shape: Shape | None,
        work: Work,
        watch: Watcher | None,
    ) -> None:
        self.first, self.variant = first, shape.variant
        self._shape, self._work = shape, work
        self._draft = Draft(shape, next_shape, watch)
        self._counts_vary = False

    @property
    def m(self) -> int:
        return self._extent("m")

    @property
    def n(self) -> int:
        return self._extent("n")

    @property
    def k(self) -> int:
        return self._extent("k")

    @property
    def v(self) -> int:
        return self._extent("v")

    @property
    def next(self) -> Shape | None:
        """The shape of its block's next tile, in a phase that looks ahead."""
        self._draft.knows_next = True
        return self._draft.next_shape

    def column(self, name: str) -> Index:
        """A column of the work table, for a loop's count or in a position."""
        if name not in self._work.column_names:
            raise unknown("column", name, self._work.column_names, "of the work table")
        return Index(0, ((name, 1),))

    def agent(self, name: str = "main") -> Agent:
        """The scalar unit, warp group or thread of this name."""
        self._draft.agents.setdefault(name, [])
        return Agent(self._draft, name)

    @contextmanager
    def loop(self, count: Position, period: int = 1) -> Iterator[Index]:
        """Repeat what is issued inside, for every agent. It warns if `period` iterations cannot overlap."""
        if isinstance(count, float):
            raise SimgemmError(f"A loop cannot run {count} times. Give a whole number: divide with //.")
        if isinstance(count, Index) and count.depths:
            raise SimgemmError("A loop's count may come from a tile's column, but not from another counter.")
        draft, loop = self._draft, Loop(count)
        ops_before = len(draft.ops)
        draft.loops.append(loop)
        draft.loop_counts += (count,)
        yield Index(0, ((len(draft.loops) - 1, 1),))
        draft.loops.pop()
        draft.loop_counts = draft.loop_counts[:-1]
        if period > 1:
            _check_overlap(period, draft.ops[ops_before:], len(draft.loops))
        if isinstance(count, Index):
            self._counts_vary |= len(draft.ops) > ops_before
        elif count < 1:
            del draft.ops[ops_before:]
            return
        for agent in loop.bodies:
            draft.add(agent, loop)

    def script(self) -> Script:
        return Script(self._draft.agents, self._draft.ops, self._counts_vary, self._draft.knows_next)

    def _extent(self, axis: str) -> int:
        if (extent := getattr(self._shape, axis)) == OPEN:
            raise SimgemmError(
                f"The work table leaves {axis} open, so tile.{axis} is not one number. Use a column."
            )
        return int(extent)


def _check_overlap(period: int, ops: list[Op], depth: int) -> None:
    written = (op.writes for op in ops if op.writes)
    turned = [slot.ring for slot in written if isinstance(slot.use, Index) and depth in slot.use.depths]
    if ops and (slots := max((ring.slots for ring in turned), default=1)) < period:
        warnings.warn(
            f"A loop with period={period} overlaps at most {slots} of its iterations. Give its rings more "
            "slots, and fill ring[counter].",
            stacklevel=4,
        )
