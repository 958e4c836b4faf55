"""The ops of the online softmax, for an agent that keeps its rows' scores and output in registers."""

from typing import NamedTuple

from simgemm.kernels.shared.attention.recurrence import Recurrence
from simgemm.operators.attention import Attention
from simgemm.program import Agent, Function, Phase, Ring, Semaphore, Slot
from simgemm.program.agent import Flags
from simgemm.program.index import Position

_PIECES = 8
"""Weights are added up as they leave the special-function pipe, well before the last of them does."""
_CROWD = Function("products use the registers", lambda _, state: state)
_ROUND = Function("round weights", lambda _, weights: weights)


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
    power: float = 1
    """Of the scores, on the special-function pipe."""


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
        in_place: bool = False,
        v: tuple[int, int] | None = None,
    ) -> None:
        """`name` tells several agents' rings apart. Without `holds_weights`, `convert` needs a slot.

        Weights that are rounded `in_place` take their scores' registers. `v` is its span of the output's
        columns, if that is not all of them.
        """
        problem, arch = phase.program.problem, phase.program.arch
        self.m, self._keys, self._steps, self.passes = rows, keys, recurrence.steps, passes
        self.k, self.v = (0, recurrence.state_columns), v or (0, problem.v_dim)
        self.vector, self.special = arch.pipe_for("vector"), arch.pipe_for("special")
        self._vector_rate = arch.pipes[self.vector].elements_per_cycle or 0

        def registers(title: str, axes: str, columns: int, dtype: str = "f32", *reuses: Ring) -> Slot:
            return phase.ring(
                f"{title} {name}".strip(), axes, buffer, (rows[1], columns), dtype=dtype, reuses=reuses
            )[0]

        self.scores, self.acc = registers("scores", "mn", keys), registers("sum", "output", self.v[1])
        self.state = registers("softmax state", "mk", recurrence.state_columns)
        self.weights = self.scores
        if holds_weights:
            self.weights = registers("weights", "mn", keys, problem.dtype, *[self.scores.ring] * in_place)
        self.peers: list[Slot] = []
        """The states of other agents that work on the same rows, for a recurrence that reads them."""
        self._weighed = Semaphore(f"first weights {name}".strip(), 0, "data", _PIECES)

    def begin(self, agent: Agent) -> None:
        agent.vector(self.vector, self._steps.begin, [], self.state, m=self.m, k=self.k)
        agent.vector(self.vector, "zero", [], self.acc, m=self.m, v=self.v, passes=self.passes.rescale)

    def weigh(self, agent: Agent, first_key: Position, masked: bool, wait: Flags = ()) -> None:
        """From a step's scores to its unrounded weights, in place. `first_key` counts from the tile's."""
        steps, passes, scores, state = self._steps, self.passes, self.scores, self.state
        m, n, k, reads = self.m, (first_key, self._keys), self.k, [state, scores, *self.peers]
        top, weigh = (
            (steps.masked_raise_top, steps.masked_weigh) if masked else (steps.raise_top, steps.weigh)
        )
        before = passes.top + masked * passes.mask
        agent.vector(self.vector, top, reads, state, m=m, n=n, k=k, wait=wait, passes=before)
        # The agent waits, and not its ops, so that meanwhile the pipes serve other agents.
        agent.drain(self.vector)
        agent.vector(
            self.special,
            weigh,
            [scores, state],
            scores,
            m=m,
            n=n,
            k=k,
            signal=self._weighed,
            passes=passes.power,
        )
        agent.wait(self._weighed)
        agent.vector(self.vector, steps.add_weights, reads, state, m=m, n=n, k=k, passes=passes.add)
        agent.drain(self.special)

    def convert(self, agent: Agent, into: Slot | None = None, wait: Flags = (), signal: Flags = ()) -> None:
        """Round the weights to the input type."""
        n, passes = (0, self._keys), self.passes.convert
        into = into or self.weights
        agent.vector(
            self.vector, _ROUND, [self.scores], into, m=self.m, n=n, wait=wait, signal=signal, passes=passes
        )

    def rescale(self, agent: Agent) -> None:
        self._on_output(agent, self._steps.rescale, self.acc, self.passes.rescale)

    def step(self, agent: Agent, first_key: Position, masked: bool, into: Slot | None = None) -> None:
        """All that lies between a step's two products."""
        self.weigh(agent, first_key, masked)
        self.convert(agent, into)
        self.rescale(agent)
        agent.drain(self.vector)

    def crowd(self, agent: Agent, cycles: float) -> None:
        """Keep other agents' softmax off the vector pipe for a while, as products in flight do."""
        passes = cycles * self._vector_rate / (self.m[1] * self.k[1])
        agent.vector(self.vector, _CROWD, [self.state], self.state, m=self.m, k=self.k, passes=passes)

    def finish(self, agent: Agent, into: Slot, log_sum: Slot | None = None) -> None:
        """Normalise the output, which may stay in `acc`. Split keys need each row's log sum too."""
        if log_sum:
            agent.vector(
                self.vector, self._steps.log_sum, [self.state, *self.peers], log_sum, m=self.m, k=self.k
            )
        self._on_output(agent, self._steps.normalise, into, self.passes.rescale + self.passes.convert)
        agent.drain(self.vector)

    def _on_output(self, agent: Agent, function: Function, into: Slot, passes: float) -> None:
        reads = [self.acc, self.state, *self.peers]
        agent.vector(self.vector, function, reads, into, m=self.m, k=self.k, v=self.v, passes=passes)
