"""With no kernel and no tiling, a case gets what PyTorch would run. Expected values are the card's."""

import csv
import hashlib
import json
from pathlib import Path

import numpy as np
import pytest

import simgemm
from simgemm.cases.case import Layer, resolve
from simgemm.kernels.shared.cublas_names import values_of_launch
from simgemm.numerics.formats import FORMATS

ROOT = Path(__file__).parents[2]
HASHES = json.loads((ROOT / "tests" / "data" / "hopper" / "torch_bits.json").read_text())
LINEAR = {"arch": "h100-sxm", "dtype": "bf16", "layout_b": "column"}
DEEP = LINEAR | {"m": 17, "n": 272, "k": 15616}


def values_of(**values):
    return resolve(Layer(values, "a test")).values


def marked(row):
    is_long = row["m"] * row["n"] * row["k"] > 12 << 20 and row["seed"] > 10
    return pytest.param(row, id=f"{row['dtype']}-{row['seed']}", marks=[pytest.mark.full] * is_long)


@pytest.mark.parametrize("row", list(map(marked, HASHES)))
def test_given_the_split_every_bit_matches(row):
    random, storage = np.random.RandomState(row["seed"]), FORMATS[row["dtype"]].storage
    a, b = (random.standard_normal((row[side], row["k"])).astype(np.float32).astype(storage) for side in "mn")
    values = {name: value for name, value in row.items() if name not in ("seed", "sha256")}
    output = simgemm.estimate(arch="h100-sxm", a=a, b=b.T, **values).output
    assert hashlib.sha256(output.tobytes()).hexdigest() == row["sha256"]


def test_the_choice_is_mostly_the_cards_on_held_out_shapes():
    rows = csv.DictReader((ROOT / "measurements" / "h100-torch.csv").read_text().splitlines())
    agreed = []
    for row in (row for row in rows if row["held_out"] == "true"):
        size, grid = [int(row[name]) for name in ("m", "n", "batch")], row["seen_grid"].split("x")
        launch = list(map(int, grid)), int(row["seen_threads"]), int(row["seen_launches"])
        if seen := values_of_launch(row["cublas_kernel"], *launch, size):
            names = ("arch", "dtype", "batch", "layout_a", "layout_b", "m", "n", "k")
            own = values_of(**{name: row[name] for name in names})
            same = [own[name] == seen[name] for name in ("kernel", "tile_m", "tile_n")]
            agreed.append((same[0], all(same), (own["split_k"] > 1) == (seen.get("split_k") != 1)))
    assert len(agreed) > 250
    assert (np.mean(agreed, axis=0) > (0.97, 0.58, 0.92)).all()


def test_a_deep_product_splits_k_and_takes_the_measured_time():
    result = simgemm.estimate(**DEEP)
    assert result.case["split_k"] > 1
    assert result.time_us == pytest.approx(8.9, rel=0.2)
    assert simgemm.estimate(**result.case).time_us == result.time_us


@pytest.mark.parametrize("given", [{"split_k": 1}, {"tile_n": 64}, {"tile_k": 64}, {"stream_k": True}])
def test_k_stays_whole_once_the_user_has_a_say(given):
    assert values_of(**DEEP, **given)["split_k"] == 1


def test_there_is_no_cliff_between_two_vocabularies():
    smaller, larger = (simgemm.estimate(**LINEAR, m=16, n=n, k=5120).time_us for n in (51200, 53248))
    assert smaller < 1.03 * larger


@pytest.mark.parametrize(
    ("given", "kernel"),
    [
        ({}, "warp-specialized"),
        ({"k": 1023}, "multistage"),
        ({"k": 1023, "tile": "128x128x32"}, "multistage"),
        ({"k": 1023, "loads": "threads"}, "warp-specialized"),
        ({"dtype": "f32"}, "multistage"),
        ({"dtype": "f64", "tile": "64x64x16"}, "multistage"),
        ({"dtype": "int8"}, "multistage"),
        ({"dtype": "int8", "tile": "128x256x128"}, "warp-specialized"),
        ({"dtype": "e4m3"}, "warp-specialized"),
        ({"m": 1}, "warp-specialized"),
        ({"m": 1, "k": 1023}, "gemv"),
        ({"m": 4, "dtype": "f32"}, "gemv"),
        ({"m": 4, "dtype": "f32", "tile": "32x32x8"}, "multistage"),
        ({"m": 16, "dtype": "f32"}, "multistage"),
    ],
)
def test_the_kernel_follows_the_type_and_the_pitch(given, kernel):
    assert values_of(**LINEAR | {"m": 1024, "n": 1024, "k": 1024} | given)["kernel"] == kernel


def test_a_column_major_output_gets_the_transposed_choice():
    plain = values_of(**LINEAR, m=24, n=5120, k=8192)
    turned = values_of(**LINEAR, m=5120, n=24, k=8192, layout_c="column")
    assert [turned[name] for name in ("tile_n", "tile_m", "cluster_m", "split_k")] == [
        plain[name] for name in ("tile_m", "tile_n", "cluster_n", "split_k")
    ]


def test_a_changed_chip_still_gets_a_tiling_that_fits():
    case = values_of(**LINEAR, m=4096, n=4096, k=4096, set={"smem.capacity_bytes": 65536, "cores": 7})
    assert case["stages"] * (case["tile_m"] + case["tile_n"]) * case["tile_k"] * 2 < 65536
