"""The GEMMs of one forward pass of a transformer, from its Hugging Face `config.json`."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from simgemm.support import files
from simgemm.support.errors import SimgemmError, unknown
from simgemm.support.integers import ceil_div
from simgemm.workloads.topologies import Gemm, Network

MAX_CONFIG_BYTES = 16 << 20

_GATED_ACTIVATIONS = ("silu", "swish", "swiglu", "geglu")
_GATED_FAMILIES = ("gemma", "modernbert")
# Keys that mean layers of another build, for which the GEMMs below would be wrong.
_UNMODELLED = {
    "is_encoder_decoder": "an encoder and a decoder",
    "kv_lora_rank": "latent attention",
    "state_size": "state-space layers",
    "mamba_d_state": "state-space layers",
    "linear_num_key_heads": "linear attention",
    "interleave_moe_layer_step": "experts in only some layers",
    "mlp_only_layers": "experts in only some layers",
}
_LEFT_OUT = (
    "embedding look-ups, norms, softmax, activations, biases, communication between chips and the time "
    "between launches; attention is two plain batched GEMMs over the whole context, not fused or masked"
)


@dataclass(frozen=True)
class Pass:
    """What one forward pass is asked to do, and how its work is split."""

    tokens: int
    context: int | None = None
    sequences: int = 1
    tp: int = 1
    fuse: bool = False
    mlp: str | None = None


class Config:
    def __init__(self, path: Path) -> None:
        try:
            table = json.loads(files.read_text(path, MAX_CONFIG_BYTES))
        except (ValueError, RecursionError) as error:
            raise SimgemmError(f"{path} is not valid JSON: {error}.") from None
        if not isinstance(table, dict):
            raise SimgemmError(f"{path} is not a model's config: it must hold one JSON object.")
        self.path, self.nested = path, isinstance(table.get("text_config"), dict)
        self._table: dict[str, Any] = table | table["text_config"] if self.nested else table
        for key, what in _UNMODELLED.items():
            if self._table.get(key):
                raise SimgemmError(
                    f"{path} sets {key}: a model with {what} is not modelled. List its GEMMs in a CSV."
                )

    def get(self, *keys: str) -> Any:
        return next((self._table[key] for key in keys if self._table.get(key) is not None), None)

    def size(self, *keys: str, default: int | None = None) -> int:
        """The first of these keys that is set. A default of 0 marks a part that a model may lack."""
        key = next((key for key in keys if self._table.get(key) is not None), None)
        if key is None:
            if default is None:
                raise SimgemmError(
                    f"{self.path} lacks {' or '.join(keys)}. Is it a transformer's config.json?"
                )
            return default
        value, least = self._table[key], 0 if default == 0 else 1
        if type(value) not in (int, float) or value % 1 or not value >= least:
            raise SimgemmError(
                f"{key} = {value!r} (in {self.path}) must be a whole number, at least {least}."
            )
        return int(value)


def transformer_network(config: Config, run: Pass) -> Network:
    """The GEMMs on one of `run.tp` chips, split as Megatron-LM splits them."""
    hidden = config.size("hidden_size", "n_embd", "n_embed", "d_model", "dim")
    layers = config.size("num_hidden_layers", "n_layer", "n_layers", "num_layers")
    warnings: list[str] = []
    gated = _is_gated(config, run, warnings)
    gemms = [*_attention(config, run, hidden, layers), *_feed_forward(config, run, hidden, layers, gated)]
    left_out = _LEFT_OUT + ("; all but the text model" if config.nested else "")
    kinds = config.get("architectures") or ["LM"]
    if any(word in str(kinds) for word in ("LM", "Generation")):
        vocabulary = ceil_div(config.size("vocab_size", "padded_vocab_size"), run.tp)
        gemms.append(Gemm("lm_head", run.tokens * run.sequences, vocabulary, hidden))
    else:
        left_out += "; the task's head"
    if config.get("quantization_config"):
        warnings.append(f"The quantization_config of {config.path} is ignored. Choose the type with --dtype.")
    return Network(gemms, left_out, warnings, {"dtype": config.get("dtype", "torch_dtype")})


def _attention(config: Config, run: Pass, hidden: int, layers: int) -> list[Gemm]:
    heads = config.size("num_attention_heads", "n_head", "n_heads", "num_heads")
    if config.get("multi_query") and not config.get("new_decoder_architecture"):
        kv_heads = 1
    else:
        kv_heads = config.size("num_key_value_heads", "num_kv_heads", "n_head_kv", default=heads)
    if config.get("head_dim") is None and hidden % heads:
        raise SimgemmError(f"{config.path} has no head_dim, and {heads} heads do not divide {hidden}.")
    width = config.size("head_dim", default=hidden // heads)
    splits = [
        tp for tp in range(1, min(heads, 1024) + 1) if not (heads % tp or (kv_heads % tp and tp % kv_heads))
    ]
    if run.tp not in splits:
        raise SimgemmError(
            f"tp = {run.tp} cannot split the {heads} heads and {kv_heads} key/value heads of {config.path}. "
            f"Accepted: {', '.join(map(str, splits))}."
        )
    # With more chips than key/value heads, each chip keeps a copy of one.
    heads, kv_heads = heads // run.tp, max(1, kv_heads // run.tp)
    rows, context, batch = run.tokens * run.sequences, run.context or run.tokens, heads * run.sequences
    projections = {"q_proj": heads * width, "k_proj": kv_heads * width, "v_proj": kv_heads * width}
    queries = run.tokens
    if run.fuse:
        projections = {"qkv_proj": sum(projections.values())}
        # The heads of a group read their keys and values together.
        queries, batch = run.tokens * heads // kv_heads, kv_heads * run.sequences
    return [
        *(Gemm(name, rows, columns, hidden, count=layers) for name, columns in projections.items()),
        Gemm("attention_scores", queries, context, width, batch, layers),
        Gemm("attention_values", queries, width, context, batch, layers),
        Gemm("o_proj", rows, hidden, heads * width, count=layers),
    ]


def _is_gated(config: Config, run: Pass, warnings: list[str]) -> bool:
    if run.mlp not in (None, "gated", "plain"):
        raise unknown("kind of MLP", run.mlp, ("gated", "plain"))
    if run.mlp:
        return run.mlp == "gated"
    named = config.get("hidden_act", "hidden_activation", "activation_function", "activation")
    activation = str(named).strip().lower()
    if activation in _GATED_ACTIVATIONS or str(config.get("model_type")).startswith(_GATED_FAMILIES):
        return True
    if "gelu" not in activation and "relu" not in activation:
        warnings.append(
            f"The activation {named!r} in {config.path} does not tell whether the MLP is gated. "
            "It is taken to be plain; choose with --mlp."
        )
    return False


def _feed_forward(config: Config, run: Pass, hidden: int, layers: int, gated: bool) -> list[Gemm]:
    inner = config.size(
        "intermediate_size", "n_inner", "ffn_dim", "ffn_hidden_size", "hidden_dim", default=4 * hidden
    )
    tokens = run.tokens * run.sequences

    def mlp(prefix: str, rows: int, width: int, batch: int, count: int) -> list[Gemm]:
        width = ceil_div(width, run.tp)
        ups = {"gate_proj": width, "up_proj": width} if gated else {"up_proj": width}
        if gated and run.fuse:
            ups = {"gate_up_proj": 2 * width}
        gemms = [Gemm(prefix + name, rows, columns, hidden, batch, count) for name, columns in ups.items()]
        return (
            [*gemms, Gemm(f"{prefix}down_proj", rows, hidden, width, batch, count)] if width and count else []
        )

    experts = config.size("num_local_experts", "num_experts", "n_routed_experts", default=0)
    if not experts:
        return mlp("", tokens, inner, 1, layers)
    dense = min(layers, config.size("first_k_dense_replace", default=0))
    expert_width = config.size("moe_intermediate_size", default=inner)
    shared_width = config.size("shared_expert_intermediate_size", default=0)
    shared_width += expert_width * config.size("n_shared_experts", default=0)
    # The router is taken to spread the tokens evenly.
    visits = tokens * config.size("num_experts_per_tok")
    busy = min(experts, visits)
    return [
        *mlp("", tokens, inner, 1, dense),
        Gemm("router", tokens, experts, hidden, count=layers - dense),
        *mlp("experts.", ceil_div(visits, busy), expert_width, busy, layers - dense),
        *mlp("shared_expert.", tokens, shared_width, 1, layers - dense),
    ]
