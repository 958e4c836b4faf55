"""The vector cores beside a cube core, and the flags between them. They are agents of the cube's block."""

from typing import NamedTuple

from simgemm.arch import Arch
from simgemm.program import Agent, AnyProgram, Semaphore, Tile
from simgemm.program.ops import Meaning
from simgemm.support.integers import ceil_div


class VectorCore(NamedTuple):
    """The names of one vector core's agent, pipes and buffer."""

    number: int
    name: str
    load: str
    vector: str
    store: str
    ub: str

    def agent(self, tile: Tile) -> Agent:
        return tile.agent(self.name)


_PAIR = (
    VectorCore(0, "vector core 0", "aiv_mte2", "vector", "aiv_mte3", "ub"),
    VectorCore(1, "vector core 1", "aiv1_mte2", "vector1", "aiv1_mte3", "ub1"),
)


class VectorCores:
    def __init__(self, arch: Arch, count: int = len(_PAIR)) -> None:
        """An arch without the vector cores' own copy pipes has one, which copies on the cube core's."""
        self._arch = arch
        self.cores = [core for core in _PAIR[:count] if core.load in arch.pipes] or [
            _PAIR[0]._replace(
                load=arch.pipe_for("load"), vector=arch.pipe_for("vector"), store=arch.pipe_for("store")
            )
        ]

    @property
    def have_own_pipes(self) -> bool:
        """Otherwise they can only work before or after the cube core."""
        return _PAIR[0].load in self._arch.pipes

    @property
    def fixpipe_reaches_ub(self) -> bool:
        """Then a `move` on fixpipe takes L0C to a core's UB. Otherwise sums go through global memory."""
        return "ub" in self._arch.pipe("fixpipe").bytes_per_cycle_to

    @property
    def ub_reaches_l1(self) -> bool:
        """Then a `move` on a core's store pipe takes its UB to L1."""
        return "l1" in self._arch.pipe(self.cores[0].store).bytes_per_cycle_to

    def charge_start(self, program: AnyProgram) -> None:
        """A launch that starts vector cores too takes longer. Call this once the phases are there."""
        cores = max(phase.cores for phase in program.phases)
        program.start_cycles += (
            self._arch.vector_start_cycles + cores * self._arch.vector_start_cycles_per_core
        )

    def flags(self, name: str, initial: int = 0, meaning: Meaning = "data") -> list[Semaphore]:
        """A cross-core flag, as one semaphore for each vector core. The cube signals or waits for all."""
        latency = self._arch.cross_core_flag_cycles
        return [
            Semaphore(f"{name} {core.number}", initial, meaning, latency_cycles=latency)
            for core in self.cores
        ]

    def barrier(self, name: str) -> Semaphore:
        """Over all blocks. One agent of each signals it, and one waits."""
        latency = self._arch.cross_core_flag_cycles
        return Semaphore(name, 0, "peer", scope="grid", barrier=True, latency_cycles=latency)

    def shares(self, rows: int, multiple: int = 1) -> list[tuple[int, int]]:
        """(start, length) of each core's rows. The last length may be 0."""
        each = ceil_div(rows, len(self.cores) * multiple) * multiple
        return [(min(at * each, rows), max(0, min(each, rows - at * each))) for at in range(len(self.cores))]

    def passes(self, plain: float = 0, **others: float) -> float:
        """A vector op's `passes`, from its counts of 32-bit instructions and of `exp`, `divide`, `narrow`."""
        pipe = self._arch.pipe(self.cores[0].vector)
        usual = pipe.elements_per_cycle or 1
        rates = pipe.elements_per_cycle_of
        return plain + sum(count * usual / rates.get(name, usual) for name, count in others.items())

    def activation_passes(self, name: str) -> float:
        """GELU's rate is measured. SiLU's instructions are some of GELU's."""
        silu = min(self.passes(2, exp=1, divide=1), self.passes(gelu=1))
        return {"none": 0, "relu": 1, "gelu": self.passes(gelu=1), "silu": silu}[name]
