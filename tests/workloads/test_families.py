"""The families against the models that `transformers` builds, and against published sizes."""

import json
import re
from contextlib import suppress
from pathlib import Path

import pytest

from simgemm import SimgemmError
from simgemm.workloads.launches import Step
from simgemm.workloads.models.building import read_model
from simgemm.workloads.step.building import step_launches
from simgemm.workloads.step.number_types import types_for
from simgemm.workloads.step.setup import Setup
from simgemm.workloads.step.stacks import STACKS

CENSUS = Path(__file__).parents[1] / "data" / "models" / "census.jsonl"
# Where the census miscounts: these builds cannot run, hide the head, or ignore a key that checkpoints obey.
MISCOUNTED = {
    "helium": {"head_dim", "hidden_size", "num_attention_heads"},
    "deberta": {"legacy"},
    "deberta-v2": {"legacy"},
    "mpt": {"expansion_ratio"},
}


@pytest.fixture
def read(tmp_path):
    def model(config):
        (tmp_path / "config.json").write_text(json.dumps(config))
        return read_model(tmp_path / "config.json")

    return model


def lines_of(path):
    return list(map(json.loads, path.read_text().splitlines()))


def accepted(read, path=CENSUS):
    for line in lines_of(path):
        try:
            model = read(line["config"])
        except SimgemmError as error:
            assert re.search("Not modelled: its|which is not modelled|lacks num_experts_per_tok", str(error))
        else:
            yield line, model


def launched_weights(model, stack="serving", tokens=4096):
    types = types_for(model, {}, "")
    setup = Setup(model, types, STACKS[stack](model, types.wide), 1, 1, None, "even")
    return sum(
        launch.fixed["n"]
        * launch.fixed["k"]
        * (launch.fixed.get("batch") or len(launch.fixed["group_rows"]))
        * (1 if model.shares_blocks else launch.count)
        for launch in step_launches(setup, Step(tokens, tokens, 1))
        if launch.kind == "gemm"
    )


def check_census(read, path):
    models = list(accepted(read, path))
    assert len(models) >= 0.6 * len(lines_of(path))
    for line, model in models:
        expected = line.get("used_parameters", line["matrix_parameters"])
        assert launched_weights(model) == model.matrix_parameters == pytest.approx(expected, rel=0.01), (
            model.family
        )
        assert (
            launched_weights(model, "eager") == launched_weights(model, tokens=1) == model.matrix_parameters
        )


def test_most_types_are_accepted_with_their_weights_and_the_rest_refused_with_a_reason(read):
    check_census(read, CENSUS)


def test_the_census_of_an_earlier_transformers_holds_too(read, shared):
    check_census(read, shared / "workloads" / "census.jsonl")


def test_a_short_config_with_one_key_changed_has_the_right_weights(read):
    counted = 0
    for line, model in accepted(read):
        names = {key: line["config"][key] for key in ("model_type", "architectures")}
        for change, expected in line.get("variants", []):
            if not change.keys() & MISCOUNTED.get(model.family, set()):
                with suppress(SimgemmError):
                    weights = read(names | line["variant_base"] | change).matrix_parameters
                    assert weights == pytest.approx(expected, rel=0.01), (model.family, change)
                    counted += 1
    assert counted > 2000


def test_the_defaults_give_the_same_layers_as_the_whole_config(read):
    for line, model in accepted(read):
        if "variant_base" in line and model.family not in ("beam", "flint", "mimo_v2_flash"):
            needed = {key: value for key, value in line["variant_base"].items() if "layer" not in key}
            assert read({"model_type": model.family} | needed).blocks == model.blocks, model.family


def test_the_class_alone_names_the_family(read):
    for line, model in accepted(read):
        if "text_config" not in line["config"]:
            by_class = read(line["config"] | {"model_type": None})
            assert by_class.matrix_parameters == model.matrix_parameters, model.family


def test_biases_and_norms_are_those_of_the_built_layer(read):
    inner = re.compile(r"(^|[._])(q|k|qk|query|key|q_a|kv_a)_(layer)?norm|group_?norm|expert.*norm")
    for line, model in accepted(read):
        # XLM keeps no module for each layer, and Beam has a bias that belongs to no matrix.
        if "last_layer_norms" in line and model.family not in ("xlm", "flaubert", "beam"):
            block = model.blocks[-1]
            biases = sum(linear.outputs * linear.copies for linear in block.linears if linear.bias)
            norms = sum(not inner.search(name) for name in line["last_layer_norms"])
            assert (biases, block.norms) == (line["last_layer_biases"], norms), model.family


def sizes(model_type, hidden, layers, heads, kv_heads, inner, vocabulary, **others):
    keys = (
        "hidden_size",
        "num_hidden_layers",
        "num_attention_heads",
        "num_key_value_heads",
        "intermediate_size",
    )
    given = dict(zip(keys, (hidden, layers, heads, kv_heads, inner), strict=True))
    return {"model_type": model_type, "vocab_size": vocabulary} | given | others


# The sizes of released checkpoints, and their makers' count of all parameters in billions.
RELEASED = {
    "Llama-3-70B": (sizes("llama", 8192, 80, 64, 8, 28672, 128256), 70.6),
    "Llama-3.2-1B": (sizes("llama", 2048, 16, 32, 8, 8192, 128256, tie_word_embeddings=True), 1.23),
    "Mixtral-8x7B": (sizes("mixtral", 4096, 32, 32, 8, 14336, 32000, num_local_experts=8), 46.7),
    "Qwen3-32B": (sizes("qwen3", 5120, 64, 64, 8, 25600, 151936, head_dim=128), 32.8),
    "Qwen3-235B-A22B": (
        sizes(
            "qwen3_moe",
            4096,
            94,
            64,
            4,
            12288,
            151936,
            head_dim=128,
            num_experts=128,
            moe_intermediate_size=1536,
        ),
        235,
    ),
    "gpt-oss-20b": (sizes("gpt_oss", 2880, 24, 64, 8, 2880, 201088, num_local_experts=32), 20.9),
    "DeepSeek-V3": (sizes("deepseek_v3", 7168, 61, 128, 128, 18432, 129280, moe_layer_freq=1), 671),
    "DeepSeek-V2-Lite": (
        sizes("deepseek_v2", 2048, 27, 16, 16, 10944, 102400, q_lora_rank=None, first_k_dense_replace=1)
        | {"moe_intermediate_size": 1408, "num_experts_per_tok": 6},
        15.7,
    ),
    "Kimi-K2": (
        sizes("kimi_k2", 7168, 61, 64, 64, 18432, 163840, n_routed_experts=384, first_k_dense_replace=1),
        1026,
    ),
    "Llama-4-Maverick": (
        {"model_type": "llama4", "text_config": {"num_local_experts": 128, "interleave_moe_layer_step": 2}},
        400,
    ),
    "Gemma-3-4B's text model": (
        {
            "model_type": "gemma3",
            "text_config": {"hidden_size": 2560, "intermediate_size": 10240, "num_hidden_layers": 34},
        },
        3.88,
    ),
    "ChatGLM3-6B": (
        {"model_type": "chatglm", "architectures": ["ChatGLMModel"], "hidden_size": 4096, "num_layers": 28}
        | {"num_attention_heads": 32, "multi_query_attention": True, "multi_query_group_num": 2}
        | {"ffn_hidden_size": 13696, "kv_channels": 128, "padded_vocab_size": 65024},
        6.24,
    ),
    "Qwen-7B": (sizes("qwen", 4096, 32, 32, 32, 22016, 151936, kv_channels=128), 7.72),
}


@pytest.mark.parametrize("name", RELEASED)
def test_released_models_have_their_published_size(read, name):
    config, billions = RELEASED[name]
    model = read(config)
    table = 0 if model.tied_embeddings else model.vocabulary * model.hidden
    assert (model.matrix_parameters + table) / 1e9 == pytest.approx(billions, rel=0.006)


def test_gemma_3_has_five_windows_to_each_full_layer(read):
    model = read({"model_type": "gemma3", "text_config": {"sliding_window": 1024, "num_hidden_layers": 7}})
    assert [block.attention.window for block in model.blocks] == [1024] * 5 + [None, 1024]


def test_llama_4_rotates_only_in_its_chunked_layers(read):
    attentions = [block.attention for block in read({"model_type": "llama4_text"}).blocks[2:4]]
    assert [(each.chunked, each.window, each.rotary_dim) for each in attentions] == [
        (True, 8192, 128),
        (False, None, 0),
    ]
