"""A look at some of a phase's tiles without running them: their scripts, and what each asks of the chip."""

from functools import cached_property

import numpy as np

from simgemm.engine.lowered import DRAIN, ISSUE
from simgemm.engine.scripts import ScriptTable
from simgemm.numerics.formats import Array
from simgemm.program import AnyPhase
from simgemm.program.index import repeats
from simgemm.program.phase import Schedule


class Survey:
    def __init__(self, phase: AnyPhase, table: ScriptTable, schedule: Schedule) -> None:
        self.phase, self.table, self.schedule = phase, table, schedule
        self.chains = phase.chain(schedule)
        self.script = np.array([table.number(script) for script in self.chains.scripts])[self.chains.script]
        """For each tile, its script's number in the table."""

    def __len__(self) -> int:
        return len(self.script)

    def totals(self, stretch: Array, amounts: Array) -> Array:
        """From kinds x entries of the table to kinds x tiles: each amount times how often it is run."""
        known, (script, fixed, varying) = len(self._runs[0]), self._runs
        met = stretch < known
        stretch, amounts = (stretch, amounts) if met.all() else (stretch[met], amounts[:, met])
        by_script = np.zeros((len(amounts), len(self.table.entries)))
        np.add.at(by_script.T, script[stretch], (amounts * fixed[stretch]).T)
        totals = by_script[:, self.script]
        for number, tiles, runs in varying:
            totals[:, tiles] += np.outer(amounts[:, stretch == number].sum(axis=1), runs)
        return totals

    def of_ops(self, amounts: Array) -> Array:
        return self.totals(self.table.flat.op_stretch, amounts)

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
        agents = np.array([each.agent for each in table.stretches])[flat.code_stretch]
        own = (agents == np.arange(len(table.agents))[:, None]) * spent
        return np.asarray(self.totals(flat.code_stretch, own).max(axis=0) / self.phase.resident)

    def link_bytes(self, traffic: Array, rows: Array) -> Array:
        """levels x tiles: what each tile moves through each level, given its row of a traffic table."""
        flat = self.table.flat
        streams, multicasts = flat.of_ops("stream"), flat.of_ops("multicast")
        copies = flat.of_ops("levels") > 0
        kinds = (
            np.array(
                sorted(set(zip(streams[copies].tolist(), multicasts[copies].tolist(), strict=True))), int
            )
            .reshape(-1, 2)
            .T
        )
        own = (streams == kinds[0, :, None]) & (multicasts == kinds[1, :, None])
        asked = self.of_ops((own[:, None] * flat.level_bytes.T).reshape(-1, len(streams)))
        shares = np.minimum(traffic[:, kinds[0], :-2], 1 / kinds[1, :, None]).transpose(1, 2, 0)[:, :, rows]
        return np.asarray((asked.reshape(shares.shape) * shares).sum(axis=0))

    @cached_property
    def _runs(self) -> tuple[Array, Array, list[tuple[int, Array, Array]]]:
        """For each stretch, its script and its fixed repeats. Where they vary: its tiles, and each one's."""
        stretches, varying, columns = self.table.stretches, [], {}
        for number, (script, _, fixed, counts) in enumerate(stretches):
            if counts:
                if script not in columns:
                    tiles = np.flatnonzero(self.script == script)
                    columns[script] = tiles, self.schedule.items.take(tiles).columns
                tiles, own = columns[script]
                varying.append((number, tiles, np.broadcast_to(fixed * repeats(counts, own), len(tiles))))
        scripts = np.array([each.script for each in stretches])
        return scripts, np.array([0 if each.counts else each.repeats for each in stretches], float), varying
