"""A phase as flat, priced arrays: all that either engine reads, and the rows that both write.

Times are whole ticks, so that the engines agree exactly. Of the processes that can go on at one tick, the one
of lowest rank runs until it has to wait. Links rank first, then the ends of pipes, their starts, and agents.
"""

from typing import NamedTuple

import numpy as np

from simgemm.numerics.formats import Array

NONE = -1

ISSUE, WAIT, SIGNAL, DRAIN, LOOP, NEXT, END = range(7)
BLOCK, CLUSTER, GRID = range(3)

# Values of `reason`: why an op did not start sooner. From FIRST_SEMAPHORE on, they number the semaphores.
BLOCK_START, PIPE_BUSY, QUEUE_FULL, DRAINED, FIRST_SEMAPHORE = range(5)
# Values of `limit`: what set an op's length. From 0 on, they number the memory levels.
OWN_PIPE, TRAILED, NOT_STARTED = -1, -2, -3


class Code(NamedTuple):
    """One instruction of an agent."""

    delay: float
    """The agent's own time before it."""
    opcode: int
    operand: int = NONE
    """An op, a flag, a pipe to drain, or where a loop's end or its body begins."""
    number: int = 0
    """The ops that a drain may leave, or a loop's count."""
    column: int = NONE
    """The column of `data` that has a loop's count instead."""


class PricedOp(NamedTuple):
    hold: float
    latency: float
    queued: float
    """How much of its pipe's work may remain when its agent goes on; negative for all."""
    hit_latency: float
    """The memory's latency in a step whose bytes an earlier step fetched."""
    pipe: int
    levels: int
    """How many levels it may reach."""
    last_awaited_level: int
    stream: int
    multicast: int
    fetch_steps: int
    """How many steps share one miss of `fetch_level`."""
    fetch_level: int
    first_wait: int
    first_signal: int
    flags_end: int
    first_step: int


class Flag(NamedTuple):
    """A use of a semaphore."""

    semaphore: int
    column: int
    """The column of `data` that has its index, if it is one of many."""


class Counting(NamedTuple):
    """How a semaphore counts."""

    latency: float
    initial: int
    scope: int
    barrier: int
    pieces: int
    first_count: int
    """Of a grid's semaphore: where its counts begin among the grid's."""


class PipeKind(NamedTuple):
    issue: float
    queue_depth: int
    in_flight: int


def _record(kind: type[tuple[float, ...]]) -> np.dtype[np.void]:
    return np.dtype([(name, np.int64) for name in kind.__annotations__])


RECORDS = {kind: _record(kind) for kind in (Code, PricedOp, Flag, Counting, PipeKind)}

ROW = np.dtype(
    [
        *((name, "f8") for name in ("issue", "start", "release", "end")),
        ("iteration", "i8"),
        *((name, "i4") for name in ("template", "tile", "waited_for", "reason")),
        # The twin's own notes, which are no part of the trace.
        *((name, "i4") for name in ("agent", "next", "trailers")),
        ("outstanding", "i2"),
        ("limit", "i2"),
    ]
)
TIMES = ("issue", "start", "release", "end")


def rescale(rows: Array, factor: float, offset: float) -> None:
    """Change the unit and the origin of all four times in place, a cacheful of rows at a time."""
    for first in range(0, len(rows), 4096):
        part = rows[first : first + 4096]
        for name in TIMES:
            times = part[name]
            times *= factor
            times += offset


class Lowered(NamedTuple):
    code: Array
    entries: Array
    """scripts x agents: where each begins in `code`."""
    ops: Array
    link_ticks: Array
    """ops x levels x (its time alone on that level, that of its runs past the edge)"""
    flags: Array
    semaphores: Array
    pipe_kinds: Array
    queueing_powers: Array
    traffic: Array
    """waves x streams x (the share that reaches each level, latency, factor on the pipe's time)"""

    script: Array
    """This and the next three have a row for each tile."""
    following: Array
    traffic_row: Array
    data: Array

    clusters: Array
    """clusters x blocks: each block's first tile. A phase without clusters has ones of one block."""
    queues: Array
    """Where each queue begins and ends in `clusters`."""
    queue_of: Array
    """For each group of as many cores as a cluster has blocks: the queue that it takes from."""
    pipe_of: Array
    """cores x kinds of pipe"""
    link_of: Array
    """cores x levels"""
    weight_of: Array
    """cores x levels: how many cores' traffic it puts on the link."""

    resident: int
    loop_depth: int
    grid_counts: int
    op_count: int
    timed_signals: int
    """How many signals take effect later than they are given."""
    start: int


class Stuck(NamedTuple):
    """Who was left waiting in a deadlock, and for what. It is an agent or an op."""

    core: int
    agent: int = NONE
    op: int = NONE
    semaphore: int = NONE
    pipe: int = NONE


class Ran(NamedTuple):
    core_of_tile: Array
    stuck: list[Stuck]


def rank_bits(links: int, pipes: int, agents: int) -> int:
    return (links + 2 * pipes + agents).bit_length()
