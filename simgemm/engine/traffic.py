"""How far down the memory levels each wave's bytes go, from a replay of its regions through each cache."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from simgemm.arch import Level
from simgemm.engine import cache, drift
from simgemm.engine.regions import requests_of
from simgemm.engine.survey import Survey
from simgemm.numerics.formats import Array
from simgemm.program import AnyPhase

MAX_REPLAYED_TILES = 1 << 15
_FEWEST_WAVES, _MOST_WAVES = 8, 2048

Replay = Callable[..., tuple[Array, Array]]


def replayed_waves(phase: AnyPhase) -> int:
    return min(phase.waves, max(_FEWEST_WAVES, min(MAX_REPLAYED_TILES // phase.lanes, _MOST_WAVES)))


@dataclass
class Traffic:
    table: Array
    """waves x streams x (the share of bytes that reaches each level, latency, factor on the pipe's time)"""

    def rows(self, waves: Array) -> Array:
        """The table's row for each wave. Waves past those replayed repeat its second half."""
        replayed = len(self.table)
        if waves[-1] < replayed:
            return waves
        settled = replayed // 2
        return np.where(waves < replayed, waves, settled + (waves - settled) % (replayed - settled))

    def for_streams(self, count: int) -> Array:
        """A stream that only later waves have is taken to miss every cache."""
        missing = count - self.table.shape[1]
        return np.concatenate((self.table, *[self.table[:, :1]] * missing), axis=1) if missing else self.table


def find_traffic(survey: Survey, replay: Replay) -> Traffic:
    """The survey is of the phase's first `replayed_waves`."""
    arch, waves = survey.phase.program.arch, replayed_waves(survey.phase)
    table = np.ones((waves, len(survey.table.streams), len(arch.memory) + 2))
    table[:, :, -2] = 0
    if table.shape[1] > 1:
        _Levels(survey, replay, table[:, 1:]).fill()
    return Traffic(table)


class _Levels:
    def __init__(self, survey: Survey, replay: Replay, table: Array) -> None:
        self.survey, self.phase, self.arch, self.table = survey, survey.phase, survey.table.arch, table
        self.streams = [stream for stream in survey.table.streams if stream]
        self.stored = np.array([is_stored for _, is_stored in self.streams])
        self._replay = replay
        if any(
            level.capacity_bytes or level.merge_cores > 1 or level.same_address_cores
            for level in self.arch.memory.values()
        ):
            self.requests = requests_of(survey, self.streams)

    def fill(self) -> None:
        arch, table, schedule = self.arch, self.table, self.survey.schedule
        waits = np.ones(table.shape[:2])
        waits[:, self.stored] = not arch.pipes[arch.pipe_for("store")].posts_writes
        readers = np.ones_like(waits)
        if any(level.same_address_cores or level.miss_slowdown for level in arch.memory.values()):
            # Tiles of different variants walk their regions in different orders, or `walk` says.
            readers = 1 / self._unmerged_share(schedule.items.columns.get("walk", schedule.items.variant))
        for depth, level in enumerate(arch.memory.values()):
            if level.same_address_cores:
                table[:, :, -1] += np.maximum(
                    readers * self._in_step(level) / level.same_address_cores - 1, 0
                )
            table[:, :, -2] += waits * level.latency_cycles
            if level.merge_cores > 1:
                merged = self._merged_share(level)
                table[:, :, depth] = np.minimum(table[:, :, depth], 1 - merged * ~self.stored)
            if depth + 1 < len(arch.memory):
                table[:, :, depth + 1] = table[:, :, depth]
                if level.capacity_bytes:
                    passed, missed = self._through(level, depth)
                    table[:, :, depth + 1] = np.minimum(table[:, :, depth], passed)
                    waits = np.minimum(waits, missed)
                    # A miss holds up the block that meets it and those in step with it.
                    table[:, :, -1] += level.miss_slowdown * np.minimum(missed, passed * readers)

    def _run(self, owners: Array, capacity: float) -> tuple[Array, Array]:
        regions, streams, sizes, stored, rounds_a_wave, _ = self.requests
        counts, first_seen = np.zeros((5, *self.table.shape[:2])), np.zeros(self.table.shape[:2])
        if not len(sizes):
            return counts, first_seen
        owners = np.array(owners, np.int64)
        found, first = self._replay(regions, streams, sizes, owners, stored, rounds_a_wave, capacity)
        counts[:, : len(first)], first_seen[: len(first)] = found, first
        return counts, first_seen

    def _unmerged_share(self, groups: Array) -> Array:
        """The share of bytes that no other tile of the same group asks for in the same round."""
        counts, _ = self._run(groups, 0.0)
        return np.asarray((counts[cache.DISTINCT] + 1e-9) / (counts[cache.ASKED] + 1e-9))

    def _merged_share(self, level: Level) -> Array:
        """The share of bytes that arrive with a neighbour's identical read."""
        counts, _ = self._run(drift.merging_groups(self.survey, level), 0.0)
        shared = 1 - (counts[cache.DISTINCT] + 1e-9) / (counts[cache.ASKED] + 1e-9)
        return np.asarray(shared * level.merge_share * drift.merging_share(self.survey, level, counts))

    def _in_step(self, level: Level) -> Array:
        """Taking turns at one address pushes cores apart, so a crowd thins. It is counted in mid-wave."""
        loaded = self.requests.asked[~self.stored].sum(axis=0)
        drift = np.bincount(self.survey.schedule.wave, loaded, len(self.table))
        scale = self.phase.cores * (level.drift_bytes or np.inf)
        return np.asarray(np.exp((drift / 2 - np.cumsum(drift)) / scale)[:, None])

    def _through(self, level: Level, depth: int) -> tuple[Array, Array]:
        """For each wave and stream: the share of bytes that passes this cache, and of requests that wait."""
        phase, wave = self.phase, self.survey.schedule.wave
        owners = level.copy_of(self.survey.schedule.lane % phase.cores, self.arch.cores, phase.cluster)
        copies = int(owners.max()) + 1
        capacity = level.capacity_bytes * level.usable_share * copies
        counts, first_seen = self._run(owners, capacity)
        whole_over_replayed = phase.waves / len(self.table)
        fetched, waiting = counts[cache.FETCHED], counts[cache.WAITING]

        program = phase.program
        warm = [
            program.problem.l2 == "warm" or (tensor.name not in program.inputs and copies == 1)
            for tensor, _ in self.streams
        ]
        if (cached := np.array(warm) & ~self.stored).any():
            # The launch or the phase before touched the same bytes, so all of them lie between two touches.
            hits = _hit_share(first_seen.sum() * whole_over_replayed / capacity) * first_seen * cached
            waiting = waiting * (1 - hits / np.maximum(fetched, 1e-9))
            fetched = fetched - hits

        if level.stall_drift:
            rates = self.survey.table.level_rates
            reaching = self.table[:, :, depth] * counts[cache.ASKED]
            on_links = np.maximum(reaching.sum(axis=1) / rates[depth], fetched.sum(axis=1) / rates[depth + 1])
            apart = drift.share_too_late(self.survey, level, counts, on_links, capacity)
            fetched = fetched + np.maximum(waiting - fetched, 0) * apart

        # A tile that copies a region again finds it if the wave's regions fit.
        asked = np.array([np.bincount(wave, row, len(fetched)) for row in self.requests.asked]).T
        again = (asked - counts[cache.ASKED]) * (
            1 - _hit_share(counts[cache.DISTINCT].sum(axis=1) / capacity)
        )[:, None]
        passed, missed = np.array([fetched + again, waiting + again]) / np.maximum(asked, 1e-9)
        if self.stored.any():
            # A store to a cached region dirties nothing new. What the cache cannot keep is written back.
            dirtied = (fetched + again)[:, self.stored].sum() * whole_over_replayed
            passed[:, self.stored] *= max(0, 1 - capacity * level.dirty_share / max(dirtied, 1e-9))
            missed[:, self.stored] = 0
        return passed, missed


def _hit_share(fullness: Array) -> Array:
    return np.asarray(np.minimum(np.maximum((1 + cache.FADE - fullness) / (2 * cache.FADE), 0), 1))
