"""With the tiling fixed, does a faster chip ever take longer?

python benchmarks/monotony.py [CASES FOR EACH KERNEL [SEED]]

It lists each loss over 1%, and fails if one is no scheduling anomaly.
"""

import random
import sys
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))

import simgemm
from benchmarks.random_cases import kernels_and_archs, random_cases
from simgemm.arch import Arch
from simgemm.engine.trace import Trace

MOST_LOSS = 0.01
_RATES = ("gb_per_s", "bytes_per_cycle", "clock_mhz")
_CHANGES_OF_A_CASE = 4


class Trial(NamedTuple):
    loss: float
    """The share of the time that the faster chip adds."""
    anomaly: str
    """For a loss over 1%: what happened in another order on the core that ends last, if anything did."""
    values: dict[str, Any]
    change: dict[str, float]


def improvements(arch: Arch, rng: random.Random) -> list[dict[str, float]]:
    factor = rng.choice((1.1, 1.5, 2, 4))
    return [
        {key: value * factor if key.endswith(_RATES) else value / factor}
        for key, value in arch.numbers().items()
        if value
        and key.startswith(("clock", "memory", "pipes"))
        and key.rpartition(".")[2] in (*_RATES, "latency_cycles")
    ]


def anomaly(before: Trace, after: Trace) -> str:
    core = after.core[after.end.argmax()]
    if not np.array_equal(before.tiles.core == core, after.tiles.core == core):
        return "it took other blocks"

    def by_pipe(trace: Trace) -> list[list[int]]:
        rows = np.flatnonzero(trace.core == core)
        rows = rows[np.argsort(trace.pipe[rows], kind="stable")]
        return [trace.tile[rows].tolist(), trace.template[rows].tolist()]

    return "its agents met at a pipe in another order" if by_pipe(before) != by_pipe(after) else ""


def trials(kernel: str, arch: str, count: int, seed: int = 0, most_ops: int = 30_000) -> Iterator[Trial]:
    rng = random.Random(f"{kernel} {arch} {seed}")
    for values in islice(random_cases(kernel, arch, most_ops, seed), count):
        base = simgemm.simulate(**values)
        for change in rng.sample(improvements(base.resolved.arch, rng), _CHANGES_OF_A_CASE):
            faster = simgemm.simulate(**base.case | {"set": change})
            loss = faster.time_us / base.time_us - 1
            yield Trial(loss, anomaly(base.trace, faster.trace) if loss > MOST_LOSS else "", values, change)


def main(count: int = 20, seed: int = 0) -> bool:
    failed = False
    for kernel, arch in kernels_and_archs():
        found = list(trials(kernel, arch, count, seed))
        losses = [each for each in found if each.loss > MOST_LOSS]
        worst = max(each.loss for each in found)
        print(f"{kernel:20} {arch:14} {len(losses)} of {len(found)} lose over 1%; at worst {worst:+.1%}")
        for each in losses:
            print(f"    {each.loss:+.1%} ({each.anomaly or 'unexplained'}) {each.change} {each.values}")
        failed |= not all(each.anomaly for each in losses)
    return failed


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
