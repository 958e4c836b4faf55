"""`matmul`, with arrays as users bring them."""

import numpy as np
import pytest
from ml_dtypes import bfloat16, float8_e4m3fn, float8_e5m2

import simgemm
from simgemm.numerics.threads import run_jobs

RANDOM = np.random.default_rng(3)
A, B = (RANDOM.integers(-3, 4, shape).astype(np.float16) for shape in ((5, 70), (70, 9)))
EXACT = A.astype(int) @ B.astype(int)


def matmul(a=A, b=B, **values):
    return simgemm.matmul(a, b, **({"unit": "fma-chain"} | values))


def read_only(array):
    return np.broadcast_to(array, array.shape)


@pytest.mark.parametrize(
    "change",
    [
        np.asfortranarray,
        read_only,
        lambda x: x.astype(">f2"),
        lambda x: x[::-1].copy()[::-1],
        np.ndarray.tolist,
    ],
)
@pytest.mark.parametrize("unit", ["fma-chain", "h100", "sme"])
def test_strides_and_byte_order_do_not_matter(change, unit):
    np.testing.assert_array_equal(matmul(change(A), change(B), unit=unit, dtype="f16"), EXACT)


@pytest.mark.parametrize(
    ("given", "output"),
    [
        (np.float16, np.float16),
        (bfloat16, bfloat16),
        (np.float64, np.float64),
        (float8_e4m3fn, bfloat16),
        (np.int8, np.int32),
    ],
)
def test_the_arrays_give_the_types(given, output):
    found = matmul(A.astype(given), B.astype(given))
    assert found.dtype == output
    np.testing.assert_array_equal(found.astype(int), EXACT)


def test_eight_bit_floats_mix():
    found = matmul(A.astype(float8_e4m3fn), B.astype(float8_e5m2), unit="h100", out_dtype="f32")
    np.testing.assert_array_equal(found, EXACT)


def test_float64_is_rounded_once_to_a_narrower_dtype():
    assert matmul([[1 + 2**-8 + 2**-40]], [[1.0]], dtype="bf16", out_dtype="f32") == 1 + 2**-7


def test_unsigned_integers_are_bit_patterns():
    a, b = (each.astype(bfloat16).view(np.uint16) for each in (A, B))
    np.testing.assert_array_equal(matmul(a, b, dtype="bf16", out_dtype="f32"), EXACT)


def test_one_matrix_serves_a_whole_batch():
    np.testing.assert_array_equal(matmul(np.stack([A, -A]), acc=np.ones((5, 9))), [1 + EXACT, 1 - EXACT])
    assert matmul(b=B[None]).shape == (1, 5, 9)


def test_the_callers_accumulator_is_left_alone():
    acc = np.ones((5, 9), np.float32)
    matmul(acc=acc)
    assert (acc == 1).all()


def test_torch_tensors():
    torch = pytest.importorskip("torch")
    for dtype in (torch.float32, torch.float16, torch.bfloat16, torch.float8_e4m3fn, torch.float8_e5m2):
        a, b = torch.tensor(A, requires_grad=True).to(dtype), torch.tensor(B.T).to(dtype).T
        np.testing.assert_array_equal(matmul(a, b, out_dtype=torch.float32), EXACT)
    with pytest.raises(simgemm.SimgemmError, match="dense"):
        matmul(torch.tensor(A).to_sparse())


@pytest.mark.parametrize("unit", ["ascend-cube-a5", "b200"])
def test_mx_scales(unit):
    a, scale_a = simgemm.quantize_mx(A * 2.0 ** (np.arange(70) // 32), "mxfp4")
    b, scale_b = simgemm.quantize_mx(B / 2.0 ** (np.arange(70)[:, None] // 32), "mxfp4", axis=0)
    found = matmul(a, b, scale_a=scale_a, scale_b=scale_b.view(np.uint8), unit=unit, out_dtype="f32")
    np.testing.assert_array_equal(found, EXACT)
    np.testing.assert_array_equal(matmul(dtype="mxfp8", unit=unit, out_dtype="f32"), EXACT)


def test_promotion_rescues_a_long_fp8_sum():
    ones = np.ones((1, 20480), float8_e4m3fn)
    assert matmul(ones, ones.T, unit="h100", out_dtype="f32") == 2**14
    assert matmul(ones, ones.T, unit="h100", out_dtype="f32", promote_k=128) == 20480


def test_the_number_of_threads_does_not_matter(monkeypatch):
    a, b = RANDOM.standard_normal((2, 300, 300))
    outputs = set()
    for threads in "13":
        monkeypatch.setenv("SIMGEMM_THREADS", threads)
        outputs.add(matmul(a, b, unit="h100", dtype="bf16", out_dtype="f32").tobytes())
    assert len(outputs) == 1
    monkeypatch.setenv("SIMGEMM_THREADS", "0")
    with pytest.raises(simgemm.SimgemmError, match="SIMGEMM_THREADS"):
        matmul()


def test_a_failure_in_one_thread_stops_the_others():
    def work(job, advance):
        while job != 1:
            advance(0)
        raise ValueError("job 1")

    with pytest.raises(ValueError, match="job 1"):
        run_jobs("test", 1, [0, 1], work, threads=2)


def test_long_runs_show_progress(monkeypatch, capsys):
    monkeypatch.setattr("simgemm.support.progress._QUIET_SECONDS", 0)
    matmul()
    assert "Multiplying: 100%" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"unit": None}, "needs an arch"),
        ({"unit": "h10"}, "Did you mean 'h100'"),
        ({"unit": "v100", "dtype": "bf16"}, "v100 cannot multiply bf16"),
        ({"unit": "h100", "dtype": "bf16", "acc_dtype": "f16"}, "no f16 accumulator"),
        ({"unit": None, "arch": "h100-sxm", "dtype": "mxfp4"}, "cannot multiply mxfp4"),
        ({"outdtype": "f32"}, "Did you mean 'out_dtype'"),
        ({"instruction_k": 0}, "instruction_k = 0"),
        ({"b": B.T}, "pass its transpose"),
        ({"b": None}, "b is"),
        ({"a": A[0]}, r"shape \(70,\)"),
        ({"a": A[:0]}, "not empty"),
        ({"a": np.stack([A] * 2), "b": np.stack([B] * 3)}, "batch of 2"),
        ({"a": A.astype(np.float32)}, "float32 and b is float16"),
        ({"a": A.astype(complex)}, "complex128"),
        ({"a": "a.npy"}, "'a.npy'"),
        ({"a": np.ma.masked_equal(A, 0)}, "masked"),
        ({"a": A.astype(int), "b": B.astype(int)}, "Give the dtype"),
        ({"a": A.view(np.uint16)}, "bit patterns"),
        ({"a": A.view(np.uint16), "dtype": "e4m3"}, "needs uint8"),
        ({"a": A + np.float16(2**-8), "dtype": "bf16"}, "bf16 lacks"),
        ({"a": A.astype(float) * 100, "dtype": "int8"}, "int8 lacks"),
        (
            {"a": A.astype(float8_e4m3fn), "b": B.astype(float8_e4m3fn), "dtype": "mxfp8"},
            "scale_a is missing",
        ),
        ({"acc": np.ones((9, 5))}, r"Accepted for this case: \(5, 9\)"),
        ({"scale_a": np.ones((5, 2))}, "without scale_b"),
        ({"scale_a": np.ones((5, 2)), "scale_b": np.ones((2, 1))}, "Give scale_group_k"),
        (
            {"a": np.broadcast_to(A[:1], (1 << 20, 70)), "b": np.broadcast_to(B[:, :1], (70, 1 << 20))},
            "limit is 8 GiB",
        ),
    ],
)
def test_mistakes_are_refused(values, message):
    with pytest.raises(simgemm.SimgemmError, match=message):
        matmul(**values)
