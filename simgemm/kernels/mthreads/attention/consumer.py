"""A consumer squad's softmax and epilogue, and the order in which its eight lanes add up a row."""

from collections.abc import Callable, Iterator

import numpy as np

from simgemm.kernels.shared.attention.recurrence import Recurrence
from simgemm.kernels.shared.attention.row_sums import RowSums, butterfly, by_lane, one_by_one
from simgemm.kernels.shared.attention.softmax import OnlineSoftmax, Passes
from simgemm.numerics.formats import Array
from simgemm.operators.attention import Attention
from simgemm.program import Agent, Phase, Program, Tile
from simgemm.program.index import Position

MMA_DEPTH, WIDEST_MMA = 64, 128

_LANES, _NEIGHBOURS, _CHAINS = 8, 8, 4


def _add_in_chains(totals: Array, shrink: Array, weights: Array) -> Array:
    lanes = by_lane(weights, _LANES, _NEIGHBOURS)
    first, second, third, fourth = (one_by_one(lanes[..., chain::_CHAINS]) for chain in range(_CHAINS))
    return np.asarray((totals * shrink + (first + third)) + (second + fourth))


_RECURRENCE = Recurrence(RowSums(_LANES, _add_in_chains, lambda totals: butterfly(totals, 1, 2, 4)), "raw")


def declare_log_sum(program: Program[Attention]) -> None:
    """After the work table, so that it is packed as the output is."""
    program.tensor("log sum", "m1", "f32")
    program.interleave("log sum", program.output.interleaved)


def each_step(tile: Tile) -> Iterator[tuple[Position, bool]]:
    """Inside each of a tile's loops, the step's number and whether it is masked."""
    first: Position = 0
    for part in ("early", "clear", "masked"):
        with tile.loop(count := tile.column(f"{part}_steps")) as counter:
            yield first + counter, part != "clear"
        first += count


class Consumer:
    """It hands its weights to the tensor unit through a shared buffer of its own."""

    def __init__(
        self, phase: Phase[Attention], cost: Callable[[str], float], number: int, rows: int, keys: int
    ) -> None:
        problem, arch = phase.program.problem, phase.program.arch
        self.name, self.m, self._keys, self._cost = f"consumer {number}", (number * rows, rows), keys, cost
        self._move, self._store = arch.pipe_for("move"), arch.pipe_for("store")
        passes = Passes(*(cost(f"{name}_passes") for name in ("top", "mask", "add", "convert", "rescale")))
        self.softmax = OnlineSoftmax(phase, _RECURRENCE, self.m, keys, "registers", passes, name=str(number))
        self.weights = phase.ring(f"P {number}", "mn", "smem", (rows, keys), dtype=problem.dtype)[0]
        self._log_sum = phase.ring(f"log sum {number}", "log sum", "registers", (rows, 1))[0]

    def begin(self, tile: Tile) -> Agent:
        squad = tile.agent(self.name)
        squad.spend(self._cost("block_start_cycles"))
        self.softmax.begin(squad)
        return squad

    def weigh(self, squad: Agent, first_key: Position, masked: bool) -> None:
        self.softmax.step(squad, first_key, masked)
        squad.move(self._move, self.softmax.weights, self.weights, m=self.m, n=(0, self._keys))
        squad.drain(self._move)

    def finish(self, squad: Agent) -> None:
        squad.spend(self._cost("epilogue_cycles"))
        self.softmax.finish(squad, self.softmax.acc, self._log_sum)
        for slot in (self.softmax.acc, self._log_sum):
            squad.store(self._store, slot, m=self.m)
        squad.drain(self._store)
