"""How closely `estimate` follows `simulate` on random ragged cases.

python benchmarks/agreement.py [--cases 40] [--most-ops 5000000] [--seed 11] [KERNEL ...]

It fails if any kernel's mean difference passes 0.5%, or any case's 3%.
"""

import argparse
import sys
from itertools import islice
from typing import Any

import numpy as np
from random_cases import kernels_and_archs, random_cases

import simgemm
from simgemm.engine.folding import FEWEST_OPS_TO_FOLD

MEAN_PERCENT, WORST_PERCENT = 0.5, 3


def differences(case: dict[str, Any]) -> tuple[float, float, bool]:
    """In percent: the time, and the pipe whose busy share differs most. And whether anything was left out."""
    whole, folded = simgemm.simulate(**case), simgemm.estimate(**case)
    busy = (
        max(abs(folded.pipes[name].busy - use.busy) for name, use in whole.pipes.items())
        if folded.trace.folded
        else 0
    )
    return 100 * abs(folded.cycles / whole.cycles - 1), 100 * busy, folded.trace.folded


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kernels", nargs="*")
    parser.add_argument("--cases", type=int, default=40)
    parser.add_argument("--most-ops", type=int, default=5_000_000)
    parser.add_argument("--seed", type=int, default=11)
    options = parser.parse_args()
    print("| Kernel | Arch | Folded | Mean | Worst | Busy share, worst |")
    print("|---" * 6 + "|")
    missed = False
    for kernel, arch in kernels_and_archs():
        if options.kernels and kernel not in options.kernels:
            continue
        cases = random_cases(
            kernel, arch, options.most_ops, options.seed, least_ops=FEWEST_OPS_TO_FOLD, default_share=0.3
        )
        time, busy, folded = np.array([differences(case) for case in islice(cases, options.cases)]).T
        figures = f"{folded.mean():.0%} | {time.mean():.2f}% | {time.max():.1f}% | {busy.max():.1f} points"
        print(f"| `{kernel}` | `{arch}` | {figures} |", flush=True)
        missed |= time.mean() > MEAN_PERCENT or time.max() > WORST_PERCENT
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
