"""What a timer on the host reads for a launch, given the kernel's own time.

The constants come from measurements/microbenchmarks/h100-timers.csv and one TunableOp file of that host.
"""

from math import exp
from typing import NamedTuple

from simgemm.analysis.outcome import Outcome
from simgemm.engine.governor import sustained


class Timer(NamedTuple):
    overhead_us: float
    """The host's part. Another host has another."""
    overlaps: bool = False
    """Whether the host issues a launch while the one before runs, so that only the slower side shows."""
    flush_bytes: int = 0
    """What it overwrites before each launch."""


TIMERS = {
    "do_bench": Timer(3.4, flush_bytes=256_000_000),
    "events": Timer(30),
    "event_loop": Timer(18, overlaps=True),
    "tunableop": Timer(14, overlaps=True),
}
_GAP_US = 3.0
"""Between queued launches that are not in a graph."""
_DIRTY_SHARE = 0.58
"""Of the last cache, after a flush that writes."""


def timer_reading_us(result: Outcome, name: str, overhead_us: float | None = None) -> float:
    timer = TIMERS[name]
    host_us = timer.overhead_us if overhead_us is None else overhead_us
    if timer.overlaps:
        return max(host_us, result.time_us + _GAP_US)
    if timer.flush_bytes:
        return host_us + _write_back_us(result) + _between_flushes_us(result, timer.flush_bytes)
    return host_us + result.time_us


def _main_bytes_per_us(result: Outcome) -> float:
    arch = result.resolved.arch
    return list(arch.memory.values())[-1].rate_bytes_per_cycle(arch.clock_mhz) * arch.clock_mhz


def _write_back_us(result: Outcome) -> float:
    """The kernel evicts what the flush wrote. That delays it as far as main memory is its limit."""
    levels = result.resolved.arch.memory
    if not (capacity := max(level.capacity_bytes for level in levels.values())):
        return 0
    moved, rate = result.bytes_moved[list(levels)[-1]], _main_bytes_per_us(result)
    evicted = _DIRTY_SHARE * capacity * (1 - exp(-moved / capacity))
    return evicted / rate * min(moved / rate / result.time_us, 1)


def _between_flushes_us(result: Outcome, flush_bytes: int) -> float:
    """The launches never pause, so the cap holds for a launch and a flush together."""
    arch = result.resolved.arch
    if (power := arch.power) is None or result.resolved.problem.duty == "sustained":
        return result.time_us
    moving_uj = flush_bytes * sum(power.pj_per_byte.get(name, 0) for name in arch.memory) / 1e6
    spare_uj = (power.cap_w - power.idle_w) * flush_bytes / _main_bytes_per_us(result) - moving_uj
    return sustained(result.trace, folds=True, spare_uj=max(spare_uj, 0)).time_us
