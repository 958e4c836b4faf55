"""How far `tune`'s picks are from the fastest tiling on a real H100, on shapes outside `measurements/`.

python benchmarks/tune_picks.py --cases cases.csv     every tiling that tune considers, for seeded shapes
simgemm measure cases.csv --runner triton -o timed.csv
python benchmarks/tune_picks.py [timed.csv]           by default, the timings stored beside this file
"""

import argparse
import csv
import math
import random
from collections import defaultdict
from pathlib import Path
from statistics import mean

import simgemm
from simgemm.cases.case import Layer, read_request

STORED = Path(__file__).with_name("h100-exhaustive.csv")
COMMON = {"arch": "h100-sxm", "kernel": "triton-tma", "out_dtype": "bf16", "layout_b": "column"}
PROBLEM = ("dtype", "m", "n", "k")
TILING = ("tile_m", "tile_n", "tile_k", "stages", "warps", "group_m")


def problems(count=28):
    generator = random.Random(2026)

    def size(least, most, step):
        drawn = math.exp(generator.uniform(math.log(least), math.log(most)))
        return max(step, round(drawn / step) * step)

    while count:
        m = size(1, 256, 1) if count % 4 == 0 else size(256, 10_000, generator.choice((8, 128, 256)))
        n, k = (size(512, 16_384, generator.choice((16, 256, 256))) for _ in "nk")
        if m * n * k <= 8192**3:
            yield {"dtype": "e4m3" if count % 5 == 0 else "bf16", "m": m, "n": n, "k": k}
            count -= 1


def write_cases(path):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, [*COMMON, *PROBLEM, *TILING], extrasaction="ignore")
        writer.writeheader()
        for problem in problems():
            request = read_request(Layer(COMMON | problem, ""))
            for point in request.family.search_space(request.problem, request.arch, {}):
                try:
                    writer.writerow(request.changed(point).complete().values)
                except simgemm.SimgemmError:
                    continue


def score(path):
    times_us = defaultdict(dict)
    with path.open(newline="") as file:
        for row in csv.DictReader(file):
            tiling = tuple(int(row[name]) for name in TILING)
            times_us[tuple(row[name] for name in PROBLEM)][tiling] = float(row["time_us"])
    losses = []
    for problem, measured in times_us.items():
        picks = simgemm.tune(**COMMON, **dict(zip(PROBLEM, problem, strict=True)), top=12)
        # A pick from past the edges of the kernel's own space was not timed.
        tilings = (tuple(pick.case[name] for name in TILING) for pick in picks)
        picked = [measured[tiling] for tiling in tilings if tiling in measured]
        losses.append([min(picked[:top]) / min(measured.values()) - 1 for top in (1, 3, 5)])
        print(*problem, f"{len(measured)} tilings", *(f"{loss:.1%}" for loss in losses[-1]))
    first, three, five = map(mean, zip(*losses, strict=True))
    print(f"{len(losses)} shapes: first pick {first:.1%}, best of three {three:.1%}, best of five {five:.1%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("timed", nargs="?", type=Path, default=STORED)
    parser.add_argument("--cases", type=Path)
    arguments = parser.parse_args()
    if arguments.cases:
        write_cases(arguments.cases)
    else:
        score(arguments.timed)
