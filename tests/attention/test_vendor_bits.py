"""MUTLASS's and CATLASS's kernels give the bits of an independent statement of their arithmetic."""

import ml_dtypes
import numpy as np
import pytest
from attention import vendor_oracles as oracle

import simgemm

LATENT = {"latent": True, "v_dim": 512}


def arrays(batch, heads, kv_heads, q_len, kv_len, size, v_dim=128, dtype=np.float16):
    rng = np.random.default_rng(q_len + kv_len)
    shapes = ((heads, q_len, size), (kv_heads, kv_len, size), (kv_heads, kv_len, v_dim))
    return [rng.standard_normal((batch, *shape)).astype(dtype) for shape in shapes]


def output_of(arch, **case):
    result = simgemm.simulate(arch=arch, **case)
    assert not result.races
    return result.output


def differing(output, expected):
    assert output.dtype == expected.dtype and output.shape == expected.shape
    return int((output.astype(np.float32) != expected.astype(np.float32)).sum())


@pytest.mark.parametrize(
    ("q_len", "kv_len", "size", "tile_n", "values"),
    [
        (250, 333, 128, 128, {}),
        (300, 233, 192, 64, {"causal": True}),
        (190, 400, 128, 64, {"causal": True, "page_size": 64}),
    ],
)
def test_mutlass_fmha(q_len, kv_len, size, tile_n, values):
    q, k, v = arrays(1, 2, 1, q_len, kv_len, size)
    output = output_of("mtt-s5000", query=q, key=k, value=v, **values)
    for head in range(2):
        expected = oracle.mutlass(q[0, head], k[0, 0], v[0, 0], size**-0.5, "causal" in values, tile_n)
        assert differing(output[0, head], expected) == 0


def test_varlen_starts_a_sequence_s_steps_at_a_multiple_of_64_keys():
    q, k, v = arrays(2, 1, 1, 100, 233, 128)
    output = output_of("mtt-s5000", query=q, key=k, value=v, causal=True, varlen=True)[1, 0]
    shifted, aligned = (oracle.mutlass(q[1, 0], k[1, 0], v[1, 0], 128**-0.5, True, 128, at) for at in (41, 0))
    assert differing(output, shifted) == 0 < differing(output, aligned)


def test_mutlass_mla():
    q, k, _ = arrays(1, 24, 1, 2, 129, 576)
    output = output_of("mtt-s5000", query=q, key=k, causal=True, softmax_scale=192**-0.5, **LATENT)
    for token, keys in enumerate((k[0, 0, :-1], k[0, 0])):
        expected = oracle.mutlass(q[0, :, token], keys, keys[:, :512], 192**-0.5, False, 64)
        assert differing(output[0, :, token], expected) == 0


@pytest.mark.parametrize(
    ("arch", "heads", "q_len", "kv_len", "causal", "dtype"),
    [
        ("ascend-910b1", 1, 250, 768, False, np.float16),
        ("ascend-910b1", 1, 250, 900, True, np.float16),
        ("ascend-910b1", 7, 30, 650, True, ml_dtypes.bfloat16),
        ("ascend-950pr", 2, 200, 333, True, np.float16),
    ],
)
def test_catlass_attention(arch, heads, q_len, kv_len, causal, dtype):
    q, k, v = arrays(1, heads, 1, q_len, kv_len, 128, dtype=dtype)
    output = output_of(arch, query=q, key=k, value=v, causal=causal, set={"cores": 1})
    for head in range(heads):
        expected = oracle.catlass(q[0, head], k[0, 0], v[0, 0], 128**-0.5, causal, arch == "ascend-950pr")
        assert differing(output[0, head], expected) == 0


@pytest.mark.parametrize(
    ("heads", "q_len", "kv_len", "step_keys", "part_keys"),
    # Two cores: the last case's 9 pages are split in two.
    [(20, 3, 300, 128, 300), (128, 1, 600, 512, 600), (64, 1, 1100, 128, 640)],
)
def test_catlass_mla(heads, q_len, kv_len, step_keys, part_keys):
    q, k, _ = arrays(1, heads, 1, q_len, kv_len, 576)
    output = output_of("ascend-910b1", query=q, key=k, set={"cores": 2}, **LATENT)
    expected = oracle.catlass_mla(q.reshape(-1, 576), k[0, 0], 576**-0.5, step_keys, part_keys)
    assert differing(output.reshape(-1, 512), expected) == 0
