"""With the tiling fixed, does a faster chip ever take longer?

python benchmarks/monotony.py [CASES FOR EACH KERNEL [SEED]]
"""

import random
import sys
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

sys.path.insert(0, str(Path(__file__).parents[1]))

import simgemm
from benchmarks.random_cases import kernels_and_archs, random_cases
from simgemm.arch import Arch

MOST_LOSS = 0.01
_RATES = ("gb_per_s", "bytes_per_cycle", "clock_mhz")
_CHANGES_OF_A_CASE = 4


class Trial(NamedTuple):
    loss: float
    """The share of the time that the faster chip adds."""
    is_dynamic: bool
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


def trials(kernel: str, arch: str, count: int, seed: int = 0, most_ops: int = 30_000) -> Iterator[Trial]:
    rng = random.Random(f"{kernel} {arch} {seed}")
    for values in islice(random_cases(kernel, arch, most_ops, seed), count):
        base = simgemm.simulate(**values)
        is_dynamic = any(phase.dynamic for phase in base.resolved.program.phases)
        for change in rng.sample(improvements(base.resolved.arch, rng), _CHANGES_OF_A_CASE):
            loss = simgemm.simulate(**base.case | {"set": change}).time_us / base.time_us - 1
            yield Trial(loss, is_dynamic, values, change)


def main(count: int = 20, seed: int = 0) -> bool:
    failed = False
    for kernel, arch in kernels_and_archs():
        found = list(trials(kernel, arch, count, seed))
        losses = [each for each in found if each.loss > MOST_LOSS]
        worst = max(each.loss for each in found)
        print(f"{kernel:20} {arch:14} {len(losses)} of {len(found)} lose over 1%; at worst {worst:+.1%}")
        for each in losses:
            print(f"    {each.loss:+.1%} {'dynamic' * each.is_dynamic} {each.change} {each.values}")
        failed |= bool(losses)
    return failed


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
