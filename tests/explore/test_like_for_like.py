"""Sweeps and comparisons over a chip's numbers: tuning, the tiling of each row, and the front."""

import json
from pathlib import Path

import numpy as np
import pytest

import simgemm
from simgemm.explore.front import front_of

TOY = {"arch": "toy", "m": 128, "n": 128, "k": 64}
# At 8 bytes a cycle a 32 x 32 tile starves, and one of 128 x 128 loads a quarter as much.
RATES = {"dram.bytes_per_cycle": [8, 64]}


def sweep(**values):
    return simgemm.sweep(**TOY | values, jobs=1)


def test_a_sweep_over_a_chip_s_numbers_tunes_each_point():
    for point in sweep(set=RATES):
        best = simgemm.tune(**TOY, set=point["case"]["set"], top=1, jobs=1)[0]
        assert (point["tuned"], point["time_us"]) == (True, pytest.approx(best.time_us, rel=1e-4))
    assert [point["tiling"] for point in sweep(set=RATES, tune=False)] == ["32x32x32"] * 2


@pytest.mark.parametrize(
    "values",
    [
        {"set": RATES, "stages": 2},
        {"set": RATES, "split_k": 1},
        {"set": {"dram.latency_cycles": range(31)}},
        {"set": {"cores": 2}, "k": [32, 64]},
        {"arch": ["toy", "ascend-910b1"]},
    ],
)
def test_other_sweeps_are_not_tuned_unasked(values):
    assert not any(point["tuned"] for point in sweep(**values))


def test_tuning_holds_what_is_given():
    points = list(sweep(tile_m=[32, 64], set={"dram.bytes_per_cycle": 8}, tune=True))
    assert [(each["case"]["tile_m"], each["case"]["tile_n"]) for each in points] == [(32, 128), (64, 128)]


def test_a_tuned_sweep_does_not_continue_an_untuned_one(tmp_path):
    plain, tuned = (list(sweep(set=RATES, tune=tune, output=tmp_path / "a.csv")) for tune in (False, True))
    assert tuned[0]["time_us"] < plain[0]["time_us"]
    assert list(simgemm.sweep(read=tmp_path / "a.csv")) == tuned


def test_the_report_and_the_plot_mark_where_the_tiling_changed():
    # Sums of 16 x 16 fit 1,024 bytes, and those of 32 x 32 fit 4,096.
    points = sweep(m=32, n=32, set={"acc.capacity_bytes": [1024, 1500, 4096], "dram.bytes_per_cycle": 4})
    assert [point["tiling_changed"] for point in points] == [False, False, True]
    assert ["*" in line for line in str(points).splitlines()[1:4]] == [False, False, True]
    (rings,) = points.plot().axes[0].collections
    assert rings.get_offsets().tolist() == [[4096, list(points)[2]["time_us"]]]


def test_a_stored_sweep_of_version_1_names_its_tilings():
    points = list(simgemm.sweep(read=Path(__file__).parent / "data/sweep-version-1.csv"))
    ran = [point for point in points if point["time_us"]]
    assert ran
    for point in ran:
        assert point["tiling"].startswith("{tile_m}x{tile_n}x{tile_k}".format(**point["case"]))
        assert (point["tuned"], point["buffer_bytes"]) == (False, None)


def test_a_comparison_over_a_chip_s_numbers_tunes_each_case():
    ones = {"a": np.ones((128, 64), np.float16), "b": np.ones((64, 128), np.float16)}
    vs = [{"set": {"dram.bytes_per_cycle": 8}}]
    tuned, plain = (simgemm.compare(arch="toy", **ones, vs=vs, tune=tune) for tune in (None, False))
    assert (tuned.tuned, plain.tuned) == (True, False)
    assert tuned.results[1].time_us < plain.results[1].time_us / 2
    assert (tuned.results[1].output == 64).all()
    assert "32x32x32 *" in str(simgemm.compare(**TOY, vs=[{"stages": 1}]))


def test_the_front_keeps_what_nothing_beats_in_both():
    pairs = [(3, 5), (1, 9), (2, 9), (3, 4), (5, 4), (9, 1), (0, None), (3, 4)]
    points = [{"point": {"at": at}, "energy_uj": cost, "time_us": us} for at, (cost, us) in enumerate(pairs)]
    assert [point["point"]["at"] for point in front_of(points, "energy_uj")] == [1, 3, 5]


def test_the_front_of_time_against_buffer(cli, tmp_path):
    flags = ["--arch", "toy", "--m", "32", "--n", "32", "--k", "512", "--stages", "1:6", "--jobs", "1"]
    front = json.loads(cli("sweep", *flags, "--front", "buffer", "--json", "--plot", tmp_path / "a.png").out)
    # A stage holds 4,096 bytes, and so do the sums. Three stages hide the latency.
    assert [point["buffer_bytes"] for point in front] == [8192, 12288, 16384]
    assert "[power] table" in cli("sweep", *flags, "--front", "energy").err
    assert "Unknown cost" in cli("sweep", *flags, "--front", "area").err
