"""The launches of a step, and the answers drawn from them. Expected sizes are worked out by hand."""

import csv
import json
from pathlib import Path

import pytest

import simgemm
from simgemm.arch.schema import Board
from simgemm.cases.case import Layer
from simgemm.workloads.links import collective_us
from simgemm.workloads.plans import read_plan
from simgemm.workloads.step.memory import footprint, lack_of_memory

LLAMA = {
    "model_type": "llama",
    "hidden_size": 64,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "intermediate_size": 160,
    "num_hidden_layers": 3,
    "vocab_size": 101,
    "torch_dtype": "bfloat16",
}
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
MIXTRAL = LLAMA | {"model_type": "mixtral"}
LLAMA_70B = LLAMA | {"hidden_size": 8192, "num_attention_heads": 64, "num_key_value_heads": 8}
LLAMA_70B |= {"intermediate_size": 28672, "num_hidden_layers": 80, "vocab_size": 128256}


@pytest.fixture
def write(tmp_path):
    def written(config):
        (tmp_path / "config.json").write_text(json.dumps(config))
        return tmp_path / "config.json"

    return written


@pytest.fixture
def launches(write):
    def by_name(config, **options):
        (run,) = read_plan(write(config), options, Layer({}, "")).runs.values()
        return {launch.name: launch for launch in run}

    return by_name


def gemms(launches):
    return {
        name: (*(each.fixed[axis] for axis in "mnk"), each.count)
        for name, each in launches.items()
        if each.kind == "gemm"
    }


def sizes(launch, names):
    return tuple(launch.fixed.get(name) for name in names.split())


def test_serving_merges_projections_and_needs_only_the_last_logits(launches):
    run = launches(LLAMA, tokens=8, sequences=2)
    assert gemms(run) == {
        "qkv_proj": (16, 128, 64, 3),
        "o_proj": (16, 64, 64, 3),
        "gate_up_proj": (16, 320, 64, 3),
        "down_proj": (16, 64, 160, 3),
        "lm_head": (2, 101, 64, 1),
    }
    assert sizes(run["attention"], "batch heads kv_heads q_len kv_len head_dim causal") == (
        2,
        4,
        2,
        8,
        8,
        16,
        True,
    )
    assert (run["add_norm"].count, sizes(run["rotary"], "m n")) == (6, (16, 96))
    assert run["qkv_proj"].suggested["layout_b"] == "column"


def test_fuse_and_mlp_override_the_stack(launches):
    assert "k_proj" in launches(LLAMA, stack="eager") and "k_proj" in launches(LLAMA, fuse=False)
    assert "qkv_proj" in launches(LLAMA, stack="eager", fuse=True)
    assert gemms(launches(LLAMA, tokens=4, mlp="plain"))["up_proj"] == (4, 160, 64, 3)


def test_eager_has_as_many_launches_as_a_recorded_step(launches):
    config = {"model_type": "qwen3", "hidden_size": 2560, "num_key_value_heads": 8, "num_hidden_layers": 4}
    run = launches(config | {"torch_dtype": "bfloat16"}, stack="eager", tokens=1, context=1001, sequences=32)
    trace = read_plan(Path(__file__).parents[1] / "data/traces/qwen3_decoding.json.gz", {}, Layer({}, ""))
    recorded = sum(each.count for each in (*trace.runs[None], *trace.not_understood))
    assert sum(each.count for each in run.values()) == recorded


def test_more_chips_than_key_heads(launches):
    run = launches({"text_config": LLAMA}, tokens=1, context=50, sequences=2, tp=4)
    assert [gemms(run)[name] for name in ("qkv_proj", "down_proj")] == [(2, 48, 64, 3), (2, 64, 40, 3)]
    assert sizes(run["attention"], "heads kv_heads kv_len") == (1, 1, 50)
    assert (run["all_reduce"].count, sizes(run["all_reduce"], "bytes chips")) == (7, (2 * 64 * 2, 4))


def test_windows_chunks_and_encoders(launches):
    gemma = LLAMA | {"model_type": "gemma2", "head_dim": 16, "sliding_window": 20}
    run = launches(gemma, tokens=1, context=50)
    assert (run["window"].count, run["window"].fixed["window"], run["attention"].count) == (2, 20, 1)
    assert launches(gemma, tokens=1, context=20)["attention"].count == 3
    llama4 = LLAMA | {"model_type": "llama4_text", "attention_chunk_size": 20}
    assert sizes(launches(llama4, tokens=60)["window"], "batch q_len kv_len") == (3, 20, 20)
    assert launches(llama4, tokens=1, context=45)["window"].fixed["kv_len"] == 5
    bert = launches({"model_type": "bert", "architectures": ["BertForMaskedLM"]}, tokens=32)
    assert (bert["attention"].fixed["causal"], bert["lm_head"].fixed["m"]) == (False, 32)
    assert not {"cache", "rotary"} & bert.keys()


def test_a_partial_rotary_and_norms_of_heads(launches):
    assert launches(LLAMA | {"model_type": "phi"}, tokens=8)["rotary"].fixed["n"] == 6 * 8
    assert sizes(launches(LLAMA | {"model_type": "qwen3"}, tokens=8)["k_norm"], "m n") == (16, 128)


def test_latent_attention_and_shared_experts_on_two_chips(launches):
    run = launches(DEEPSEEK, tokens=8, tp=2)
    assert gemms(run) == {
        "qkv_a_proj": (8, 24 + 32 + 8, 64, 3),
        "q_b_proj": (8, 2 * 24, 24, 3),
        "kv_b_proj": (8, 2 * 28, 32, 3),
        "o_proj": (8, 64, 2 * 12, 3),
        "gate_up_proj": (8, 160, 64, 1),
        "down_proj": (8, 64, 80, 1),
        "router": (8, 8, 64, 2),
        "experts.gate_up_proj": (16, 20, 64, 2),
        "experts.down_proj": (16, 64, 10, 2),
        "shared_expert.gate_up_proj": (8, 40, 64, 2),
        "shared_expert.down_proj": (8, 64, 20, 2),
        "lm_head": (1, 51, 64, 1),
    }
    assert sizes(run["attention"], "heads head_dim v_dim") == (2, 24, 12)


def test_decoding_reads_the_latents_once_for_all_heads(launches):
    run = launches(DEEPSEEK, tokens=1, context=100, sequences=5)
    assert "kv_b_proj" not in run
    assert (gemms(run)["absorb_keys"], gemms(run)["absorb_values"]) == ((5, 32, 16, 3), (5, 12, 32, 3))
    assert sizes(run["attention"], "latent heads kv_heads head_dim v_dim") == (True, 4, 1, 40, 32)


def test_routing(launches):
    def groups(**options):
        return launches(MIXTRAL, **options)["experts.down_proj"].fixed["group_rows"]

    assert groups(tokens=16, routing="even") == [4] * 8
    assert sorted(groups(tokens=1)) == [0] * 6 + [1] * 2
    assert groups(tokens=16, routing="2 2 0 0 1 1 1 1") == [8, 8, 0, 0, 4, 4, 4, 4]
    drawn = groups(tokens=16)
    assert (sum(drawn), len(set(drawn)) > 1, drawn) == (32, True, groups(tokens=16, routing="random"))
    # Four chips send their tokens, and the busiest one's two experts are timed.
    assert groups(tokens=16, ep=4, routing="0 0 1 1 3 1 1 1") == [48, 16]


def test_expert_parallelism_keeps_experts_whole_and_sends_tokens(launches):
    run = launches(MIXTRAL, tokens=16, tp=2, ep=4, routing="even")
    assert gemms(run)["experts.down_proj"] == (16, 64, 160, 3)
    assert sizes(run["experts.send"], "collective bytes chips") == ("all_to_all", 16 * 64 * 2, 4)


def test_collectives_by_hand():
    board = Board(link_gb_per_s=100, network_gb_per_s=10, link_chips=4, link_share=1, link_latency_us=1)
    assert collective_us(board, "all_reduce", 10**6, 4) == pytest.approx(1 + 2 * 0.75 * 10)
    assert collective_us(board, "all_reduce", 10**6, 8) == pytest.approx(21 + 2 * (7.5 + 25 / 2))
    assert collective_us(board, "all_to_all", 10**6, 8) == pytest.approx(21 + 50)
    assert collective_us(Board(), "all_reduce", 10**6, 4) is None


def test_llama_70b_s_memory_and_what_would_fit(write):
    plan = read_plan(
        write(LLAMA_70B), {"tokens": 1, "context": 8192, "sequences": 256, "tp": 4}, Layer({}, "")
    )
    (step,) = plan.runs
    weights, cache, _ = footprint(plan.setup, step)
    # The model card has 70.55 billion parameters, and a token's cache is 320 KiB.
    assert (4 * weights, 4 * cache) == (pytest.approx(2 * 70.55e9, rel=1e-3), 256 * 8192 * 320 * 1024)
    # 80 GiB less 32.85 of weights holds 75 sequences of 640 MiB.
    assert "--sequences 75," in lack_of_memory(plan.setup, step, 80 << 30)


def test_a_step_that_does_not_fit_has_launches_but_no_total(cli, write):
    arguments = ["workload", write(LLAMA), "--arch=toy", "--tokens=1", "--context=64"]
    arguments += ["--set=board.memory_bytes=330000", "--sequences=1,4"]
    status, out, _ = cli(*arguments, "--json")
    data = json.loads(out)
    fits, too_large = data["totals"]
    assert (status, fits["problem"], too_large["time_us"], too_large["tokens_per_s"]) == (1, None, None, None)
    assert all(op["time_us"] for op in data["ops"])
    assert "would fit with --sequences 1" in " ".join(cli(*arguments).out.split())


def test_the_answers_agree_with_the_launches(write):
    values = {"arch": "h100-sxm", "tp": 2, "sequences": 2, "jobs": 1}
    path = write(LLAMA | {"head_dim": 64})
    report = simgemm.workload(path, tokens=8, **values)
    (total,) = report.totals
    assert total.first_token_us == pytest.approx(sum(op.time_us * op.count for op in report.ops))
    assert total.time_us == pytest.approx(
        total.gemm_us + total.attention_us + total.other_us + total.communication_us
    )
    assert total.next_token_us == simgemm.workload(path, tokens=1, context=9, **values).total_us
    assert total.tokens_per_s == pytest.approx(16e6 / total.time_us)
    # Two boards, each between idle and the cap.
    assert 2 * 121 < total.joules_per_token * total.tokens_per_s < 2 * 700
    for op in (op for op in report.ops if op.kind != "communication"):
        assert (op.case["duty"], simgemm.estimate(**op.case).time_us) == ("sustained", op.time_us)
    assert ("not a simulation" in (text := " ".join(str(report).split())), "unmeasured" in text) == (
        True,
        True,
    )


def test_a_chip_without_a_kernel_falls_back_and_says_so(write):
    report = simgemm.workload(
        write(LLAMA | {"model_type": "qwen2"}), arch="toy", tokens=3, context=50, dtype_b="int4"
    )
    shapes = {gemm.name: (gemm.m, gemm.n, gemm.k, gemm.batch) for gemm in report.gemms}
    assert (shapes["attention_scores"], shapes["attention_values"]) == ((6, 50, 16, 2), (6, 16, 50, 2))
    assert {"attention_softmax", "qkv_proj.bias", "down_proj.widen"} <= {op.name for op in report.ops}
    assert any("two GEMMs and a softmax" in note for note in report.notes)


def test_a_sweep_over_a_workload(cli, write, tmp_path):
    arguments = ["sweep", write(LLAMA), "--arch=toy", "--tokens=1", "--sequences=1,4", "--set=cores=1,2"]
    outputs = ["-o", tmp_path / "out.csv", "--plot", tmp_path / "out.png"]
    points = json.loads(cli(*arguments, "--json", *outputs).out)
    assert [each["point"] for each in points] == [
        {"sequences": sequences, "set.cores": cores} for cores in (1, 2) for sequences in (1, 4)
    ]
    alone = simgemm.workload(write(LLAMA), arch="toy", tokens=1, sequences=4, set={"cores": 2})
    assert points[-1]["time_us"] == alone.total_us
    assert cli(*arguments, *outputs[:2]).status == 0
    with (tmp_path / "out.csv").open() as file:
        assert [float(row["predicted_us"]) for row in csv.DictReader(file)] == [
            each["time_us"] for each in points
        ]
    swept = simgemm.sweep(write(LLAMA), arch="toy", tokens=1, sequences=[1, 4], set={"cores": [1, 2]})
    assert [each["time_us"] for each in swept] == [each["time_us"] for each in points]
    assert [axes.get_title("left").split(",")[0] for axes in swept.plot().axes] == [
        "Where the time goes",
        "Throughput against latency",
    ]
