"""`multistage`, `gemv` and `triton-pointer`."""

import csv
from pathlib import Path

import numpy as np
import pytest

import simgemm
from simgemm.cases.case import Layer, resolve

MEASUREMENTS = Path(__file__).parents[2] / "measurements"
POINTER = {"arch": "h100-sxm", "kernel": "triton-pointer", "m": 48, "n": 80, "k": 400}
MULTISTAGE = POINTER | {"kernel": "multistage", "tile": "32x32x32"}
GEMV = POINTER | {"kernel": "gemv", "m": 1, "dtype": "f32"}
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
        GEMV | {"k": 4001, "dtype": "bf16", "has_bias": True},
        GEMV | {"k": 4000, "layout_b": "column", "dtype": "f64", "beta": 2},
        GEMV | {"m": 9, "dtype": "tf32", "batch": 2},
        GEMV | {"m": 100, "n": 3, "split_k": 3},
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


def test_gemv_does_not_claim_the_cards_bits():
    assert simgemm.estimate(**GEMV).trust.bits.startswith("a declared model")


@pytest.mark.parametrize(
    ("shape", "tiling", "measured_us"),
    [
        ((48, 2304, 4096, "row"), (64, 256, 64, 4), 27.87),
        ((128, 2048, 12288, "column"), (64, 256, 64, 4), 120.0),
        ((128, 2048, 12288, "column"), (128, 128, 32, 8), 107.91),
        ((128, 2048, 12288, "column"), (128, 256, 32, 8), 218.21),
    ],
    ids=["few masks", "a mask for each copy", "not serialised, as triton-tma's is", "serialised"],
)
def test_a_lone_block_takes_the_measured_time(shape, tiling, measured_us):
    names = ("m", "n", "k", "layout_b", "tile_m", "tile_n", "tile_k", "warps")
    case = POINTER | dict(zip(names, shape + tiling, strict=True))
    assert simgemm.estimate(**case, stages=4).time_us == pytest.approx(measured_us, rel=0.12)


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
        (GEMV | {"dtype": "int8"}, "cannot multiply int8"),
        (GEMV | {"tile": "16x256x256", "warps": 1}, "does not fit registers"),
        (MULTISTAGE | {"warps": 3}, "equal parts"),
        (MULTISTAGE | {"tile": "256x128x128", "stages": 4}, "does not fit smem"),
        (MULTISTAGE | {"split_k": 2, "reduction": "serial", "beta": 1}, "reduction = workspace"),
    ],
)
def test_what_the_real_kernel_lacks_is_refused(case, message):
    with pytest.raises(simgemm.SimgemmError, match=message):
        simgemm.estimate(**case)
