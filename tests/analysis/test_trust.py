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


def kernel_of(values):
    """PyTorch's attention rows name no kernel where it ran cuDNN's."""
    if values.get("op") == "attention" and not values.get("kernel"):
        return "cudnn-decode" if int(values["q_len"]) == 1 else "cudnn-attention"
    return values.get("kernel")


def test_shipped_figures_name_only_types_that_were_measured():
    rows = ((row.arch, row.values) for row in read_measurements(shipped_files()).rows)
    measured = {(arch, kernel_of(values), values["dtype"]) for arch, values in rows}
    for name in shipped("arch"):
        for key, accuracy in load_arch(name).accuracy.items():
            kernel = key.removesuffix("-scaled").removesuffix("-grouped")
            assert accuracy.dtypes and {(name, kernel, dtype) for dtype in accuracy.dtypes} <= measured


def test_bits_say_when_they_rest_on_a_chosen_split():
    deep = {"m": 16, "n": 512, "k": 7168}
    assert "was chosen" in trust(**deep).bits
    for values in ({}, deep | {"split_k": 4}, deep | {"kernel": "triton-tma"}):
        assert trust(**values).bits == "matches silicon: every bit of results measured on an H100"
