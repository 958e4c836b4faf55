"""Rounding and the MX formats, against gfloat and exact fractions."""

from fractions import Fraction

import gfloat
import numpy as np
import pytest
from gfloat import formats as oracle

import simgemm
from simgemm.numerics.formats import FORMATS
from simgemm.numerics.rounding import fma, round_to, to_storage

ORACLES = {
    "f16": oracle.format_info_binary16,
    "bf16": oracle.format_info_bfloat16,
    "e4m3": oracle.format_info_ocp_e4m3,
    "e5m2": oracle.format_info_ocp_e5m2,
    "mxfp4": oracle.format_info_ocp_e2m1,
}
BLOCK_ORACLES = {
    "mxfp4": oracle.format_info_mxfp4_e2m1,
    "mxfp8": oracle.format_info_mxfp8_e4m3,
    "mxfp8_e5m2": oracle.format_info_mxfp8_e5m2,
}


@pytest.mark.parametrize("wide", [np.float32, np.float64])
@pytest.mark.parametrize("name", ORACLES)
def test_rounding_is_right_on_both_sides_of_every_tie(name, wide):
    target = FORMATS[name]
    values = gfloat.decode_ndarray(ORACLES[name], np.arange(2**target.bits))
    values = np.unique(values[np.isfinite(values)])
    beyond = values[-1] + (values[-1] - values[-2]) / 2
    ties = np.array([*(values[1:] + values[:-1]) / 2, beyond, -beyond], wide)
    probes = np.concatenate(
        [values.astype(wide), ties, np.nextafter(ties, 0), np.nextafter(ties, ties * np.inf)]
    )
    expected = gfloat.round_ndarray(ORACLES[name], probes.astype(np.float64), sat=target.bits <= 8)
    np.testing.assert_array_equal(to_storage(round_to(probes, target), target).astype(np.float64), expected)


def test_integers_saturate():
    assert round_to(np.array([300, -300, 5], np.int32), FORMATS["int8"]).tolist() == [127, -128, 5]
    assert round_to(np.array([1e30, 2.5, np.nan]), FORMATS["int32"]).tolist() == [2**31 - 1, 2, 0]


def test_fma_rounds_once_where_float64_would_round_twice():
    a, b, c = np.float32([1 + 2**-12, 1 + 2**-12, 2.0**-80])
    assert np.float32(float(a) * float(b) + float(c)) == 1 + 2**-11
    assert fma(a, b, c) == 1 + 2**-11 + 2**-23
    assert fma(a, b, -c) == 1 + 2**-11


def test_fma_is_within_half_an_ulp():
    a, b, c = np.random.default_rng(0).standard_normal((3, 200), np.float32)
    for x, y, z, found in zip(*(each.tolist() for each in (a, b, c, fma(a, b, c))), strict=True):
        error = Fraction(x) * Fraction(y) + Fraction(z) - Fraction(found)
        assert abs(error) <= abs(float(np.spacing(np.float32(found)))) / 2


@pytest.mark.parametrize("dtype", BLOCK_ORACLES)
def test_quantisation_follows_the_ocp_rule(dtype):
    random = np.random.default_rng(2)
    blocks = np.ldexp(random.standard_normal((24, 32)), np.linspace(-140, 120, 24).astype(int)[:, None])
    blocks[3] = 0
    blocks = blocks.astype(np.float32)
    expected = [
        gfloat.quantize_block(BLOCK_ORACLES[dtype], block.astype(np.float64), gfloat.compute_scale_amax)
        for block in blocks
    ]
    matrix = blocks.reshape(8, 96)
    elements, scales = simgemm.quantize_mx(matrix, dtype)
    assert (elements.dtype, scales.dtype.name, scales.shape) == (
        FORMATS[dtype].storage,
        "float8_e8m0fnu",
        (8, 3),
    )
    np.testing.assert_array_equal(simgemm.dequantize_mx(elements, scales), np.reshape(expected, (8, 96)))
    down = simgemm.dequantize_mx(*simgemm.quantize_mx(matrix.T, dtype, axis=0), axis=0)
    np.testing.assert_array_equal(down.T, np.reshape(expected, (8, 96)))


def test_a_short_block_and_a_block_with_nan():
    values = np.array([np.nan] + [1.0] * 31 + [7.5, 1.0, np.nextafter(8, 0)])
    elements, scales = simgemm.quantize_mx(values)
    assert scales.view(np.uint8).tolist() == [255, 127]
    np.testing.assert_array_equal(simgemm.dequantize_mx(elements, scales), [np.nan] * 32 + [6, 1, 6])


def test_fp4_packs_the_even_element_into_the_low_nibble():
    assert simgemm.pack_fp4([[0.5, -6.0, 1.0]]).tolist() == [[0xF1, 0x02]]
    assert simgemm.unpack_fp4(np.uint8([0xF1, 0x12])).astype(float).tolist() == [0.5, -6, 1, 0.5]
    every_byte = np.arange(256, dtype=np.uint8).reshape(16, 16)
    np.testing.assert_array_equal(simgemm.pack_fp4(simgemm.unpack_fp4(every_byte)), every_byte)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: simgemm.quantize_mx(np.ones(32), "f16"), "no block scales"),
        (lambda: simgemm.quantize_mx(np.ones(32), axis=1), "axis 1"),
        (lambda: simgemm.dequantize_mx(np.ones(64), np.uint8([127])), r"need \(2,\)"),
        (lambda: simgemm.dequantize_mx(np.ones(32), [3.0]), "e8m0 lacks"),
        (lambda: simgemm.pack_fp4([0.7, 1]), "fp4 lacks"),
        (lambda: simgemm.unpack_fp4(np.ones(2)), "uint8"),
    ],
)
def test_mistakes_are_refused(call, message):
    with pytest.raises(simgemm.SimgemmError, match=message):
        call()
