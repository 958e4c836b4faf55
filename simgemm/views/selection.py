"""The part of a run that a view shows: a window of time and a choice of cores."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from simgemm.analysis.stalls import of_kind
from simgemm.arch.schema import MAX_CORES
from simgemm.engine.trace import Trace
from simgemm.support.errors import SimgemmError, unknown
from simgemm.views.lanes import WORKING, Spans
from simgemm.views.text import number_text

Window = tuple[float, float]
"""From and to, in cycles."""

TIME_UNITS = ("us", "cycles")
_CORE_RANGE = re.compile(r"\s*(\d{1,9})(?:\s*-\s*(\d{1,9}))?\s*")


@dataclass(frozen=True)
class Selection:
    since_us: float = 0.0
    until_us: float = math.inf
    cores: tuple[int, ...] | None = None
    """None leaves the choice to the view, and an empty tuple means all."""
    unit: str = "us"
    """Of the time axis: one of `TIME_UNITS`."""

    def cycles_per_unit(self, trace: Trace) -> float:
        return trace.program.arch.clock_mhz if self.unit == "us" else 1.0

    def window(self, *traces: Trace) -> Window:
        """In cycles of the first trace's clock, cut to the longest run."""
        clock_mhz = traces[0].program.arch.clock_mhz
        end_us = max(trace.cycles / trace.program.arch.clock_mhz for trace in traces)
        if self.since_us >= end_us:
            end = "the waves that were simulated end" if traces[0].repeats else "the run ends"
            raise SimgemmError(
                f"The window starts at {self.since_us:g} us, but {end} at {number_text(end_us)} us."
            )
        return self.since_us * clock_mhz, min(self.until_us, end_us) * clock_mhz

    def cores_or_all(self, trace: Trace) -> list[int]:
        simulated: list[int] = np.unique(trace.tiles.core).tolist()
        if missing := sorted(set(self.cores or ()) - set(simulated)):
            why = "was not simulated, as the run was folded" if trace.folded else "did no work"
            raise SimgemmError(f"Core {missing[0]} {why}. Accepted: {cores_text(simulated)}.")
        return list(self.cores or simulated)

    def cores_or_last(self, trace: Trace, most: int) -> list[int]:
        cores = [last_core(trace)] if self.cores is None else self.cores_or_all(trace)
        if len(cores) > most:
            raise SimgemmError(
                f"{len(cores)} cores are chosen, but this view has room for {most}. "
                "The view `cores` shows all of them."
            )
        return cores


def select(
    window_us: Any = None, cores: int | str | Iterable[int] | None = None, time_unit: str = "us"
) -> Selection:
    """From what a user gave: a window as "2:5" or (2, 5), and cores as 3, [0, 1], "0,4-7" or "all"."""
    if (unit := str(time_unit).lower()) not in TIME_UNITS:
        raise unknown("time unit", time_unit, TIME_UNITS)
    return Selection(*_read_window(window_us), None if cores is None else _read_cores(cores), unit)


def last_core(trace: Trace) -> int:
    """The core whose multiplications end last."""
    return int(trace.core[np.argmax(np.where(of_kind(trace, "mma")[trace.template], trace.end, 0))])


def close_up(lanes: list[Spans], window: Window, most_ops: int) -> Window:
    """A part of the window, amid its work, in which no lane starts more than `most_ops` ops."""
    starts = [inside.since[inside.state == WORKING] for inside in (lane.within(*window) for lane in lanes)]
    fullest = max(starts, key=len)
    since = float(fullest[max(len(fullest) - most_ops, 0) // 2])
    limits = [later[most_ops] for own in starts if len(later := own[own > since]) > most_ops]
    return since, float(min(limits, default=window[1]))


def most_ops(lanes: list[Spans], window: Window) -> int:
    """How many ops the fullest lane has in the window."""
    return max(int(np.count_nonzero(lane.within(*window).state == WORKING)) for lane in lanes)


def cores_text(cores: Iterable[int]) -> str:
    """Such as "0, 4-7"."""
    ordered = np.array(sorted(cores))
    runs = np.split(ordered, np.flatnonzero(np.diff(ordered) > 1) + 1)
    return ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


def cores_phrase(cores: list[int]) -> str:
    return f"core{'s' * (len(cores) > 1)} {cores_text(cores)}"


def _read_window(window_us: Any) -> tuple[float, float]:
    if window_us is None:
        return 0.0, math.inf
    try:
        since, until = window_us.split(":") if isinstance(window_us, str) else window_us
        since, until = float(since or 0), math.inf if until in (None, "") else float(until)
    except (TypeError, ValueError):
        since = until = math.nan
    if not 0 <= since < until:
        raise SimgemmError(
            f"The window {window_us!r} must be a start and a later end in microseconds, "
            "such as 2:5, 2: or :5."
        )
    return since, until


def _read_cores(cores: Any) -> tuple[int, ...]:
    if isinstance(cores, str):
        if cores.strip().lower() == "all":
            return ()
        parts: list[Any] = cores.split(",")
    else:
        parts = [cores] if isinstance(cores, Integral) or not isinstance(cores, Iterable) else list(cores)
    chosen: list[int] = []
    for part in parts or [""]:
        match = _CORE_RANGE.fullmatch(str(part))
        if not match or not int(match[1]) <= int(match[2] or match[1]) < MAX_CORES:
            raise SimgemmError(f"The cores {cores!r} must be numbers from 0, such as 3 or 0,4-7, or all.")
        chosen += range(int(match[1]), int(match[2] or match[1]) + 1)
    return tuple(dict.fromkeys(chosen))
