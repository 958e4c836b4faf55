"""Files of version 1, with made-up times. Never edit them: every release must open them."""

import shutil
from pathlib import Path

import simgemm
from simgemm.arch import load_arch
from simgemm.support.journal import Journal

SAMPLES = Path(__file__).parent / "samples"


def test_a_calibrated_arch_of_version_1_opens():
    path = SAMPLES / "calibrated-v1.toml"
    arch = load_arch(path)
    assert (arch.launch_us, arch.provenance["launch_us"].mark) == (1.7799, "fitted")
    assert "1 measured row" in simgemm.estimate(arch=path, m=32, n=32, k=32).trust.time


def test_measurements_of_version_1_open_and_are_matched_to_the_fit():
    validation = simgemm.validate(SAMPLES / "measured-v1.csv", arch=SAMPLES / "calibrated-v1.toml")
    assert [(row["tile_k"], row["time_us"], row["fitted"]) for row in validation.rows] == [
        (32, 2.32768, True),
        (64, 3.31072, True),
        (32, 7.24288, True),
        (16, 2.32768, False),
    ]
    assert validation.scored[0].measured.remarks["notes"] == "=made up" and not validation.problems


def test_a_journal_of_version_1_opens(folder):
    shutil.copy(SAMPLES / "out-v1.csv.journal", folder)
    assert Journal(folder / "out-v1.csv").saved == {"r1": {"time_us": "2.5"}}
