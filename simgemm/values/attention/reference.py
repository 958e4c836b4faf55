"""Attention in float64, sharing no code with the simulator, and how far from it an output may be.

The tolerance is what rounding every weight to the input type can cost, plus the error of the scores.
"""

from collections.abc import Iterator, Mapping

import numpy as np

from simgemm.numerics.formats import FORMATS, Array
from simgemm.operators.attention import Attention
from simgemm.program import Program
from simgemm.values.verification import Checked, within

_SCORES_AT_ONCE = 1 << 21
_SCORE_ERROR = 2.0**-21
"""Of a score and its exponential, over the product of its query's and key's norms."""


def check_output(
    program: Program[Attention], inputs: Mapping[str, Array], output: Array
) -> Iterator[Checked]:
    problem = program.problem
    held, rows = FORMATS[problem.dtype], max(1, _SCORES_AT_ONCE // problem.kv_len)
    unit = 2.0 ** -(held.fraction_bits + 1)
    for head, queries in enumerate(inputs["query"]):
        sequence, shared = head // problem.heads, head // (problem.heads // problem.kv_heads)
        q_len = problem.q_lens[sequence] if problem.q_lens else problem.q_len
        kv_len = problem.kv_lens[sequence] if problem.kv_lens else problem.kv_len
        keys = inputs["key"][shared, :kv_len].astype(np.float64)
        values = inputs.get("value", inputs["key"])[shared, :kv_len, : problem.v_dim].astype(np.float64)
        longest_key = np.linalg.norm(keys, axis=1).max(initial=0)
        for top in range(0, q_len, rows):
            query = queries[top : min(top + rows, q_len)].astype(np.float64)
            seen, diagonal = np.ones((len(query), kv_len), bool), top + kv_len - q_len
            if problem.causal:
                seen = np.tril(seen, diagonal)
            if problem.window:
                seen = np.triu(seen, diagonal - problem.window + 1)
            scores = np.where(seen, query @ keys.T * problem.scale, -np.inf)
            highest = np.where(seen.any(axis=1), scores.max(axis=1, initial=-np.inf), 0)
            weights = np.exp(scores - highest[:, None])
            total = np.maximum(weights.sum(axis=1, keepdims=True), 1)
            exact = weights @ values / total
            drift = _SCORE_ERROR * (
                1 + problem.scale * np.linalg.norm(query, axis=1, keepdims=True) * longest_key
            )
            lost = weights * (unit + 2 * drift) + np.minimum(weights, unit * 2.0**held.min_exponent)
            found = output[head, top : top + len(query)].astype(np.float64)
            yield Checked(found, exact, within(found, exact, lost @ np.abs(values) / total, held))
