import json

import pytest

import simgemm

MODEL = {
    "model_type": "qwen3_moe",
    "hidden_size": 256,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "num_experts": 8,
    "moe_intermediate_size": 128,
    "vocab_size": 512,
    "torch_dtype": "bfloat16",
}
FP8 = {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": [128, 128]}


def compressed(weights, activations, **others):
    group = {"targets": ["Linear"], "weights": weights, "input_activations": activations}
    return {"quant_method": "compressed-tensors", "config_groups": {"group_0": group}} | others


@pytest.fixture
def timed(tmp_path):
    def gemms(scheme, **values):
        path = tmp_path / "config.json"
        path.write_text(json.dumps(MODEL | {"quantization_config": scheme}))
        return simgemm.workload(path, arch="h100-sxm", tokens=16, jobs=1, **values).gemms

    return gemms


def with_type(gemms, dtype):
    return {gemm.name: gemm.count for gemm in gemms if gemm.case["dtype"] == dtype}


def test_fp8_covers_the_linear_layers_with_its_scales(timed):
    gemms = timed(FP8)
    assert with_type(gemms, "bf16") == {
        "attention_scores": 2,
        "attention_values": 2,
        "router": 2,
        "lm_head": 1,
    }
    assert len(with_type(gemms, "e4m3")) == 7
    assert [gemms[0].case[f"scale_group_{axis}"] for axis in "mnk"] == [1, 128, 128]


@pytest.mark.parametrize(
    "entry", ["model.layers.1.self_attn.q_proj", "re:.*1\\.self_attn\\.q_", "*.1.self_attn.q*"]
)
def test_a_module_that_is_left_out_keeps_its_type_and_is_not_joined(timed, entry):
    gemms = timed(FP8 | {"modules_to_not_convert": [entry, "model.layers.0.mlp.gate", "visual"]}, fuse=True)
    assert with_type(gemms, "bf16")["q_proj"] == 1
    assert with_type(gemms, "e4m3") == {"qkv_proj": 1, "k_proj": 1, "v_proj": 1, "o_proj": 2} | {
        "experts.gate_up_proj": 2,
        "experts.down_proj": 2,
    }


def test_compressed_tensors_covers_the_head_unless_it_ignores_it(timed):
    int8 = {"type": "int", "num_bits": 8, "strategy": "channel"}
    assert "lm_head" in with_type(timed(compressed(int8, int8)), "int8")
    assert "lm_head" in with_type(timed(compressed(int8, int8, ignore=["lm_head"])), "bf16")


@pytest.mark.parametrize(
    ("scheme", "reason"),
    [
        ({"quant_method": "gptq", "bits": 4, "group_size": 128}, "int4 weights by 16-bit"),
        ({"quant_method": "awq", "bits": 4}, "int4 weights by 16-bit"),
        ({"quant_method": "mxfp4"}, "mxfp4 weights by 16-bit"),
        (compressed({"type": "float", "num_bits": 8}, None), "e4m3 weights by 16-bit"),
        ({"load_in_4bit": True}, "bitsandbytes"),
        ({"bits": 3}, "no quant_method"),
        ("fp8", "the form 'fp8'"),
        (FP8 | {"weight_block_size": 128}, "cannot be read"),
        (FP8 | {"ignored_layers": ["model.layers.0.mlp.experts.3.up_proj"]}, "unknown module"),
    ],
)
def test_what_cannot_run_is_refused_unless_a_type_is_given(timed, scheme, reason):
    with pytest.raises(simgemm.SimgemmError, match=f"{reason}.*--dtype bf16"):
        timed(scheme)
    assert {gemm.case["dtype"] for gemm in timed(scheme, dtype="f16")} == {"f16"}
