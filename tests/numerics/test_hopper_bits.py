"""Bits measured on an H100, reproduced by `matmul` and through kernels."""

import hashlib
import json
from pathlib import Path

import numpy as np
import pytest

import simgemm
from simgemm.numerics.formats import FORMATS

DATA = Path(__file__).parent.parent / "data" / "hopper"
TYPES = ("f16", "bf16", "tf32", "e4m3", "e5m2")
CASES = ("normal", "positive", "wide", "subnormal", "cancel", "special")
HASHES = [
    pytest.param(row, id=f"{row['dtype']}-{row['m']}", marks=[pytest.mark.full] * (row["m"] > 1024))
    for row in json.loads((DATA / "cublas_bits.json").read_text())
]


def measured(dtype, case):
    with np.load(DATA / "wgmma.npz") as file:
        a, b, d = (file[f"{dtype}.{case}.{name}"] for name in "abd")
    return a.view(FORMATS[dtype].storage), b.view(FORMATS[dtype].storage).T, d


def torch_mm_inputs(row):
    random, storage = np.random.RandomState(row["seed"]), FORMATS[row["dtype"]].storage
    a, b = (random.standard_normal((row[side], row["k"])).astype(np.float32).astype(storage) for side in "mn")
    return a, b.T


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("dtype", TYPES)
def test_matmul_gives_every_bit_of_wgmma(dtype, case):
    a, b, d = measured(dtype, case)
    output = simgemm.matmul(a, b, arch="h100-sxm", dtype=dtype, out_dtype="f32")
    np.testing.assert_array_equal(output.view(np.uint32), d)


@pytest.mark.parametrize(
    "tiling",
    [
        {"kernel": "triton-tma", "tile_m": 64, "tile_n": 32, "tile_k": 64, "layout_b": "column"},
        {"kernel": "simple", "tile_m": 48, "tile_n": 40, "tile_k": 96, "layout_a": "column"},
    ],
    ids=lambda tiling: tiling["kernel"],
)
@pytest.mark.parametrize("dtype", TYPES)
def test_kernels_give_every_bit_of_wgmma(dtype, tiling):
    for case in CASES:
        a, b, d = measured(dtype, case)
        result = simgemm.simulate(arch="h100-sxm", a=a, b=b, dtype=dtype, out_dtype="f32", **tiling)
        np.testing.assert_array_equal(result.output.view(np.uint32), d, case)
        assert not result.races


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("dtype", TYPES)
def test_what_the_silicon_gives_passes_verification(dtype, case):
    a, b, _ = measured(dtype, case)
    tiling = {"kernel": "simple", "tile_m": 64, "tile_n": 64, "tile_k": 128}
    result = simgemm.simulate(arch="h100-sxm", a=a, b=b, dtype=dtype, out_dtype="f32", verify=True, **tiling)
    assert result.verified, result.verification


def test_splitting_k_changes_the_bits():
    a, b, d = measured("bf16", "normal")
    result = simgemm.simulate(
        arch="h100-sxm", kernel="simple", a=a, b=b, out_dtype="f32", split_k=2, verify=True
    )
    assert result.verified
    assert (result.output.view(np.uint32) != d).mean() > 0.2


def test_group_scales_give_every_bit():
    a, b, d = measured("e4m3", "scaled")
    with np.load(DATA / "wgmma.npz") as file:
        scale_a, scale_b = file["e4m3.scaled.scale_a"], file["e4m3.scaled.scale_b"]
    output = simgemm.matmul(a, b, unit="h100", scale_a=scale_a, scale_b=scale_b.T, out_dtype="f32")
    np.testing.assert_array_equal(output.view(np.uint32), d)


@pytest.mark.parametrize("row", HASHES)
def test_matmul_gives_the_hash_of_torch_mm(row):
    output = simgemm.matmul(*torch_mm_inputs(row), arch="h100-sxm")
    assert hashlib.sha256(output.tobytes()).hexdigest() == row["sha256"]


@pytest.mark.parametrize(
    "row", [HASHES[0], *(pytest.param(*row.values, marks=pytest.mark.full) for row in HASHES[1:])]
)
def test_a_kernel_gives_the_hash_of_torch_mm(row):
    a, b = torch_mm_inputs(row)
    result = simgemm.simulate(arch="h100-sxm", kernel="triton-tma", a=a, b=b, layout_b="column")
    assert hashlib.sha256(result.output.tobytes()).hexdigest() == row["sha256"]
