"""From a plan and its priced scripts to the arrays that an engine runs."""

from math import floor, log2
from typing import Any

import numpy as np

from simgemm.engine.lowered import (
    BLOCK,
    NONE,
    RECORDS,
    Code,
    Counting,
    Flag,
    Lowered,
    PipeKind,
    PricedOp,
    rank_bits,
)
from simgemm.engine.plan import Plan
from simgemm.engine.scripts import ScriptTable
from simgemm.engine.survey import Survey
from simgemm.engine.traffic import Traffic
from simgemm.numerics.formats import Array
from simgemm.program.index import evaluate
from simgemm.program.ops import SCOPES
from simgemm.program.work import distinct_rows
from simgemm.support.errors import DeadlockError

_FINEST_TICK_BITS = 20
_EXACT_FLOAT_BITS, _KEY_BITS = 52, 62
_WEIGHT_STEPS = 1024
"""Weights are whole 1024ths, so that their sum does not depend on the order of adding."""


def lower(plan: Plan, traffic: Traffic, start_cycles: float) -> tuple[Lowered, float]:
    """The lowered phase, and the ticks in one of its cycles."""
    tiles, table, phase = plan.tiles, plan.tiles.table, plan.tiles.phase
    arch, cores = table.arch, plan.cores
    pipes = list(arch.pipes.values())
    pipe_of = _numbered(cores.number[:, None] // [pipe.shared_by_cores for pipe in pipes])
    link_of = _numbered(cores.copy)
    weight_of = np.maximum(np.rint(cores.link_weight * _WEIGHT_STEPS), 1) / _WEIGHT_STEPS
    flat, shares = table.flat, traffic.for_streams(len(table.streams)).copy()
    runs = tiles.stretch_runs()
    ops, timed_signals = int(runs[flat.op_stretch].sum()), 0
    if any(timed := [bool(each.pieces or each.latency_cycles) for each in table.semaphores]):
        signals = np.array(timed)[flat.flags[:, 0].astype(int)] * flat.flag_signals
        timed_signals = int(signals @ runs[flat.flag_stretch])

    # No run outlasts all its instructions one after another, so ticks this fine cannot overflow.
    latency, slowdown = shares[:, :, -2:].max(axis=(0, 1)).tolist()
    on_links = flat.link_cycles.sum(axis=(1, 2)) * flat.of_ops("fetch_steps") * max(weight_of.max(), 1)
    lengths = flat.of_ops("hold") * slowdown + flat.of_ops("latency") + on_links
    longest = start_cycles + flat.code[:, 0] @ runs[flat.code_stretch] + lengths @ runs[flat.op_stretch] + 1
    longest += ops * (latency + max(pipe.issue_cycles for pipe in pipes))
    longest += timed_signals * max((each.latency_cycles for each in table.semaphores), default=0)
    agents = len(cores.number) * phase.resident * len(table.agents)
    bits = min(_EXACT_FLOAT_BITS, _KEY_BITS - rank_bits(link_of.size, pipe_of.size, agents))
    ticks = 2.0 ** min(_FINEST_TICK_BITS, floor(bits - log2(longest)))
    shares[:, :, -2] = np.rint(shares[:, :, -2] * ticks)

    data, semaphores, grid_counts = _data_and_semaphores(tiles, table)
    entries = [[own.get(agent, NONE) for agent in range(len(table.agents))] for own in table.entries]
    kinds = [
        PipeKind(round(pipe.issue_cycles * ticks), pipe.queue_depth, pipe.transfers_in_flight)
        for pipe in pipes
    ]
    lowered = Lowered(
        _records(Code, flat.code, 1, ticks),
        np.array(entries),
        _records(PricedOp, flat.ops, 4, ticks),
        np.ascontiguousarray(flat.link_cycles * ticks),
        _records(Flag, flat.flags, 0, ticks),
        np.array([(round(latency * ticks), *rest) for latency, *rest in semaphores], RECORDS[Counting]),
        np.array(kinds, RECORDS[PipeKind]),
        np.array([pipe.queueing_power for pipe in pipes], float),
        shares,
        tiles.script,
        tiles.chains.following,
        np.ascontiguousarray(traffic.rows(tiles.schedule.wave)),
        data,
        *_dispatch(plan),
        pipe_of,
        link_of,
        np.ascontiguousarray(weight_of),
        phase.resident,
        table.loop_depth,
        grid_counts,
        ops,
        timed_signals + phase.cluster,
        round(start_cycles * ticks),
    )
    return lowered, ticks


def _records(kind: type[Any], rows: Array, times: int, ticks: float) -> Array:
    """The first `times` fields are in cycles. One that is NONE stays so."""
    numbers = rows.astype(np.int64, order="C")
    if times:
        cycles = rows[:, :times]
        numbers[:, :times] = np.where(cycles < 0, NONE, np.rint(cycles * ticks))
    return numbers.view(RECORDS[kind]).ravel()


def _numbered(copies: Array) -> Array:
    """Numbers from 0 without gaps, for each column's distinct values, column after column."""
    keys = copies + np.arange(copies.shape[1]) * (int(copies.max()) + 1)
    used = np.zeros(int(keys.max()) + 1, np.int64)
    used[keys] = 1
    return np.ascontiguousarray((np.cumsum(used) - 1)[keys])


def _data_and_semaphores(tiles: Survey, table: ScriptTable) -> tuple[Array, list[Counting], int]:
    phase, data = tiles.phase, np.zeros((len(tiles), len(table.columns)), np.int64)
    for (position, _), column in table.columns.items():
        data[:, column] = evaluate(position, (), tiles.schedule.items.columns)
    semaphores, grid_counts = [], 0
    for each, number in table.semaphores.items():
        scope = BLOCK if each.scope == "cluster" and phase.cluster == 1 else SCOPES.index(each.scope)
        semaphores.append(
            Counting(each.latency_cycles, each.initial, scope, each.barrier, each.pieces, grid_counts)
        )
        if each.scope == "grid" and each.barrier and phase.blocks > phase.lanes:
            raise DeadlockError(
                f"Deadlock in the phase {phase.name!r}: the barrier {each.name!r} waits for all "
                f"{phase.blocks} blocks, but only {phase.lanes} run at a time."
            )
        if each.scope == "grid" and not each.barrier:
            own = [column for (_, of), column in table.columns.items() if of == number]
            # The semaphore itself is the one of index 0.
            indices, places = np.unique(np.append(data[:, own], 0), return_inverse=True)
            data[:, own] = ((places[:-1] - places[-1]) % len(indices)).reshape(len(data), len(own))
            grid_counts += len(indices)
    return data, semaphores, grid_counts


def _dispatch(plan: Plan) -> tuple[Array, Array, Array]:
    """The clusters, the queues of them, and each group of cores' queue."""
    size, firsts = plan.tiles.phase.cluster, plan.tiles.chains.firsts
    groups = len(plan.cores.number) // size
    if size == 1:
        clusters, samples = firsts[:, None], firsts
    else:
        cluster, member = np.divmod(plan.tiles.schedule.block[firsts], size)
        first, row = distinct_rows(cluster[None])
        clusters, samples = np.full((len(first), size), NONE), firsts[first]
        clusters[row, member] = firsts
    if plan.core_of_tile is None:
        return np.array(clusters, order="C"), np.array([[0, len(clusters)]]), np.zeros(groups, np.int64)
    group = plan.core_of_tile[samples] // size
    order = np.argsort(group, kind="stable")
    bounds = np.searchsorted(group[order], np.arange(groups + 1))
    return clusters[order], np.array([bounds[:-1], bounds[1:]]).T.copy(), np.arange(groups)
