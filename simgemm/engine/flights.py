"""An op between its issue and its end, and the row that it leaves behind."""

from struct import Struct
from typing import TYPE_CHECKING, Any

import numpy as np
import simpy

from simgemm.engine.steps import OpStep
from simgemm.engine.trace import OWN_PIPE

if TYPE_CHECKING:
    from simgemm.engine.agents import AgentRun
    from simgemm.engine.pipes import PipeRun
    from simgemm.engine.skipping import LoopRun

_COLUMNS = {
    "number": "i",
    "issue": "d",
    "start": "d",
    "release": "d",
    "end": "d",
    "template": "i",
    "tile": "i",
    "iteration": "q",
    "waited_for": "i",
    "reason": "h",
    "limit": "b",
}
TIMES = ("issue", "start", "release", "end")
ROW = np.dtype([(name, f"={code}") for name, code in _COLUMNS.items()])
pack_row = Struct("=" + "".join(_COLUMNS.values())).pack


class Flight(simpy.Event):
    """It is itself the event of its end, which its pipe schedules once that is known."""

    __slots__ = (
        "agent",
        "callbacks",
        "issue",
        "iteration",
        "latency",
        "limit",
        "marks",
        "number",
        "outstanding",
        "reason",
        "release",
        "start",
        "step",
        "tile",
        "trailers",
        "trails",
        "waited_for",
        "waits",
    )
    _ok = True
    outstanding: int
    """The memory levels and trailed ops that it still depends on."""
    latency: float

    def __init__(self, number: int, step: OpStep, agent: "AgentRun", tile: int, iteration: int) -> None:
        self.number = number
        self.step = step
        self.agent = agent
        self.tile = tile
        self.iteration = iteration
        self.issue = self.start = agent.clock
        self.waited_for = agent.waited_for
        self.reason = agent.reason
        self.waits = step.waits
        self.release = 0.0
        self.limit = OWN_PIPE
        self.callbacks = _AT_END
        self.trails: tuple[tuple[Flight, int], ...] = ()
        self.trailers: tuple[tuple[PipeRun, Flight, float], ...] = ()
        self.marks: tuple[LoopRun, ...] = ()

    def end(self) -> None:
        step, agent, number = self.step, self.agent, self.number
        run = agent.run
        now = run.env.now
        run.rows += pack_row(
            number,
            self.issue,
            self.start,
            self.release,
            now,
            step.template,
            self.tile,
            self.iteration,
            self.waited_for,
            self.reason,
            self.limit,
        )
        if self.trailers:
            for pipe, trailer, last_piece in self.trailers:
                pipe.leader_ended(trailer, number, now + last_piece, now)
            self.trailers = ()
        if self.marks:
            for loop in self.marks:
                loop.mark(now)
        token = (now, number, None)
        for semaphore in step.signals:
            signals = agent.signals[semaphore]
            signals.tokens.append(token)
            if signals.waiters:
                signals.waiters.pop(0).resume(now)
        agent.pending[step.pipe] -= 1
        if step.pipe == agent.blocked_on_pipe:
            agent.op_ended(step.pipe, number, now)


_AT_END: list[Any] = [Flight.end]
