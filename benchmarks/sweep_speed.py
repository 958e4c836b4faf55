"""Times `simgemm sweep` at a tenth of a size and at that size, each in a process of its own.

    python benchmarks/sweep_speed.py [POINTS [OPTION ...]]

Targets: 10,000 points in at most two minutes on two cores, time linear in the points, and flat memory.
"""

import csv
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from simgemm.views.text import table

SWEEPS = {
    "catlass-pingpong": "--arch ascend-910b1 --tile-k 128 --stages 1:5 --tile-n 128,256 --set cores=16:32:4",
    "triton-tma": "--arch h100-sxm --kernel triton-tma --stages 2:6 --tile-n 64,128 --set cores=100:132:8",
}
POINTS_FOR_EACH_M = 50


def measure(flags: str, points: int, options: list[str]) -> list[float]:
    """Wall seconds, the command's CPU seconds, and its peak MiB. The sizes span the same range each time."""
    count = max(1, points // POINTS_FOR_EACH_M)
    sizes = ",".join(str(1024 + 16 * (448 * (2 * at + 1) // (2 * count))) for at in range(count))
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder) / "out.csv"
        command = [sys.executable, "-m", "simgemm", "sweep", "--m", sizes, "--n", "4096", "--k", "4096"]
        start = time.monotonic()
        process = subprocess.Popen(
            [*command, *flags.split(), "-o", output, *options], stdout=subprocess.DEVNULL
        )
        usage = os.wait4(process.pid, 0)[2]
        seconds = time.monotonic() - start
        with output.open() as file:
            ran = sum(bool(row["predicted_us"]) for row in csv.DictReader(file))
    return [ran, seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024]


def main() -> None:
    points = int(sys.argv[1]) if sys.argv[1:] else 10_000
    rows = []
    for name, flags in SWEEPS.items():
        small, large = (measure(flags, each, sys.argv[2:]) for each in (points // 10, points))
        rows += [
            [name, *small],
            [name, *large],
            ["ratio", *(b / a for a, b in zip(small, large, strict=True))],
        ]
    print(table(rows, ["", "points", "wall s", "CPU s", "peak MiB"]))


if __name__ == "__main__":
    main()
