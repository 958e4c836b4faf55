"""What arrays say about a case, and what happens when they contradict it."""

import numpy as np
import pytest
from ml_dtypes import bfloat16, float8_e4m3fn

import simgemm
from simgemm.cases.case import Layer, read_request
from simgemm.numerics.arrays import as_array
from simgemm.program import Program
from simgemm.values.gemm.operands import with_implied
from simgemm.values.seeded import seeded_inputs

RANDOM = np.random.default_rng(4)
A, B, C = (RANDOM.integers(-3, 4, shape).astype(np.float16) for shape in ((6, 64), (64, 8), (6, 8)))
EXACT = A.astype(int) @ B.astype(int)


def simulate(**values):
    return simgemm.simulate(**({"arch": "toy", "a": A, "b": B} | values))


def problem_of(scenario=None, keywords=None, **arrays):
    arrays = {name: as_array(array, name) for name, array in ({"a": A, "b": B} | arrays).items()}
    layers = [Layer({"arch": "toy"} | (scenario or {}), "in a scenario"), Layer(keywords or {}, "a keyword")]
    return read_request(*with_implied(layers, arrays)).problem


@pytest.mark.parametrize("layout", ["row", "column", "fractal-nz", "fractal-zn"])
def test_neither_strides_nor_layouts_change_the_values(layout):
    result = simulate(a=np.asfortranarray(A), b=B.astype(">f2"), layout_b=layout, layout_c=layout, tile_n=3)
    assert (result.case["layout_a"], result.case["m"], result.case["dtype"]) == ("row", 6, "f16")
    np.testing.assert_array_equal(result.output, EXACT)


def test_a_batch_keeps_its_axis():
    np.testing.assert_array_equal(simulate(a=np.stack([A, -A])).output, [EXACT, -EXACT])
    assert simulate(a=A[None]).output.shape == (1, 6, 8)


def test_arrays_override_a_scenario_but_keep_a_type_that_they_can_carry():
    problem = problem_of({"m": 99, "batch": 4, "dtype": "bf16"})
    assert (problem.m, problem.batch, problem.dtype) == (6, 1, "f16")
    wide = {"a": A.astype(np.float32), "b": B.astype(np.float32)}
    assert problem_of({"dtype": "tf32"}, **wide).dtype == "tf32"
    assert problem_of({"dtype": "mxfp4"}, **wide).dtype == "mxfp4"
    assert problem_of({"dtype": "bf16"}, a=A.view(np.uint16), b=B.view(np.uint16)).dtype == "bf16"


def test_c_and_bias_switch_their_terms_on():
    problem = problem_of(c=C.astype(bfloat16), bias=C[0])
    assert (problem.beta, problem.c_dtype, problem.has_bias) == (1, "bf16", True)
    assert problem_of({"beta": 0.5}, c=C).beta == 0.5
    assert problem_of({"beta": 0}, c=C).beta == 1
    assert problem_of(keywords={"beta": 2}, c=C).beta == 2


def test_scales_give_the_groups_or_the_mx_type():
    narrow = {"a": A.astype(float8_e4m3fn), "b": B.astype(float8_e4m3fn)}
    problem = problem_of(scale_a=np.ones((6, 2)), scale_b=np.ones((2, 1)), **narrow)
    assert (problem.scale_group_m, problem.scale_group_k, problem.scale_group_n) == (1, 32, 8)
    codes = {"scale_a": np.full((6, 2), 127, np.uint8), "scale_b": np.full((2, 8), 127, np.uint8)}
    assert problem_of(**narrow, **codes).dtype == "mxfp8"


def test_an_explicit_beta_of_zero_leaves_c_unread():
    np.testing.assert_array_equal(simulate(c=C * np.nan, beta=0).output, EXACT)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"m": 7}, r"m = 7 contradicts the arrays: a is \(6, 64\)"),
        ({"K": 32}, "k = 32 contradicts"),
        ({"batch": 2}, "batch = 2 contradicts"),
        ({"b": None}, "a is given without b"),
        ({"a": None, "b": None, "c": C}, "c is given without a and b"),
        ({"c": C}, "simple has no beta"),
        ({"c": C.T, "beta": 0}, r"c has the shape \(8, 6\)"),
        ({"bias": C[0]}, "simple has no has_bias"),
        ({"bias": C[0], "has_bias": False}, "has_bias is false"),
        ({"scale_a": np.ones((6, 2)), "scale_b": np.ones((2, 8))}, "simple has no scale_group"),
        ({"arch": "h100-sxm", "kernel": "simple", "tile_k": 24}, "multiple of 16"),
    ],
)
def test_contradictions_are_refused(values, message):
    with pytest.raises(simgemm.SimgemmError, match=message):
        simulate(**values)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"m": 65536, "n": 65536, "k": 65536}, "limit is 8 GiB"),
        ({"m": 1024, "n": 1024, "k": 1024, "tile": "1x1x1"}, "limit for computing values"),
        ({"m": 8, "n": 8, "k": 8, "seed": -1}, "seed = -1"),
    ],
)
def test_values_past_a_limit_are_refused(values, message):
    with pytest.raises(simgemm.SimgemmError, match=message):
        simgemm.simulate(arch="toy", verify=True, **values)


def test_seeded_data_follows_the_seed_and_not_the_tiling():
    def output(**values):
        return simgemm.simulate(arch="toy", m=9, n=9, k=70, verify=True, **values).output.tobytes()

    assert output() == output(tile="5x7x3", layout_a="column") != output(seed=1)


def test_seeded_mxfp4_is_like_the_pto_samples():
    request = read_request(Layer({"arch": "toy", "m": 16, "n": 16, "k": 128, "dtype": "mxfp4"}, "here"))
    inputs = seeded_inputs(Program(request.problem, request.arch), 0)
    assert set(inputs["a"].flat) == {-1, 0, 1}
    assert set(inputs["scale_b"].flat) == {1, 2, 4}
