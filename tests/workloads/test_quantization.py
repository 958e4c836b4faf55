import json

import pytest

import simgemm
from simgemm.cases.case import Layer
from simgemm.workloads.plans import read_plan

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
def config(tmp_path):
    def written(scheme):
        path = tmp_path / "config.json"
        path.write_text(json.dumps(MODEL | {"quantization_config": scheme}))
        return path

    return written


@pytest.fixture
def timed(config):
    def gemms(scheme, **values):
        (launches,) = read_plan(config(scheme), {"tokens": 16}, Layer(values, "a test")).runs.values()
        return [launch for launch in launches if launch.kind == "gemm"]

    return gemms


def with_type(gemms, dtype):
    """By the type of their weights."""
    return {
        gemm.name: gemm.count
        for gemm in gemms
        if gemm.suggested.get("dtype_b", gemm.suggested["dtype"]) == dtype
    }


def test_fp8_covers_the_linear_layers_with_its_scales_and_leaves_attention_alone(config):
    ops = simgemm.workload(config(FP8), arch="h100-sxm", tokens=1, context=16, duty="burst", jobs=1).ops
    cases = {op.name: op.case for op in ops if op.kind != "elementwise"}
    assert {name for name, case in cases.items() if case["dtype"] == "bf16"} == {
        "attention",
        "router",
        "lm_head",
    }
    assert [cases["experts.down_proj"][f"scale_group_{axis}"] for axis in "mnk"] == [1, 128, 128]


@pytest.mark.parametrize(
    ("scheme", "weights", "group", "covered"),
    [
        ({"quant_method": "gptq", "bits": 4, "group_size": 64}, "int4", 64, 4),
        ({"quant_method": "gptq", "bits": 8, "group_size": -1}, "int8", None, 4),
        ({"quant_method": "awq", "bits": 4}, "int4", 128, 4),
        ({"quant_method": "mxfp4"}, "mxfp4", None, 2),
        (compressed({"type": "float", "num_bits": 8}, None, ignore=["lm_head"]), "e4m3", None, 4),
    ],
)
def test_weights_alone_are_narrow(config, scheme, weights, group, covered):
    report = simgemm.workload(config(scheme), arch="h100-sxm", tokens=1, context=16, duty="burst", jobs=1)
    narrow = [gemm.case for gemm in report.gemms if gemm.case["dtype_b"] == weights]
    assert [(case["dtype"], case["scale_group_k"]) for case in narrow] == [("bf16", group)] * covered


def test_each_type_is_set_on_its_own(config):
    values = {"dtype": "f16", "dtype_b": "int4", "kv_dtype": "fp8"}
    report = simgemm.workload(
        config(FP8), arch="h100-sxm", tokens=1, context=16, duty="burst", jobs=1, **values
    )
    cases = {op.name: op.case for op in report.ops}
    assert (cases["o_proj"]["dtype"], cases["o_proj"]["dtype_b"]) == ("f16", "int4")
    assert (cases["attention"]["dtype"], cases["attention"]["kv_dtype"]) == ("f16", "e4m3")
    # Two layers of 16 keys and values, with one head of 128.
    assert report.totals[0].memory_parts_bytes["cache"] == 2 * 16 * 2 * 128


@pytest.mark.parametrize(
    "entry", ["model.layers.1.self_attn.q_proj", "re:.*1\\.self_attn\\.q_", "*.1.self_attn.q*"]
)
def test_a_module_that_is_left_out_keeps_its_type_and_is_not_joined(timed, entry):
    gemms = timed(FP8 | {"modules_to_not_convert": [entry, "model.layers.0.mlp.gate", "visual"]})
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
        ({"quant_method": "gptq", "bits": 3}, "int3 weights by bf16"),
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
    assert {gemm.suggested["dtype"] for gemm in timed(scheme, dtype="f16")} == {"f16"}
