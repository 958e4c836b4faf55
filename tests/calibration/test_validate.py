import csv
import json

import pytest

import simgemm


def core_us():
    return simgemm.estimate(arch="chip.toml", m=32, n=32, k=32, set={"launch_us": 0}).time_us


def test_figures_match_a_hand_calculation(folder):
    """The launch is made to dwarf the rest, so the predictions are 1e6 us times 1 to 4."""
    measured = [1.25e6, 1e6, 4e6, 5e6]
    lines = [f"32,{at + 1},{(at + 1) * 1e6},{time_us}" for at, time_us in enumerate(measured)]
    (folder / "a.csv").write_text("\n".join(["m,stages,set.launch_us,time_us", *lines]) + "\n")
    (group,) = simgemm.validate("a.csv", arch="chip.toml", n=32, k=32).groups
    # The errors are -20%, +100%, -25% and -20%.
    assert group.mean_error_percent == pytest.approx(41.25, abs=0.01)
    assert group.bias_percent == pytest.approx(8.75, abs=0.01)
    assert group.p95_error_percent == pytest.approx(25 + 0.85 * 75, abs=0.01)
    assert group.rank_correlation == pytest.approx(1 - 6 * 2 / (4 * 15))
    assert group.pick_loss_percent is None  # The rows' chips differ, so they are not tilings of one problem.
    assert not group.fitted


def test_picking_by_the_model_is_charged_with_the_measured_times(folder):
    # With one stage, a deeper K tile means fewer waits for the memory: the model ranks 256, 128, 64, 32.
    times = {256: [6, 66, 6], 128: [7], 64: [5], 32: [4]}
    lines = [f"{tile_k},{time_us}" for tile_k in times for time_us in times[tile_k]]
    (folder / "a.csv").write_text("\n".join(["tile_k,time_us", *lines]) + "\n")
    (group,) = simgemm.validate("a.csv", arch="chip.toml", m=32, n=32, k=256, stages=1).groups
    assert (group.pick_loss_percent, group.top3_loss_percent) == (50, 25)
    assert group.tiling_rank_correlation == pytest.approx(-0.8)


def test_the_roofline_is_the_longer_of_arithmetic_and_traffic(folder):
    (folder / "a.csv").write_text("m,n,k,time_us\n64,64,64,9\n1,32,512,9\n")
    rows = simgemm.validate("a.csv", arch="chip.toml").rows
    expected = [64**3 / 256 / 1000, (512 + 32 * 512 + 32) * 2 / 64 / 1000]
    assert [row["roofline_us"] for row in rows] == pytest.approx(expected, abs=1e-4)


def test_in_core_times_leave_out_the_launch(folder):
    """With memory to spare, one core takes one of three tiles and the other takes two."""
    (folder / "a.csv").write_text("time_kind,time_us\ntask,1\nmax_core,1\nmean_core,1\n")
    chip = {"arch": "chip.toml", "n": 32, "k": 32}
    spare = {"dram.bytes_per_cycle": 1e6}
    one, two = (simgemm.estimate(**chip, m=m, set=spare).time_us - 1 for m in (32, 64))
    rows = simgemm.validate("a.csv", **chip, m=96, set=spare | {"cores": 2}).rows
    assert [row["predicted_us"] for row in rows] == pytest.approx([1 + two, two, (one + two) / 2], abs=2e-3)


def test_pipe_shares_are_compared_even_without_a_time(folder):
    (folder / "a.csv").write_text("time_us,busy.matrix,busy.vector\n,1,0.25\n,85,0\n")
    validation = simgemm.validate("a.csv", arch="chip.toml", m=32, n=32, k=32)
    matrix_share = 0.128 / core_us()
    assert validation.groups[0].busy_error_points == pytest.approx(100 * (1 - matrix_share + 0.25) / 2)
    assert "line 3) must be a fraction" in validation.problems[0]


def test_the_command_keeps_groups_apart_reports_bad_rows_and_writes_its_files(cli, folder):
    (folder / "a.csv").write_text(
        "Lab 3\nArch;M;N;K;Tiling known;Grade;Time us\n"
        "chip.toml;32;32;32;;A;1,5\nchip.toml;64;32;32;no;A;9,5\n"
        "chip.toml;32;64;32;;B;2\nchip.toml;32;0;32;;A;2\nabsent;32;32;32;;A;2\nchip.toml;32;32;32;;A;\n"
    )
    outcome = cli("validate", "a.csv", "--by", "grade", "--json", "-o", "rows.csv", "--plot", "plot.svg")
    report = json.loads(outcome.out)
    found = [(group["tiling_known"], group["by"]["grade"], group["rows"]) for group in report["groups"]]
    assert found == [(True, "A", 1), (True, "B", 1), (False, "A", 1)]
    assert outcome.status == 1 and "line 5" not in outcome.err
    assert "line 6" in outcome.err and "line 7" in outcome.err and "left out 1" in report["notes"][0]
    assert "tiling unknown, not fitted" in (folder / "plot.svg").read_text()
    with open("rows.csv", newline="") as file:
        assert [row["time_us"] for row in csv.DictReader(file)] == ["1.5", "9.5", "2.0"]
    assert simgemm.validate("rows.csv").groups[0].rows == 2
    assert "not fitted, tiling unknown" in cli("validate", "a.csv").out


def test_default_tiling_ignores_the_rows_own(folder):
    (folder / "a.csv").write_text("arch,m,n,k,tile_k,time_us\nchip.toml,32,32,32,4,1\n")
    (row,) = simgemm.validate("a.csv", default_tiling=True).rows
    assert (row["tile_k"], row["tiling_known"]) == (32, False)


def test_a_shipped_arch_knows_which_shipped_rows_it_may_have_seen():
    validation = simgemm.validate(arch="h100-sxm", kernel="triton-tma", sample=16)
    assert {row.fitted for row in validation.scored} == {True, False}
    assert all(
        row.fitted != row.measured.held_out for row in validation.scored if row.measured.held_out is not None
    )


def test_best_tiling_tunes_only_rows_whose_tiling_is_unknown(folder):
    (folder / "a.csv").write_text("tiling_known,time_us\ntrue,1\nfalse,1\n")
    case = {"arch": "chip.toml", "m": 32, "n": 32, "k": 256, "tile": "32x32x16"}
    case["set"] = {"dram.latency_cycles": 900, "load.transfers_in_flight": 8}
    known, unknown = simgemm.validate("a.csv", best_tiling=True, **case).rows
    # One stage for each transfer that can be in flight hides the most latency.
    assert (known["stages"], unknown["stages"]) == (2, 8)
