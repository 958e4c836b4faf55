"""`multistage` and `triton-pointer`."""

import csv
from pathlib import Path

import numpy as np
import pytest

import simgemm
from simgemm.cases.case import Layer, resolve

MEASUREMENTS = Path(__file__).parents[2] / "measurements"
POINTER = {"arch": "h100-sxm", "kernel": "triton-pointer", "m": 48, "n": 80, "k": 400}
MULTISTAGE = POINTER | {"kernel": "multistage", "tile": "32x32x32"}
SCALED = {"dtype": "e4m3", "layout_b": "column", "scale_group_n": 128, "scale_group_k": 128}


@pytest.mark.parametrize(
    "case",
    [
        POINTER | {"tile": "16x32x32", "warps": 2, "stages": 2},
        POINTER | {"tile": "64x64x32", "split_k": 8},
        POINTER | {"tile": "16x32x32", "split_k": 5, "dtype": "bf16"},
        POINTER | {"tile": "16x32x32", "split_k": 3, "out_dtype": "f32"},
        POINTER | {"k": 401, "has_bias": True, "activation": "gelu"},
        POINTER | SCALED | {"tile": "16x64x64", "n": 272},
        POINTER | SCALED | {"tile": "64x256x128", "n": 272, "warps": 8, "split_k": 2},
        POINTER | {"dtype": "int8", "scale_group_m": 1, "scale_group_n": 1},
        POINTER | {"dtype": "f32"},
        MULTISTAGE | {"k": 401, "split_k": 3, "beta": 2, "has_bias": True},
        MULTISTAGE | {"k": 402, "split_k": 7, "reduction": "in-place"},
        MULTISTAGE | {"dtype": "f64", "stages": 1, "layout_a": "column", "layout_c": "column"},
        MULTISTAGE | {"dtype": "int8", "k": 17, "stages": 5},
        MULTISTAGE | {"dtype": "int8", "scale_group_m": 1, "scale_group_n": 1, "split_k": 2},
        MULTISTAGE | {"dtype": "tf32", "batch": 2},
    ],
    ids=lambda case: "-".join(map(str, list(case.values())[1:])),
)
def test_the_result_is_right_and_free_of_races(case):
    result = simgemm.simulate(**case, verify=True)
    assert result.verified, result.verification
    assert not result.races


def test_f32_is_a_chain_of_fmas():
    # 1 + 2^-24 + 2^-24 stays 1 when added in turn, and tf32 would drop the 2^-20.
    a = np.array([[1 + 2**-20, 2**-24, 2**-24]], np.float32)
    assert simgemm.simulate(arch="h100-sxm", a=a, b=np.ones((3, 1), np.float32)).output == a[0, 0]


def test_shared_memory_is_what_triton_asked_for():
    rows = csv.DictReader((MEASUREMENTS / "h100-triton-pointer-kinds.csv").read_text().splitlines())
    names = (
        "arch",
        "kernel",
        "dtype",
        "layout_b",
        "m",
        "n",
        "k",
        "tile_m",
        "tile_n",
        "tile_k",
        "stages",
        "warps",
    )
    small = [row for row in rows if row["dtype"] == "f16" and row["tile_m"] == "16" and row["split_k"] == "1"]
    assert len(small) > 100
    for row in small[::4]:
        kernel = resolve(Layer({name: row[name] for name in names}, "a test")).kernel
        assert kernel.block_bytes["smem"] - 1024 == int(row["seen_shared_bytes"]), row


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (POINTER | {"tile_m": 8}, "power of two of at least 16"),
        (POINTER | {"tile": "256x256x64", "warps": 4}, "does not fit registers"),
        (POINTER | {"split_k": 2, "activation": "relu"}, "atomically"),
        (POINTER | SCALED | {"tile_k": 256}, "multiple of tile_k"),
        (MULTISTAGE | {"warps": 3}, "equal parts"),
        (MULTISTAGE | {"tile": "256x128x128", "stages": 4}, "does not fit smem"),
        (MULTISTAGE | {"split_k": 2, "reduction": "serial", "beta": 1}, "reduction = workspace"),
    ],
)
def test_what_the_real_kernel_lacks_is_refused(case, message):
    with pytest.raises(simgemm.SimgemmError, match=message):
        simgemm.estimate(**case)
