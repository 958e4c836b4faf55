"""Scripts with their costs worked out, in the form that the event loop reads fastest."""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from math import lcm, prod
from operator import attrgetter
from typing import Any

import numpy as np

from simgemm.engine.prices import Price, SharedFetch, price_of
from simgemm.engine.trace import Template
from simgemm.engine.traffic import Stream, stream_of
from simgemm.numerics.formats import Array
from simgemm.program import Op, Phase, Program, Semaphore
from simgemm.program.index import evaluate
from simgemm.program.ops import Drain, Instruction, Loop, Script, Signal, Spend, Wait

ISSUE, WAIT, SIGNAL, DRAIN, SPEND, LOOP = range(6)

Step = tuple[int, Any]

_MIN_SKIPPABLE_COUNT = 6
_UNPRICED = ("origin", "reads", "writes", "wait", "signal", "loop_counts", "plane")
_PRICED_FIELDS = attrgetter(*(each.name for each in fields(Op) if each.name not in _UNPRICED))


@dataclass(slots=True)
class OpStep:
    template: int
    pipe: int
    queue_depth: int
    issue_cycles: float
    hold_cycles: float
    latency_cycles: float
    queued_cycles: float | None
    waits: tuple[int, ...]
    signals: tuple[int, ...]
    leads: tuple[tuple[int, int], ...]
    """(semaphore, pieces) for the ops that trail this one."""
    level_cycles: tuple[tuple[int, float, float], ...]
    """For each level that it may reach: its time there alone, and the extra if all of it is far."""
    stream: int
    multicast_share: float
    shared_fetch: SharedFetch | None
    first_step: int
    """The step along k of its first iteration, if it shares a fetch."""
    last_awaited_level: int
    self_timed: bool
    """Whether its end is known as soon as it starts."""


@dataclass(slots=True)
class ScriptSteps:
    agents: dict[str, list[Step]] = field(default_factory=dict)
    pipe_cycles: dict[int, float] = field(default_factory=dict)
    buffer_bytes: Counter[str] = field(default_factory=Counter)
    transfers: dict[tuple[int, float], Array] = field(default_factory=dict)
    """Bytes at each level, by stream and multicast share."""

    def level_bytes(self, traffic: Array) -> Array:
        """Bytes at each level under rows of a traffic table."""
        total = np.zeros((*traffic.shape[:-2], traffic.shape[-1] - 2))
        for (stream, share), size in self.transfers.items():
            total += size * np.minimum(traffic[..., stream, :-2], share)
        return total


class StepTable:
    """The priced scripts of one phase."""

    def __init__(self, phase: Phase, streams: list[Stream], time_body: Callable[[Program], float]) -> None:
        self.arch = phase.program.arch
        self.templates: list[Template] = []
        self.semaphores: dict[Semaphore, int] = {}
        self.waiters: defaultdict[int, set[str]] = defaultdict(set)
        """The agents that wait for each semaphore."""
        self.periods: dict[Loop, int] = {}
        """The loops that may be skipped, and the iterations after which their timing can repeat."""
        self.level_rates = [
            level.rate_bytes_per_cycle(self.arch.clock_mhz) * level.evenness(phase.cores, self.arch.cores)
            for level in self.arch.memory.values()
        ]
        self._pipes = {name: index for index, name in enumerate(self.arch.pipes)}
        self._streams: dict[Stream | None, int] = {stream: index for index, stream in enumerate(streams)}
        self._time_body = time_body
        self._prices: dict[object, Price] = {}
        self._scripts: dict[Script, ScriptSteps] = {}

    def __getitem__(self, script: Script) -> ScriptSteps:
        if script not in self._scripts:
            steps = self._scripts[script] = ScriptSteps()
            for agent, instructions in script.agents.items():
                steps.agents[agent] = self._steps(instructions, agent, steps)
        return self._scripts[script]

    def _steps(self, instructions: list[Instruction], agent: str, totals: ScriptSteps) -> list[Step]:
        steps: list[Step] = []
        for instruction in instructions:
            match instruction:
                case Op():
                    steps.append((ISSUE, self._op_step(instruction, agent, totals)))
                case Wait(semaphore):
                    steps.append((WAIT, self._number(semaphore)))
                    self.waiters[self._number(semaphore)].add(agent)
                case Signal(semaphore):
                    steps.append((SIGNAL, self._number(semaphore)))
                case Drain(pipe, pending):
                    self.arch.pipe(pipe)
                    steps.append((DRAIN, (self._pipes[pipe], pending)))
                case Spend(cycles):
                    steps.append((SPEND, cycles))
                case Loop(count=1):
                    steps += self._steps(instruction.bodies[agent], agent, totals)
                case Loop():
                    body = self._steps(instruction.bodies[agent], agent, totals)
                    if instruction.count >= _MIN_SKIPPABLE_COUNT and _is_balanced(instruction):
                        misses = [
                            step.shared_fetch.steps
                            for code, step in body
                            if code == ISSUE and step.shared_fetch
                        ]
                        known = self.periods.get(instruction, instruction.period)
                        self.periods[instruction] = lcm(known, *misses)
                    steps.append((LOOP, (instruction, body)))
        return steps

    def _number(self, semaphore: Semaphore) -> int:
        return self.semaphores.setdefault(semaphore, len(self.semaphores))

    def _price(self, op: Op) -> Price:
        """Most ops differ from an earlier one only in their place, their slots and their semaphores."""
        key = (_PRICED_FIELDS(op), op.reads and op.reads[0].ring, op.writes and op.writes.ring)
        if (price := self._prices.get(key)) is None:
            price = self._prices[key] = price_of(op, self.arch)
            if op.body is not None:
                price.hold_cycles, price.latency_cycles = self._time_body(op.body), 0
        return price

    def _op_step(self, op: Op, agent: str, totals: ScriptSteps) -> OpStep:
        price = self._price(op)
        pipe, repeats = self._pipes[op.pipe], prod(op.loop_counts)
        totals.pipe_cycles[pipe] = totals.pipe_cycles.get(pipe, 0) + repeats * price.hold_cycles
        if op.writes and price.bytes:
            totals.buffer_bytes[op.writes.ring.buffer] += int(repeats * price.bytes)
        stream, level_cycles = -1, []
        if price.level_bytes:
            stream = self._streams.get(stream_of(op), -1)
            key = (stream, 1 / op.multicast)
            totals.transfers[key] = totals.transfers.get(key, 0) + repeats * np.array(price.level_bytes)
            for depth, level in enumerate(self.arch.memory.values()):
                if cycles := price.level_bytes[depth] / self.level_rates[depth]:
                    far_cycles = price.level_bytes[-1] / self.level_rates[depth] * level.far_slowdown
                    cycles *= 1 if op.writes else level.write_slowdown
                    level_cycles.append((depth, cycles, far_cycles if op.writes else 0))
        self.templates.append(Template(op, agent, price.bytes, price.padding_share, price.hold_cycles))
        return OpStep(
            len(self.templates) - 1,
            pipe,
            self.arch.pipes[op.pipe].queue_depth,
            self.arch.pipes[op.pipe].issue_cycles,
            price.hold_cycles,
            price.latency_cycles,
            price.queued_cycles,
            tuple([self._number(semaphore) for semaphore in op.wait]),
            tuple([self._number(semaphore) for semaphore in op.signal if not semaphore.pieces]),
            tuple([(self._number(each), each.pieces) for each in op.signal if each.pieces]),
            tuple(level_cycles),
            stream,
            1 / op.multicast,
            price.shared_fetch,
            evaluate(op.origin[2], [0] * len(op.loop_counts)) // op.size[2] if price.shared_fetch else 0,
            price.last_awaited_level,
            not level_cycles and not any(semaphore.pieces for semaphore in op.wait),
        )


def _is_balanced(loop: Loop) -> bool:
    """Whether it waits as often as it signals. Skipping any other loop would strand ops outside it."""
    surplus: defaultdict[Semaphore, int] = defaultdict(int)

    def add(instructions: list[Instruction], agent: str, repeats: int) -> None:
        for instruction in instructions:
            match instruction:
                case Op():
                    for semaphore in instruction.signal:
                        surplus[semaphore] += repeats
                    for semaphore in instruction.wait:
                        surplus[semaphore] -= repeats
                case Signal(semaphore):
                    surplus[semaphore] += repeats
                case Wait(semaphore):
                    surplus[semaphore] -= repeats
                case Loop():
                    add(instruction.bodies[agent], agent, repeats * instruction.count)

    for agent, body in loop.bodies.items():
        add(body, agent, 1)
    return not any(surplus.values())
