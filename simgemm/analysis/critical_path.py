"""The chain of ops, each waiting for the one before, that decides the total time."""

from typing import NamedTuple

import numpy as np

from simgemm.numerics.formats import Array
from simgemm.trace import TRAILED, Trace


class CriticalPath(NamedTuple):
    """Columns in the order of time. Between one op's `until` and the next's `since`, an agent was issuing."""

    op: Array
    since: Array
    until: Array


def critical_path(trace: Trace) -> CriticalPath:
    starts, ends, waited_for = trace.start.tolist(), trace.end.tolist(), trace.waited_for.tolist()
    trailed = (trace.limit == TRAILED).tolist()
    steps: list[tuple[int, float, float]] = []
    row, now = int(trace.end.argmax()), trace.cycles
    while row >= 0 and len(steps) <= len(trace):
        before = waited_for[row]
        until = min(now, ends[row])
        now = min(until, ends[before] if trailed[row] else starts[row])
        steps.append((row, now, until))
        row = before
    return CriticalPath(*(np.array(column[::-1]) for column in zip(*steps, strict=True)))
