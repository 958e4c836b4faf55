"""Does `triton-attention` give the bits that an H100 gave?"""

from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import simgemm
from simgemm.numerics.special import exp2

DATA = Path(__file__).parents[1] / "data" / "attention"
RECORDED = np.load(DATA / "triton_bits.npz")


@pytest.mark.parametrize("seed", sorted({int(name.partition(".")[0]) for name in RECORDED}))
def test_every_bit_of_a_recorded_output(seed):
    q_len, kv_len, size, causal, tile_m, tile_n, stages, warps = RECORDED[f"{seed}.case"].tolist()
    random = np.random.RandomState(seed)
    query, key, value = (
        random.standard_normal((1, heads, length, size)).astype(np.float32).astype(ml_dtypes.bfloat16)
        for heads, length in ((2, q_len), (1, kv_len), (1, kv_len))
    )
    tiling = {"tile_m": tile_m, "tile_n": tile_n, "stages": stages, "warps": warps}
    result = simgemm.simulate(
        arch="h100-sxm",
        kernel="triton-attention",
        query=query,
        key=key,
        value=value,
        causal=bool(causal),
        verify=True,
        **tiling,
    )
    assert result.verified
    assert np.array_equal(result.output.view(np.uint16), RECORDED[f"{seed}.o"].view(np.uint16))


def test_hoppers_exp2_on_arguments_of_every_size():
    pairs = np.load(DATA / "exp2_pairs.npz")
    with np.errstate(all="ignore"):
        assert np.array_equal(exp2(pairs["x"], "h100"), pairs["y"], equal_nan=True)
