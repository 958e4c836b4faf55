"""A trace as timelines draw it: for each pipe, its ops one after another and the cause of each gap."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from simgemm.analysis.stalls import of_kind
from simgemm.engine.lowered import BLOCK_START, DRAINED, FIRST_SEMAPHORE, QUEUE_FULL
from simgemm.engine.trace import SlotUses, Trace
from simgemm.numerics.formats import Array

WORKING, DATA, SLOT, TURN, PEER, EARLIER_OPS, ISSUING, STARTING = range(8)
STATE_NAMES = (
    "working",
    "waits for data",
    "waits for a free slot",
    "waits for its turn",
    "waits for another block",
    "agent waits for earlier ops",
    "agent is issuing",
    "launch, or block not started",
)
SEMAPHORE_STATES = (DATA, SLOT, TURN, PEER)
_MEANINGS = {"data": DATA, "slot": SLOT, "turn": TURN, "peer": PEER}


class Spans(NamedTuple):
    """Columns of intervals that do not overlap, in the order of time."""

    since: Array
    until: Array
    state: Array
    row: Array
    """The op that works, or that is being held up."""

    def take(self, which: Array) -> "Spans":
        return Spans(*(column[which] for column in self))

    def within(self, since: float, until: float) -> "Spans":
        """Those that reach into a window, cut to it."""
        kept = self.take((self.until > since) & (self.since < until))
        return kept._replace(since=np.maximum(kept.since, since), until=np.minimum(kept.until, until))

    def shares(self, edges: Array, states: int) -> Array:
        """The share of each interval between `edges` that is spent in each state: states x intervals."""
        shares = np.zeros((states, len(edges) - 1))
        for state in np.unique(self.state):
            own = self.take(self.state == state)
            total = np.cumsum(own.until - own.since)
            times = np.column_stack((own.since, own.until)).ravel()
            spent = np.column_stack((total - (own.until - own.since), total)).ravel()
            shares[state] = np.diff(np.interp(edges, times, spent)) / np.diff(edges)
        return shares


def phase_ends(trace: Trace) -> Array:
    ends = np.zeros(len(trace.program.phases))
    np.maximum.at(ends, trace.tiles.phase[trace.tile], trace.end)
    return ends


def main_phase(trace: Trace) -> int:
    """The first phase that multiplies."""
    return int(trace.tiles.phase[trace.tile[of_kind(trace, "mma")[trace.template].argmax()]])


class Lanes:
    """The pipes of a trace's cores. A pipe that cores share holds the ops of all of them."""

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self._sharers = [pipe.shared_by_cores for pipe in trace.program.arch.pipes.values()]
        self._order = np.argsort(trace.core, kind="stable")
        self._firsts = np.append(0, np.cumsum(np.bincount(trace.core, minlength=trace.program.arch.cores)))
        self._busy_until = trace.busy_until

    @cached_property
    def pipes(self) -> list[int]:
        """The pipes that the run used."""
        return [int(pipe) for pipe in np.flatnonzero(np.bincount(self.trace.pipe))]

    def sharers(self, pipe: int) -> int:
        return self._sharers[pipe]

    def spans(self, core: int, pipe: int) -> Spans:
        """From time 0 to its last op: the work, which adds up to its busy time, and the waits between."""
        trace, sharers = self.trace, self._sharers[pipe]
        first = core - core % sharers
        rows = self._order[self._firsts[first] : self._firsts[min(first + sharers, len(self._firsts) - 1)]]
        rows = rows[trace.pipe[rows] == pipe]
        rows = rows[np.lexsort((rows, trace.start[rows]))]
        work_until = np.maximum.accumulate(self._busy_until[rows])
        idle_since = np.concatenate(([0.0], work_until))[:-1]
        work_since = np.maximum(trace.start[rows], idle_since)

        # A gap has up to three parts: the launch, the wait that the op recorded, and its agent's own time.
        phase_start = self._phase_starts[trace.tiles.phase[trace.tile[rows]]]
        launched = np.clip(phase_start, idle_since, work_since)
        giver = trace.waited_for[rows]
        seen = trace.end[giver] + self._signal_cycles[trace.reason[rows]]
        answered = np.clip(np.where(giver < 0, 0, seen), launched, work_since)
        edges = np.column_stack((idle_since, launched, answered, work_since, work_until))
        states = np.tile(np.array([STARTING, 0, ISSUING, WORKING], np.int8), (len(rows), 1))
        states[:, 1] = self._state_of_reason[trace.reason[rows]]
        spans = Spans(edges[:, :-1].ravel(), edges[:, 1:].ravel(), states.ravel(), rows.repeat(4))
        return spans.take((spans.until - spans.since > 1e-6) | (spans.state == WORKING))

    @cached_property
    def slot(self) -> Array:
        return self.marking_slots(self.trace.slot_uses)

    def marking_slots(self, uses: SlotUses) -> Array:
        """The slot that marks each op: the one that a copy fills, and for other ops the first one read."""
        trace = self.trace
        copies = of_kind(trace, "load", "move")[trace.template]
        is_first = np.diff(uses.op, prepend=-1) > 0
        marks = np.where(copies[uses.op], uses.writes, is_first)
        slot = np.zeros(len(trace), np.int32)
        slot[uses.op[marks]] = uses.slot[marks]
        return slot

    @cached_property
    def _phase_starts(self) -> Array:
        trace = self.trace
        phases, ends = trace.program.phases, np.append(0, phase_ends(trace))
        launches = np.array([phase.launches for phase in phases])
        # A slowed clock stretches all but the first launch.
        ends[0] = trace.launch_cycles * (1 - 1 / trace.clock_share)
        cycles = (trace.launch_cycles + trace.program.start_cycles) / trace.clock_share
        return np.asarray(ends[:-1] + cycles * launches)

    @cached_property
    def _signal_cycles(self) -> Array:
        """For each reason, how long its signal takes to arrive."""
        latencies = [0] * FIRST_SEMAPHORE + [each.latency_cycles for each in self.trace.semaphores]
        return np.asarray(np.array(latencies) / self.trace.clock_share)

    @cached_property
    def _state_of_reason(self) -> Array:
        states = np.full(FIRST_SEMAPHORE + len(self.trace.semaphores), TURN, np.int8)
        states[[BLOCK_START, QUEUE_FULL, DRAINED]] = STARTING, EARLIER_OPS, EARLIER_OPS
        states[FIRST_SEMAPHORE:] = [_MEANINGS[each.meaning] for each in self.trace.semaphores]
        return states
