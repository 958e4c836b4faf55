"""Default tilings that no vendor's rule sets. benchmarks/default_tilings.py has many more shapes."""

import math
import random

import pytest

import simgemm
from simgemm.arch import Arch


def random_chip(seed):
    """Its memory can feed the largest square tile that fits, with half as much again to spare."""
    rng = random.Random(seed)
    rows, columns = rng.choice([(8, 8), (12, 14), (32, 32), (64, 16), (128, 128), (256, 256)])
    cores, side = rng.choice([1, 4, 24]), rng.choice([4, 8]) * max(rows, columns)
    matrix = {"role": "matrix", "macs_per_cycle": {"f16": rows * columns}}
    if rng.random() < 0.7:
        dataflow = rng.choice(["weight-stationary", "input-stationary", "output-stationary"])
        matrix |= {"array_rows": rows, "array_columns": columns, "dataflow": dataflow, "overlaps_folds": True}
    feed = 1.5 * 4 * rows * columns / side
    buffers = {"sram": 16 * side * side, "acc": 4 * side * side}
    if rng.random() < 0.3:
        buffers = {"sram": sum(buffers.values())}
    chip = Arch(
        name="random",
        cores=cores,
        clock_mhz=1000,
        buffers={name: {"capacity_bytes": size} for name, size in buffers.items()},
        pipes={"dma": {"role": "load", "bytes_per_cycle": 2 * feed}, "mxu": matrix},
        memory={"dram": {"bytes_per_cycle": feed * cores, "latency_cycles": rng.choice([50, 500])}},
    )
    return chip, 8 * side * math.ceil(math.sqrt(cores))


@pytest.mark.parametrize("seed", range(16))
def test_simple_nears_the_peak_of_any_chip(seed):
    chip, size = random_chip(seed)
    assert simgemm.estimate(arch=chip, m=size, n=size, k=size).peak_share > 0.8


def test_simple_fits_tiny_buffers():
    tiny = {"sram": {"capacity_bytes": 256}, "acc": {"capacity_bytes": 64}}
    chip = Arch(**random_chip(0)[0].model_dump() | {"buffers": tiny})
    assert simgemm.simulate(arch=chip, m=9, n=9, k=9, verify=True).verified


def test_toy_keeps_its_tile_and_a_chip_that_extends_it_does_not(tmp_path):
    (path := tmp_path / "faster.toml").write_text('extends = "toy"\npipes.matrix.macs_per_cycle.f16 = 1024\n')
    toy, faster = (simgemm.estimate(arch=arch, m=512, n=512, k=512) for arch in ("toy", path))
    assert [toy.case[name] for name in ("tile_m", "tile_n", "tile_k", "stages")] == [32, 32, 32, 2]
    assert faster.peak_share > 0.8


@pytest.mark.parametrize(
    "values",
    [
        {"arch": "mtt-s4000", "m": 704, "n": 896, "k": 3840},
        {"arch": "mtt-s5000", "m": 64, "n": 192, "k": 3648},
        {"arch": "ascend-910b1", "kernel": "pto-gemm", "m": 512, "n": 448, "k": 576},
        {"arch": "h100-sxm", "kernel": "triton-tma", "m": 192, "n": 1024, "k": 6848},
    ],
    ids=lambda values: values["arch"],
)
def test_a_default_is_near_the_best(values):
    assert simgemm.estimate(**values).time_us < 1.15 * simgemm.tune(**values, top=1, jobs=1)[0].time_us


def test_a_smaller_product_is_no_slower():
    narrow, wide = (simgemm.estimate(arch="mtt-s4000", m=11008, n=n, k=14336) for n in (2048, 2112))
    assert narrow.time_us < wide.time_us


def test_given_values_are_held_through_the_trials():
    case = simgemm.estimate(arch="h100-sxm", kernel="triton-tma", m=192, n=512, k=4096, stages=2).case
    assert case["stages"] == 2
    assert case["tile_m"] * case["tile_n"] < 128 * 128


@pytest.mark.parametrize("arch", ["a100-sxm", "h100-sxm", "b200"])
@pytest.mark.parametrize("dtype", ["f32", "f64"])
def test_wide_floats_run_on_every_nvidia_chip(arch, dtype):
    assert simgemm.estimate(arch=arch, m=256, n=256, k=256, dtype=dtype).case["kernel"] == "multistage"
