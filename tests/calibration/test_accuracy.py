"""Fails if the model gets worse on a fixed sample. After a deliberate change, run benchmarks/accuracy.py."""

import json
import runpy
from pathlib import Path

import pytest

from simgemm.calibration.measurements import shipped_files

SCRIPT = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "accuracy.py"))
TOLERANCE_POINTS = 0.5


def baseline():
    return json.loads(SCRIPT["BASELINE"].read_text())


def test_every_shipped_file_has_a_baseline():
    assert [path.name for path in shipped_files()] == list(baseline())


@pytest.mark.parametrize("path", shipped_files(), ids=lambda path: path.stem)
def test_the_errors_are_no_worse_than_the_baseline(path):
    now, before = SCRIPT["sample_figures"](path), baseline()[path.name]
    assert now.keys() == before.keys()
    assert {name: error for name, error in now.items() if error > before[name] + TOLERANCE_POINTS} == {}
