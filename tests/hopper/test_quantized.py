"""Quantised and fused products, against numpy in the order that the vendors' kernels work in."""

import ml_dtypes
import numpy as np
import pytest

import simgemm

M, N, K = 37, 136, 336
HOPPER = {"arch": "h100-sxm", "kernel": "warp-specialized", "layout_b": "column"}
MUSA = [{"arch": "mtt-s5000", "layout_b": "column"}, {"arch": "mtt-s4000"}]
RANDOM = np.random.default_rng(0)
QA, QB = (RANDOM.integers(-128, 128, shape).astype(np.int8) for shape in ((M, K), (K, N)))
TOKEN, CHANNEL, BIAS = (RANDOM.uniform(0.001, 0.02, size).astype(np.float32) for size in (M, N, N))
X, W = (RANDOM.standard_normal(shape).astype(np.float32) for shape in ((M, K), (K, N)))


@pytest.mark.parametrize("case", [HOPPER, HOPPER | {"split_k": 2}, HOPPER | {"schedule": "ping-pong"}, *MUSA])
def test_w8a8_scales_by_channel_then_by_token_then_adds_the_bias(case):
    result = simgemm.simulate(**case, a=QA, b=QB, scale_a=TOKEN, scale_b=CHANNEL, bias=BIAS, verify=True)
    sums = (QA.astype(np.int64) @ QB).astype(np.float32)
    expected = (sums * CHANNEL * TOKEN[:, None] + BIAS).astype(ml_dtypes.bfloat16)
    assert result.output.tobytes() == expected.tobytes() and result.verified


def test_int8_gives_floats_with_no_scales_or_with_one_each():
    sums = (QA.astype(np.int64) @ QB).astype(np.float32)
    assert np.array_equal(simgemm.simulate(**HOPPER, a=QA, b=QB, out_dtype="f32").output, sums)
    scaled = simgemm.simulate(**HOPPER, a=QA, b=QB, scale_a=0.3, scale_b=0.7, out_dtype="f32").output
    assert np.array_equal(scaled, sums * np.float32(0.7) * np.float32(0.3))


@pytest.mark.parametrize("dtype_b, depth", [("int4", 128), ("int4", 32), ("int8", K), ("e4m3", 64)])
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_a_weight_times_its_scale_is_rounded_once_before_it_is_multiplied(dtype, dtype_b, depth):
    q = QB if dtype_b == "int8" else QB // 16
    scales = np.random.default_rng(1).uniform(0.01, 0.1, (-(-K // depth), N)).astype(dtype)
    weights = (q * scales.astype(np.float32).repeat(depth, 0)[:K]).astype(dtype)
    a, group = X.astype(dtype), {"scale_group_k": depth} if depth < K else {}
    result = simgemm.simulate(
        **HOPPER, **group, a=a, b=q, scale_b=scales, dtype_b=dtype_b, stream_k=False, verify=True
    )
    assert (
        result.output.tobytes() == simgemm.matmul(a, weights, arch="h100-sxm").tobytes() and result.verified
    )


@pytest.mark.parametrize("dtype_b", ["mxfp4", "mxfp6", "mxfp6_e3m2", "mxint8"])
def test_mx_weights_are_their_dequantised_values(dtype_b):
    q, scales = simgemm.quantize_mx(W, dtype_b, axis=-2)
    a, weights = (each.astype(ml_dtypes.bfloat16) for each in (X, simgemm.dequantize_mx(q, scales, axis=-2)))
    result = simgemm.simulate(**HOPPER, a=a, b=q, scale_b=scales, stream_k=False)
    assert result.case["dtype_b"] == dtype_b
    assert result.output.tobytes() == simgemm.matmul(a, weights, arch="h100-sxm").tobytes()


@pytest.mark.parametrize(
    "dtype, scale, elements",
    [
        # The peak, 7.9, is 1.975 x 2^2, and the formats' largest exponents are 2, 4 and 0.
        ("mxfp6", 1, [7.5, -1.25, 0.125]),
        ("mxfp6_e3m2", 0.25, [28, -5, 0.375]),
        ("mxint8", 4, [126, -21, 2]),
    ],
)
def test_the_six_bit_and_integer_mx_formats_by_hand(dtype, scale, elements):
    q, scales = simgemm.quantize_mx(np.array([7.9, -1.3, 0.1]), dtype)
    assert (q.astype(float).tolist(), float(scales[0])) == (elements, scale)


def test_two_mx_formats_mix():
    (a, scale_a), (b, scale_b) = simgemm.quantize_mx(X, "mxfp8"), simgemm.quantize_mx(W, "mxfp4", axis=-2)
    found = simgemm.matmul(a, b, scale_a=scale_a, scale_b=scale_b, unit="fma-chain", out_dtype="f32")
    expected = simgemm.dequantize_mx(a, scale_a) @ simgemm.dequantize_mx(b, scale_b, axis=-2).astype(float)
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_the_conversion_is_timed_on_the_vector_pipe():
    # 132 tiles of 128 x 8192 weights each, at 64 operations a cycle.
    case = HOPPER | {"m": 16, "n": 132 * 128, "k": 8192, "dtype_b": "int4"}
    slow = simgemm.estimate(**case, set={"warp-specialized.widen_passes": 10})
    assert slow.cycles == pytest.approx(128 * 8192 * 10 / 64, rel=0.2)
    assert simgemm.estimate(**case).time_us < simgemm.estimate(**case | {"dtype_b": "f16"}).time_us / 2


def test_floats_are_quantised_to_each_groups_peak_and_the_error_is_reported():
    result = simgemm.simulate(**HOPPER, a=X, b=W, dtype="int8", out_dtype="f32", verify=True)
    token, channel = np.abs(X).max(1, keepdims=True) / 127, np.abs(W).max(0) / 127
    expected, exact = np.rint(X / token) @ np.rint(W / channel) * token * channel, X.astype(float) @ W
    np.testing.assert_allclose(result.output, expected, rtol=1e-5)
    error = np.linalg.norm(expected - exact) / np.linalg.norm(exact)
    assert result.quantization.relative_error == pytest.approx(error, rel=1e-3) and result.verified
    assert "quantised A to int8 and B to int8" in str(result)
    assert simgemm.simulate(**HOPPER, a=QA, b=QB).quantization is None


ACTIVATIONS = {
    "relu": lambda x: x * (x > 0),
    "gelu": lambda x: x / 2 * (1 + np.tanh(0.7978845608028654 * (x + 0.044715 * x**3))),
    "silu": lambda x: x / 2 * (1 + np.tanh(x / 2)),
}


@pytest.mark.parametrize("name", ACTIVATIONS)
@pytest.mark.parametrize("case", [HOPPER, HOPPER | {"split_k": 3}, *MUSA])
def test_the_activation_comes_after_alpha_beta_and_the_bias(case, name):
    a, b, c = (QA // 64).astype(np.float16), (QB // 64).astype(np.float16), W[:M]
    result = simgemm.simulate(
        **case, a=a, b=b, c=c, bias=BIAS, alpha=1 / 64, beta=-2, activation=name, out_dtype="f32", verify=True
    )
    expected = ACTIVATIONS[name](a.astype(float) @ b / 64 - 2 * c + BIAS)
    np.testing.assert_allclose(result.output, expected, atol=2e-6)
    assert result.verified


@pytest.mark.parametrize("slowdown", [1, 2])
def test_an_activation_costs_its_passes(slowdown):
    # One tile of 128 x 128, and 8 operations for each element at 64 a cycle.
    case = HOPPER | {"m": 128, "n": 128, "k": 64, "tile": "128x128x64", "schedule": "cooperative"}
    case |= {"set": {"store.bytes_per_cycle": 10_000, "activation_slowdown": slowdown}}
    extra = simgemm.simulate(**case, activation="gelu").cycles - simgemm.simulate(**case).cycles
    assert extra == pytest.approx(128 * 128 * 8 * slowdown / 64, rel=0.15)


@pytest.mark.parametrize(
    "values, message",
    [
        ({"a": QA, "b": QB, "scale_a": TOKEN[1:], "scale_b": CHANNEL}, "36 groups along m = 37"),
        ({"a": QA, "b": QB, "scale_b": CHANNEL}, "without scale_a"),
        ({"a": X, "b": QB, "dtype": "f16", "scale_b": W[:2], "scale_group_k": 128}, r"Accepted.*\(3, 136\)"),
        ({"a": X, "b": QB, "dtype": "f16", "dtype_b": "int4"}, "which int4 lacks"),
        ({"a": X, "b": W * np.inf, "dtype": "f16", "dtype_b": "int4"}, "NaN or infinity"),
        ({"a": X, "b": W, "dtype": "f16", "dtype_b": "int4", "scale_group_m": 1}, "only B has scales"),
        (
            {"a": X, "b": W, "dtype": "f16", "dtype_b": "int4", "swap_ab": False, "tile_m": 128},
            "swap_ab = true",
        ),
        ({"a": X, "b": W, "dtype": "e4m3", "dtype_b": "f16"}, "Accepted with e4m3: e4m3, e5m2"),
        ({"a": QA, "b": QB, "scale_group_n": 1, "out_dtype": "int32"}, "does not suit int8 with scales"),
        ({"a": QA, "b": QB, "activation": "gelu"}, "needs a float out_dtype"),
        ({"a": QA, "b": QB, "activation": "tanh"}, "rename it"),
        ({"a": QA, "b": QB, "out_dtype": "f16", "kernel": "simple"}, "keeps int8 sums whole"),
        ({"a": X, "b": W, "dtype": "f16", "dtype_b": "int8", "arch": "mtt-s5000"}, "No kernel of mtt-s5000"),
    ],
)
def test_mistakes_are_refused(values, message):
    with pytest.raises(simgemm.SimgemmError, match=message):
        simgemm.simulate(**HOPPER | values)
