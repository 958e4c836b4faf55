import csv
import json

import pytest

import simgemm

LLAMA = {
    "architectures": ["LlamaForCausalLM"],
    "hidden_size": 64,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "intermediate_size": 160,
    "num_hidden_layers": 3,
    "hidden_act": "silu",
    "vocab_size": 101,
    "torch_dtype": "bfloat16",
}


@pytest.fixture
def write(tmp_path):
    def written(content):
        path = tmp_path / ("net.csv" if isinstance(content, str) else "config.json")
        path.write_text(content if isinstance(content, str) else json.dumps(content))
        return path

    return written


def shapes(path, **options):
    gemms = simgemm.workload(path, arch="toy", **options).gemms
    return {gemm.name: (gemm.m, gemm.n, gemm.k, gemm.batch, gemm.count) for gemm in gemms}


def test_a_gated_model_with_grouped_heads(write):
    assert shapes(write(LLAMA), tokens=8) == {
        "q_proj": (8, 64, 64, 1, 3),
        "k_proj": (8, 32, 64, 1, 3),
        "v_proj": (8, 32, 64, 1, 3),
        "attention_scores": (16, 8, 16, 2, 3),
        "attention_values": (16, 16, 8, 2, 3),
        "o_proj": (8, 64, 64, 1, 3),
        "gate_proj": (8, 160, 64, 1, 3),
        "up_proj": (8, 160, 64, 1, 3),
        "down_proj": (8, 64, 160, 1, 3),
        "lm_head": (8, 101, 64, 1, 1),
    }


def test_a_fused_decoding_step_on_more_chips_than_key_heads(write):
    assert shapes(write({"text_config": LLAMA}), tokens=1, context=50, sequences=2, tp=4, fuse=True) == {
        "qkv_proj": (2, 48, 64, 1, 3),
        "attention_scores": (1, 50, 16, 2, 3),
        "attention_values": (1, 16, 50, 2, 3),
        "o_proj": (2, 64, 16, 1, 3),
        "gate_up_proj": (2, 80, 64, 1, 3),
        "down_proj": (2, 64, 40, 1, 3),
        "lm_head": (2, 26, 64, 1, 1),
    }


def test_grouped_heads_share_their_keys(write):
    assert shapes(write(LLAMA), tokens=3, context=50)["attention_scores"] == (6, 50, 16, 2, 3)


def test_a_plain_mlp_and_experts(write):
    gpt2 = {"model_type": "gpt2", "n_embd": 32, "n_head": 2, "n_layer": 2, "n_inner": None, "vocab_size": 9}
    plain = shapes(write(gpt2), tokens=4)
    assert "gate_proj" in shapes(write(gpt2), tokens=4, mlp="gated")
    assert ("gate_proj" in plain, plain["up_proj"]) == (False, (4, 128, 32, 1, 2))
    experts = shapes(write(LLAMA | {"model_type": "mixtral"}), tokens=16)
    assert (experts["router"], experts["experts.up_proj"]) == ((16, 8, 64, 1, 3), (4, 160, 64, 8, 3))


def test_a_window_limits_the_keys_of_its_layers(write):
    gemma = LLAMA | {"model_type": "gemma2", "head_dim": 16, "sliding_window": 20}
    gemms = shapes(write(gemma), tokens=1, context=50)
    assert (gemms["window_scores"], gemms["attention_scores"]) == ((2, 20, 16, 2, 2), (2, 50, 16, 2, 1))
    assert shapes(write(gemma), tokens=1, context=20)["attention_scores"] == (2, 20, 16, 2, 3)


DEEPSEEK = LLAMA | {
    "model_type": "deepseek_v3",
    "q_lora_rank": 24,
    "kv_lora_rank": 32,
    "qk_nope_head_dim": 16,
    "qk_rope_head_dim": 8,
    "v_head_dim": 12,
    "first_k_dense_replace": 1,
    "n_routed_experts": 8,
    "num_experts_per_tok": 2,
    "n_shared_experts": 2,
    "moe_intermediate_size": 20,
}


def test_latent_attention_and_shared_experts_on_two_chips(write):
    assert shapes(write(DEEPSEEK), tokens=8, tp=2, fuse=True) == {
        "qkv_a_proj": (8, 24 + 32 + 8, 64, 1, 3),
        "q_b_proj": (8, 2 * 24, 24, 1, 3),
        "kv_b_proj": (8, 2 * 28, 32, 1, 3),
        "attention_scores": (8, 8, 24, 2, 3),
        "attention_values": (8, 12, 8, 2, 3),
        "o_proj": (8, 64, 2 * 12, 1, 3),
        "gate_up_proj": (8, 160, 64, 1, 1),
        "down_proj": (8, 64, 80, 1, 1),
        "router": (8, 8, 64, 1, 2),
        "experts.gate_up_proj": (2, 20, 64, 8, 2),
        "experts.down_proj": (2, 64, 10, 8, 2),
        "shared_expert.gate_up_proj": (8, 40, 64, 1, 2),
        "shared_expert.down_proj": (8, 64, 20, 1, 2),
        "lm_head": (8, 51, 64, 1, 1),
    }


def test_decoding_reads_the_latents_once_for_all_heads(write):
    gemms = shapes(write(DEEPSEEK), tokens=1, context=100, sequences=5)
    assert "kv_b_proj" not in gemms
    assert [
        gemms[name] for name in ("absorb_keys", "attention_scores", "attention_values", "absorb_values")
    ] == [
        (5, 32, 16, 4, 3),
        (4, 100, 40, 5, 3),
        (4, 32, 100, 5, 3),
        (5, 12, 32, 4, 3),
    ]


def test_a_chip_that_lacks_the_type_stops_no_other(cli, write):
    arguments = ["workload", write(LLAMA), "--arch=ascend-910b1,ascend-950pr", "--dtype=fp8", "--tokens=16"]
    status, out, _ = cli(*arguments, "--json")
    assert (status, [total["time_us"] is None for total in json.loads(out)["totals"]]) == (1, [True, False])
    assert " ".join(cli(*arguments).out.split()).count("cannot multiply e4m3") == 1


def test_convolutions_become_gemms(write):
    path = write(
        "Layer name, IFMAP Height, IFMAP Width, Filter Height, Filter Width, Channels, Num Filter, Strides,\n"
        "same, 10, 8, 3, 3, 4, 16, 1,\nstrided, 10, 9, 3, 3, 4, 16, 2,\nDP1, 10, 8, 3, 3, 4, 1, 1,\n"
    )
    expected = {"same": (48, 16, 36, 1, 1), "strided": (20, 16, 36, 1, 1), "DP1": (48, 1, 9, 4, 1)}
    assert shapes(path) == expected


def test_the_total_counts_each_gemm_as_often_as_it_runs(write):
    # 1300 cycles with one stage and 808 with four, by hand.
    path = write("m,n,k,count,stages\n32,32,128,2,1\n32,32,128,,\n")
    assert simgemm.workload(path, arch="toy", stages=4).total_us == pytest.approx(2 * 1.3 + 0.808)


def test_a_spreadsheet_s_row_of_totals_is_no_gemm(write):
    with pytest.warns(UserWarning, match="row of totals"):
        assert list(shapes(write("Layer,M,N,K\none,8,8,8\nTotal,8,8,8\n"))) == ["one"]


def test_tuning_gives_what_tune_gives(write):
    tuned = simgemm.workload(write("m,n,k\n32,32,64\n"), arch="toy", tune=True).gemms[0]
    assert tuned.case == simgemm.tune(arch="toy", m=32, n=32, k=64)[0].case


def test_chips_and_token_counts_side_by_side(cli, write, tmp_path):
    arguments = ["workload", write(LLAMA), "--arch", "toy,ascend-910b1", "--tokens", "1,16"]
    status, out, _ = cli(*arguments)
    assert (status, out.count("total us"), "Left out" in out) == (0, 2, True)
    data = json.loads(cli(*arguments, "--json", "-o", tmp_path / "out.csv").out)
    assert [(total["tokens"], total["chip"]) for total in data["totals"]] == [
        (tokens, chip) for tokens in (1, 16) for chip in ("toy", "ascend-910b1")
    ]
    gemm = data["gemms"][-1]
    assert gemm["case"]["dtype"] == "bf16"
    assert simgemm.estimate(**gemm["case"]).time_us == gemm["time_us"]
    with (tmp_path / "out.csv").open() as file:
        assert [float(row["predicted_us"]) for row in csv.DictReader(file)][-1] == gemm["time_us"]


def test_a_bad_row_stops_neither_the_others_nor_hides_in_the_total(cli, write):
    status, out, err = cli(
        "workload", write("M,N,K,Sparsity\n8,8,x,2:4\n8,8,8,2:4\n"), "--arch=toy", "--json"
    )
    data = json.loads(out)
    assert (status, data["total_us"], "line 2" in data["gemms"][0]["problem"]) == (1, None, True)
    assert data["gemms"][1]["time_us"] > 0
    assert "Sparsity" in err and "dense" in err


def test_sizes_that_a_kernel_refuses_are_padded_and_marked(write):
    from simgemm.kernels.generic.simple import Simple

    class Aligned(Simple):
        def check(self):
            if self.problem.n % 16:
                raise simgemm.SimgemmError("n must be a multiple of 16.")

    report = simgemm.workload(write("m,n,k\n5,17,3\n"), arch="toy", kernel=Aligned)
    assert (report.gemms[0].n, [report.gemms[0].case[axis] for axis in "mnk"]) == (17, [5, 32, 3])
    assert "is padded to 5 x 32 x 3" in str(report)


@pytest.mark.parametrize(
    ("content", "arguments", "message"),
    [
        (LLAMA, ["--tp", "3"], "Accepted: 1, 2, 4"),
        (LLAMA, ["--tokens", "0"], "tokens = 0"),
        (LLAMA, ["--m", "4"], "the file has each GEMM's sizes"),
        (LLAMA, ["--stagse", "4"], "Did you mean 'stages'"),
        (LLAMA | {"hidden_size": "big"}, [], "hidden_size = 'big'"),
        (LLAMA | {"kv_lora_rank": 512}, [], "latent attention"),
        (LLAMA | {"torch_dtype": "mxfp4"}, [], "the config's type"),
        ({"name": "a package"}, [], "neither model_type nor architectures"),
        (LLAMA | {"architectures": ["NovelForCausalLM"]}, [], "'NovelForCausalLM' model, whose structure"),
        (LLAMA | {"model_type": "nemotron_h"}, [], "state-space"),
        ({"model_type": "llava", "text_config": {"model_type": "novel"}}, [], "'novel' model"),
        (LLAMA | {"moe_num_experts": 64, "moe_k": 6}, [], "experts (moe_num_experts)"),
        (LLAMA | {"hybrid_override_pattern": "M-M*"}, [], "hybrid_override_pattern"),
        (LLAMA | {"num_hidden_layers": 10**9}, [], "limit of 10,000 layers"),
        (LLAMA | {"num_key_value_heads": 3}, [], "cannot share 3"),
        ({"model_type": "qwen3", "layer_types": ["linear_attention"] * 32}, [], "'linear_attention'"),
        ({"model_type": "qwen3", "layer_types": ["full_attention"]}, [], "shorter than the 32 layers"),
        ({"model_type": "mixtral", "num_experts_per_tok": 9}, [], "9 of only 8 experts"),
        ({"model_type": "deberta-v2", "relative_attention": True}, [], "relative_attention = True"),
        ({"model_type": "chatglm"}, [], "lacks hidden_size"),
        ([1], [], "one JSON object"),
        ("m,n\n1,2\n", [], "no column k"),
        ("m,n,k\n", [], "0 rows"),
        ("m,n,k\n1,2,3\n", ["--tokens", "4"], "is for a Hugging Face config"),
    ],
)
def test_mistakes(cli, write, content, arguments, message):
    status, out, err = cli("workload", write(content), "--arch=toy", *arguments)
    assert (status, out) == (2, "")
    assert message in err


@pytest.mark.parametrize(
    ("name", "gemms", "first"),
    [
        ("scalesim_gpt2.csv", 6, (1024, 1024, 64)),
        ("scalesim_unet2d.csv", 19, (4186116, 64, 9)),
        ("scalesim_sparsity_gemm.csv", 2, (3, 5, 16)),
        ("scalesim_deepbench_conv_form.csv", 84, (5124, 700, 2048)),
        ("hf_gpt2_config.json", 9, (1024, 768, 768)),
        ("hf_smollm2_135m_config.json", 10, (1024, 576, 576)),
    ],
)
def test_real_files_load_as_they_are(cli, shared, name, gemms, first):
    status, out, _ = cli("workload", shared / "workloads" / name, "--arch", "ascend-910b1", "--json")
    listed = json.loads(out)["gemms"]
    assert (status, len(listed), tuple(listed[0][axis] for axis in "mnk")) == (0, gemms, first)
