"""Times `tune` on 4096^3 for every GEMM kernel, and compares its pick with an exhaustive search's.

    python benchmarks/tune_speed.py [KERNEL ...]

Seconds are CPU time in one process.
"""

import sys
import time

import simgemm
from simgemm.arch import load_arch
from simgemm.kernels import kernel_named
from simgemm.views.text import table

CHIPS = (
    "toy",
    "ascend-910b1",
    "ascend-950pr",
    "mtt-s4000",
    "mtt-s5000",
    "kunpeng-920f",
    "apple-m4",
    "h100-sxm",
)


def main() -> None:
    rows = []
    for name in CHIPS:
        arch = load_arch(name)
        for kernel in sorted({arch.default_kernel, *arch.kernels}):
            if "gemm" not in kernel_named(kernel).ops or kernel not in (sys.argv[1:] or [kernel]):
                continue
            case = {"arch": name, "kernel": kernel, "m": 4096, "n": 4096, "k": 4096, "jobs": 1}
            if (name, kernel) == ("mtt-s5000", "mutlass-two-stage"):
                case["dtype"] = "f32"  # It runs only on the SIMT pipes there.
            start = time.process_time()
            pruned = simgemm.tune(**case)
            middle = time.process_time()
            every = simgemm.tune(**case, exhaustive=True)
            seconds = middle - start, time.process_time() - middle
            loss = f"{pruned[0].time_us / every[0].time_us - 1:.2%}"
            rows.append([name, kernel, pruned.legal, pruned.simulated, *seconds, loss])
    print(table(rows, ["arch", "kernel", "legal", "simulated", "tune s", "exhaustive s", "pick's loss"]))


if __name__ == "__main__":
    main()
