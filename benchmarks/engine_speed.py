"""The cost of `simulate` and `estimate` in bare simpy timeouts, and of `--help`. Fails if a target is missed.

python benchmarks/engine_speed.py [KERNEL ...]
"""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from itertools import islice
from statistics import median
from typing import Any

import numpy as np
import simpy
from random_cases import kernels_and_archs, random_cases

import simgemm

TIMEOUTS_PER_OP = 10
TRACE_BYTES_PER_OP = 100
TIMEOUTS_PER_ESTIMATE = 15_000
LARGEST_SECONDS = 1
HELP_SECONDS = 0.4

LARGE_SHAPES = (
    {"m": 65536, "n": 65536, "k": 65536},
    {"m": 65521, "n": 65008, "k": 65104},
    {"m": 4186116, "n": 64, "k": 9},
    {"m": 1000, "n": 1008, "k": 1008, "batch": 1 << 20},
)


def timeout_seconds(count: int = 3000) -> float:
    """The yardstick: one process that yields timeouts and does nothing else."""

    def process(env: simpy.Environment) -> Iterator[simpy.Event]:
        for _ in range(count):
            yield env.timeout(1)

    env = simpy.Environment()
    env.process(process(env))
    start = time.process_time()
    env.run()
    return (time.process_time() - start) / count


def timed(run: Callable[..., Any], case: dict[str, Any]) -> tuple[Any, float, float]:
    """The result, its seconds and its timeouts. The yardstick is timed just before and after."""
    before, start = timeout_seconds(), time.process_time()
    result = run(**case)
    seconds = time.process_time() - start
    return result, seconds, 2 * seconds / (before + timeout_seconds())


def simulate_costs(kernel: str, arch: str) -> tuple[float, float]:
    """Median timeouts and bytes of trace for each op, over cases long enough to hide the set-up."""
    cases = (case for case in random_cases(kernel, arch, 60_000) if simgemm.estimate(**case).ops > 15_000)
    timeouts, sizes = [], []
    for case in islice(cases, 7):
        result, _, cost = timed(simgemm.simulate, case)
        trace = result.trace
        columns = [*vars(trace).values(), *vars(trace.tiles).values(), *trace.tiles.items]
        sizes.append(sum(each.nbytes for each in columns if isinstance(each, np.ndarray)) / len(trace))
        timeouts.append(cost / len(trace))
    return median(timeouts), median(sizes)


def largest_seconds(kernel: str, arch: str) -> float:
    seconds = []
    for shape in LARGE_SHAPES:
        try:
            seconds.append(timed(simgemm.estimate, {"arch": arch, "kernel": kernel} | shape)[1])
        except simgemm.SimgemmError as refusal:
            print(f"{kernel} refuses {shape}: {refusal}", file=sys.stderr)
    return max(seconds)


def help_seconds() -> float:
    """CPU time, which is the wall time on an idle machine."""
    start = sum(os.times()[2:4])
    subprocess.run([sys.executable, "-m", "simgemm", "--help"], check=True, stdout=subprocess.DEVNULL)
    return sum(os.times()[2:4]) - start


def main() -> int:
    print("| Kernel | Arch | Timeouts an op | Bytes an op | Timeouts an estimate | Slowest large shape |")
    print("|---" * 6 + "|")
    missed = False
    for kernel, arch in kernels_and_archs():
        if sys.argv[1:] and kernel not in sys.argv[1:]:
            continue
        per_op, size = simulate_costs(kernel, arch)
        cases = islice(random_cases(kernel, arch, 10**12), 61)
        per_estimate = median(timed(simgemm.estimate, case)[2] for case in cases)
        largest = largest_seconds(kernel, arch)
        print(
            f"| `{kernel}` | `{arch}` | {per_op:.1f} | {size:.0f} | {per_estimate:,.0f} | {largest:.2f} s |"
        )
        missed |= per_op > TIMEOUTS_PER_OP or size > TRACE_BYTES_PER_OP
        missed |= per_estimate > TIMEOUTS_PER_ESTIMATE or largest > LARGEST_SECONDS
    seconds = min(help_seconds() for _ in range(5))
    print(f"\nA bare timeout: {timeout_seconds(100_000) * 1e6:.2f} us. `simgemm --help`: {seconds:.2f} s.")
    return int(missed or seconds > HELP_SECONDS)


if __name__ == "__main__":
    sys.exit(main())
