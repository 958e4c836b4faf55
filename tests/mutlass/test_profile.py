import csv
import re
from xml.etree import ElementTree

import pytest

from simgemm.vendors.profiler.flags import read_flags

SAMPLE = "mutlass_mp22_simt_sgemm_f32_f32_f32_f32_f32_128x128x4_tnn_align2"
HEADER = (
    "Problem,Provider,OperationKind,Operation,Disposition,Status,gemm_kind,m,n,k,A,B,C,D,alpha,beta,"
    "batch_count,op_class,accum,cta_m,cta_n,cta_k,cluster_m,cluster_n,cluster_k,stages,inst_m,inst_n,inst_k,"
    "min_cc,max_cc,Bytes,Flops,Flops/Byte,Runtime,GB/s,GFLOPs"
)
SMALL = (f"--kernels={SAMPLE}", "--m=64", "--n=32", "--k=16")


def rows_of(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def test_the_guides_sample(cli):
    flags = "--operation=Gemm --op_class=simt --m=4096 --n=4096 --k=1024 --cta_m=128 --cta_n=128"
    status, out, _ = cli("profile", *flags.split(), "--arch", "mtt-s4000")
    block = next(block for block in out.split("=====\n") if SAMPLE in block)
    assert status == 0
    for line in ("Bytes: 100663296  bytes", "FLOPs: 34393292800  flops", "FLOPs/Byte: 341", "simulated"):
        assert line in block
    assert "--C=f32:column --D=f32:column  \\\n                  --alpha=1 --beta=0 --batch_count=1" in block
    runtime_ms, gib, gflops = (
        float(re.search(rf"{name}: (\S+)", block)[1]) for name in ("Runtime", "Memory", "Math")
    )
    assert (gib * runtime_ms, gflops * runtime_ms) == pytest.approx((93.75, 34393.2928), rel=1e-4)
    assert "Passed" not in out


def test_the_guides_f16_line_selects_one_kernel_for_each_tile(cli):
    flags = "--op_class=tensorop --A=f16:row --B=f16:column --C=f16:column --D=f16:column --mode=enumerate"
    assert len(cli("profile", *flags.split()).out.split()) == 5


def test_names_follow_the_grammar_of_later_releases(cli):
    name = "mutlass_mp31_tensorop_s128x128x64gemm_e4m3_e4m3_f32_void_f32_256x256x64_3_tnn_align4"
    flags = ("--kernels=e4m3*256x256*tnn", "--ignore-kernels=f16", "--mode=enumerate")
    assert cli("profile", *flags).out.split() == [f"{name}_tmews_epi_nosmem"]


@pytest.mark.parametrize("arch", ["mtt-s4000", "mtt-s5000"])
@pytest.mark.parametrize("layouts", ["tnn", pytest.param("*", marks=pytest.mark.full)])
def test_every_kernel_of_the_library_runs(cli, arch, layouts):
    flags = (f"--kernels={layouts}", "--m=128", "--n=128", "--k=64", "--beta=0,1", "--verbose=false")
    assert cli("profile", f"--arch={arch}", "--jobs=1", *flags).status == 0


def test_passed_only_after_checking(cli, monkeypatch):
    assert "Disposition: Passed" in cli("profile", *SMALL, "--verification-enabled=true").out
    from simgemm.program.functions import FUNCTIONS, Function

    monkeypatch.setitem(FUNCTIONS, "epilogue", Function("epilogue", lambda site, acc: acc + 1))
    status, out, _ = cli("profile", *SMALL, "--verification-enabled=true")
    assert (status, "Passed" in out, "Incorrect" in out) == (1, False, True)


def test_ranges_and_their_order():
    assert len(read_flags(["--m=1024:4096:256"]).space["m"]) == 13
    problems = read_flags(["--problem-size::n=1:2", "--m=8,16"]).problems()
    assert [(each["m"], each["n"]) for each in problems] == [(8, 1), (16, 1), (8, 2), (16, 2)]
    for kind in ("rand", "randlg2"):
        drawn = read_flags([f"--k={kind}:20:100:50:8"]).space["k"]
        assert len(drawn) == 50
        assert set(drawn) <= set(range(24, 97, 8))
        assert len(set(drawn)) > 3


def test_csv_tags_append_and_junit(cli, tmp_path):
    flags = (*SMALL, f"--output={tmp_path}/x.csv", "--tags=card:=1+1", f"--junit-output={tmp_path}/x")
    cli("profile", *flags)
    cli("profile", *flags, "--append=true", "--beta=1", "--batch_count=3")
    path = tmp_path / "x.gemm.csv"
    assert path.read_text().splitlines()[0] == f"card,{HEADER}"
    assert [(row["card"], int(row["Bytes"])) for row in rows_of(path)] == [
        ("'=1+1", 4 * (64 * 16 + 32 * 16 + 64 * 32)),
        ("'=1+1", 3 * 4 * (64 * 16 + 32 * 16 + 2 * 64 * 32)),
    ]
    assert len(ElementTree.parse(tmp_path / "x.gemm.junit.xml").findall("testcase")) == 1
    assert cli("profile", *SMALL, f"--output={tmp_path}/x", "--append").status == 2
    status, _, err = cli("validate", path, "--arch", "mtt-s5000")
    assert (status, "simulated" in err) == (2, True)


def test_a_problem_that_a_kernel_cannot_run_does_not_stop_the_rest(cli, tmp_path):
    status, out, _ = cli("profile", *SMALL[:3], "--k=15,16", f"--output={tmp_path}/x")
    rows = rows_of(tmp_path / "x.gemm.csv")
    assert (status, "k = 15 must be a multiple of 2" in out) == (1, True)
    assert [(row["Disposition"], bool(row["GFLOPs"])) for row in rows] == [
        ("not_supported", False),
        ("not_verified", True),
    ]


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--m=0", "whole number from 1"),
        ("--m=9:1", "smaller bound first"),
        ("--m=1:16000000", "limit"),
        ("--m=1:100000", "limit"),
        ("--beta=1:2", "finite numbers"),
        ("--A=f17", "Unknown type"),
        ("--cta_mm=1", "Did you mean 'cta_m'"),
        ("--cta_m=7", "No kernel"),
        ("--operation=Conv2d", "Accepted: gemm"),
        ("--arch=toy", "no MUTLASS or CUTLASS library"),
        ("--output=/no/such/folder/x", "does not exist"),
        ("--tags=m:1", "has already"),
    ],
)
def test_bad_flags(cli, flag, message):
    status, out, err = cli("profile", flag)
    assert (status, out) == (2, "")
    assert message in err
