import ml_dtypes
import numpy as np
import pytest

import simgemm
from simgemm.numerics.layout import LAYOUT_NAMES


def up(size, step):
    return -(-size // step) * step


@pytest.mark.parametrize(
    ("layout", "offset"),
    [("ND", 699), ("DN", 397), ("NZ", 787), ("ZN", 1073), ("ZZ", 1043), ("zN", 787), ("nZ", 1073)],
)
def test_one_element_lands_where_the_vendors_formulas_put_it(layout, offset):
    matrix = np.zeros((20, 40), np.float16)
    matrix[17, 19] = 1
    assert np.flatnonzero(simgemm.pack(matrix, layout)).tolist() == [offset]


@pytest.mark.parametrize(
    ("dtype", "c0"), [(np.float32, 8), (ml_dtypes.bfloat16, 16), (np.int8, 32), (ml_dtypes.float4_e2m1fn, 64)]
)
def test_nz_is_columns_of_32_bytes_padded_to_16_rows(dtype, c0):
    matrix = np.random.default_rng(0).integers(1, 5, (21, 70)).astype(np.float32).astype(dtype)
    padded = np.zeros((32, up(70, c0)), dtype)
    padded[:21, :70] = matrix
    expected = padded.reshape(32, -1, c0).swapaxes(0, 1).ravel()
    assert np.array_equal(simgemm.pack(matrix, "NZ"), expected)
    assert np.array_equal(simgemm.pack(matrix.T, "ZN"), expected)


@pytest.mark.parametrize("layout", LAYOUT_NAMES)
@pytest.mark.parametrize("shape", [(1, 1), (16, 16), (33, 7), (5, 100)])
def test_unpack_undoes_pack(layout, shape):
    matrix = np.arange(1, shape[0] * shape[1] + 1, dtype=np.float32).reshape(shape)
    assert np.array_equal(simgemm.unpack(simgemm.pack(matrix, layout), layout, shape), matrix)


def test_dtype_sets_the_fractals_width_for_an_array_that_only_carries_values():
    assert simgemm.pack([[1.0] * 20], "NZ", dtype="f16").size == 16 * 32


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: simgemm.pack(np.ones(4), "NZ"), "takes a matrix"),
        (lambda: simgemm.pack("a.npy", "NZ"), "numpy array"),
        (lambda: simgemm.pack(np.ones((2, 2)), "nz"), "Unknown layout 'nz'"),
        (lambda: simgemm.unpack(np.ones(800, np.float16), "NZ", (20, 40)), "1536 elements, not 800"),
        (lambda: simgemm.unpack(np.ones(4), "ND", (4,)), "rows and the columns"),
        (lambda: simgemm.unpack(np.ones(4), "ND", (0, 4)), "rows and the columns"),
    ],
)
def test_bad_arguments_are_refused(call, message):
    with pytest.raises(simgemm.SimgemmError, match=message):
        call()


def test_an_odd_pitch_slows_nd_far_more_on_a2_than_on_a5_and_nz_not_at_all():
    def slowdown(arch, layout_b):
        case = {"arch": arch, "kernel": "catlass-pingpong", "m": 16, "k": 4096, "layout_b": layout_b}
        case |= {"tile_n": 256}
        return simgemm.estimate(**case, n=12287).time_us / simgemm.estimate(**case, n=12288).time_us

    # Huawei's copy benchmark gives 1.97 and 1.08, and CATLASS's own estimate for the A2 is 80 / 25.
    assert 1.9 < slowdown("ascend-910b1", "ND") < 3.2
    assert slowdown("ascend-950pr", "ND") == pytest.approx(1.08, rel=0.15)
    assert slowdown("ascend-910b1", "NZ") == pytest.approx(1, rel=0.01)
