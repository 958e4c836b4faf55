"""Count the weights of the models that `transformers` builds, for the model families to be held against.

Usage: python make_census.py [MODEL_TYPE...] > census.jsonl. It needs torch and transformers, and no simgemm.
"""

import json
import re
import sys
import warnings

import torch
import transformers
from transformers.models.auto import modeling_auto

VARIANT_LAYERS = 6
# Besides the causal and masked language models: text parts of multimodal models, and encoders.
OTHER_TYPES = (
    "qwen2_vl_text qwen2_5_vl_text qwen3_vl_text qwen3_vl_moe_text glm4v_text glm4v_moe_text glm_ocr_text "
    "glm_image_text cosmos3_edge_text clip_text_model tipsv2_text_model dpr splinter bros markuplm "
    "visual_bert imagegpt vit deit beit data2vec-vision ijepa vit_mae vit_msn videomae vivit yolos dinov2 "
    "dinov2_with_registers dinov3_vit pixio clip_vision_model mlcd_vision_model audio-spectrogram-transformer"
)
# The defaults of these types build no model.
NEEDED = {
    "dots1": {"n_routed_experts": 16, "n_shared_experts": 1, "num_experts_per_tok": 4},
    "esm": {"vocab_size": 33},
    "hunyuan_v1_dense": {"head_dim": 128},
    "hunyuan_v1_moe": {"head_dim": 128, "num_experts": 8},
    "deepseek_v2": {"num_experts_per_tok": 6},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"] * 16},
    "reformer": {"is_decoder": True},
    "ministral": {"head_dim": 128},
    "nemotron": {"num_key_value_heads": 8},
}
# Tried on every type, since a model may read a key that its config does not declare.
COMMON_CHANGES = {"head_dim": 48, "num_key_value_heads": 2, "intermediate_size": 1000}
LIST_CHANGES = {
    "mlp_layer_types": ["dense", "sparse", "dense", "dense", "sparse", "dense"],
    "mlp_only_layers": [1, 2],
    "moe_layers": [1, 4],
    "cross_attention_layers": [],
    "full_attn_idxs": [1],
}
LAYER_COUNTS = ("num_hidden_layers", "n_layer", "n_layers", "num_layers")
NO_SIZE = re.compile(
    r"token_id|_token$|_index$(?<!start_index)(?<!end_index)|use_cache|bias|position|rope|output_"
)
OTHER_MODALITY = re.compile(r"vision|visual|image_embed|audio|projector|connector|pooler")
NOT_FOR_TOKENS = re.compile(r"pooler|_tokens?$|position_emb|pos_emb|contact_head|visual_projection")


def build(model_type, architecture, settings):
    config = transformers.AutoConfig.for_model(model_type, **settings)
    config.architectures = [architecture]
    saved = json.loads(config.to_json_string())
    model_class = getattr(transformers, architecture)
    if not isinstance(config, model_class.config_class):
        config = config.get_text_config()
    with torch.device("meta"):
        return saved, model_class._from_config(config)


def counts(model_type, architecture, settings):
    """The config as saved, the elements of its matrices, and those of them that a pass over text uses."""
    saved, model = build(model_type, architecture, settings)
    matrices = {
        f"{path}.{name}": weight.numel()
        for path, module in model.named_modules()
        if "Embedding" not in type(module).__name__ or not hasattr(module, "weight")
        for name, weight in module.named_parameters(recurse=False)
        if weight.ndim > 1 and "bias" not in name
    }
    unused = OTHER_MODALITY if "text_config" in saved or "vision_config" in saved else NOT_FOR_TOKENS
    used = sum(size for name, size in matrices.items() if not unused.search(name))
    return saved, sum(matrices.values()), used


def last_layer(model_type, architecture):
    """The weights of the text model's last layer that are no matrices: its biases, and how many norms."""
    model = build(model_type, architecture, NEEDED.get(model_type, {}))[1]
    stacks = [each for each in model.modules() if isinstance(each, torch.nn.ModuleList) and len(each)]
    layer = max(stacks, key=lambda stack: sum(weight.numel() for weight in stack.parameters()))[-1]
    norms = [name for name, module in layer.named_modules() if is_norm(module)]
    biases = [
        weight.numel()
        for path, module in layer.named_modules()
        for name, weight in module.named_parameters(recurse=False)
        if name.endswith("bias")
        and not is_norm(module)
        and not re.search(r"router|correction|expert_bias", path + name)
    ]
    return {"last_layer_norms": norms, "last_layer_biases": sum(biases)}


def is_norm(module):
    return type(module).__name__.endswith(("Norm", "Norm1P"))


def changes(model_type, saved):
    """One setting at a time, under each of its names: another value, and none."""
    aliases = transformers.CONFIG_MAPPING[model_type].attribute_map
    values = saved | {alias: saved[key] for alias, key in aliases.items() if key in saved}
    for key, value in values.items():
        if key in LAYER_COUNTS or NO_SIZE.search(key):
            continue
        if key in LIST_CHANGES:
            yield {key: LIST_CHANGES[key]}
        elif isinstance(value, bool):
            yield {key: not value}
        elif isinstance(value, int):
            yield {key: value // 2 if "heads" in key and value % 2 == 0 else 2 * value or 3}
            yield {key: None}
        elif value is None:
            yield {key: 4}
    yield from ({key: value} for key, value in COMMON_CHANGES.items() if key not in values)


def variants(model_type, architecture, saved):
    """Short configs, which leave the rest to the defaults: each change alone, then all that fit together."""
    base = NEEDED.get(model_type, {}) | {key: VARIANT_LAYERS for key in LAYER_COUNTS if key in saved}

    def count(change):
        try:
            return counts(model_type, architecture, json.loads(json.dumps(base | change)))[2]
        except Exception:
            return None

    found = [[change, used] for change in [{}, *changes(model_type, saved)] if (used := count(change))]
    together = {
        key: value
        for change, _ in found
        for key, value in change.items()
        if key in saved and type(value) is int and saved[key] is not None
    }
    if used := count(together):
        found.append([together, used])
    return {"variant_base": base, "variants": found}


def census(model_type, architecture):
    saved, matrix_parameters, used = counts(model_type, architecture, NEEDED.get(model_type, {}))
    line = {"config": saved, "matrix_parameters": matrix_parameters, "used_parameters": used}
    if "text_config" in saved:
        return line
    return line | last_layer(model_type, architecture) | variants(model_type, architecture, saved)


def architectures():
    others = {name: modeling_auto.MODEL_MAPPING_NAMES.get(name) for name in OTHER_TYPES.split()}
    return (
        others
        | dict(modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES)
        | dict(modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES)
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    known = architectures()
    for name in sys.argv[1:] or sorted(known):
        try:
            print(json.dumps(census(name, known[name]), separators=(",", ":")), flush=True)
        except Exception as error:
            print(f"{name} builds no model: {error!r:.100}", file=sys.stderr)
