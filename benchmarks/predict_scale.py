"""Time and memory of `simgemm predict` on a table, and on ten times as many rows.

python benchmarks/predict_scale.py [ROWS]
"""

import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def measure(rows: int) -> tuple[float, float]:
    """CPU seconds and peak MB, in one process."""
    draw = random.Random(0)
    lines = [",".join(str(16 * draw.randint(4, 256)) for _ in "mnk") for _ in range(rows)]
    with tempfile.TemporaryDirectory() as folder:
        cases = Path(folder) / "cases.csv"
        cases.write_text("\n".join(["m,n,k", *lines, ""]))
        command = [sys.executable, "-m", "simgemm", "predict", cases, "--arch", "ascend-910b1", "--jobs", "1"]
        process = subprocess.Popen(command, cwd=ROOT, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit("predict failed.")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


if __name__ == "__main__":
    usual = int(sys.argv[1]) if sys.argv[1:] else 300
    (seconds, size), (more_seconds, more_size) = measure(usual), measure(10 * usual)
    print(f"{usual} rows: {seconds:.1f} s, {size:.0f} MB")
    print(f"{10 * usual} rows: {more_seconds:.1f} s, {more_size:.0f} MB")
    print(
        f"Ten times the rows: {more_seconds / seconds:.1f} times the time, {more_size / size:.2f} the memory"
    )
