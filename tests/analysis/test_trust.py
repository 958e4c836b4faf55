import csv

import pytest

from simgemm.analysis.trust import trust_in
from simgemm.arch import load_arch
from simgemm.calibration.measurements import read_measurements, shipped_files
from simgemm.cases.case import Layer, resolve
from simgemm.support.files import shipped


def trust(**values):
    usual = {"arch": "h100-sxm", "m": 4096, "n": 4096, "k": 4096, "layout_b": "column"}
    return trust_in(resolve(Layer(usual | values, "a test")))


@pytest.mark.parametrize("dtype", ["e4m3", "int8", "tf32"])
def test_an_error_is_not_quoted_for_a_type_that_was_not_measured(dtype):
    time = trust(kernel="warp-specialized", dtype=dtype).time
    assert time.startswith(f"uncalibrated for {dtype}") and "%" not in time


@pytest.mark.parametrize(("kernel", "dtype"), [("warp-specialized", "f16"), ("triton-tma", "e5m2")])
def test_it_is_for_a_type_that_is_timed_alike(kernel, dtype):
    assert trust(kernel=kernel, dtype=dtype).time.startswith("mean error")


def test_shipped_figures_name_only_types_that_were_measured():
    rows = ((row.arch, row.values) for row in read_measurements(shipped_files()).rows)
    measured = {(arch, values.get("kernel"), values["dtype"]) for arch, values in rows}
    for name in shipped("arch"):
        for kernel, accuracy in load_arch(name).accuracy.items():
            assert accuracy.dtypes and {(name, kernel, dtype) for dtype in accuracy.dtypes} <= measured


def test_bits_are_not_promised_where_cublas_differs():
    assert trust().bits.startswith("matches silicon")
    assert trust(kernel="triton-tma", m=16, n=512, k=7168).bits.startswith("matches silicon")
    for values in ({"m": 16, "n": 512, "k": 7168}, {"split_k": 2}, {"k": 1001}):
        assert "matches silicon" not in trust(**values).bits


def test_nor_on_any_shape_where_it_was_seen_to_split_k(shared):
    with (shared / "hopper" / "cublas_split_k.csv").open() as file:
        bits = [trust(**{name: row[name] for name in "mnk"}).bits for row in csv.DictReader(file)]
    assert len(bits) == 86 and not any("matches silicon" in each for each in bits)
