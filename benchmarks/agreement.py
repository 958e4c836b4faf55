"""How closely `estimate` follows `simulate` on random ragged cases. Fails if a target is missed.

python benchmarks/agreement.py [--cases 60] [--most-ops 200000] [--seed 1] [KERNEL ...]
"""

import argparse
import sys
from itertools import islice
from typing import Any

import numpy as np
from random_cases import kernels_and_archs, random_cases

import simgemm

MEAN_TARGET_PERCENT = 2
TAIL_TARGET_PERCENT = 5


def differences(case: dict[str, Any]) -> tuple[float, float, float]:
    """In percent: the time, the pipe whose busy share differs most, and the level whose bytes do."""
    whole, folded = simgemm.simulate(**case), simgemm.estimate(**case)
    busy = max(abs(folded.pipes[name].busy - use.busy) for name, use in whole.pipes.items())
    moved = max(abs(folded.bytes_moved[name] / size - 1) for name, size in whole.bytes_moved.items() if size)
    return 100 * abs(folded.cycles / whole.cycles - 1), 100 * busy, 100 * moved


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kernels", nargs="*")
    parser.add_argument("--cases", type=int, default=60)
    parser.add_argument("--most-ops", type=int, default=200_000)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    print("| Kernel | Arch | Mean | 95th percentile | Worst | Busy share, mean | Bytes, worst |")
    print("|---" * 7 + "|")
    missed = False
    for kernel, arch in kernels_and_archs():
        if options.kernels and kernel not in options.kernels:
            continue
        cases = islice(random_cases(kernel, arch, options.most_ops, options.seed), options.cases)
        time, busy, moved = np.array([differences(case) for case in cases]).T
        tail = np.percentile(time, 95)
        print(
            f"| `{kernel}` | `{arch}` | {time.mean():.2f}% | {tail:.1f}% | {time.max():.1f}% "
            f"| {busy.mean():.1f} points | {moved.max():.1f}% |",
            flush=True,
        )
        missed |= time.mean() > MEAN_TARGET_PERCENT or tail > TAIL_TARGET_PERCENT
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
