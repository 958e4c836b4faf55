"""The figures of a roofline: the chip's roofs, and a case's traffic through each memory level."""

from typing import NamedTuple

from simgemm.analysis.outcome import Outcome
from simgemm.support.integers import ceil_div


class Roofs(NamedTuple):
    peak_tflops: float
    rates_tb_per_s: dict[str, float]
    intensities: dict[str, float]
    """The case's flops for each byte, at the levels that it uses."""
    best_intensity: float
    """If each byte were moved once."""


def roofs_of(result: Outcome) -> Roofs:
    arch, problem, moved = result.resolved.arch, result.resolved.problem, result.bytes_moved
    rates = {
        name: level.rate_bytes_per_cycle(arch.clock_mhz)
        * ceil_div(arch.cores, level.shared_by_cores or arch.cores)
        * arch.clock_mhz
        / 1e6
        for name, level in reversed(arch.memory.items())
    }
    intensities = {name: problem.flops / moved[name] for name in rates if moved.get(name)}
    peak_tflops = arch.peak_tflops(result.resolved.program.rated_dtype)
    return Roofs(peak_tflops, rates, intensities, problem.flops / problem.least_bytes)
