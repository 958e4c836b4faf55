"""The GEMMs of one forward pass of a model, on one of the chips that share it as in Megatron-LM."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from simgemm.numerics.formats import FORMATS
from simgemm.support.errors import SimgemmError
from simgemm.support.integers import ceil_div
from simgemm.workloads.models.quantization import UNQUANTIZED_ADVICE
from simgemm.workloads.models.structure import Attention, Block, Experts, Linear, Model
from simgemm.workloads.topologies import Gemm, Network

_LEFT_OUT = (
    "embedding look-ups, norms, softmax, activations, biases, communication between chips and the time "
    "between launches; attention is two plain batched GEMMs over the context or window, not fused or masked"
)
_JOINS = {
    "qkv_proj": ("q_proj", "k_proj", "v_proj"),
    "qkv_a_proj": ("q_a_proj", "kv_a_proj_with_mqa"),
    **{
        f"{prefix}gate_up_proj": (f"{prefix}gate_proj", f"{prefix}up_proj")
        for prefix in ("", "experts.", "shared_expert.")
    },
}


@dataclass(frozen=True)
class Pass:
    """What one forward pass is asked to do, and how its work is split."""

    tokens: int
    context: int | None = None
    sequences: int = 1
    tp: int = 1
    fuse: bool = False

    @property
    def rows(self) -> int:
        return self.tokens * self.sequences


def forward_pass(model: Model, run: Pass) -> Network:
    blocks = Counter(model.blocks)
    _check_split(run.tp, [block.attention for block in blocks])
    types = _quantized_types(model)
    gemms = [_product(linear, run.rows, run.tp) for linear in model.before]
    for block, layers in blocks.items():
        own = [
            replace(gemm, count=layers, defaults=types if gemm.name in block.quantized else {})
            for gemm in (*_attention(block.attention, run), *_feed_forward(block, run))
        ]
        gemms += _joined(own) if run.fuse else own
    covers_head = model.quantization and model.quantization.covers_head
    gemms += [
        replace(_product(each, run.rows, run.tp), defaults=types if covers_head else {})
        for each in model.head
    ]
    left_out = [_LEFT_OUT, *model.left_out]
    if types:
        left_out.append("quantising the activations, and scales that cover all of k")
    return Network(_summed(gemms), "; ".join(left_out), [], {"dtype": model.dtype}, model.matrix_parameters)


def _check_split(tp: int, attentions: Sequence[Attention]) -> None:
    for each in attentions:
        if each.heads % each.kv_heads:
            raise SimgemmError(
                f"The config's {each.heads} heads cannot share {each.kv_heads} key/value heads."
            )

    def splits(chips: int) -> bool:
        return not any(
            each.heads % chips or (each.kv_heads % chips and chips % each.kv_heads) for each in attentions
        )

    if not splits(tp):
        first = attentions[0]
        accepted = filter(splits, range(1, min(first.heads, 1024) + 1))
        raise SimgemmError(
            f"tp = {tp} cannot split the config's {first.heads} heads and {first.kv_heads} key/value heads. "
            f"Accepted: {', '.join(map(str, accepted))}."
        )


def _quantized_types(model: Model) -> dict[str, Any]:
    """The case values of a quantised linear."""
    if not (scheme := model.quantization):
        return {}
    if scheme.weights != scheme.activations or scheme.weights not in FORMATS:
        raise SimgemmError(
            f"The quantization_config ({scheme.method}) multiplies {scheme.weights} weights by "
            f"{scheme.activations or '16-bit'} activations, which no kernel here does. {UNQUANTIZED_ADVICE}"
        )
    # Checkpoints hold each output's weights side by side, and 8-bit matrix units need just that.
    values: dict[str, Any] = {"dtype": scheme.weights, "layout_b": "column"}
    if scheme.scale_block:
        outputs, inputs = scheme.scale_block
        values |= {"scale_group_m": 1, "scale_group_n": outputs, "scale_group_k": inputs}
    return values


def _product(linear: Linear, rows: int, parts: int, batch: int = 1) -> Gemm:
    outputs = ceil_div(linear.outputs, parts) if linear.split in ("outputs", "kv_heads") else linear.outputs
    inputs = ceil_div(linear.inputs, parts) if linear.split == "inputs" else linear.inputs
    return Gemm(linear.name, rows, outputs, inputs, batch)


def _attention(attention: Attention, run: Pass) -> Iterator[Gemm]:
    # With more chips than key/value heads, each chip keeps a copy of one.
    kv_parts = min(run.tp, attention.kv_heads)
    heads, kv_heads = attention.heads // run.tp, attention.kv_heads // kv_parts
    context = run.context or run.tokens
    keys = min(context, attention.window or context)
    prefix = "attention" if keys == context else "window"

    def products(shared_by: int, key_dim: int, value_dim: int) -> list[Gemm]:
        """The heads that share keys and values are rows of one GEMM, which reads those once."""
        rows, batch = run.tokens * shared_by, run.sequences * heads // shared_by
        return [
            Gemm(f"{prefix}_scores", rows, keys, key_dim, batch),
            Gemm(f"{prefix}_values", rows, value_dim, keys, batch),
        ]

    *inputs, output = attention.linears
    core = products(heads // kv_heads, attention.head_dim, attention.v_dim)
    if attention.latent:
        # The cache holds latents. Either they are all expanded, or the expansion moves to the other side.
        rank, unrotated = attention.latent.kv_rank, attention.head_dim - attention.rotary_dim
        expanded = [_product(inputs.pop(), context * run.sequences, run.tp), *core]
        absorbed = [
            Gemm("absorb_keys", run.rows, rank, unrotated, heads),
            *products(heads, rank + attention.rotary_dim, rank),
            Gemm("absorb_values", run.rows, attention.v_dim, rank, heads),
        ]
        core = min(expanded, absorbed, key=_multiplications) if context > run.tokens else expanded
    yield from (_product(each, run.rows, kv_parts if each.split == "kv_heads" else run.tp) for each in inputs)
    yield from core
    yield _product(output, run.rows, run.tp)


def _multiplications(gemms: list[Gemm]) -> int:
    return sum((gemm.m or 0) * (gemm.n or 0) * (gemm.k or 0) * gemm.batch for gemm in gemms)


def _feed_forward(block: Block, run: Pass) -> Iterator[Gemm]:
    part = block.feed_forward
    for linear in part.linears:
        if isinstance(part, Experts) and linear in part.routed.linears:
            # The router is taken to spread the tokens evenly.
            visits = run.rows * part.active
            busy = min(part.count, visits)
            yield _product(linear, ceil_div(visits, busy), run.tp, busy)
        else:
            yield _product(linear, run.rows, run.tp)


def _joined(gemms: list[Gemm]) -> list[Gemm]:
    """Projections of one input become one GEMM, if they have one type."""
    for name, members in _JOINS.items():
        parts = [gemm for gemm in gemms if gemm.name in members]
        if len(parts) == len(members) and all(part.defaults == parts[0].defaults for part in parts):
            whole = replace(parts[0], name=name, n=sum(part.n or 0 for part in parts))
            gemms = [whole if gemm is parts[0] else gemm for gemm in gemms if gemm not in parts[1:]]
    return gemms


def _summed(gemms: list[Gemm]) -> list[Gemm]:
    """Each GEMM once, with its count over all kinds of block."""
    distinct: dict[str, Gemm] = {}
    for gemm in gemms:
        key = repr(replace(gemm, count=0))
        distinct[key] = replace(gemm, count=gemm.count + (distinct[key].count if key in distinct else 0))
    return list(distinct.values())
