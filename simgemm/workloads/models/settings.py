"""Everything in which the known families differ. A config spells these in its family's own way."""

from dataclasses import dataclass, field, fields
from typing import Any

NOT_LISTED = (-1,)


def _key(*keys: str, default: Any = 0) -> Any:
    """A setting with the keys that most families have for it."""
    return field(default=default, metadata={"keys": keys})


@dataclass(frozen=True)
class Settings:
    """A size of 0, like null in a config, means that the part is absent or follows from the others."""

    hidden: int = _key("hidden_size", "n_embd", "n_embed", "d_model", "dim")
    layers: int = _key("num_hidden_layers", "n_layer", "n_layers", "num_layers")
    shares_layers: bool = False
    norm: str = "rms"
    norms: int = 2
    """In each layer."""
    extra_norms: bool = False
    """One more after the attention, and one after the MLP."""

    vocabulary: int = _key("vocab_size", "padded_vocab_size")
    output_vocabulary: int = _key("output_vocab_size")
    tied: bool = _key("tie_word_embeddings", default=False)
    embedding: int = _key("embedding_size")
    """The width of the embeddings, where it is not `hidden`."""
    output_embedding: int = _key("output_embedding_size")
    shape_embedding: int = _key("shape_embed_dim")
    sound_embedding: int = _key("pronunciation_embed_dim")
    head_transform: bool = False
    """Whether a dense layer comes before the logits."""
    head_inner: int = _key("prediction_head_size")
    """The width of an MLP that comes before the logits."""
    patch: tuple[int, ...] = _key("patch_size", default=())
    patch_frames: int = _key("tubelet_size", default=1)
    channels: int = _key("num_channels", default=1)

    heads: int = _key("num_attention_heads", "n_head", "n_heads", "num_heads")
    heads_by_layer: tuple[int, ...] = _key("num_attention_heads_per_layer", default=())
    kv_heads: int = _key("num_key_value_heads")
    uses_kv_heads: bool = True
    multi_query: bool = _key("multi_query", default=False)
    """Without `uses_kv_heads`: one key/value head, and not one for each head."""
    window_kv_factor: int = 1
    head_dim: int = _key("head_dim")
    v_dim: int = _key("v_head_dim")
    q_rank: int = _key("q_lora_rank")
    kv_rank: int = _key("kv_lora_rank")
    unrotated_dim: int = _key("qk_nope_head_dim")
    rotary_dim: int = _key("qk_rope_head_dim", "rotary_dim")
    rotary_share: float = _key(
        "partial_rotary_factor", "rope_parameters.partial_rotary_factor", "rotary_pct", default=1.0
    )
    rotary_by_layer: tuple[int, ...] = _key("no_rope_layers", default=())
    unrotated_every: int = _key("no_rope_layer_interval")
    rotates_only_windows: bool = False
    alibi: bool = _key("alibi", default=False)
    causal: bool = True
    qk_norm: bool = False
    sinks: bool = False
    attention_gate: str = "none"
    """A projection that scales the attention's output: one factor for each `head` or each `element`."""
    dynamic_mask: bool = False
    differential: bool = False
    """Whether each head weighs the values of two."""
    joined_qkv: bool = False
    qkv_bias: bool = False
    out_bias: bool = False

    window: int = _key("sliding_window")
    uses_window: bool = _key("use_sliding_window", default=True)
    chunked: bool = False
    layer_types: tuple[str, ...] = _key("layer_types", default=())
    """Without it, every layer from `first_window_layer` on has the window, but for `full_every`."""
    first_window_layer: int = _key("max_window_layers")
    full_every: int = _key("sliding_window_pattern", "global_attn_every_n_layers")
    full_first: bool = False
    """Whether full attention opens each run of `full_every` layers, instead of closing it."""
    attention_layers: tuple[int, ...] = _key("full_attn_idxs", default=())
    sparse_block: int = _key("block_size")
    random_blocks: int = _key("num_random_blocks")

    inner: int = _key("intermediate_size")
    inner_ratio: float = _key("mlp_ratio", "expansion_ratio", "intermediate_multiple_size", default=4.0)
    inner_counts_gate: bool = False
    shrinks_inner: bool = _key("block_auto_adjust_ff_dim", default=False)
    """To two thirds, rounded up to `inner_multiple`."""
    inner_multiple: int = _key("block_multiple_of", default=1)
    gated: bool = True
    activation: str = _key(
        "hidden_act", "hidden_activation", "activation_function", "activation", default="silu"
    )
    joined_gate_up: bool = False
    mlp_bias: bool = False
    without_bias: tuple[str, ...] = ()
    """The linears that are exceptions to `qkv_bias` and `mlp_bias`."""

    experts: int = _key("num_local_experts", "num_experts", "n_routed_experts", "moe_num_experts")
    active_experts: int = _key("num_experts_per_tok", "moe_k", "moe_topk")
    expert_inner: int = _key("moe_intermediate_size")
    shared_experts: int = _key("n_shared_experts", "num_shared_experts", "moe_num_shared_experts")
    shared_inner: int = _key("shared_expert_intermediate_size", "shared_intermediate_size")
    shared_gate: bool = False
    dense_inner: int = _key(
        "dense_intermediate_size", "prefix_dense_intermediate_size", "intermediate_size_mlp"
    )
    mlp_types: tuple[str, ...] = _key("mlp_layer_types", default=())
    expert_layers: tuple[int, ...] = _key("moe_layers", default=NOT_LISTED)
    """Without either list, the next four say which layers have experts."""
    dense_layers: tuple[int, ...] = _key("mlp_only_layers", default=())
    first_expert_layer: int = _key("first_k_dense_replace", "num_dense_layers", "moe_layer_start_index")
    last_expert_layer: int = _key("moe_layer_end_index", default=-1)
    experts_every: int = _key(
        "decoder_sparse_step", "moe_layer_interval", "interleave_moe_layer_step", default=1
    )


USUAL_KEYS: dict[str, tuple[str, ...]] = {
    each.name: each.metadata.get("keys", ()) for each in fields(Settings)
}
