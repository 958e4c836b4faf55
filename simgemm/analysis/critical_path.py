"""The chain of ops, each waiting for the one before, that decides the total time."""

from typing import NamedTuple

import numpy as np

from simgemm.engine.lowered import TRAILED
from simgemm.engine.trace import Trace
from simgemm.numerics.formats import Array


class CriticalPath(NamedTuple):
    """Columns in the order of time. Between one op's `until` and the next's `since`, an agent was issuing."""

    op: Array
    since: Array
    until: Array


def critical_path(trace: Trace) -> CriticalPath:
    rows = _chain_back_from(trace, int(trace.end.argmax()))
    # An op that trails another holds things up only from that one's end.
    begins = np.where(trace.limit[rows] == TRAILED, trace.end[trace.waited_for[rows]], trace.start[rows])
    # A successor may start before an op ends, so going back in time each stretch is cut by the later ones.
    times = np.minimum.accumulate(np.column_stack((trace.end[rows], begins)).ravel())
    return CriticalPath(rows[::-1], times[1::2][::-1], times[::2][::-1])


def _chain_back_from(trace: Trace, row: int) -> Array:
    waited_for = trace.waited_for.item
    rows: dict[int, None] = {}
    while row >= 0 and row not in rows:
        rows[row] = None
        row = waited_for(row)
    return np.fromiter(rows, np.int64, len(rows))
