"""Each variant's bits, against an oracle in plain numpy that follows the vendor's order of arithmetic.

Products of f16 values are exact in f32, so the declared model of the cube is a chain of f32 additions.
"""

from itertools import pairwise

import ml_dtypes
import numpy as np
import pytest

import simgemm

F16, F32 = np.float16, np.float32
M, N, K = 75, 150, 333
TILES = {"tile": "32x64x64", "l0_k": 32, "set": {"cores": 4}}
A2 = TILES | {"arch": "ascend-910b1", "kernel": "catlass-pingpong"}
A5 = TILES | {"arch": "ascend-950pr", "kernel": "blaze-swat", "tail_split_m": 1, "tail_split_n": 1}
PTO = TILES | {"arch": "ascend-910b1", "kernel": "pto-gemm"}
RANDOM = np.random.default_rng(14)
A, B = RANDOM.normal(size=(M, K)).astype(F16), RANDOM.normal(size=(K, N)).astype(F16)


def chain(a, b, ks=None, start=0):
    total = np.zeros((len(a), b.shape[1]), F32) + F32(start)
    for k in range(a.shape[1]) if ks is None else ks:
        total += np.outer(a[:, k].astype(F32), b[k].astype(F32))
    return total


def in_parts(a, b, cuts):
    return sum(chain(a, b, range(first, stop)) for first, stop in pairwise(cuts))


def shuffled(first, stop, core, tile_k=64):
    starts = list(range(first, stop, tile_k))
    turn = core % len(starts)
    return [k for start in starts[turn:] + starts[:turn] for k in range(start, min(start + tile_k, stop))]


def output(case, a=A, b=B, **values):
    result = simgemm.simulate(**{"out_dtype": "f32"} | case | values, a=a, b=b, verify=True)
    assert result.verified
    return result.output


@pytest.mark.parametrize(
    "case",
    [
        A2 | {"full_load": "a"},
        A2 | {"full_load": "b"},
        A2 | {"padding": "both"},
        A2 | {"async_preload": True, "stages": 3, "l2_bypass": "both"},
        A5 | {"full_load": "a"},
        A5 | {"full_load": "b", "stages": 4},
        A5 | {"output_route": "ub"},
        PTO | {"tile": "64x128x64", "baseM": 32, "baseN": 64},
        PTO | {"tile": "64x128x352", "baseM": 32, "baseN": 64, "set": {"l0c.capacity_bytes": 8192}},
    ],
)
def test_where_the_operands_wait_changes_no_bit(case):
    assert np.array_equal(output(case), chain(A, B))


@pytest.mark.parametrize(
    ("case", "cuts"),
    [
        (A2 | {"split_k": 4}, [0, 128, 256, 320, K]),
        (A5 | {"split_k": 2}, [0, 192, K]),
        (A2 | {"single_core_split_k": True, "tile": "64x64x64", "l0_m": 32}, [0, 64, 128, 192, 256, 320, K]),
        # Two parts add up alike in either order.
        (PTO | {"singleCoreK": 192}, [0, 192, K]),
    ],
)
def test_parts_of_k_start_from_zero_and_are_added_in_rising_order(case, cuts):
    assert np.array_equal(output(case), in_parts(A, B, cuts))
    assert np.array_equal(output(case, out_dtype="f16"), in_parts(A, B, cuts).astype(F16))


def test_catlass_streams_the_last_tile_over_all_cores_and_shuffles_inside_each_part():
    expected = np.empty((M, N), F32)
    # Nine tiles in snaking rows. The last one's six K tiles are dealt as 2, 2, 1 and 1.
    for task, (row, column) in enumerate(
        [(0, 0), (0, 1), (0, 2), (1, 2), (1, 1), (1, 0), (2, 0), (2, 1), (2, 2)]
    ):
        rows, columns = slice(32 * row, 32 * row + 32), slice(64 * column, 64 * column + 64)
        parts = [(0, K, task % 4)] if task < 8 else [(0, 128, 0), (128, 256, 1), (256, 320, 2), (320, K, 3)]
        expected[rows, columns] = sum(chain(A[rows], B[:, columns], shuffled(*part)) for part in parts)
    assert np.array_equal(output(A2, stream_k=True, swizzle=1), expected)


def test_blaze_slices_the_last_tile_evenly_and_starts_the_first_slice_from_the_bias():
    bias = RANDOM.normal(size=N).astype(F32)
    expected, (rows, columns) = chain(A, B, start=bias), (slice(64, M), slice(128, N))
    first = chain(A[rows], B[:, columns], range(84), bias[columns])
    expected[rows, columns] = sum(
        (chain(A[rows], B[:, columns], range(k, min(k + 84, K))) for k in (84, 168, 252)), first
    )
    assert np.array_equal(output(A5, stream_k=True, bias=bias), expected)


def test_the_fused_add_rounds_twice_through_global_memory_and_once_through_ub():
    c, values = RANDOM.normal(size=(M, N)).astype(F16), {"beta": 1, "out_dtype": "f16"}
    assert np.array_equal(output(A2, c=c, **values), chain(A, B).astype(F16) + c)
    assert np.array_equal(output(A5, c=c, **values), (chain(A, B) + c).astype(F16))


@pytest.mark.parametrize("case", [A2, A5, A2 | {"vector_cores": 1, "workspace_stages": 1}])
def test_activations_take_the_f32_sums(case):
    x = chain(A, B).astype(np.float64)
    assert np.array_equal(output(case, activation="relu"), np.maximum(x, 0))
    gelu = x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))
    assert output(case, activation="gelu") == pytest.approx(gelu, rel=1e-5, abs=1e-6)
    assert output(case, activation="silu", alpha=0.5) == pytest.approx(x / 2 / (1 + np.exp(-x / 2)), rel=1e-5)


@pytest.mark.parametrize("case", [A2, A5, A2 | {"split_k": 3}, A2 | {"full_load": "a"}])
def test_w8a8_scales_by_the_channel_and_then_by_the_token(case):
    a, b = (RANDOM.integers(-128, 128, size, np.int8) for size in ((M, K), (K, N)))
    token, channel, bias = (RANDOM.uniform(1e-3, 2e-3, size).astype(F32) for size in ((M, 1), (1, N), N))
    sums = (a.astype(np.int64) @ b).astype(F32)
    values = {"scale_a": token, "scale_b": channel, "bias": bias, "scale_group_m": 1, "scale_group_n": 1}
    assert np.array_equal(output(case, a, b, **values), sums * channel * token + bias)


@pytest.mark.parametrize("case", [A2, A5])
@pytest.mark.parametrize(("dtype_b", "group"), [("int8", None), ("int4", 32), ("int4", 128)])
def test_weights_are_scaled_and_rounded_to_f16_before_the_cube(case, dtype_b, group):
    q = RANDOM.integers(-8, 8, (K, N), np.int8)
    scales = RANDOM.uniform(0.01, 0.1, (-(-K // (group or K)), N)).astype(F16)
    weights = q.astype(F16) * scales.repeat(group or K, 0)[:K]
    values = {"dtype_b": dtype_b, "scale_b": scales, "scale_group_n": 1, "scale_group_k": group}
    b = q.astype(ml_dtypes.int4) if dtype_b == "int4" else q
    assert np.array_equal(output(case, b=b, **values), chain(A, weights))


@pytest.mark.parametrize("kernel", ["blaze-swat", "catlass-pingpong", "pto-gemm"])
def test_mxfp4_weights_meet_mxfp8_tokens_exactly(kernel):
    a, b = RANDOM.integers(-7, 8, (M, K)), RANDOM.choice([-6, -1.5, 0.5, 3], (K, N))
    powers_a, powers_b = RANDOM.integers(0, 3, (M, 11)), RANDOM.integers(0, 3, (11, N))
    case = {"arch": "ascend-950pr", "kernel": kernel, "tile": "64x64x64", "stages": 4, "set": {"cores": 2}}
    case |= {"scale_a": (127 + powers_a).astype(np.uint8), "scale_b": (127 + powers_b).astype(np.uint8)}
    narrow = a.astype(F32).astype(ml_dtypes.float8_e4m3fn), b.astype(ml_dtypes.float4_e2m1fn)
    expected = (a * 2.0 ** powers_a.repeat(32, 1)[:, :K]) @ (b * 2.0 ** powers_b.repeat(32, 0)[:K])
    assert np.array_equal(output(case, *narrow, dtype="mxfp8", dtype_b="mxfp4"), expected)


def test_the_round_robin_runs_on_through_groups_of_rows_and_sets_where_each_tile_starts_in_k():
    b, expected, task = RANDOM.normal(size=(4, K, 60)).astype(F16), [], 0
    for group, (first, stop) in enumerate([(0, 3), (3, 3), (3, 70), (70, M)]):
        for top in range(first, stop, 32):
            expected.append(chain(A[top : min(top + 32, stop)], b[group], shuffled(0, K, task % 4)))
            task += 1
    values = {"op": "grouped", "group_rows": [3, 0, 67, 5], "b": b}
    assert np.array_equal(output(A2, **values), np.concatenate(expected))
    plain = np.concatenate([chain(A[:3], b[0]), chain(A[3:70], b[2]), chain(A[70:], b[3])])
    assert np.array_equal(output(A5, **values), plain)


@pytest.mark.parametrize("case", [A2 | {"shuffle_k": False}, A5])
def test_groups_along_k_each_have_their_own_output_and_an_empty_one_is_zero(case):
    expected = [chain(A, B, range(first, stop)) for first, stop in [(0, 7), (7, 7), (7, 200), (200, K)]]
    assert np.array_equal(output(case, op="grouped", group_depths=[7, 0, 193, 133]), expected)
