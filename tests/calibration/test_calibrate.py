import json
import random
import tomllib
from itertools import product
from pathlib import Path

import pytest

import simgemm
from simgemm.arch import load_arch
from simgemm.support.tables import write_table

TRUTH = {
    "launch_us": 2.5,
    "pipes.matrix.overhead_cycles": 40,
    "memory.dram.bytes_per_cycle": 48,
    "memory.dram.latency_cycles": 350,
}
SHAPES = [
    (32, 32, 32),
    (32, 32, 128),
    (64, 32, 256),
    (64, 64, 64),
    (32, 64, 512),
    (32, 32, 384),
    (64, 32, 96),
]
TILINGS = [(16, 1), (64, 1), (64, 4)]


def synthetic(truth, shapes=SHAPES, arch="chip.toml", shares=()):
    rows = []
    for (m, n, k), (tile_k, stages) in product(shapes, TILINGS):
        case = {"arch": arch, "m": m, "n": n, "k": k, "tile_k": tile_k, "stages": stages}
        result = simgemm.estimate(**case, set=truth)
        rows.append(case | {"time_us": result.time_us} | {f"busy.{p}": result.pipes[p].busy for p in shares})
    return rows


def save(rows, name="measured.csv"):
    write_table(Path(name), list(dict.fromkeys(key for row in rows for key in row)), rows, force=True)


def test_known_constants_are_recovered_and_the_written_arch_predicts_new_cases(cli, folder):
    save(synthetic(TRUTH))
    (folder / "out").mkdir()
    outcome = cli("calibrate", "measured.csv", "-o", "out/mine.toml", "--json")
    report = json.loads(outcome.out)
    assert outcome.status == 0
    mine = load_arch("out/mine.toml")
    assert {key: mine.numbers()[key] for key in TRUTH} == pytest.approx(TRUTH, rel=0.02)
    assert {key for key, note in mine.provenance.items() if note.mark == "fitted"} == set(TRUTH)
    assert report["undetermined"] == ["pipes.vector.elements_per_cycle"]

    new = {"m": 96, "n": 64, "k": 200, "stages": 2}
    result = simgemm.estimate(arch="out/mine.toml", **new)
    assert result.time_us == pytest.approx(
        simgemm.estimate(arch="chip.toml", set=TRUTH, **new).time_us, rel=0.01
    )
    unseen = next(group for group in report["groups"] if not group["fitted"])
    accuracy = mine.accuracy["simple"]
    assert (accuracy.rows, accuracy.fitted) == (unseen["rows"], False)
    assert unseen["rows"] == len(TILINGS) * unseen["shapes"]

    again = simgemm.validate("measured.csv", arch="out/mine.toml").groups
    assert [(group.fitted, group.rows, group.mean_error_percent) for group in again] == [
        (group["fitted"], group["rows"], group["mean_error_percent"]) for group in report["groups"]
    ]


def test_noise_and_a_few_wild_rows_do_not_steer_the_fit():
    rows, noise = synthetic(TRUTH), random.Random(1)
    for at, row in enumerate(rows):
        row["time_us"] *= 3 if at in (4, 15) else noise.gauss(1, 0.01)
    save(rows)
    calibration = simgemm.calibrate("measured.csv", hold_out=0, fix="elements_per_cycle")
    assert all(each.likely[0] < TRUTH[key] < each.likely[1] for key, each in calibration.constants.items())
    predicted = [row["predicted_us"] for row in calibration.after.rows]
    assert predicted == pytest.approx([row["time_us"] for row in synthetic(TRUTH)], rel=0.03)
    assert "no validation" in str(calibration)


def test_held_out_rows_never_reach_the_fit_and_bounds_hold():
    seen = synthetic({"launch_us": 3}, SHAPES[:1])
    unseen = synthetic({"launch_us": 0.2}, SHAPES[1:4])
    save([row | {"held_out": False} for row in seen] + [row | {"held_out": True} for row in unseen])
    calibration = simgemm.calibrate("measured.csv", free="launch_us")
    assert calibration.constants["launch_us"].value == pytest.approx(3, rel=0.01)
    assert "made simple worse" in str(calibration)
    bounded = simgemm.calibrate("measured.csv", free="launch_us=0.5:2").constants["launch_us"]
    assert bounded.value == 2 and "at its upper bound" in bounded.remark


def test_a_fit_that_worsens_the_held_out_rows_is_written_only_by_force(cli, folder):
    seen, unseen = synthetic({"launch_us": 3}, SHAPES[:1]), synthetic({"launch_us": 0.2}, SHAPES[1:2])
    save([row | {"held_out": False} for row in seen] + [row | {"held_out": True} for row in unseen])
    command = ("calibrate", "measured.csv", "-o", "mine.toml", "--free", "launch_us")
    refused = cli(*command)
    assert refused.status == 2 and "raised the error" in refused.err and "launch_us" in refused.err
    assert not (folder / "mine.toml").exists()
    assert cli(*command, "--force").status == 0
    assert load_arch("mine.toml").launch_us == pytest.approx(3, rel=0.01)


def test_rows_of_unknown_tiling_move_only_what_the_others_leave_alone():
    truth = {"launch_us": 3, "memory.dram.latency_cycles": 350}
    known, (unknown, *_) = synthetic(truth, SHAPES[:1]), synthetic(truth, SHAPES[1:2])
    unknown |= {"time_us": unknown["time_us"] + 1, "tiling_known": False, "held_out": False}
    save([*(row | {"set.launch_us": 3} for row in known), unknown])
    found = simgemm.calibrate("measured.csv", free=list(truth), hold_out=0).constants
    assert [each.value for each in found.values()] == pytest.approx([4, 350], rel=0.02)


def test_with_no_file_the_shipped_rows_refit_only_what_is_marked_as_fitted(cli, folder, monkeypatch):
    measured = 'dram.bytes_per_cycle = { value = 48, mark = "measured", fit = [8, 128] }'
    fitted = 'launch_us = { value = 1, mark = "fitted", fit = [0, 10] }'
    (folder / "known.toml").write_text(f'extends = "chip.toml"\n{fitted}\nmemory.{measured}\n')
    rows = synthetic({"launch_us": 3}, SHAPES[:1], "known.toml")
    save([*rows, rows[0] | {"arch": "toy", "time_us": 99}])
    monkeypatch.setattr("simgemm.calibration.fitting.shipped_files", lambda: [folder / "measured.csv"])
    fit = simgemm.calibrate(base="known.toml")
    assert {key: each.value for key, each in fit.constants.items()} == pytest.approx(
        {"launch_us": 3}, rel=0.01
    )
    assert "No shipped measurements" in cli("calibrate", "--base", "apple-m4", "-o", "m4.toml").err


def test_a_fit_afresh_does_not_depend_on_the_archs_own_values(cli, folder):
    truth = {"launch_us": 3, "memory.dram.latency_cycles": 350}
    found = []
    for start_us in (0.5, 9):
        note = f'{{ value = {start_us}, mark = "fitted", fit = [0, 10] }}'
        (folder / "begun.toml").write_text(f'extends = "chip.toml"\nlaunch_us = {note}\n')
        save(synthetic(truth, SHAPES[:2], "begun.toml"))
        free = [f"--free={key}" for key in truth]
        constants = json.loads(
            cli("calibrate", "measured.csv", "-o", f"{start_us}.toml", "--afresh", "--json", *free).out
        )["constants"]
        found.append([constants[key]["value"] for key in truth])
    assert found[0] == found[1] == pytest.approx([3, 350], rel=0.02)


def test_constants_with_the_same_effect_are_named_until_pipe_shares_tell_them_apart():
    truth, free = {"launch_us": 2, "start_cycles": 1500}, ["launch_us=0.1:4", "start_cycles=100:4000"]
    save(synthetic(truth, SHAPES[:3]))
    blind = simgemm.calibrate("measured.csv", free=free, hold_out=0)
    assert blind.undetermined == list(truth)
    assert "trades off against start_cycles" in blind.constants["launch_us"].remark
    save(synthetic(truth, SHAPES[:3], shares=["matrix"]))
    seeing = simgemm.calibrate("measured.csv", free=free, hold_out=0)
    assert seeing.undetermined == []
    assert {key: each.value for key, each in seeing.constants.items()} == pytest.approx(truth, rel=0.03)


def test_a_constant_hidden_behind_another_limit_is_found_and_a_whole_one_stays_whole():
    truth = {"pipes.load.cycles_per_line": 0.06, "pipes.load.transfers_in_flight": 1}
    save(synthetic(truth, SHAPES[:3]))
    free = ["load.cycles_per_line=0:0.1", "load.transfers_in_flight=1:4"]
    found = simgemm.calibrate("measured.csv", free=free, hold_out=0).constants
    assert {key: each.value for key, each in found.items()} == pytest.approx(truth, rel=0.02)


def test_variants_share_the_constants_that_they_inherit(folder):
    (folder / "twin.toml").write_text('extends = "chip.toml"\ncores = 2\n')
    (folder / "own.toml").write_text('extends = "chip.toml"\nlaunch_us = 7\n')
    rows = synthetic({"launch_us": 3}, SHAPES[:1], "twin.toml") + synthetic({}, SHAPES[1:3], "own.toml")
    save([*rows, rows[0] | {"arch": "toy"}])
    with pytest.raises(simgemm.SimgemmError, match="unrelated chips"):
        simgemm.calibrate("measured.csv", free="launch_us")
    simgemm.calibrate("measured.csv", base="chip.toml", free="launch_us", hold_out=0, output="mine.toml")
    written = tomllib.loads((folder / "mine.toml").read_text())
    assert written["extends"] == "chip.toml"
    assert written["launch_us"]["value"] == pytest.approx(3, rel=0.01)


def test_a_change_given_as_a_flag_becomes_part_of_the_written_arch(cli):
    save(synthetic({"launch_us": 3, "cores": 2}, SHAPES[2:4]))
    assert (
        cli(
            "calibrate",
            "measured.csv",
            "-o",
            "mine.toml",
            "--set",
            "cores=2",
            "--free",
            "launch_us",
            "--hold-out",
            0,
        ).status
        == 0
    )
    mine = load_arch("mine.toml")
    assert (mine.cores, mine.launch_us) == (2, pytest.approx(3, rel=0.01))
    assert mine.accuracy["simple"].fitted


@pytest.mark.parametrize(
    ("columns", "arguments", "message"),
    [
        ({"time_us": None, "predicted_us": 3}, [], "simulated times"),
        ({"simulated": True}, [], "marked as simulated"),
        ({"held_out": True}, [], "none to fit to"),
        ({"heldouts": True}, [], "Did you mean 'held_out'"),
        ({"format_version": 2}, [], "this simgemm reads 1"),
        ({"tile_m": 4096}, [], "no measured row that can be used"),
        ({}, ["-o", "chip.toml"], "--force"),
        ({}, ["-o", "mine.txt"], "must end in .toml"),
        ({}, ["--free", "clock_mhz"], "no `fit` bounds"),
        ({}, ["--free", "clock_mhz=9:3"], "LOW:HIGH"),
        ({}, ["--free", "clock_mhz=0:3"], "greater than 0"),
        ({}, ["--fix", "*"], "No number of chip is free"),
        ({}, ["--free", "elements_per_cycle"], "No free number affects"),
        ({}, ["--hold-out", "1"], "must be a share"),
    ],
)
def test_mistakes_are_refused(cli, folder, columns, arguments, message):
    row = {"arch": "chip.toml", "m": 32, "n": 32, "k": 32, "time_us": 3} | columns
    save([{name: value for name, value in row.items() if value is not None}])
    outcome = cli("calibrate", "measured.csv", "-o", "mine.toml", *arguments)
    assert outcome.status == 2 and message in outcome.err
    assert not (folder / "mine.toml").exists()
