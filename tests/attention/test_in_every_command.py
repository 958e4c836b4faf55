"""Attention through the commands and calls that were made for GEMMs."""

import csv
import json
from types import SimpleNamespace

import pytest

import simgemm
from simgemm.analysis.causes import break_down
from simgemm.cli import main

CASE = {"arch": "h100-sxm", "heads": 4, "q_len": 1024, "head_dim": 64}
FLAGS = [f"--{name}={value}" for name, value in CASE.items()] + ["--op=attention", "--causal"]


def command(*words):
    try:
        main(list(map(str, words)))
    except SystemExit as stop:
        assert not stop.code


def causes(**values):
    result = simgemm.estimate(**CASE | values)
    found = break_down(result.trace)
    assert sum(found.causes_us.values()) == pytest.approx(result.time_us)
    return found, {name: each / result.time_us for name, each in found.causes_us.items()}


@pytest.mark.parametrize(("pipe", "cause"), [("vector", "softmax"), ("special", "special_function")])
def test_a_slow_pipe_of_the_softmax_is_named_as_the_limit(pipe, cause):
    found, shares = causes(kernel="triton-attention", set={f"{pipe}.elements_per_cycle": 1})
    assert found.limiter == cause
    assert shares[cause] > 0.5


def test_only_unequal_tiles_are_blamed_on_the_mask():
    # 128 tiles, one on each core. Under the mask they have 1 to 32 steps.
    case = {"kernel": "flash-3", "q_len": 4096, "head_dim": 128}
    assert causes(**case, causal=True)[1]["imbalance"] > 0.2
    assert "imbalance" not in causes(**case)[1]


def test_groups_that_share_a_top_wait_for_their_turns():
    case = {"heads": 64, "q_len": 1, "kv_len": 4096, "head_dim": 576, "v_dim": 512, "split_kv": 1}
    assert causes(**case, latent=True, op="attention", set={"special.elements_per_cycle": 2})[1]["turn"] > 0.1


def test_run_explains_draws_and_saves(tmp_path, capsys):
    outputs = {"--plot": "a.png", "--html": "a.html", "--trace": "a.json"}
    command(
        "run",
        *FLAGS,
        "--q-len=1024",
        "--explain",
        *(f"{flag}={tmp_path / name}" for flag, name in outputs.items()),
    )
    assert "twice the dram bandwidth" in capsys.readouterr().out
    assert "weigh" in {
        event.get("name") for event in json.loads((tmp_path / "a.json").read_text())["traceEvents"]
    }
    assert all((tmp_path / name).stat().st_size > 10_000 for name in outputs.values())


def test_tune_finds_the_splits_that_one_query_needs():
    tuning = simgemm.tune(**CASE | {"q_len": 1}, kv_len=8192, kernel="flash-2", top=20, jobs=1)
    by_split = {tiling.case["split_kv"]: tiling.time_us for tiling in tuning}
    assert tuning[0].case["split_kv"] > 4
    assert by_split[1] > 2 * tuning[0].time_us
    assert "attention 1 x 8192" in str(tuning)


def test_sweep_and_compare(capsys):
    points = list(simgemm.sweep(**CASE | {"q_len": [256, 2048]}, op="attention", jobs=1))
    assert points[0]["time_us"] < points[1]["time_us"]
    command(
        "compare",
        *FLAGS[:2],
        "--op=attention",
        "--q-len=96",
        "--head-dim=64",
        "--vs",
        "kernel=flash-2,flash-3",
        "--verify",
        "--json",
    )
    assert json.loads(capsys.readouterr().out)["cases"][1]["bits"]["differing_elements"] > 0


def test_a_table_mixes_operators_and_passes_foreign_columns_through(tmp_path):
    table = tmp_path / "cases.csv"
    table.write_text(
        "op,m,n,k,heads,q_len,kv_lens,head_dim\n,256,256,256,many,,,\nattention,7,,,4,1,100 2000,64\n"
    )
    command("predict", table, "--arch=h100-sxm", "--jobs=1")
    gemm, attention = csv.DictReader((tmp_path / "cases-predicted.csv").read_text("utf-8-sig").splitlines())
    alone = simgemm.estimate(**CASE | {"q_len": 1}, op="attention", kv_lens=[100, 2000])
    assert float(attention["predicted_us"]) == pytest.approx(alone.time_us)
    assert (gemm["heads"], gemm["problem"]) == ("many", "")


def test_a_gemm_table_may_have_columns_named_like_attentions(tmp_path):
    (table := tmp_path / "cases.csv").write_text("m,n,k,window,head,num_heads,turns\n64,64,64,a,b,8,d\n")
    command("predict", table, "--arch=toy")
    assert "64,64,64,a,b,8,d," in (tmp_path / "cases-predicted.csv").read_text()


def test_the_pruner_reads_the_arguments_of_tritons_tutorial():
    tilings = [(64, 32, 1, 4), (128, 128, 3, 8), (128, 128, 4, 8)]
    configs = [
        SimpleNamespace(kwargs={"BLOCK_M": m, "BLOCK_N": n}, num_stages=stages, num_warps=warps)
        for m, n, stages, warps in tilings
    ]
    prune = simgemm.triton_pruner(op="attention", top=3, dtype="bf16")
    # An H100 took far longer with the first, and the last does not fit.
    assert prune(configs, {"Z": 1, "H": 8, "N_CTX": 2048}, HEAD_DIM=128, STAGE=1) == [configs[1], configs[0]]


def test_a_misspelt_op_is_named_and_not_the_sizes_that_a_gemm_would_need(tmp_path):
    (table := tmp_path / "times.csv").write_text("op,q_len,head_dim,time_us\natention,64,64,3\n")
    with pytest.raises(simgemm.SimgemmError, match="Unknown op 'atention'"):
        simgemm.validate(table, arch="h100-sxm")
