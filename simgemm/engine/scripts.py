"""A phase's scripts as flat code with priced ops, still in cycles."""

from collections.abc import Hashable, Sequence
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np

from simgemm.engine.edges import Edges
from simgemm.engine.lowered import DRAIN, END, ISSUE, LOOP, NEXT, NONE, SIGNAL, WAIT, Code, Flag, PricedOp
from simgemm.engine.prices import Price, price_key, price_of
from simgemm.numerics.formats import Array
from simgemm.operators.operator import AXES
from simgemm.program import AnyPhase, Index, Op, Script, Semaphore, Tensor
from simgemm.program.index import Position
from simgemm.program.ops import Drain, Instruction, Loop, Signal, Spend, Wait

Stream = tuple[Tensor, bool]
"""A tensor, and whether it is being stored."""

NO_STREAM = 0
"""The stream of ops that name their own level: it reaches every level, at no latency."""

_K = AXES.index("k")
_OP_FIELDS = {name: place for place, name in enumerate(PricedOp._fields)}
_Row = tuple[float, ...]


class Template(NamedTuple):
    """What all the rows that come from one op of a script have in common."""

    op: Op
    agent: str
    price: Price


class Stretch(NamedTuple):
    """Some of one agent's instructions, which a tile runs equally often."""

    script: int
    agent: int
    repeats: int
    nest: int
    """The number of the loops around them whose counts are columns. `repeats` covers the others."""


class Flat(NamedTuple):
    """The table's lists as arrays. Each of the first three also says which stretch each entry is in."""

    code: Array
    ops: Array
    flags: Array
    code_stretch: Array
    op_stretch: Array
    flag_stretch: Array
    flag_signals: Array
    link_cycles: Array
    """ops x levels x (its time alone there, that of its runs past the edge)"""
    level_bytes: Array
    inside_bytes: Array
    stretches: Array
    """The fields of `Stretch` x stretches"""

    def of_ops(self, field: str) -> Array:
        return self.ops[:, _OP_FIELDS[field]]


class ScriptTable:
    """Grows as it is shown more scripts. Agents, semaphores, streams and columns are numbered as met."""

    def __init__(self, phase: AnyPhase, capped_share: float = 1) -> None:
        self.arch = arch = phase.program.arch
        self.entries: list[dict[int, int]] = []
        self.stretches: list[Stretch] = []
        self.nests: dict[tuple[Index, ...], int] = {(): 0}
        self.agents: dict[str, int] = {}
        self.semaphores: dict[Semaphore, int] = {}
        self.streams: dict[Stream | None, int] = {None: NO_STREAM}
        self.columns: dict[tuple[Position, int], int] = {}
        """What the engine reads from a tile's row: a loop's count, or an index of the numbered semaphore."""
        self.loop_depth = 0
        levels = arch.memory.values()
        self._full_rates = [level.rate_bytes_per_cycle(arch.clock_mhz * capped_share) for level in levels]
        self.level_rates = [
            rate * level.evenness(phase.cores, arch.cores, phase.cluster)
            for rate, level in zip(self._full_rates, levels, strict=True)
        ]
        self._phase = phase
        self._pipes = {name: number for number, name in enumerate(arch.pipes)}
        self._numbers: dict[Script, int] = {}
        # Plain tuples, since this is where a small estimate spends its time.
        self._code: list[_Row] = []
        self._flags: list[_Row] = []
        self._uses: list[tuple[int, ...]] = []
        self._ops: list[Op] = []
        self._price_numbers: dict[Hashable, int] = {}
        self._prices: list[Price] = []
        self._priced: list[_Row] = []

    def number(self, script: Script) -> int:
        if script not in self._numbers:
            number = self._numbers[script] = len(self.entries)
            self.entries.append({})
            for name, body in script.agents.items():
                agent = self.agents.setdefault(name, len(self.agents))
                self.entries[-1][agent] = len(self._code)
                self._add(body, name, Stretch(number, agent, 1, 0), 0, END, NONE)
            vars(self).pop("flat", None)
        return self._numbers[script]

    @cached_property
    def flat(self) -> Flat:
        levels, width = len(self.level_rates), len(PricedOp._fields)
        code, flags = _matrix(self._code, len(Code._fields) + 1), _matrix(self._flags, len(Flag._fields) + 2)
        uses = _matrix(self._uses, 6).astype(np.int64)
        priced = _matrix(self._priced, width - 4 + 1 + 3 * levels)[uses[:, 0]]
        ops = np.hstack((priced[:, : width - 4], uses[:, 2:]))
        inside_bytes, by_level = priced[:, width - 4], priced[:, width - 3 :].reshape(-1, levels, 3)
        stretches = (code[:, -1].astype(np.int64), uses[:, 1], flags[:, -2].astype(np.int64))
        return Flat(
            code[:, :-1],
            ops,
            flags[:, :-2],
            *stretches,
            flags[:, -1],
            by_level[:, :, 1:],
            by_level[:, :, 0],
            inside_bytes,
            _matrix(self.stretches, len(Stretch._fields)).astype(np.int64).T,
        )

    @property
    def deepest_ring(self) -> int:
        """The most slots of any ring that is loaded."""
        return max((op.writes.ring.slots for op in self._ops if op.region and op.writes), default=1)

    @cached_property
    def _edges(self) -> Edges:
        return Edges.of(self._phase)

    def holds(self) -> Array:
        """pipes x ops: how long each op holds each pipe."""
        kinds = np.arange(len(self._pipes))[:, None]
        return np.asarray((self.flat.of_ops("pipe") == kinds) * self.flat.of_ops("hold"))

    @property
    def templates(self) -> list[Template]:
        names = list(self.agents)
        return [
            Template(op, names[self.stretches[stretch].agent], self._prices[price])
            for op, (price, stretch, *_) in zip(self._ops, self._uses, strict=True)
        ]

    def _add(
        self, body: list[Instruction], agent: str, within: Stretch, depth: int, closing: int, back: int
    ) -> None:
        """Append the body's code, and the instruction that closes it."""
        code, delay, stretch = self._code, 0.0, len(self.stretches)
        self.stretches.append(within)
        for each in body:
            if type(each) is Op:
                code.append((delay, ISSUE, self._add_op(each, stretch), 0, NONE, stretch))
            elif type(each) is Spend:
                delay += each.cycles
                continue
            elif type(each) is Wait or type(each) is Signal:
                signals = type(each) is Signal
                code.append((delay, SIGNAL if signals else WAIT, len(self._flags), 0, NONE, stretch))
                self._add_flags((each.semaphore,), stretch, signals)
            elif type(each) is Drain:
                self.arch.pipe(each.pipe)
                code.append((delay, DRAIN, self._pipes[each.pipe], each.pending, NONE, stretch))
            elif type(each) is Loop:
                head, count, column = len(code), each.count, NONE
                if isinstance(count, Index):
                    nest = (*list(self.nests)[within.nest], count)
                    inner = within._replace(nest=self.nests.setdefault(nest, len(self.nests)))
                    count, column = 0, self.columns.setdefault((count, NONE), len(self.columns))
                else:
                    inner = within._replace(repeats=within.repeats * count)
                self.loop_depth = max(self.loop_depth, depth + 1)
                code.append(())
                self._add(each.bodies[agent], agent, inner, depth + 1, NEXT, head + 1)
                code[head] = (delay, LOOP, len(code), count, column, stretch)
            delay = 0.0
        code.append((delay, closing, back, 0, NONE, stretch))

    def _add_flags(self, semaphores: tuple[Semaphore, ...], stretch: int, signals: bool) -> int:
        for each in semaphores:
            number, column = self.semaphores.setdefault(each.family or each, len(self.semaphores)), NONE
            if each.family:
                column = self.columns.setdefault((Index(0, ()) + each.index, number), len(self.columns))
            self._flags.append((number, column, stretch, signals))
        return len(self._flags)

    def _add_op(self, op: Op, stretch: int) -> int:
        price = self._price_numbers.setdefault(price_key(op), len(self._prices))
        if price == len(self._prices):
            self._add_price(op)
        first_wait = len(self._flags)
        first_signal = self._add_flags(op.wait, stretch, False) if op.wait else first_wait
        flags_end = self._add_flags(op.signal, stretch, True) if op.signal else first_signal
        start = op.origin[_K]
        first_step = (start.constant if isinstance(start, Index) else start) // op.size[_K]
        self._uses.append((price, stretch, first_wait, first_signal, flags_end, first_step))
        self._ops.append(op)
        return len(self._ops) - 1

    def _add_price(self, op: Op) -> None:
        price, stream, by_level = price_of(op, self.arch), NO_STREAM, [0.0] * (3 * len(self.level_rates))
        if op.region and not op.served_by:
            stream = self.streams.setdefault((op.region.tensor, op.kind == "store"), len(self.streams))
        for depth, (level, size) in enumerate(
            zip(self.arch.memory.values(), price.level_bytes, strict=False)
        ):
            rate = self.level_rates[depth]
            # An atomic add reads what it writes.
            cycles = size / rate * (1 if op.writes else level.write_slowdown + op.adds)
            cycles += price.scattered_runs * level.scattered_run_bytes / rate
            outside = price.outside_bytes * level.outside_slowdown
            if level.outside_queueing and op.writes and self._edges.share:
                outside += price.bytes / op.multicast * self._edges.blocking(level)
            by_level[3 * depth : 3 * depth + 3] = size, cycles, outside / self._full_rates[depth]
        queued = NONE if price.queued_cycles is None else price.queued_cycles
        levels = len(price.level_bytes) if any(by_level) else 0
        fetch_steps, fetch_level, hit_latency = price.shared_fetch
        self._prices.append(price)
        self._priced.append(
            (
                *(price.hold_cycles, price.latency_cycles, queued, hit_latency, self._pipes[op.pipe], levels),
                *(price.last_awaited_level, stream, op.multicast, fetch_steps, fetch_level),
                *(price.inside_bytes, *by_level),
            )
        )


def _matrix(rows: Sequence[_Row], width: int) -> Array:
    return np.fromiter(chain.from_iterable(rows), float, len(rows) * width).reshape(-1, width)
