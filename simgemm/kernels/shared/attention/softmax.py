"""The ops of the online softmax, for an agent that keeps its rows' scores and output in registers."""

from typing import NamedTuple

from simgemm.kernels.shared.attention.recurrence import Recurrence
from simgemm.operators.attention import Attention
from simgemm.program import Agent, Phase, Semaphore, Slot
from simgemm.program.agent import Flags
from simgemm.program.index import Position

_PIECES = 8
"""Weights are added up as they leave the special-function pipe, well before the last of them does."""


class Passes(NamedTuple):
    """A kernel's instruction costs: operations on the vector pipe for each element."""

    top: float = 1
    """Of the scores, before any exponential can start."""
    mask: float = 2
    """More of those, in a masked step."""
    add: float = 2
    """Of the scores, beside the exponentials: scaling and adding up."""
    convert: float = 0.5
    rescale: float = 1
    """Of the output."""


class OnlineSoftmax:
    """For `rows`, the (start, length) of some of a tile's queries, in steps of so many `keys`."""

    def __init__(
        self,
        phase: Phase[Attention],
        recurrence: Recurrence,
        rows: tuple[int, int],
        keys: int,
        buffer: str,
        passes: Passes = Passes(),  # noqa: B008 (it cannot change)
        *,
        name: str = "",
        holds_weights: bool = True,
    ) -> None:
        """`name` tells several agents' rings apart. Without `holds_weights`, `convert` needs a slot."""
        problem, arch = phase.program.problem, phase.program.arch
        self.m, self._keys, self._steps, self._passes = rows, keys, recurrence.steps, passes
        self._k = (0, recurrence.state_columns)
        self.vector, self.special = arch.pipe_for("vector"), arch.pipe_for("special")

        def registers(title: str, axes: str, columns: int, dtype: str = "f32") -> Slot:
            return phase.ring(f"{title} {name}".strip(), axes, buffer, (rows[1], columns), dtype=dtype)[0]

        self.scores, self.acc = registers("scores", "mn", keys), registers("sum", "output", problem.v_dim)
        self.state = registers("softmax state", "mk", recurrence.state_columns)
        self.weights = registers("weights", "mn", keys, problem.dtype) if holds_weights else self.scores
        self._raised = Semaphore(f"top raised {name}".strip(), 0, "data")
        self._weighed = Semaphore(f"scores weighed {name}".strip(), 0, "data", _PIECES)

    def begin(self, agent: Agent) -> None:
        agent.vector(self.vector, self._steps.begin, [], self.state, m=self.m, k=self._k)
        agent.vector(self.vector, "zero", [], self.acc, m=self.m, passes=self._passes.rescale)

    def weigh(self, agent: Agent, first_key: Position, masked: bool, wait: Flags = ()) -> None:
        """From a step's scores to its unrounded weights, in place. `first_key` counts from the tile's."""
        steps, passes, scores, state = self._steps, self._passes, self.scores, self.state
        m, n, k = self.m, (first_key, self._keys), self._k
        top, weigh = (
            (steps.masked_raise_top, steps.masked_weigh) if masked else (steps.raise_top, steps.weigh)
        )
        before, raised, weighed = passes.top + masked * passes.mask, self._raised, self._weighed
        agent.vector(
            self.vector, top, [state, scores], state, m=m, n=n, k=k, wait=wait, signal=raised, passes=before
        )
        agent.vector(self.special, weigh, [scores, state], scores, m=m, n=n, k=k, wait=raised, signal=weighed)
        add = steps.add_weights
        agent.vector(self.vector, add, [state, scores], state, m=m, n=n, k=k, wait=weighed, passes=passes.add)

    def convert(self, agent: Agent, into: Slot | None = None, wait: Flags = (), signal: Flags = ()) -> None:
        """Round the weights to the input type."""
        n, passes = (0, self._keys), self._passes.convert
        into = into or self.weights
        agent.vector(
            self.vector, "copy", [self.scores], into, m=self.m, n=n, wait=wait, signal=signal, passes=passes
        )

    def rescale(self, agent: Agent) -> None:
        reads, passes = [self.acc, self.state], self._passes.rescale
        agent.vector(self.vector, self._steps.rescale, reads, self.acc, m=self.m, k=self._k, passes=passes)

    def step(self, agent: Agent, first_key: Position, masked: bool, into: Slot | None = None) -> None:
        """All that lies between a step's two products."""
        self.weigh(agent, first_key, masked)
        self.convert(agent, into)
        self.rescale(agent)
        agent.drain(self.vector)

    def finish(self, agent: Agent, into: Slot, log_sum: Slot | None = None) -> None:
        """Normalise the output, which may stay in `acc`. Split keys need each row's log sum too."""
        m, k, passes = self.m, self._k, self._passes.rescale + self._passes.convert
        if log_sum:
            agent.vector(self.vector, self._steps.log_sum, [self.state], log_sum, m=m, k=k)
        agent.vector(
            self.vector, self._steps.normalise, [self.acc, self.state], into, m=m, k=k, passes=passes
        )
        agent.drain(self.vector)
