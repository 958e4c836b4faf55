"""Launches back to back: the highest clock at which their power stays within the cap."""

from copy import copy

from simgemm.engine.energy import Work, top_clock_mhz, work_of
from simgemm.engine.running import Folds, run_program
from simgemm.engine.trace import Trace
from simgemm.support.errors import SimgemmError

_LEAST_CLOCK_SHARE = 0.1
_HALVINGS = 30
_MOST_RUNS = 4
_NEAR_ENOUGH = 0.002
"""Once the time is this sure, the last run is stretched to the clock instead of being run again."""


def sustained(burst: Trace, folds: Folds = False, engine: str | None = None, spare_uj: float = 0) -> Trace:
    """The same launch as the cap lets it run. That is `burst` itself if the cap does not bind.

    `spare_uj` is what other work between the launches leaves unused of the cap.
    """
    if (work := work_of(burst)) is None:
        return burst
    work = work._replace(fixed_uj=work.fixed_uj | {"spare": -spare_uj})
    if _watts(work, burst, 0, top_clock_mhz(burst)) <= work.power.cap_w:
        return burst
    trace, fixed_share = burst, 0.0
    for _ in range(_MOST_RUNS):
        set_mhz = _allowed_clock_mhz(work, trace, fixed_share, burst.clock_mhz)
        clock_mhz = min(set_mhz, burst.clock_mhz)
        stretch = trace.clock_mhz / clock_mhz
        if clock_mhz == trace.clock_mhz or (
            trace is not burst and abs(stretch - 1) * fixed_share < _NEAR_ENOUGH
        ):
            break
        trace = run_program(burst.program, folds, engine, clock_mhz / burst.clock_mhz, burst.clock_share)
        # How much of this time did not follow the clock, since it waited for bandwidth in GB/s.
        gain = (1 - _core_us(burst) / _core_us(trace)) / (1 - clock_mhz / burst.clock_mhz or 1)
        fixed_share, stretch = min(max(1 - gain, 0), 1), 1
    trace = copy(trace) if trace is burst else trace
    if stretch != 1:
        trace.slow_clock(1 / stretch)
    trace.capped_clock_mhz = set_mhz
    return trace


def _core_us(trace: Trace) -> float:
    return trace.time_us - trace.program.arch.launch_us


def _watts(work: Work, trace: Trace, fixed_share: float, set_mhz: float, most_mhz: float = 0) -> float:
    """At another setting than the trace's own, if this share of its time does not follow the clock."""
    clock_mhz = min(set_mhz, most_mhz or trace.clock_mhz)
    time_us = trace.time_us + _core_us(trace) * (1 - fixed_share) * (trace.clock_mhz / clock_mhz - 1)
    return sum(work.parts_uj(time_us, clock_mhz, set_mhz).values()) / time_us


def _allowed_clock_mhz(work: Work, trace: Trace, fixed_share: float, most_mhz: float) -> float:
    arch, cap_w = trace.program.arch, work.power.cap_w
    low, high = _LEAST_CLOCK_SHARE * arch.clock_mhz, top_clock_mhz(trace)
    if (least_w := _watts(work, trace, 0, low, most_mhz)) > cap_w:
        raise SimgemmError(
            f"power.cap_w = {cap_w:g} is too low to sustain this case: even at {low:,.0f} MHz, "
            f"{arch.name} would draw about {least_w:,.0f} W."
        )
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        is_over = _watts(work, trace, fixed_share, middle, most_mhz) > cap_w
        low, high = (low, middle) if is_over else (middle, high)
    return low
