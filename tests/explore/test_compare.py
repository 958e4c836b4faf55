import csv
import json

import numpy as np
import pytest

import simgemm
from simgemm.explore.advice import advice_text, advise

FOUR_STEPS = {"arch": "toy", "m": 32, "n": 32, "k": 128, "tile": "32x32x32"}
FLAGS = [f"--{name}={value}" for name, value in FOUR_STEPS.items()]


def test_only_what_differs_is_shown():
    # By hand: 1300 cycles with one stage and 808 with four, the difference being three exposed loads.
    comparison = simgemm.compare(**FOUR_STEPS, vs=[{"stages": 1}, {"stages": 4}])
    assert comparison.differing == ["stages"]
    assert [result.time_us for result in comparison.results] == pytest.approx([1.3, 0.808])
    lines = [line.split() for line in str(comparison).split("\n\n")[-2].splitlines()]
    assert lines == [["causes,", "us"], ["waiting", "for", "a", "free", "slot", "0.492", "0"]]
    assert "+37.8%" in str(comparison)


def test_the_command_takes_lists_chip_numbers_and_scenarios(cli, tmp_path):
    path, picture = tmp_path / "out.csv", tmp_path / "out.svg"
    arguments = ["--vs", "stages=1,4", "--vs", "stages=4,set.launch_us=1", "-o", path, "--plot", picture]
    data = json.loads(cli("compare", *FLAGS, *arguments, "--json").out)
    assert data["differing"] == ["stages", "set.launch_us"]
    assert [case["time_us"] for case in data["cases"]] == pytest.approx([1.3, 0.808, 1.808])
    with path.open() as file:
        assert [float(row["cause_launch_us"]) for row in csv.DictReader(file)] == [0, 0, 1]
    assert "<svg" in picture.read_text()
    data = json.loads(cli("compare", "catlass-basic", "--vs", "k=512", "--json").out)
    assert [(case["label"], case["case"]["k"]) for case in data["cases"]] == [("base", 1024), ("k=512", 512)]
    for stages in (1, 4):
        (tmp_path / f"{stages}.toml").write_text(f"stages = {stages}\n")
    comparison = simgemm.compare(**FOUR_STEPS, vs=[tmp_path / "1.toml", tmp_path / "4.toml"])
    assert [result.time_us for result in comparison.results] == pytest.approx([1.3, 0.808])


def test_split_k_changes_bits_that_stages_do_not():
    # In order, each 1 is lost against 2^24. Split in two, the second half's two ones add up first.
    a = np.array([[2.0**24, 0, 1, 1]], np.float32)
    variants = [{}, {"stages": 1}, {"split_k": 2}]
    bits = simgemm.compare(arch="toy", tile_k=2, a=a, b=np.ones((4, 1), np.float32), vs=variants).bits
    assert [(each.differing_bits, each.largest_ulps) for each in bits] == [(0, 0), (0, 0), (1, 1)]


def test_outputs_of_other_inputs_are_not_compared(cli):
    status, out, _ = cli("compare", *FLAGS, "--vs", "k=64", "--verify")
    assert (status, "not comparable" in out, "error against float64" in out) == (0, True, True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "0 cases"),
        (["--vs", "stagse=1"], "Did you mean 'stages'"),
        (["--vs", "stages=1", "--vs", "stages=0"], "In the case stages=0"),
        (["--vs", "stages=1,stages=2"], "twice"),
        (["--vs", "k=1:1000"], "the limit is 64"),
        (["--vs", "stages=1", "--plot", "out.bmp"], ".png"),
    ],
)
def test_mistakes(cli, arguments, message):
    status, out, err = cli("compare", *FLAGS, *arguments)
    assert (status, out) == (2, "")
    assert message in err


def test_advice_is_simulated_again_and_says_what_binds_instead():
    suggestions = advise(simgemm.simulate(**FOUR_STEPS, stages=1))
    by_name = {each.what: each for each in suggestions}
    assert suggestions[0].changes == {"stages": 2}
    assert suggestions[0].time_us == simgemm.estimate(**FOUR_STEPS, stages=2).time_us
    assert by_name["twice the dram bandwidth"].note == "No help: bound by too few slots."
    assert "one more stage: stages=2" in advice_text(suggestions)


def test_advice_pads_a_ragged_row_and_reports_a_stage_that_does_not_fit():
    result = simgemm.estimate(arch="ascend-910b1", m=1024, n=1001, k=1024, tile="128x256x256")
    by_name = {each.what: each for each in advise(result)}
    assert by_name["pad n"].changes == {"n": 1024}
    assert by_name["pad n"].gain_percent > 0
    assert "does not fit l1" in by_name["one more stage"].note
