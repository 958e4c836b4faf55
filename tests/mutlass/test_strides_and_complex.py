"""Leading dimensions, batch strides and complex numbers."""

import numpy as np
import pytest

import simgemm

RANDOM = np.random.default_rng(0)


def whole_numbers(*shape):
    return RANDOM.integers(-4, 5, shape).astype(np.float32)


@pytest.mark.parametrize("arch", ["mtt-s4000", "mtt-s5000", "h100-sxm", "toy"])
def test_strides_leave_the_values_alone(arch):
    a, b = whole_numbers(3, 70, 37), whole_numbers(37, 50)
    strides = {"lda": 120, "batch_stride_a": 40, "ldb": 64, "batch_stride_b": 0, "ldc": 56}
    result = simgemm.simulate(arch=arch, a=a, b=b, dtype="f16", **strides, verify=True)
    assert np.array_equal(result.output, a @ b) and result.verified


def test_the_leading_dimension_decides_the_alignment():
    case = {"arch": "mtt-s4000", "m": 128, "n": 128}
    found = [simgemm.estimate(**case, k=k, lda=lda).case["alignment"] for k, lda in ((61, 64), (64, 66))]
    assert found == [8, 2]


def test_a_shared_matrix_comes_from_main_memory_once():
    case = {"arch": "mtt-s5000", "m": 128, "n": 1024, "k": 1024, "batch": 8, "tile": "128x128x64"}
    own, shared = (simgemm.estimate(**case, batch_stride_b=each).bytes_moved["dram"] for each in (None, 0))
    assert own - shared == pytest.approx(7 * 1024 * 1024 * 2, rel=0.05)


@pytest.mark.parametrize("more", [{}, {"split_k": 2}])
def test_a_complex_product(more):
    a, b, c = (whole_numbers(*shape) + 1j * whole_numbers(*shape) for shape in ((70, 37), (37, 50), (70, 50)))
    result = simgemm.simulate(arch="mtt-s4000", a=a, b=b, c=c, alpha=2, beta=-1, **more, verify=True)
    assert np.array_equal(result.output, 2 * a @ b - c) and result.verified
    assert result.tflops * result.time_us * 1e6 == pytest.approx(8 * 70 * 50 * 37)


def test_the_term_with_the_real_part_of_a_is_added_first():
    # (1 + 2^24) - 2^24 is 0 in f32, and (1 - 2^24) + 2^24 would be 1.
    a, one = np.array([[4096 + 4096j]], np.complex64), np.ones((1, 1), np.complex64)
    assert simgemm.matmul(a, a, acc=one, arch="mtt-s4000")[0, 0] == 2**25 * 1j


@pytest.mark.parametrize(
    "values, message",
    [
        ({"lda": 63}, "less than the 64 in a row of A"),
        ({"batch": 2, "batch_stride_c": 0}, "overlap"),
        ({"batch": 2, "batch_stride_a": 100}, "each spans 4096 elements"),
        ({"lda": 65, "tile": "128x128x64"}, "lda = 65 must be a multiple of 2"),
        ({"lda": 128, "arch": "kunpeng-920f"}, "packed matrices only"),
        ({"dtype": "cf32", "activation": "relu"}, "is complex"),
        ({"dtype": "f16", "a": np.ones((64, 64), np.complex64), "b": np.ones((64, 64))}, "a is complex"),
    ],
)
def test_mistakes_are_refused(values, message):
    with pytest.raises(simgemm.SimgemmError, match=message):
        simgemm.simulate(**{"arch": "mtt-s5000", "m": 64, "n": 64, "k": 64} | values)
