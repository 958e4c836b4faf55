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


def test_a_chip_that_lacks_the_type_stops_no_other(cli, write):
    arguments = ["workload", write(LLAMA), "--arch=ascend-910b1,ascend-950pr", "--dtype=fp8", "--tokens=1"]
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


def test_tuning_says_when_the_library_cannot_build_the_tiling(write):
    from simgemm.kernels.generic.simple import Simple

    class Unbuildable(Simple):
        def objections(self):
            yield "it has no such tile"

    report = simgemm.workload(write("m,n,k\n16,16,16\n"), arch="toy", kernel=Unbuildable, tune=True)
    assert "cannot build this tiling: it has no such tile" in " ".join(str(report).split())


def test_chips_and_token_counts_side_by_side(cli, write, tmp_path):
    arguments = ["workload", write(LLAMA), "--arch", "toy,ascend-910b1", "--tokens", "1,16"]
    status, out, _ = cli(*arguments)
    assert (status, out.count("total us"), "Left out" in out) == (0, 2, True)
    data = json.loads(cli(*arguments, "--json", "-o", tmp_path / "out.csv").out)
    assert [(total["tokens"], total["chip"]) for total in data["totals"]] == [
        (tokens, chip) for tokens in (1, 16) for chip in ("toy", "ascend-910b1")
    ]
    gemm = data["ops"][-1]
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
        (LLAMA, ["--stack", "vlm"], "stack"),
        (LLAMA, ["--ep", "2"], "this model has none"),
        (LLAMA, ["--heads", "2"], "cannot be given"),
        (LLAMA, ["--tokens", "1:100", "--context", "1:100"], "the limit is 5,000"),
        ({"model_type": "mixtral"}, ["--tp", "2", "--ep", "3"], "a multiple of tp"),
        ({"model_type": "mixtral"}, ["--routing", "1 2"], "there are 8 experts"),
        ({"model_type": "mixtral"}, ["--routing", "fair"], "even, random"),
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
        ("hf_gpt2_config.json", 5, (1024, 2304, 768)),
        ("hf_smollm2_135m_config.json", 5, (1024, 960, 576)),
    ],
)
def test_real_files_load_as_they_are(cli, shared, name, gemms, first):
    status, out, _ = cli("workload", shared / "workloads" / name, "--arch", "ascend-910b1", "--json")
    listed = [gemm for gemm in json.loads(out)["gemms"] if not gemm["name"].startswith("attention")]
    assert (status, len(listed), tuple(listed[0][axis] for axis in "mnk")) == (0, gemms, first)
