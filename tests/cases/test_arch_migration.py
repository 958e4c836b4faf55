"""Archs, scenarios and sweeps of format version 1 that name the knobs for drifting blocks."""

import pytest

import simgemm
from simgemm.arch import load_arch

OLD_ARCH = """
format_version = 1
extends = "toy"
cores = 4

[memory.l2]
bytes_per_cycle = 48
capacity_bytes = 50_000
merge_cores = 2
drift_bytes = 1e6
drifted_merge_cores = 8
Drift-Spread = { value = 0.05, mark = "fitted", source = "FIT", fit = [0.01, 0.3] }

[accuracy.simple]
mean_error_percent = 3.0
rows = 9
fitted = false
"""
CASE = {"m": 128, "n": 128, "k": 128}


def test_an_arch_keeps_all_that_has_a_meaning_and_says_what_has_none(tmp_path, cli):
    (path := tmp_path / "old.toml").write_text(OLD_ARCH)
    with pytest.warns(UserWarning, match=r"memory.l2.drifted_merge_cores, memory.l2.Drift-Spread .* refit"):
        arch = load_arch(path)
    level = arch.memory["l2"]
    assert (arch.cores, level.capacity_bytes, level.merge_cores, level.drift_bytes) == (4, 50_000, 2, 1e6)
    status, out, err = cli("run", "--arch", path, "--m=64", "--n=64", "--k=64")
    assert status == 0 and "a refit is due" in " ".join(out.split())
    assert err.startswith("simgemm: warning: Left out") and path.read_text() == OLD_ARCH


def test_todays_format_has_no_such_keys(tmp_path):
    (path := tmp_path / "new.toml").write_text(OLD_ARCH.replace("format_version = 1", "format_version = 2"))
    with pytest.raises(simgemm.SimgemmError, match="Unknown key 'drifted_merge_cores'"):
        load_arch(path)


def test_a_scenario_keeps_its_other_changes(tmp_path):
    path = tmp_path / "case.toml"
    path.write_text('arch = "h100-sxm"\n[set]\ncores = 8\n"l2.drift_while_running" = 0.5\n')
    with pytest.warns(UserWarning, match="l2.drift_while_running"):
        result = simgemm.simulate(path, **CASE)
    assert result.case["set"] == {"cores": 8}


def test_a_sweep_over_one_runs_again_and_its_results_can_be_read(tmp_path, cli):
    flags = [
        "--arch=h100-sxm",
        "--m=128",
        "--n=128",
        "--k=128",
        "--set",
        "l2.drift_spread=0.01,0.1",
        "--jobs=1",
    ]
    status, _, err = cli("sweep", *flags, "-o", tmp_path / "out.csv")
    assert status == 0 and "Left out l2.drift_spread" in err
    first, second = simgemm.sweep(read=tmp_path / "out.csv")
    assert first["time_us"] == second["time_us"] and first["point"] != second["point"]
