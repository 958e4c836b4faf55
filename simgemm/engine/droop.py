"""The clock of a burst. Any load pulls the voltage down for a while, and a heavy one meets a power limit."""

from collections.abc import Callable, Iterable
from math import inf

from simgemm.program import AnyProgram


def burst_clock_share(
    program: AnyProgram, nominal_us: float, level_bytes: Callable[[], Iterable[float]] = tuple
) -> float:
    """The mean clock over the nominal one, in a run that would take so long at the nominal one."""
    arch, problem = program.arch, program.problem
    if not (arch.clock_droop or arch.burst_load):
        return 1
    load = min(1, problem.flops / arch.peak_tflops(program.rated_dtype) / 1e6 / nominal_us)
    unrecovered = 1 / (1 + nominal_us / (arch.droop_recovery_us or inf))
    share: float = 1 - arch.clock_droop * load**arch.droop_power * unrecovered
    levels = arch.memory.values()
    if arch.burst_load is None or load + sum(level.load_when_busy for level in levels) <= arch.burst_load:
        return share
    for level, moved in zip(levels, level_bytes(), strict=False):
        bytes_per_us = level.rate_bytes_per_cycle(arch.clock_mhz) * arch.clock_mhz
        load += level.load_when_busy * min(1, moved / bytes_per_us / nominal_us)
    # The voltage falls with the clock, so power goes with its cube.
    limited = (arch.burst_load / max(load, arch.burst_load)) ** (1 / 3)
    return share - max(share - limited, 0) * max(1 - arch.burst_free_us / nominal_us, 0)
