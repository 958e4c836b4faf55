"""The verification must pass what a unit really gives, and fail a lost or doubled slice of k."""

import json
from dataclasses import asdict

import numpy as np
import pytest

import simgemm
from simgemm.arch import load_arch, with_changes
from simgemm.operators.gemm import Problem
from simgemm.program import Program
from simgemm.values.by_operator import verify_output
from simgemm.values.differences import Differences, count_differences
from simgemm.values.seeded import seeded_inputs

CASES = [
    ("fma-chain", {"dtype": "f16"}, 65536),
    ("fma-chain", {"dtype": "f64"}, 4096),
    ("fma-chain", {"dtype": "tf32"}, 16384),
    ("fma-chain", {"dtype": "int8"}, 16384),
    ("h100", {"dtype": "bf16"}, 65536),
    ("h100", {"dtype": "tf32"}, 16384),
    ("h100", {"dtype": "e4m3"}, 4096),
    ("h100", {"dtype": "f16", "acc_dtype": "f16"}, 4096),
    ("sme", {"dtype": "bf16", "out_dtype": "f32"}, 16384),
]


def program_on(unit, **values):
    return Program(Problem(**values), with_changes(load_arch("toy"), {"pipes.matrix.arithmetic": unit}))


@pytest.mark.parametrize("positive", [False, True])
@pytest.mark.parametrize(("unit", "types", "k"), CASES)
def test_a_lost_or_doubled_slice_of_sixteen_fails(unit, types, k, positive):
    # A sum of positive products loses so much that only a shorter one shows the slice.
    k = k // 8 if positive else k
    program = program_on(
        unit, m=8, n=8, k=k, **(types | {"out_dtype": "f32"} if positive and "f" in types["dtype"] else types)
    )
    inputs = seeded_inputs(program, 0)
    if positive:
        inputs = {name: np.abs(values.clip(-127)) for name, values in inputs.items()}
    values = types | {"unit": unit, "out_dtype": program.problem.out_dtype}

    def verdict(ks):
        output = simgemm.matmul(inputs["a"][:, :, ks], inputs["b"][:, ks], **values)
        return verify_output(program, inputs, output).passed

    every = np.arange(k)
    assert verdict(every)
    assert verdict(np.roll(every, k // 2))
    assert not verdict(every[16:])
    assert not verdict(np.append(every, every[:16]))


def test_errors_that_all_lean_one_way_pass():
    tenths = np.full((1, 30000), 0.1, np.float32)
    result = simgemm.simulate(arch="toy", a=tenths, b=tenths.T, tile_m=1, tile_n=1, tile_k=4096, verify=True)
    assert result.verified
    assert result.verification.largest_ulps > 2 * 30000**0.5


@pytest.mark.parametrize("value", np.linspace(0.05, 0.95, 10))
def test_leaning_errors_pass_from_a_bias_and_in_a_split(value):
    a = np.full((1, 1, 2048), value, np.float32)
    inputs = {"a": a, "b": a.swapaxes(1, 2)}
    sizes = {"m": 1, "n": 1, "k": 2048, "dtype": "f32"}
    half = simgemm.matmul(a[..., :1024], inputs["b"][:, :1024], unit="fma-chain")
    assert verify_output(program_on("fma-chain", split_k=2, **sizes), inputs, half + half).passed
    bias = np.float32([[[5000]]])
    output = simgemm.matmul(**inputs, acc=bias, unit="fma-chain")
    assert verify_output(
        program_on("fma-chain", has_bias=True, **sizes), inputs | {"bias": bias}, output
    ).passed


def test_the_figures_of_a_case_worked_by_hand():
    program = program_on("fma-chain", m=1, n=4, k=1)
    inputs = {"a": np.float32([[[1]]]), "b": np.float32([[[1, 1, 4, 1]]])}
    found = verify_output(program, inputs, np.float16([[[1, 1 + 3 * 2**-10, 4 + 2**-8, np.nan]]]))
    assert (found.passed, found.outside, found.elements) == (False, 3, 4)
    assert (found.largest_error, found.largest_ulps) == (2**-8, 3)
    assert (found.rms_error, found.mean_ulps) == pytest.approx((5 * 2**-10 / 3**0.5, 4 / 3))
    assert "FAILED on 3 of 4" in str(found)
    json.dumps(asdict(found), allow_nan=False)


def test_an_output_that_overflows_its_type_passes_only_as_infinity():
    program = program_on("fma-chain", m=1, n=1, k=1)
    inputs = dict.fromkeys("ab", np.float32([[[300]]]))
    assert verify_output(program, inputs, np.float16([[[np.inf]]])).passed
    for wrong in (65504, -np.inf, np.nan):
        assert not verify_output(program, inputs, np.float16([[[wrong]]])).passed


def test_huge_float64_values_do_not_make_the_tolerance_infinite():
    program = program_on("fma-chain", m=1, n=1, k=1, dtype="f64")
    inputs = {"a": np.array([[[2.0**900]]]), "b": np.array([[[2.0**-900]]])}
    assert verify_output(program, inputs, np.array([[[1.0]]])).passed
    assert not verify_output(program, inputs, np.array([[[1.0001]]])).passed


def test_differences_are_counted_in_elements_bits_and_ulps():
    one = np.float16([1, 1, 0.0, 2**-24, np.nan, np.nan])
    other = np.float16([1, 1 + 3 * 2**-10, -0.0, -(2**-24), np.nan, np.inf])
    assert count_differences(one, other) == Differences(6, 4, 2 + 1 + 1 + 1, 3)
    assert count_differences(one, one) == Differences(6, 0, 0, 0)
    assert count_differences(np.int32([-1]), np.int32([1])) == Differences(1, 1, 31, 2)
    assert count_differences(one, other.astype(np.float32)) is None


def test_the_verdict_counts_the_elements_that_its_errors_leave_out():
    a, b = np.ones((2, 32, 32), np.float16)
    a[0, 0] = np.nan
    assert "(32 NaN or infinite)" in str(simgemm.simulate(arch="toy", a=a, b=b, verify=True).verification)
    a[:] = np.nan
    assert "every element is NaN" in str(simgemm.simulate(arch="toy", a=a, b=b, verify=True).verification)


def test_large_whole_factors_wrap_exactly_or_are_refused():
    a = np.full((32, 1023), 127, np.int8)
    alpha = 2**31 - 1
    result = simgemm.simulate(arch="mtt-s4000", a=a, b=a.T, alpha=alpha, verify=True)
    assert (result.output == (alpha * 127 * 127 * 1023 + 2**31) % 2**32 - 2**31).all()
    assert result.verified
    with pytest.raises(simgemm.SimgemmError, match="must itself fit int32"):
        simgemm.simulate(arch="mtt-s4000", a=a, b=a.T, alpha=alpha + 1)
