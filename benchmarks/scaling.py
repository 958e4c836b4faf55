"""CPU time and peak memory of `run`, `predict` and `sweep`, at a usual size and at ten times that.

    python benchmarks/scaling.py

Each runs in a process of its own, with one worker. Fails if time grows faster than the size, or if memory
passes 500 MB.
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

MOST_MB = 500
MOST_TIME_RATIO = 12
CHIP = ["--arch", "ascend-910b1", "--n", "4096", "--k", "4096"]


def run(times: int, folder: Path) -> list[str]:
    return ["run", *CHIP, "--m", str(4096 * times)]


def run_fast(times: int, folder: Path) -> list[str]:
    return [*run(times, folder), "--fast"]


def predict(times: int, folder: Path) -> list[str]:
    rows = "".join(f"ascend-910b1,{m},4096,4096\n" for m in sizes(times))
    (folder / "cases.csv").write_text(f"arch,m,n,k\n{rows}")
    return ["predict", str(folder / "cases.csv"), "-o", str(folder / "out.csv"), "--jobs", "1"]


def sweep(times: int, folder: Path) -> list[str]:
    return [
        "sweep",
        *CHIP,
        "--m",
        ",".join(map(str, sizes(times))),
        "-o",
        str(folder / "out.csv"),
        "--jobs",
        "1",
    ]


def sizes(times: int) -> range:
    """100 or 1,000 different sizes over the same range."""
    return range(1000, 9000, 80 // times)


def measure(arguments: Callable[[int, Path], list[str]], times: int) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "simgemm", *arguments(times, Path(folder))]
        _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    if status:
        sys.exit(f"{' '.join(command[2:6])} failed.")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def main() -> int:
    print("| Command | Usual size | Ten times that |\n|---|---|---|")
    missed = False
    for title, arguments in (
        ("`run`, m = 4096", run),
        ("`run --fast`, m = 4096", run_fast),
        ("`predict`, 100 rows", predict),
        ("`sweep`, 100 points", sweep),
    ):
        usual, large = measure(arguments, 1), measure(arguments, 10)
        print(
            f"| {title} |", *(f"{seconds:.1f} s, {mb:.0f} MB |" for seconds, mb in (usual, large)), flush=True
        )
        missed |= large[0] > MOST_TIME_RATIO * usual[0] or large[1] > MOST_MB
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
