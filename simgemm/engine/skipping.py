"""Skips ahead when every running block is in a loop that has settled to a steady pace."""

from math import ceil
from typing import TYPE_CHECKING

from simgemm.program.ops import Loop

if TYPE_CHECKING:
    from simgemm.engine.agents import BlockRun
    from simgemm.engine.cores import CoreRun

_TOLERANCE = 0.01
# A long skip magnifies the error in the pace, so it is measured over more iterations.
_SKIPPED_PER_MEASURED = 16
_LONGEST_WINDOW = 12


class LoopRun:
    """One pass of a block through a loop. All of its agents stop at `count`, which a skip lowers."""

    __slots__ = (
        "_bursts",
        "begun",
        "block",
        "count",
        "depth",
        "marks",
        "period",
        "skipped_cycles",
        "skipper",
        "times",
    )

    def __init__(self, skipper: "Skipper", block: "BlockRun", loop: Loop, period: int) -> None:
        self.skipper, self.block = skipper, block
        self.count, self.depth, self.period = loop.count, loop.depth, period
        self.begun = 0
        self._bursts = False
        self.times: list[float] = []
        """When each iteration ended."""
        self.marks: list[float] = []
        """The same, with the time included that the loops inside this one skipped."""
        self.skipped_cycles = 0.0

    def mark(self, now: float) -> None:
        self.times.append(now)
        self.marks.append(now + self.block.core.warp.added_cycles - self.skipped_cycles)
        self.block.marked[self.depth] = self
        if self.pace() is not None:
            self.skipper.try_skip(now)

    def allow_for_bursts(self) -> None:
        """Agents that queue far ahead on one pipe use it in long turns, so a pace must span a round."""
        if (queued := self.begun - len(self.marks)) > 2 * self.period or self._bursts:
            self._bursts, self.period = True, max(self.period, queued)

    def pace(self) -> tuple[float, int] | None:
        """Cycles for each iteration and the iterations measured, if that is steady and some remain."""
        room, marks = self.count - self.begun, self.marks
        if room < 1:
            return None
        wanted = max(2, min(room / _SKIPPED_PER_MEASURED, _LONGEST_WINDOW))
        window = self.period * ceil(wanted / self.period)
        lag = max(1, window // 2)
        if len(marks) <= window + lag or self.times[-1 - window] < self.skipper.calm_since:
            return None
        recent = marks[-1] - marks[-1 - window]
        if abs(recent - marks[-1 - lag] + marks[-1 - lag - window]) <= _TOLERANCE * recent:
            return (recent / window, window) if recent else None
        # A pace that never settles is averaged over a longer stretch.
        window *= 3
        if len(marks) > window + lag + 2 and self.times[-1 - window] >= self.skipper.calm_since:
            return (marks[-1] - marks[-1 - window]) / window, window
        return None


class Skipper:
    def __init__(self, cores: "list[CoreRun]") -> None:
        self._cores = cores
        self._unsteady: BlockRun | None = None
        self.calm_since = 0.0

    def block_ended(self, now: float) -> None:
        self._unsteady = None
        self.calm_since = now

    def try_skip(self, now: float) -> None:
        if self._unsteady is not None and _steady_loop(self._unsteady) is None:
            return
        paces = {}
        for core in self._cores:
            for block in core.blocks:
                if (found := _steady_loop(block)) is None:
                    self._unsteady = block
                    return
                paces[block] = found
        span = min((loop.count - loop.begun) * pace for loop, pace, _ in paces.values())
        for core in self._cores:
            if core.blocks:
                self._skip(core, [paces[block] for block in core.blocks], span, now)

    @staticmethod
    def _skip(core: "CoreRun", paces: list[tuple[LoopRun, float, int]], span: float, now: float) -> None:
        # Whole iterations only: the core's time moves by what its blocks skipped, not by the span itself.
        added = 0.0
        for loop, pace, _ in paces:
            iterations = round(span / pace)
            loop.count -= iterations
            added += iterations * pace / len(paces)
        end = now + core.warp.added_cycles
        core.warp.stretch(end - min(pace * window for _, pace, window in paces), end, added)
        for loop, _, _ in paces:
            for depth, inner in loop.block.marked.items():
                if depth >= loop.depth:
                    inner.skipped_cycles += added


def _steady_loop(block: "BlockRun") -> tuple[LoopRun, float, int] | None:
    """The block's outermost steady loop, with its pace and window."""
    for depth in sorted(block.marked):
        loop = block.marked[depth]
        if pace := loop.pace():
            return loop, *pace
    return None
