"""What the arguments of a Triton attention kernel say of its case, under the names that are usual."""

from collections.abc import Mapping
from typing import Any

from simgemm.support.spelling import squeeze

_NAMES = {
    "tile_m": ("BM", "BLOCK_Q"),
    "tile_n": ("BN", "BLOCK_KV"),
    "batch": ("Z", "batch_size"),
    "heads": ("H", "n_heads", "num_heads"),
    "kv_heads": ("n_kv_heads", "num_kv_heads"),
    "q_len": ("N_CTX", "seqlen_q", "seq_len"),
    "kv_len": ("seqlen_k",),
    "head_dim": ("D", "BLOCK_DMODEL"),
    "causal": ("IS_CAUSAL",),
}
SPELLINGS = {squeeze(spelt): name for name, spellings in _NAMES.items() for spelt in spellings}
AUTOMATIC = frozenset(_NAMES)
NEEDED = ("heads", "q_len", "head_dim", "tile_m", "tile_n")

_CAUSAL_STAGE = 3


def implied(arguments: Mapping[str, Any], found: Mapping[str, Any]) -> dict[str, Any]:
    """From the `STAGE` of Triton's tutorial, and from the first two tensors, taken as queries and keys."""
    values: dict[str, Any] = {"causal": arguments["STAGE"] == _CAUSAL_STAGE} if "STAGE" in arguments else {}
    shapes = [
        tuple(shape) for each in arguments.values() if len(shape := getattr(each, "shape", ())) in (3, 4)
    ]
    if len(shapes) < 2 or len(shapes[0]) != len(shapes[1]):
        return values
    query, key = shapes[:2]
    values |= {"q_len": query[-2], "kv_len": key[-2], "head_dim": query[-1]}
    if len(query) == 4:
        return values | {"batch": query[0], "heads": query[1], "kv_heads": key[1]}
    # Sequences and heads lie along one axis.
    batch = found.get("batch") or query[0] // found.get("heads", query[0])
    return values | {"batch": batch, "heads": query[0] // batch, "kv_heads": key[0] // batch}
