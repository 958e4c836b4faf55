"""The runners that go through torch, as far as they can be tried without a card."""

import csv

import pytest


@pytest.fixture
def cases(tmp_path):
    path = tmp_path / "cases.csv"
    path.write_text(
        "arch,kernel,m,n,k,dtype\nh100-sxm,triton-tma,64,48,32,bf16\nh100-sxm,triton-tma,64,48,32,e4m3\n"
    )
    return path


def test_torch_times_a_product_on_the_cpu_and_says_why_it_cannot_run_fp8(cli, cases, tmp_path):
    pytest.importorskip("torch")
    output = tmp_path / "timed.csv"
    outcome = cli("measure", cases, "--runner", "torch", "--device", "cpu", "--repeats", 1, "-o", output)
    timed, refused = csv.DictReader(output.read_text().splitlines())
    assert outcome.status == 1
    assert float(timed["time_us"]) > 0
    assert "torch" in timed["driver"]
    assert "host time" in timed["protocol"]
    assert not refused["time_us"]
    assert "torch.mm takes" in refused["problem"]


@pytest.mark.parametrize("arguments", [("--runner", "triton"), ("--runner", "torch", "--device", "cuda")])
def test_a_missing_card_gets_one_message(cli, cases, tmp_path, monkeypatch, arguments):
    monkeypatch.setattr(pytest.importorskip("torch").cuda, "is_available", lambda: False)
    outcome = cli("measure", cases, *arguments, "-o", tmp_path / "timed.csv")
    assert (outcome.status, outcome.err.count("\n")) == (2, 1)
    assert "sees no" in outcome.err
    assert not (tmp_path / "timed.csv").exists()


def test_torch_times_grouped_and_weight_only_products_on_the_cpu(cli, tmp_path):
    if not hasattr(pytest.importorskip("torch"), "_grouped_mm"):
        pytest.skip("this torch has no grouped product")
    cases, output = tmp_path / "cases.csv", tmp_path / "timed.csv"
    cases.write_text(
        "op,group_rows,m,n,k,dtype,dtype_b,scale_group_k\n"
        "grouped,3 0 61,64,64,128,bf16,,\ngemm,,8,64,128,bf16,int4,32\ngemm,,8,64,128,bf16,mxfp4,\n"
    )
    cli("measure", cases, "--runner", "torch", "--device", "cpu", "--repeats", 1, "-o", output)
    grouped, narrow, refused = csv.DictReader(output.read_text().splitlines())
    assert float(grouped["time_us"]) > 0 and float(narrow["time_us"]) > 0
    assert "torch takes int8 weights" in refused["problem"]
