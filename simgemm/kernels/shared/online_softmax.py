"""The online softmax of one agent's rows, on the vector and special-function pipes."""

from simgemm.operators.attention import Attention
from simgemm.program import Agent, Phase, Semaphore, Slot
from simgemm.program.index import Position

_PIECES = 8
"""A row's steps follow each other through the two pipes, well before the tile's last row is done."""


class OnlineSoftmax:
    """Holds the scores, the weights and the output of `rows` queries in registers."""

    def __init__(self, phase: Phase[Attention], rows: tuple[int, int], keys: int, buffer: str) -> None:
        """`rows` are (start, length) in the tile."""
        problem, arch = phase.program.problem, phase.program.arch
        self._m, self._keys, height = rows, keys, rows[1]
        self._vector, self._special = arch.pipe_for("vector"), arch.pipe_for("special")
        self.scores = phase.ring("scores", "mn", buffer, (height, keys), dtype="f32")[0]
        self.weights = phase.ring("weights", "mn", buffer, (height, keys), dtype=problem.dtype)[0]
        self.acc = phase.ring("sum", "output", buffer, (height, problem.v_dim), dtype="f32")[0]
        self._top = phase.ring("top", "m1", buffer, (height, 1), 2, dtype="f32", stays=True)
        self._total, self._shrink = (
            phase.ring(name, "m1", buffer, (height, 1), dtype="f32")[0] for name in ("total", "shrink")
        )
        self._raised, self._weighed = (
            Semaphore(name, 0, "data", _PIECES) for name in ("top raised", "scores weighed")
        )

    def begin(self, agent: Agent) -> None:
        for function, slot in (("minus infinity", self._top[0]), ("zero", self._total), ("zero", self.acc)):
            agent.vector(self._vector, function, [], slot, m=self._m, passes=0.5)

    def step(self, agent: Agent, number: Position, masked: bool) -> None:
        """From the scores of the `number`-th block of keys to its weights, rescaling the output."""
        m, n, scores = self._m, (number * self._keys, self._keys), self.scores
        old, new = self._top[number], self._top[number + 1]
        if masked:
            agent.vector(self._vector, "mask", [scores], scores, m=m, n=n)
        agent.vector(self._vector, "raise top", [old, scores], new, m=m, n=n, signal=self._raised)
        agent.vector(self._special, "shrink", [old, new], self._shrink, m=m, wait=self._raised)
        agent.vector(self._special, "weigh", [scores, new], scores, m=m, n=n, signal=self._weighed)
        reads = [self._total, self._shrink, scores]
        agent.vector(self._vector, "add weights", reads, self._total, m=m, n=n, wait=self._weighed)
        agent.vector(self._vector, "copy", [scores], self.weights, m=m, n=n, passes=0.5)
        agent.vector(self._vector, "multiply", [self.acc, self._shrink], self.acc, m=m, passes=0.5)
        agent.drain(self._vector)

    def finish(self, agent: Agent, into: Slot) -> None:
        agent.vector(self._vector, "normalise", [self.acc, self._total], into, m=self._m)
        agent.drain(self._vector)
