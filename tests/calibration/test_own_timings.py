"""Are times as users take them understood: other timers, TunableOp's files, and watts?"""

import csv
from pathlib import Path
from statistics import fmean

import pytest
from pytest import approx

import simgemm
from simgemm.calibration.timers import timer_reading_us
from simgemm.support import files
from simgemm.support.errors import SimgemmError

TUNED = Path(__file__).parent / "samples" / "tunableop_results0.csv"
"""As PyTorch 2.11 wrote it on an H100."""
POWERED = """
extends = "toy"
[power]
cap_w = 20
idle_w = 10
rated_clock_mhz = 1000
pj_per_mac.f16 = { value = 100, fit = [10, 1000] }
"""


def records(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


@pytest.mark.parametrize(
    ("kind", "overhead_us", "reading_us"),
    [("events", None, 30.424), ("events", 5, 5.424), ("event_loop", None, 18), ("event_loop", 1, 3.424)],
)
def test_a_timer_adds_the_hosts_part(folder, kind, overhead_us, reading_us):
    (folder / "mine.csv").write_text("arch,m,n,k,time_us\ntoy,32,32,32,9\n")
    (row,) = simgemm.validate("mine.csv", time_kind=kind, timer_overhead_us=overhead_us).rows
    assert (row["predicted_us"], row["time_us"], row["time_kind"]) == (reading_us, 9, kind)


def test_the_timer_is_a_flag_or_a_column(cli, folder):
    (folder / "mine.csv").write_text(
        "arch,m,n,k,time_kind,timer_overhead_us,time_us\ntoy,32,32,32,events,2,9\n"
    )
    for flags, reading in ((), "2.424"), (("--time-kind", "do-bench", "--timer-overhead-us", 4), "4.424"):
        assert cli("validate", "mine.csv", "-o", "out.csv", *flags).status == 0
        assert records("out.csv")[0]["predicted_us"] == reading
    assert "Did you mean 'do_bench'" in cli("validate", "mine.csv", "--time-kind", "do_benc").err


def test_what_do_bench_adds_is_what_the_card_showed():
    errors = []
    for row in records(files.DATA / "measurements/microbenchmarks/h100-timers.csv")[::2]:
        result = simgemm.estimate(
            arch="h100-sxm", dtype="bf16", **{name: row[name] for name in list(row)[:4]}
        )
        added_us = timer_reading_us(result, "do_bench") - result.time_us
        errors.append(abs((float(row["cold_us"]) + added_us) / float(row["do_bench_us"]) - 1))
    assert fmean(errors) < 0.04


def test_tunable_ops_signatures_give_the_products_that_were_called(cli):
    assert cli("predict", TUNED, "--arch", "toy", "--set", "cores=64", "-o", "out.csv").status in (0, 1)
    names = ("m", "n", "k", "batch", "dtype", "layout_a", "layout_b", "has_bias")
    rows = records("out.csv")
    assert [" ".join(row[name] or "-" for name in names) for row in rows[:6]] == [
        "512 1024 2048 - bf16 row row false",
        "512 1024 2048 - bf16 row column false",
        "512 1024 2048 - f16 column row false",
        "300 1536 4096 - bf16 row column true",
        "256 384 512 8 bf16 row row false",
        "512 1024 2048 - f32 row row false",
    ]
    assert [bool(row["notes"]) for row in rows] == [False] * 6 + [True, False]
    assert (rows[0]["time_us"], bool(rows[0]["predicted_us"])) == ("13.6678", True)


def test_tunable_ops_times_are_scored_as_a_loop_that_the_host_may_bound():
    first = simgemm.validate(TUNED, arch="h100-sxm").rows[0]
    assert (first["time_kind"], first["tiling_known"], first["predicted_us"]) == ("tunableop", False, 14)


@pytest.mark.parametrize("saved", [str, lambda text: "\ufeff" + text.replace(",", ";").replace("\n", "\r\n")])
def test_an_untuned_file_is_a_list_of_cases(cli, folder, saved):
    text = (
        "ScaledGemmTunableOp_Float8_e4m3fn_Float8_e5m2_BFloat16_TN,tn_64_32_16_ld_16_16_64_rw_0_bias_None\n"
        "GemmTunableOp_c10::complex<float>_NN,nn_8_8_8_ld_8_8_8\n"
        "GemmTunableOp_Half_NN,nn_32_32_32\n"
    )
    (folder / "untuned.csv").write_bytes(saved(text).encode())
    assert cli("predict", "untuned.csv", "--arch", "toy", "-o", "out.csv").status == 1
    scaled, other, plain = records("out.csv")
    assert [scaled[name] for name in ("m", "n", "dtype", "dtype_b")] == ["32", "64", "e4m3", "e5m2"]
    assert "line 2" in other["problem"] and "complex" in other["problem"]
    assert plain["predicted_us"] == "0.424"
    with pytest.raises(SimgemmError, match="no column time_us"):
        simgemm.validate("untuned.csv", arch="toy")


def test_watts_are_scored_and_fitted(folder):
    # 32,768 MACs of 50 pJ in 0.424 us take 3.864 W, and of 100 pJ twice that.
    (folder / "powered.toml").write_text(POWERED)
    (folder / "mine.csv").write_text(
        "arch,m,n,k,tile,duty,time_us,power_w\npowered.toml,32,32,32,32x32x32,sustained,0.424,13.864\n"
    )
    (group,) = simgemm.validate("mine.csv").groups
    assert group.power_error_percent == approx(100 * 3.864 / 13.864, abs=0.01)
    assert simgemm.calibrate("mine.csv").constants["power.pj_per_mac.f16"].value == approx(50, rel=0.02)
