"""A whole program: its phases, over its tensors."""

from collections import Counter
from typing import Any

from simgemm.arch import Arch
from simgemm.operators import OperatorT
from simgemm.program.declarations import Declarations
from simgemm.program.phase import Phase
from simgemm.program.work import Work
from simgemm.support.errors import SimgemmError

MAX_WORK_ITEMS = 1 << 44


class Program(Declarations[OperatorT]):
    """Phases that run one after another."""

    def __init__(self, problem: OperatorT, arch: Arch) -> None:
        super().__init__(problem, arch)
        self.granted_cores = arch.cores
        """The cores that the case may use. Leaving the others idle is not counted as a loss."""
        self.start_cycles = arch.start_cycles
        """A core's time before its first op, after each launch."""
        self.phases: list[Phase[OperatorT]] = []

    def phase(
        self,
        name: str,
        work: Work,
        *,
        cores: int | None = None,
        blocks: int | None = None,
        resident: int = 1,
        dynamic: bool = False,
        cluster: int = 1,
        looks_ahead: bool = False,
        launches: bool = False,
    ) -> Phase[OperatorT]:
        """Add a phase, which starts when the one before has ended on every core.

        Block b runs tiles b, b + blocks, ...; by default there is one block for each place, and a core
        has `resident` places. A `dynamic` block goes to whichever core has room, otherwise to core
        b mod cores. Each `cluster` neighbouring blocks start together, on neighbouring cores. With
        `looks_ahead` a tile knows whether it is its block's first, and what comes next. A phase that
        `launches` pays for a launch of its own, as the first always does.
        """
        if cores is None:
            cores = self.arch.cores - self.arch.cores % max(cluster, 1)
        blocks = cores * resident if blocks is None else blocks
        if not 0 < cores <= self.arch.cores or min(blocks, resident, work.count, cluster) < 1:
            raise SimgemmError(
                f"The phase {name!r} has {work.count} tiles in {blocks} blocks on {cores} cores, {resident} "
                f"at a time. Each must be at least 1, and {self.arch.name} has {self.arch.cores} cores."
            )
        if cores % cluster or blocks % cluster or work.count % cluster:
            raise SimgemmError(
                f"The phase {name!r} has {work.count} tiles in {blocks} blocks on {cores} cores. Each must "
                f"be a multiple of the cluster's {cluster} blocks."
            )
        if work.count > MAX_WORK_ITEMS:
            raise SimgemmError(f"The case has {work.count:,} tiles; the limit is {MAX_WORK_ITEMS:,}.")
        blocks = min(blocks, work.count)
        launches = launches or not self.phases
        phase = Phase(
            self, name, work, min(cores, blocks), blocks, resident, dynamic, cluster, looks_ahead, launches
        )
        self.phases.append(phase)
        if self.watch:
            self.watch(phase)
        return phase

    @property
    def op_count(self) -> int:
        return sum(phase.op_count for phase in self.phases)

    def buffer_bytes(self) -> dict[str, int]:
        """The most that one block takes of each buffer."""
        most: Counter[str] = Counter()
        for phase in self.phases:
            most |= phase.buffer_bytes()
        return dict(most)

    def check_capacity(self) -> None:
        for phase in self.phases:
            for buffer in phase.buffer_bytes():
                phase.check_capacity(buffer)


AnyProgram = Program[Any]
