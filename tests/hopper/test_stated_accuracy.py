"""The Hopper archs against timings and counters of real cards."""

import csv
import random
from statistics import mean, median

import pytest

import simgemm
from simgemm.arch import load_arch
from simgemm.cases.case import Layer, resolve
from simgemm.run.simulation import time_case
from simgemm.support import files

MEASUREMENTS = files.DATA / "measurements"
# Two standard errors of the mean of a sample of this size.
ROWS, SAMPLING_POINTS = 40, 1.8
SIZES = ("m", "n", "k", "tile_m", "tile_n", "tile_k", "stages", "warps", "group_m")


@pytest.mark.parametrize("name", ["h100-triton-fresh", "h100-cublas-fresh", "h200-triton-random"])
def test_a_sample_of_unseen_rows_has_the_stated_error(name):
    (group,) = simgemm.validate(MEASUREMENTS / f"{name}.csv", sample=ROWS, jobs=1).groups
    assert not group.fitted
    stated = load_arch(group.arch).accuracy[group.kernel].mean_error_percent
    assert group.mean_error_percent == pytest.approx(stated, abs=SAMPLING_POINTS)


def test_traffic_and_clock_follow_the_cards_counters():
    with (MEASUREMENTS / "microbenchmarks" / "h100-counters.csv").open(newline="") as file:
        rows = [row for row in csv.DictReader(file) if row["clock_mhz"] and row["dram_read_bytes"]]
    traffic, clock = [], []
    for row in random.Random(0).sample(rows, 24):
        values = {name: row[name] for name in ("dtype", *SIZES)} | {
            "kernel": "triton-tma",
            "out_dtype": "bf16",
        }
        case = resolve(Layer(values | {"arch": "h100-sxm", "layout_b": "column"}, "a test"))
        trace = time_case(case, "roughly").trace
        counted = int(row["dram_read_bytes"]) + int(row["dram_written_bytes"])
        traffic.append(abs(trace.bytes_moved["dram"] / counted - 1))
        clock.append(abs(trace.clock_mhz / int(row["clock_mhz"]) - 1))
    assert median(traffic) < 0.12
    assert mean(clock) < 0.025
