"""The cost of `simulate` and `estimate`, in bare simpy timeouts of the same run.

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

H100 = {"arch": "h100-sxm", "dtype": "bf16", "layout_b": "column"}
FROM_THE_SHELL = ("run", "--arch=h100-sxm", "--m=4096", "--n=4096", "--k=4096", "--fast")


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


def least(run: Callable[..., Any], case: dict[str, Any]) -> tuple[Any, float, float]:
    """The best of three, since other work on the machine only ever adds time."""
    return min((timed(run, case) for _ in range(3)), key=lambda each: each[2])


def cube(side: int) -> dict[str, Any]:
    return H100 | {"m": side, "n": side, "k": side}


def in_a_process(*arguments: str) -> tuple[float, float]:
    """Its CPU seconds, which are the wall time on an idle machine, and its peak memory in MB."""
    child = subprocess.Popen([sys.executable, "-m", "simgemm", *arguments], stdout=subprocess.DEVNULL)
    *_, usage = os.wait4(child.pid, 0)
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main() -> None:
    simgemm.estimate(**cube(512), engine="compiled")
    print("| What | Cost |\n|---|---|")
    for side in (4096, 8192):
        result, _, cost = least(simgemm.simulate, cube(side))
        print(f"| `simulate`, H100 {side}³, set-up included | {cost / result.ops:.2f} timeouts an op |")
    columns = [
        result.trace.rows,
        *vars(result.trace.tiles).values(),
        *result.trace.tiles.items.columns.values(),
    ]
    size = sum(each.nbytes for each in columns if isinstance(each, np.ndarray)) / result.ops
    print(f"| Its trace | {size:.0f} bytes an op |")
    result, _, cost = timed(simgemm.simulate, cube(1024) | {"engine": "simpy"})
    print(f"| `simulate`, H100 1024³, on simpy | {cost / result.ops:.0f} timeouts an op |")
    print(
        f"| `estimate`, H100 4096³, default tiling | {least(simgemm.estimate, cube(4096))[2]:,.0f} timeouts |"
    )
    _, megabytes = in_a_process(*(word.replace("4096", "65536") for word in FROM_THE_SHELL))
    print(
        f"| `estimate`, H100 65536³ | {least(simgemm.estimate, cube(65536))[1]:.2f} s, {megabytes:.0f} MB |"
    )
    for words in (FROM_THE_SHELL, ("--help",)):
        seconds = min(in_a_process(*words)[0] for _ in range(3))
        print(f"| `simgemm {' '.join(words)}` | {seconds:.2f} s |")

    print("\n| Kernel | Arch | Median, timeouts | Slowest, s |\n|---|---|--:|--:|")
    for kernel, arch in kernels_and_archs():
        if kernel in (sys.argv[1:] or [kernel]):
            costs = [
                timed(simgemm.estimate, case)[1:] for case in islice(random_cases(kernel, arch, 10**12), 41)
            ]
            seconds, timeouts = zip(*costs, strict=True)
            print(f"| `{kernel}` | `{arch}` | {median(timeouts):,.0f} | {max(seconds):.2f} |", flush=True)
    print(f"\nA bare timeout: {timeout_seconds(100_000) * 1e6:.2f} us.")


if __name__ == "__main__":
    main()
