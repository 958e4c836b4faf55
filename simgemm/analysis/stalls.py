"""Why the matrix unit stood idle: at each such moment, what the critical path was doing.

A *detour* is a run of matrix ops on the path and the other ops up to the next such run. If a load or a move
in it had to wait for a slot, more slots would have let it start sooner, but only for as long as its pipe
stood idle. That much of the detour's stall is blamed on slots, and the rest on what the transfers waited for.
"""

from collections import Counter
from typing import NamedTuple

import numpy as np

from simgemm.analysis.critical_path import CriticalPath
from simgemm.engine.lowered import FIRST_SEMAPHORE, TRAILED
from simgemm.engine.trace import Trace
from simgemm.numerics.formats import Array
from simgemm.program import AnyProgram

MATRIX_PARTS = ("matrix", "padding", "matrix_overhead", "clock", "idle_cores")
_GENERAL = ("matrix", "free_slot", "store", "latency", "last_result", "issuing", "launch", "turn")
_FREE_SLOT, _STORE, _LATENCY, _LAST_RESULT, _ISSUING, _LAUNCH, _TURN = range(1, len(_GENERAL))


class Stalls(NamedTuple):
    cycles: dict[str, float]
    """By cause, with "matrix" for the time when the unit was busy. They add up to the total."""
    pacing_cycles: dict[str, float]
    """For how long each cause set the pace, whether or not the unit was busy meanwhile."""


def of_kind(trace: Trace, *kinds: str) -> Array:
    """For each template, whether its op is of one of these kinds."""
    return np.array([template.op.kind in kinds for template in trace.templates])


def phase_causes(program: AnyProgram) -> list[str]:
    """Each phase's name as a cause. A user's may be the name of another cause already."""
    taken = {*_GENERAL, *MATRIX_PARTS, *program.arch.memory, *program.arch.pipes}
    return [phase.name + "_phase" * (phase.name in taken) for phase in program.phases]


def find_stalls(trace: Trace, path: CriticalPath) -> Stalls:
    program, arch, rows = trace.program, trace.program.arch, path.op
    names = [*_GENERAL, *arch.memory, *arch.pipes, *phase_causes(program)]
    first_pipe = len(_GENERAL) + len(arch.memory)
    template, phase = trace.template[rows], trace.tiles.phase[trace.tile[rows]].astype(np.int64)
    is_mma, is_load, is_move, is_store = (
        of_kind(trace, kind)[template] for kind in ("mma", "load", "move", "store")
    )

    # Each step of the path has four parts: a launch, the agent's instructions, the op's work, its latency.
    before = np.concatenate(([0], path.until[:-1]))
    launches = np.array([each.launches for each in program.phases])[phase] & (np.diff(phase, prepend=-1) != 0)
    launched = np.minimum(before + launches * (trace.launch_cycles + program.start_cycles), path.since)
    released = np.clip(trace.release[rows], path.since, path.until)
    edges = np.column_stack((before, launched, path.since, released, path.until))
    busy = _Busy(trace, rows)
    lengths = np.diff(edges)
    stall = np.clip(lengths - np.diff(busy.before(edges, "mma")), 0, lengths)

    own_pipe = first_pipe + trace.pipe[rows].astype(np.int64)
    waited_for_level = (trace.limit[rows] >= 0) & (path.until >= trace.release[rows] * (1 - 1e-12))
    worker = np.where(waited_for_level, len(_GENERAL) + trace.limit[rows].astype(np.int64), own_pipe)
    cause = np.empty(stall.shape, np.int64)
    cause[:, 0], cause[:, 1] = _LAUNCH, _ISSUING
    cause[:, 2] = np.where(is_store, _STORE, worker)
    cause[:, 3] = np.where(is_store, _STORE, np.where(is_load, _LATENCY, own_pipe))
    # An mma's latency shows when an op waits for its result, rather than following it into the pipe.
    cause[is_mma, 2:] = _ISSUING, _LAST_RESULT
    multiplying = trace.tiles.phase[trace.tile[of_kind(trace, "mma")[trace.template]]]
    aside = (np.bincount(multiplying, minlength=len(program.phases))[phase] == 0) & program.problem.MULTIPLIES
    cause[aside, 1:] = first_pipe + len(arch.pipes) + phase[aside, None]

    detour = np.cumsum(is_mma & ~np.concatenate(([True], is_mma[:-1])))
    feeds = (is_load | is_move) & ~aside
    starved = feeds & _waited_for_slot(trace, rows)
    if starved.any():
        feeds &= np.bincount(detour, starved)[detour] > 0
        spans = edges[:, [0, -1]]
        occupied = [np.bincount(detour, np.diff(busy.before(spans, kind))[:, 0]) for kind in ("load", "move")]
        idle = np.maximum(np.bincount(detour, lengths.sum(axis=1)) - np.maximum(*occupied), 0)
        waiting = np.bincount(detour, stall[:, 2:].sum(axis=1) * feeds)
        for_slots = np.minimum(waiting, idle)
        work = lengths[:, 2] * feeds + 1e-9 * feeds
        share = (work / np.maximum(np.bincount(detour, work), 1e-30)[detour])[feeds]
        stall[feeds, 2] = (waiting - for_slots)[detour[feeds]] * share
        stall[feeds, 3] = for_slots[detour[feeds]] * share
        cause[feeds, 3] = _FREE_SLOT

    if program.problem.op == "attention":
        cause[_before_a_turn(trace, rows, detour) & ~(is_load | is_move | aside), 1:] = _TURN

    away = np.bincount(detour, lengths.sum(axis=1) * ~is_mma)
    stalled = np.bincount(detour, stall.sum(axis=1))
    pacing = stall * np.maximum(away / np.maximum(stalled, 1e-6), 1)[detour, None]
    return Stalls(*(_by_name(names, cause, cycles, trace.cycles) for cycles in (stall, pacing)))


def _by_name(names: list[str], cause: Array, cycles: Array, total: float) -> dict[str, float]:
    sums: Counter[str] = Counter()
    for name, each in zip(
        names, np.bincount(cause.ravel(), cycles.ravel(), len(names)).tolist(), strict=True
    ):
        sums[name] += each
    return {**sums, "matrix": max(0.0, total - float(cycles.sum())) + sums["matrix"]}


def _before_a_turn(trace: Trace, rows: Array, detour: Array) -> Array:
    """Whether each op is followed, within its detour, by one that was ready but for its turn."""
    is_turn = [False] * FIRST_SEMAPHORE + [semaphore.meaning == "turn" for semaphore in trace.semaphores]
    waiters, latest = (
        np.flatnonzero(np.array(is_turn)[trace.reason[rows]]),
        np.zeros(detour[-1] + 1, np.int64),
    )
    np.maximum.at(latest, detour[waiters - 1], waiters)
    return np.asarray(np.arange(len(rows)) < latest[detour])


def _waited_for_slot(trace: Trace, rows: Array) -> Array:
    """Whether each op was held back by a free flag or, in a kernel without those, by a reader of its ring."""
    meanings = [False] * FIRST_SEMAPHORE + [semaphore.meaning == "slot" for semaphore in trace.semaphores]
    earlier = trace.waited_for[rows]
    pairs, which = np.unique(
        trace.template[rows].astype(np.int64) * len(trace.templates) + trace.template[earlier],
        return_inverse=True,
    )
    refills = []
    for pair in pairs.tolist():
        writer, reader = (trace.templates[at].op for at in divmod(pair, len(trace.templates)))
        refills.append(writer.writes is not None and any(s.ring is writer.writes.ring for s in reader.reads))
    same_block = trace.tiles.block[trace.tile[rows]] == trace.tiles.block[trace.tile[earlier]]
    return np.asarray(
        np.array(meanings)[trace.reason[rows]] | (np.array(refills)[which] & same_block & (earlier >= 0))
    )


class _Busy:
    """How long the pipes of each step's core have worked on a kind of op."""

    def __init__(self, trace: Trace, steps: Array) -> None:
        self._trace, self._core = trace, trace.core[steps]

    def before(self, times: Array, kind: str) -> Array:
        """The busy cycles up to each time, for a row of times for each step."""
        trace = self._trace
        wanted = of_kind(trace, kind)
        rows = np.flatnonzero(wanted[trace.template])
        result = np.zeros(times.shape)
        if not len(rows):
            return result
        sharing = trace.program.arch.pipes[trace.op(rows[0]).pipe].shared_by_cores
        units, unit_of_step = trace.core[rows] // sharing, self._core // sharing
        for unit in np.unique(unit_of_step):
            own = rows[units == unit]
            if len(own):
                own = own[np.argsort(trace.start[own], kind="stable")]
                ends = np.maximum.accumulate(trace.release[own])
                starts = self._working_from(own) if kind == "mma" else trace.start[own]
                starts = np.maximum(starts, np.concatenate(([0], ends[:-1])))
                done = np.cumsum(ends - starts)
                knots = np.column_stack((starts, ends)).ravel()
                totals = np.column_stack((done - (ends - starts), done)).ravel()
                result[unit_of_step == unit] = np.interp(times[unit_of_step == unit], knots, totals)
        return result

    def _working_from(self, rows: Array) -> Array:
        """An mma that trails a load or a store holds its pipe for longer than it works."""
        trace = self._trace
        starts, ends, trailed = trace.start[rows], trace.release[rows], trace.limit[rows] == TRAILED
        if not trailed.any():
            return np.asarray(starts)
        cycles = np.array([template.price.hold_cycles for template in trace.templates])[trace.template[rows]]
        if trace.folded and not trailed.all():
            # Ops that stand for others count for more time, here as much as nearby.
            cycles *= np.interp(ends, ends[~trailed], ((ends - starts) / cycles)[~trailed])
        return np.where(trailed, np.maximum(starts, ends - cycles), starts)
