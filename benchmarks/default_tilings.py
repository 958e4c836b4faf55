"""How much slower is a default tiling than `tune`'s best, where no vendor's rule sets the default?

python benchmarks/default_tilings.py [SHAPES [SEED [KERNEL or ARCH ...]]]
"""

import math
import random
import sys
import time
from statistics import mean, median

from simgemm.cases.case import Layer, resolve
from simgemm.explore.tuning import best_case
from simgemm.run.simulation import time_case

MOST_MEAN_EXCESS, MOST_EXCESS = 0.05, 0.15
CASES = (
    ("simple", "h100-sxm", "f16"),
    ("simple", "ascend-910b1", "f16"),
    ("mutlass-two-stage", "mtt-s4000", "f16"),
    ("mutlass-two-stage", "mtt-s4000", "f32"),
    ("warp-specialized", "mtt-s5000", "f16"),
    ("kupl-mma", "kunpeng-920f", "f64"),
    ("pto-gemm", "ascend-910b1", "f16"),
    ("pto-gemm", "ascend-950pr", "mxfp4"),
    ("triton-tma", "h100-sxm", "bf16"),
)


def main(count: int, seed: int, only: list[str]) -> int:
    failed = False
    for kernel, arch, dtype in CASES:
        if only and not {kernel, arch} & set(only):
            continue
        rng, excesses, with_splits, choosing_ms = random.Random(f"{kernel} {arch} {seed}"), [], [], []
        for _ in range(count):
            # Log-uniform from 64 to 8,192, in whole rows of 64.
            shape = {axis: int(math.exp(rng.uniform(0, 4.86))) * 64 for axis in "mnk"}
            layers = [Layer({"arch": arch, "kernel": kernel, "dtype": dtype} | shape, "a random shape")]
            began = time.process_time()
            default = resolve(*layers)
            choosing_ms.append(1e3 * (time.process_time() - began))
            time_us, best = time_case(default).time_us, best_case(layers)
            with_splits.append(time_us / time_case(best).time_us - 1)
            if best.problem.split_k > 1:
                best = best_case([*layers, Layer({"split_k": 1}, "like the default")])
            excesses.append((time_us / time_case(best).time_us - 1, "x".join(map(str, shape.values()))))
        average, (worst, where) = mean(excess for excess, _ in excesses), max(excesses)
        failed |= average > MOST_MEAN_EXCESS or worst > MOST_EXCESS
        print(
            f"{kernel:18} {arch:13} {dtype:6} k whole: mean {average:6.1%}, worst {worst:6.1%} at {where:15} "
            f"with splits: {mean(with_splits):5.1%}, {max(with_splits):5.1%}; "
            f"chosen in {median(choosing_ms):.0f} ms",
            flush=True,
        )
    return failed


if __name__ == "__main__":
    count, seed = map(int, [*sys.argv[1:3], *("20", "0")[len(sys.argv[1:3]) :]])
    sys.exit(main(count, seed, sys.argv[3:]))
