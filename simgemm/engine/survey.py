"""A look at some of a phase's tiles without running them: their scripts, and what each asks of the chip."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from simgemm.engine.lowered import DRAIN, ISSUE
from simgemm.engine.scripts import ScriptTable
from simgemm.numerics.formats import Array
from simgemm.program import AnyPhase
from simgemm.program.index import repeats
from simgemm.program.phase import Schedule
from simgemm.program.work import distinct_rows


class _Kinds(NamedTuple):
    """Tiles of one kind run the same script with the same counts."""

    of_tile: Array
    script: Array
    trips: Array
    """kinds x nests: how often the body of each of the table's nests of loops runs."""


class Survey:
    def __init__(self, phase: AnyPhase, table: ScriptTable, schedule: Schedule) -> None:
        self.phase, self.table, self.schedule = phase, table, schedule
        self.chains = phase.chain(schedule)
        self.script = np.array([table.number(script) for script in self.chains.scripts])[self.chains.script]
        """For each tile, its script's number in the table."""

    def __len__(self) -> int:
        return len(self.script)

    def totals(self, stretch: Array, amounts: Array) -> Array:
        """From rows x entries of the table to rows x tiles: each amount times how often it is run."""
        kinds, (script, _, fixed, nest) = self._kinds, self.table.flat.stretches
        rows, scripts, nests = len(amounts), len(self.table.entries), len(self.table.nests)
        cells = (script * nests + nest)[stretch] + np.arange(0, rows * scripts * nests, scripts * nests)[
            :, None
        ]
        sums = np.bincount(cells.ravel(), (amounts * fixed[stretch]).ravel(), rows * scripts * nests)
        by_kind = sums.reshape(rows, scripts, nests)[:, :, : kinds.trips.shape[1]].take(kinds.script, axis=1)
        return np.asarray((by_kind * kinds.trips).sum(axis=2).take(kinds.of_tile, axis=1))

    def of_ops(self, amounts: Array) -> Array:
        return self.totals(self.table.flat.op_stretch, amounts)

    def stretch_runs(self) -> Array:
        """How often each stretch is run, by all the tiles together."""
        kinds, (script, _, fixed, nest) = self._kinds, self.table.flat.stretches
        trips = np.zeros((len(self.table.entries), len(self.table.nests)))
        tiles = np.bincount(kinds.of_tile, minlength=len(kinds.script))
        np.add.at(trips[:, : kinds.trips.shape[1]], kinds.script, kinds.trips * tiles[:, None])
        return np.asarray(trips[script, nest] * fixed)

    @cached_property
    def ops(self) -> Array:
        """How many each tile issues."""
        return np.asarray(self.of_ops(np.ones((1, len(self.table.flat.ops))))[0])

    @cached_property
    def pipe_cycles(self) -> Array:
        """pipes x tiles: how long each tile holds each pipe."""
        return self.of_ops(self.table.holds())

    @cached_property
    def agent_cycles(self) -> Array:
        """Each tile's share of its core's time, if only its busiest agent counted."""
        table, flat = self.table, self.table.flat
        (delay, opcode, operand, number, _), pipe = flat.code.T, flat.of_ops("pipe").astype(int)
        # An agent that waits for all its ops on a pipe spends their time too.
        drained = np.zeros((len(table.stretches), len(table.arch.pipes)))
        drains = (opcode == DRAIN) & (number == 0)
        drained[flat.code_stretch[drains], operand[drains].astype(int)] = 1
        issuing = np.array([each.issue_cycles for each in table.arch.pipes.values()])[pipe]
        spent = delay.copy()
        spent[opcode == ISSUE] += issuing + drained[flat.op_stretch, pipe] * flat.of_ops("hold")
        _, agent, *_ = flat.stretches
        own = (agent[flat.code_stretch] == np.arange(len(table.agents))[:, None]) * spent
        return np.asarray(self.totals(flat.code_stretch, own).max(axis=0) / self.phase.resident)

    def link_bytes(self, traffic: Array, rows: Array) -> Array:
        """levels x tiles: what each tile moves through each level, given its row of a traffic table."""
        streams, most, asked = self._copied
        shares = np.minimum(traffic.take(streams, axis=1)[:, :, :-2], most).transpose(1, 2, 0)
        return np.asarray((asked * shares.take(rows, axis=2)).sum(axis=0))

    @cached_property
    def _copied(self) -> tuple[Array, Array, Array]:
        """For each stream and multicast: the stream, a block's share of it, and levels x tiles bytes."""
        flat = self.table.flat
        streams, multicasts = flat.of_ops("stream"), flat.of_ops("multicast")
        copies = flat.of_ops("levels") > 0
        pairs = sorted(set(zip(streams[copies].tolist(), multicasts[copies].tolist(), strict=True)))
        stream, multicast = np.array(pairs, int).reshape(-1, 2, 1).transpose(1, 0, 2)
        own = (streams == stream) & (multicasts == multicast)
        asked = self.of_ops((own[:, None] * flat.level_bytes.T).reshape(-1, len(streams)))
        return stream[:, 0], 1 / multicast, asked.reshape(len(pairs), len(self.table.level_rates), len(self))

    @cached_property
    def _kinds(self) -> _Kinds:
        """The table may grow after this, but not by anything that these tiles run."""
        nests, columns = self.table.nests, self.schedule.items.columns
        names = {name for nest in nests for count in nest for name in count.columns}
        if len(nests) == 1:
            scripts = np.arange(len(self.table.entries))
            return _Kinds(self.script, scripts, np.ones((len(scripts), 1)))
        samples, of_tile = distinct_rows(np.array([self.script, *(columns[name] for name in sorted(names))]))
        own, trips = {name: columns[name][samples] for name in names}, np.empty((len(samples), len(nests)))
        for number, nest in enumerate(nests):
            trips[:, number] = repeats(nest, own)
        return _Kinds(of_tile, self.script[samples], trips)
