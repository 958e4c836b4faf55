"""The twin's memory: a record for each of the model's objects."""

from typing import NamedTuple

import numpy as np

from simgemm.engine.lowered import NONE, Lowered, rank_bits
from simgemm.numerics.formats import Array

NEVER = np.iinfo(np.int64).max

# Where a process goes on when it wakes.
IDLE, READY, DELAYED, ISSUING, NO_ROOM, WAITING = range(6)


def _fields(whole: str, real: str = "") -> np.dtype[np.void]:
    return np.dtype([(name, "i8") for name in whole.split()] + [(name, "f8") for name in real.split()])


_AGENT = _fields(
    "state at tile iteration depth waited_for reason since lag pipe allowed why semaphore place core name"
)
_PIPE = _fields(
    "state core kind last queued moving ending moving_count ending_count ends_idle flag free_at booked_until "
    "last_end last_op semaphore"
)
_LINK = _fields("first size stamp level", "virtual weight")
_FLOW = _fields("backlog", "finish")
_TRANSFER = np.dtype([("finish", "f8"), ("pipe", "i4"), ("row", "i4")])
_COUNT = _fields("ready first_token last_token first_waiter last_waiter arrivals passed")
_TOKEN = _fields("visible_at giver next trailer piece")
_PLACE = _fields("used leader running")


class State(NamedTuple):
    wakes: Array
    """A tournament tree from 1 on, and one wake apart. A key is a tick with a rank in its low bits."""
    agents: Array
    pending: Array
    loops: Array
    """agents x depths x (counter, count)"""
    pipes: Array
    links: Array
    flows: Array
    transfers: Array
    """A heap for each link."""
    counts: Array
    tokens: Array
    next_waiter: Array
    places: Array
    queues: Array
    tallies: Array
    """The ops issued, the tokens made, and the tick."""
    core_of_tile: Array
    rank_bits: int
    first_end: int
    first_start: int
    first_agent: int


def fresh_state(phase: Lowered) -> State:
    (cores, kinds), levels = phase.pipe_of.shape, phase.link_of.shape[1]
    places = cores * phase.resident
    agents, pipes = places * phase.entries.shape[1], int(phase.pipe_of.max()) + 1
    # A pipe has each copy in flight on a link, with the write-back of as many more.
    room = min(2 * int(phase.pipe_kinds["in_flight"].sum()) + 2 * kinds, 2 * phase.op_count + 2)
    users = np.bincount(phase.link_of.ravel())
    links = np.zeros(len(users), _LINK)
    ends = np.cumsum(users * room)
    links["first"][1:] = ends[:-1]
    bits = rank_bits(len(links), pipes, agents)
    return State(
        np.full(2 << bits, NEVER),
        np.zeros(agents, _AGENT),
        np.zeros((agents, kinds), np.int64),
        np.zeros((agents, phase.loop_depth, 2), np.int64),
        np.zeros(pipes, _PIPE),
        links,
        np.zeros((pipes, levels), _FLOW),
        np.empty(ends[-1], _TRANSFER),
        np.zeros(places * len(phase.semaphores) + phase.grid_counts, _COUNT),
        np.empty(phase.timed_signals, _TOKEN),
        np.full(1 << bits, NONE),
        np.zeros(places, _PLACE),
        phase.queues.copy(),
        np.zeros(3, np.int64),
        np.zeros(len(phase.script), np.int64),
        bits,
        len(links),
        len(links) + pipes,
        len(links) + 2 * pipes,
    )
