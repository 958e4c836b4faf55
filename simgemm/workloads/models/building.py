"""A model's structure, from the settings of its config."""

import re
from collections.abc import Iterable
from dataclasses import replace
from math import prod
from pathlib import Path

from simgemm.support.errors import SimgemmError, shown, unknown
from simgemm.support.integers import round_up
from simgemm.workloads.models.config import Config, classes_of, read_config
from simgemm.workloads.models.quantization import quantized
from simgemm.workloads.models.settings import NOT_LISTED, Settings
from simgemm.workloads.models.structure import Attention, Block, Experts, Latent, Linear, Mlp, Model

_HAS_WINDOW = {
    **dict.fromkeys(("full_attention", "global", "attention"), False),
    **dict.fromkeys(("sliding_attention", "chunked_attention", "local"), True),
}
_PREDICTS_TOKENS = re.compile(r"(Causal|Masked)LM|LMHead|Generation(Decoder)?$|^ChatGLMModel$")
_HAS_EXPERTS = {"dense": False, "sparse": True}
# Besides its random blocks, a block of BigBird's queries sees three near blocks and two global ones.
_FIXED_SPARSE_BLOCKS = 5


def read_model(path: Path, mlp: str | None = None, unquantized: bool = False) -> Model:
    """`mlp`, gated or plain, overrides the family's. `unquantized` sets a `quantization_config` aside."""
    if mlp not in (None, "gated", "plain"):
        raise unknown("kind of MLP", mlp, ("gated", "plain"))
    config = read_config(path)
    settings = config.settings()
    _check(config, settings)
    if mlp:
        settings = replace(settings, gated=mlp == "gated")
    classes = classes_of(config.whole) or classes_of(config.text)
    has_words = not settings.patch and "vocabulary" in config.family.defaults
    predicts = not classes or any(map(_PREDICTS_TOKENS.search, classes))
    if has_words and predicts and not settings.vocabulary:
        config.lacks("vocabulary")
    head = _head(settings) if has_words and predicts else ()
    has_other_parts = config.text is not config.whole or any(
        word in key for key in config.whole for word in ("vision_config", "audio_config", "audio_encoder")
    )
    scheme = config.general("quantization_config", "compression_config", "quantization", "quantization_bit")
    left_out = {
        "all but the text model": has_other_parts,
        "the task's head": not head,
        "the layers that predict further tokens": config.text.get("num_nextn_predict_layers"),
        "the quantization_config, since the type is given": scheme and unquantized,
    }
    model = Model(
        family=config.family.name,
        hidden=settings.hidden,
        before=_before(settings),
        blocks=tuple(_block(settings, layer) for layer in range(settings.layers)),
        shares_blocks=settings.shares_layers,
        head=head,
        vocabulary=settings.vocabulary,
        tied_embeddings=settings.tied,
        norm=settings.norm,
        dtype=config.general("dtype", "torch_dtype"),
        quantization=None,
        left_out=tuple(part for part, applies in left_out.items() if applies),
    )
    return quantized(model, scheme, path) if scheme and not unquantized else model


def _check(config: Config, settings: Settings) -> None:
    for setting, known in (("layer_types", _HAS_WINDOW), ("mlp_types", _HAS_EXPERTS)):
        if others := [kind for kind in getattr(settings, setting) if kind not in known]:
            config.refuse(f"layers of the type {shown(others[0])}")
    for setting in ("layer_types", "mlp_types", "heads_by_layer", "rotary_by_layer"):
        if 0 < len(getattr(settings, setting)) < settings.layers:
            key = config.family.keys_of(setting)[0]
            raise SimgemmError(f"{key} (in {config.path}) is shorter than the {settings.layers} layers.")
    if settings.attention_layers and not set(settings.attention_layers) >= set(range(settings.layers)):
        config.refuse("layers without attention")
    if settings.experts and not settings.active_experts:
        config.lacks("active_experts")
    if settings.active_experts > settings.experts > 0:
        raise SimgemmError(
            f"{config.path} sends each token to {settings.active_experts} of only {settings.experts} experts."
        )
    if "kv_rank" in config.family.defaults and not settings.kv_rank:
        config.lacks("kv_rank")
    if not settings.head_dim and settings.hidden < settings.heads:
        raise SimgemmError(f"{config.path} has {settings.heads} heads, but a width of {settings.hidden}.")


def _before(settings: Settings) -> tuple[Linear, ...]:
    if settings.patch:
        pixels = prod(settings.patch) * settings.patch_frames
        return (Linear("patch_embedding", pixels * settings.channels, settings.hidden),)
    width = (settings.embedding or settings.hidden) + settings.shape_embedding + settings.sound_embedding
    projects = width != settings.hidden or settings.shares_layers
    return (Linear("project_in", width, settings.hidden),) if projects else ()


def _head(settings: Settings) -> tuple[Linear, ...]:
    width = settings.output_embedding or settings.embedding or settings.hidden
    logits = Linear("lm_head", width, settings.output_vocabulary or settings.vocabulary, "outputs")
    if inner := settings.head_inner:
        return Linear("head_up_proj", width, inner), Linear("head_down_proj", inner, width), logits
    if settings.head_transform or width != settings.hidden:
        return Linear("head_transform", settings.hidden, width), logits
    return (logits,)


def _block(settings: Settings, layer: int) -> Block:
    inner = (settings.inner or int(settings.inner_ratio * settings.hidden)) // (
        1 + settings.inner_counts_gate
    )
    if settings.shrinks_inner:
        inner = round_up(2 * inner // 3, settings.inner_multiple or 1)
    feed_forward = (
        _experts(settings, settings.expert_inner or inner)
        if _has_experts(settings, layer)
        else _mlp(settings, "", settings.dense_inner or inner)
    )
    return Block(_attention(settings, layer), feed_forward, settings.norms + 2 * settings.extra_norms)


def _is_local(settings: Settings, layer: int) -> bool:
    if settings.layer_types:
        return _HAS_WINDOW[settings.layer_types[layer]]
    is_full = settings.full_every and (layer + (not settings.full_first)) % settings.full_every == 0
    return (
        settings.uses_window and settings.window > 0 and layer >= settings.first_window_layer and not is_full
    )


def _attention(settings: Settings, layer: int) -> Attention:
    is_local = _is_local(settings, layer)
    heads = settings.heads_by_layer[layer] if settings.heads_by_layer else settings.heads
    if settings.kv_rank:
        kv_heads, head_dim = heads, settings.unrotated_dim + settings.rotary_dim
        v_dim = settings.v_dim or settings.hidden // heads
        inputs = _latent_inputs(settings, heads, v_dim)
    else:
        kv_heads = (
            (settings.kv_heads or heads) if settings.uses_kv_heads else 1 if settings.multi_query else heads
        )
        kv_heads *= settings.window_kv_factor if is_local else 1
        head_dim = settings.head_dim or settings.hidden // settings.heads
        v_dim = settings.v_dim or head_dim
        inputs = [
            Linear("q_proj", settings.hidden, heads * head_dim, "outputs", settings.qkv_bias),
            Linear("k_proj", settings.hidden, kv_heads * head_dim, "kv_heads", settings.qkv_bias),
            Linear("v_proj", settings.hidden, kv_heads * v_dim, "kv_heads", settings.qkv_bias),
        ]
    if settings.attention_gate != "none":
        gates = heads * (v_dim if settings.attention_gate == "element" else 1)
        inputs.append(Linear("g_proj", settings.hidden, gates, "outputs"))
    if settings.dynamic_mask:
        inputs.append(Linear("dt_proj", kv_heads * v_dim, kv_heads, "kv_heads"))
    window = settings.window if is_local and settings.uses_window else 0
    return Attention(
        heads=heads,
        kv_heads=kv_heads,
        head_dim=head_dim,
        v_dim=v_dim * (1 + settings.differential),
        linears=(
            *_biased(settings, inputs),
            Linear("o_proj", heads * v_dim, settings.hidden, "inputs", settings.out_bias),
        ),
        causal=settings.causal,
        window=window or settings.sparse_block * (_FIXED_SPARSE_BLOCKS + settings.random_blocks) or None,
        chunked=settings.chunked and is_local,
        rotary_dim=_rotary_dim(settings, layer, head_dim),
        latent=Latent(settings.q_rank or None, settings.kv_rank) if settings.kv_rank else None,
        qk_norm=settings.qk_norm,
        sinks=settings.sinks,
        joined_qkv=settings.joined_qkv,
    )


def _latent_inputs(settings: Settings, heads: int, v_dim: int) -> list[Linear]:
    queries = heads * (settings.unrotated_dim + settings.rotary_dim)
    low_rank = [
        Linear("q_a_proj", settings.hidden, settings.q_rank, bias=settings.qkv_bias),
        Linear("q_b_proj", settings.q_rank, queries, "outputs"),
    ]
    return [
        *(low_rank if settings.q_rank else [Linear("q_proj", settings.hidden, queries, "outputs")]),
        Linear(
            "kv_a_proj_with_mqa",
            settings.hidden,
            settings.kv_rank + settings.rotary_dim,
            bias=settings.qkv_bias,
        ),
        Linear("kv_b_proj", settings.kv_rank, heads * (settings.unrotated_dim + v_dim), "outputs"),
    ]


def _rotary_dim(settings: Settings, layer: int, head_dim: int) -> int:
    if settings.rotary_by_layer:
        rotates = bool(settings.rotary_by_layer[layer])
    elif settings.rotates_only_windows and settings.window:
        rotates = _is_local(settings, layer)
    else:
        rotates = not (settings.unrotated_every and (layer + 1) % settings.unrotated_every == 0)
    return (
        (settings.rotary_dim or int(head_dim * settings.rotary_share))
        if rotates and not settings.alibi
        else 0
    )


def _mlp(settings: Settings, prefix: str, inner: int, copies: int = 1) -> Mlp:
    ups = ("gate_proj", "up_proj") if settings.gated else ("up_proj",)
    linears = (
        *(
            Linear(prefix + name, settings.hidden, inner, "outputs", settings.mlp_bias, copies)
            for name in ups
        ),
        Linear(f"{prefix}down_proj", inner, settings.hidden, "inputs", settings.mlp_bias, copies),
    )
    return Mlp(
        _biased(settings, linears),
        settings.activation,
        settings.gated and (settings.joined_gate_up or copies > 1),
    )


def _biased(settings: Settings, linears: Iterable[Linear]) -> tuple[Linear, ...]:
    return tuple(
        replace(each, bias=False) if each.name in settings.without_bias else each for each in linears
    )


def _has_experts(settings: Settings, layer: int) -> bool:
    if not settings.experts:
        return False
    if settings.mlp_types:
        return _HAS_EXPERTS[settings.mlp_types[layer]]
    if settings.expert_layers != NOT_LISTED:
        return layer in settings.expert_layers
    last = settings.layers if settings.last_expert_layer < 0 else settings.last_expert_layer
    in_turn = (layer + 1) % settings.experts_every == 0
    return settings.first_expert_layer <= layer <= last and in_turn and layer not in settings.dense_layers


def _experts(settings: Settings, inner: int) -> Experts:
    shared_inner = settings.shared_inner or settings.shared_experts * inner
    return Experts(
        count=settings.experts,
        active=settings.active_experts,
        router=Linear("router", settings.hidden, settings.experts),
        routed=_mlp(settings, "experts.", inner, settings.experts),
        shared=_mlp(settings, "shared_expert.", shared_inner) if shared_inner else None,
        shared_gate=Linear("shared_expert_gate", settings.hidden, 1) if settings.shared_gate else None,
    )
