"""MUTLASS's and CATLASS's attention for one head, from their sources' order of arithmetic."""

import math

import numpy as np

F = np.float32


def product(a, b, onto=None):
    """Products of 16-bit values are exact in float32, so each is one rounded addition."""
    total = np.zeros((len(a), b.shape[1]), F) if onto is None else onto
    for depth in range(len(b)):
        total = total + a[:, depth, None].astype(F) * b[depth].astype(F)
    return total


def exactly(function, values):
    return function(values.astype(np.float64)).astype(F)


def seen(rows, keys, q_len, kv_len, causal):
    return (keys >= 0) & (keys < kv_len) & (keys <= rows[:, None] + (kv_len - q_len if causal else kv_len))


def mutlass(q, k, v, scale, causal, tile_n, lead=0):
    c = F(float(F(scale)) * math.log2(math.e))
    top, totals = np.full((len(q), 1), -np.inf, F), np.zeros((len(q), 8), F)
    out = np.zeros((len(q), v.shape[1]), F)
    for first in range(-lead, len(k), tile_n):
        keys = np.arange(first, first + tile_n)
        near = keys.clip(0, len(k) - 1)
        scores = np.where(
            seen(np.arange(len(q)), keys, len(q), len(k), causal), product(q, k[near].T), -np.inf
        )
        new = np.maximum(top, scores.max(axis=1, keepdims=True))
        finite = np.where(np.isinf(new), F(0), new)
        a, top = exactly(np.exp2, (top - finite) * c), new
        p = exactly(np.exp2, (scores.astype(np.float64) * c - finite * c).astype(F))
        chains = np.zeros((4, len(q), 8), F)
        for key in range(tile_n):
            chains[key % 4, :, key % 64 // 8] += p[:, key]
        totals = totals * a + (chains[0] + chains[2]) + (chains[1] + chains[3])
        out = product(p.astype(q.dtype), v[near], out * a)
    lane = totals.T
    total = ((lane[0] + lane[1]) + (lane[2] + lane[3])) + ((lane[4] + lane[5]) + (lane[6] + lane[7]))
    return (out * (F(1) / np.where(total == 0, F(1), total))[:, None]).astype(q.dtype)


def tree(p):
    half = p.shape[1] // 2
    return tree(p[:, :half]) + tree(p[:, half:]) if half else p


def row_sum(p):
    if p.shape[1] in (256, 512):
        return tree(p)
    p, total = np.hstack([p, np.zeros((len(p), -p.shape[1] % 64), F)]), F(0)
    for first in range(0, p.shape[1], 64):
        total = total + tree(p[:, first : first + 64])
    return total


def to_even(values, dtype):
    return values.astype(dtype)


def away_from_zero(values, dtype):
    """Only an exact tie changes its side when it is nudged outwards."""
    assert dtype == np.float16
    return (values.astype(np.float64) * (1 + 2.0**-40)).astype(dtype)


def catlass_steps(q, k, v, scale, steps, hidden=None, rounding=to_even):
    """The normalised float32 output over these (first, stop) of the keys, and its log sum."""
    top, total, out = np.full((len(q), 1), -np.inf, F), F(0), F(0)
    for first, stop in steps:
        x = product(q, k[first:stop].T) * F(scale)
        if hidden is not None:
            x = x + hidden[:, first:stop].astype(F) * F(-3e38)
        new = np.maximum(top, x.max(axis=1, keepdims=True))
        a, p, top = exactly(np.exp, top - new), exactly(np.exp, x - new), new
        total = a * total + row_sum(p)
        out = out * a + product(rounding(p, q.dtype), v[first:stop])
    return out / total, exactly(np.log, total) + top


def cut(first, stop, keys):
    return [(start, min(start + keys, stop)) for start in range(first, stop, keys)]


def catlass(q, k, v, scale, causal, is_a5):
    rounding, blocks = away_from_zero if is_a5 else to_even, []
    for first, stop in cut(0, len(q), 128):
        hidden = ~seen(np.arange(first, stop), np.arange(len(k)), len(q), len(k), causal)
        diagonal, end = len(k) - len(q) + first, len(k) - len(q) + stop if causal else len(k)
        steps = cut(0, end, 128 if is_a5 else 512)
        if causal and not is_a5:
            steps = [*cut(0, diagonal, 512), (diagonal, end)]
        blocks.append(catlass_steps(q[first:stop], k, v, scale, steps, hidden, rounding)[0])
    return rounding(np.vstack(blocks), q.dtype)


def catlass_mla(rows, k, scale, step_keys, part_keys):
    parts = [
        catlass_steps(rows, k, k[:, :512], scale, cut(first, stop, step_keys))
        for first, stop in cut(0, len(k), part_keys)
    ]
    log_sums = np.hstack([log_sum for _, log_sum in parts])
    top = log_sums.max(axis=1, keepdims=True)
    whole, out = exactly(np.log, row_sum(exactly(np.exp, log_sums - top))) + top, F(0)
    for part, log_sum in parts:
        out = out + exactly(np.exp, log_sum - whole) * part
    return out.astype(rows.dtype)
