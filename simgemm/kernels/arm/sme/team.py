"""A team of threads, which forks at the start of each phase."""

from collections.abc import Callable
from dataclasses import dataclass

from simgemm.program import Phase, Program, Tile, Work


@dataclass(frozen=True)
class Team:
    """The threads that share out each phase's tiles in turn."""

    program: Program
    threads: int
    fork_cycles: float

    def phase(self, name: str, work: Work) -> Phase:
        return self.program.phase(
            name, work, cores=self.threads, looks_ahead=min(self.threads, work.count) > 1
        )

    def run(self, phase: Phase, issue: Callable[[Tile], None]) -> None:
        def after_fork(tile: Tile) -> None:
            if tile.first and phase.cores > 1:
                tile.agent().spend(self.fork_cycles)
            issue(tile)

        phase.each_tile(after_fork)
