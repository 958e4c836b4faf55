import csv
import json
import shlex
import subprocess
import sys

import pytest

from simgemm import SimgemmError
from simgemm.calibration.case_tables import CaseTable
from simgemm.calibration.measuring import Campaign
from simgemm.calibration.runners import RUNNERS
from simgemm.calibration.runners.command_runner import CommandRunner
from simgemm.calibration.runners.runner import Runner, Timing

# Takes m microseconds. It fails at m = 13, hangs at 14, and kills its caller at 15, once.
PROGRAM = """
import json, os, sys, time
with open("calls", "a") as log:
    print(json.dumps(sys.argv[1:]), file=log)
m = int(next((word[4:] for word in sys.argv if word.startswith("--m=")), sys.argv[1]))
if m == 13:
    sys.exit("out of luck")
if m == 14:
    time.sleep(60)
if m == 15 and not os.path.exists("killed"):
    open("killed", "w").close()
    os.kill(os.getppid(), 9)
print(f"Elapsed: {m / 1000} ms")
"""
PYTHON = f"{shlex.quote(sys.executable)} -S gemm.py"
MEASURE = ("measure", "cases.csv", "-o", "out.csv", "--runner", "command", "--repeats", "1", "--command")


@pytest.fixture(autouse=True)
def program(folder):
    (folder / "gemm.py").write_text(PROGRAM)


def rows_of(name="out.csv"):
    with open(name, newline="") as file:
        return list(csv.DictReader(file))


def calls(folder):
    return [json.loads(line) for line in (folder / "calls").read_text().splitlines()]


def test_cells_reach_the_program_as_single_words_and_bad_rows_stop_no_others(cli, folder):
    (folder / "cases.csv").write_text(
        "M;N;K;Label;time_us\n64;8;8;$(touch x) y;1,5\n13;8;8;b;2\n0;8;8;c;\n14;8;8;d;\n32,0;8;8;e;\n"
    )
    assert cli(*MEASURE, PYTHON + " {m} {label} {dtype}", "--timeout", 1.5).status == 1
    rows = rows_of()
    assert [row["time_us"] for row in rows] == ["64", "", "", "", "32"]
    assert "out of luck" in rows[1]["problem"] and "line 4" in rows[2]["problem"]
    assert "stopped after" in rows[3]["problem"]
    assert all(rows[0][name] for name in ("device", "driver", "protocol", "spread_percent", "format_version"))
    assert calls(folder)[0] == ["64", "$(touch x) y", "f16"]


def test_a_row_with_a_chip_gets_its_defaults_passed_and_written_down(cli, folder):
    (folder / "cases.csv").write_text("m,n,k,BLOCK_M\n64,8,8,16\n")
    assert cli(*MEASURE, PYTHON, "--arch", "toy").status == 0
    assert {"--m=64", "--tile_m=16", "--stages=2"} <= set(calls(folder)[0])
    (row,) = rows_of()
    assert (row["arch"], row["kernel"], row["BLOCK_M"], row["stages"]) == ("toy", "simple", "16", "2")
    assert "tile_m" not in row


def test_a_default_tiling_that_the_program_was_not_told_is_not_claimed(cli, folder):
    (folder / "cases.csv").write_text("arch,m,n,k,stages\ntoy,64,8,8,\ntoy,64,8,8,3\n")
    cli(*MEASURE, PYTHON + " {m}")
    assert [(row["tiling_known"], row["tile_m"]) for row in rows_of()] == [("false", ""), ("", "32")]


def test_it_resumes_after_being_killed(cli, folder):
    (folder / "cases.csv").write_text("m,n,k\n1,8,8\n2,8,8\n2,8,8\n15,8,8\n3,8,8\n")
    assert subprocess.run([sys.executable, "-m", "simgemm", *MEASURE, PYTHON + " {m}"]).returncode == -9
    assert rows_of()[0]["time_us"] == "1"
    assert "kept 3" in cli(*MEASURE, PYTHON + " {m}").out
    assert [call[0] for call in calls(folder)] == ["1", "2", "2", "15", "15", "3"]
    assert [row["time_us"] for row in rows_of()] == ["1", "2", "2", "15", "3"]
    assert not (folder / "out.csv.journal").exists()


def test_earlier_measurements_are_kept_or_replaced_only_on_request(cli, folder):
    (folder / "cases.csv").write_text("m,n,k\n1,8,8\n")
    cli(*MEASURE, PYTHON)
    (folder / "cases.csv").write_text("m,n,k\n2,8,8\n1,8,8\n")
    assert "Measured 1 row" in cli(*MEASURE, PYTHON).out
    (folder / "cases.csv").write_text("m,n,k\n1,8,8\n")
    refused = cli(*MEASURE, PYTHON)
    assert refused.status == 2 and "would lose" in refused.err and len(rows_of()) == 2
    assert cli(*MEASURE, PYTHON, "--restart").status == 2 and len(rows_of()) == 2
    assert "Measured 1 row" in cli(*MEASURE, PYTHON, "--restart", "--force").out
    assert len(rows_of()) == 1
    assert "Measured 1 row" in cli(*MEASURE, PYTHON, "--restart").out


class Library(Runner):
    """Picks its own tiling, which it reveals only for m = 1, and is interrupted at m = 3."""

    device, driver, protocol = "card", "1.0", "once"

    def measure(self, cases):
        for index, case in enumerate(cases):
            if case.problem.m == 3:
                raise KeyboardInterrupt
            yield index, Timing(5.0, 0.0, {"tile_m": 8, "tile_n": 16, "tile_k": 32} if index == 0 else {})


def test_a_library_s_own_tiling_replaces_the_row_s(folder):
    (folder / "cases.csv").write_text(
        "m,n,k,tile,group_m,alpha\n1,8,8,64x64x64,4,2\n2,8,8,64x64x64,4,2\n3,8,8\n"
    )
    cases = CaseTable.read(folder / "cases.csv")
    with pytest.raises(KeyboardInterrupt):
        Campaign(cases, RUNNERS["torch"], Library(), folder / "out.csv", False).run()
    found = [(row["tile"], row["group_m"], row["tiling_known"], row["time_us"]) for row in rows_of()]
    assert found == [("8x16x32", "", "true", "5"), ("", "", "false", "5"), ("", "", "", "")]

    before = (folder / "out.csv").read_text()
    with pytest.raises(KeyboardInterrupt):
        Campaign(cases, RUNNERS["torch"], Library(), folder / "out.csv", True).run()
    assert (folder / "out.csv").read_text() == before


@pytest.mark.parametrize(
    ("output", "options", "expected"),
    [
        ("setup 3 ms\ntime_us=12.5, ok", {}, 12.5),
        ('{"time_ms": 2e-1}', {}, 200),
        ("Runtime: 0.25  ms\n4 stages", {"time_pattern": r"Runtime: (\S+)", "time_unit": "ms"}, 250),
        ("m=64 took 1500ns.", {}, 1.5),
        ("0.002", {"time_unit": "s"}, 2000),
        ("warm-up 9 us, run 3 us", {}, "several times"),
        ("1,234.5 us", {}, "not a plain, positive time"),
        ("time_us=-4", {}, "not a plain, positive time"),
        ("64 x 64 done", {}, "printed no time"),
    ],
)
def test_the_time_is_read_from_the_output_or_refused(output, options, expected):
    read = CommandRunner(PYTHON, **options)._time_us
    if isinstance(expected, str):
        with pytest.raises(SimgemmError, match=expected):
            read(output)
    else:
        assert read(output) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["./absent"], 2, "no such program"),
        ([PYTHON, "--time-pattern", "us"], 2, "needs a group"),
        ([PYTHON, "-o", "cases.csv"], 2, "also an input"),
        ([PYTHON, "-o", "gemm.py"], 2, "did not write it"),
        ([PYTHON, "-o", "notes.txt"], 2, "did not write it"),
        ([PYTHON, "--stagez", "2"], 2, "Did you mean 'stages'"),
        (["./{label}"], 1, "would let the table choose a program"),
    ],
)
def test_mistakes_are_refused_before_anything_runs(cli, folder, arguments, status, message):
    (folder / "cases.csv").write_text("m,n,k,label\n1,8,8,gemm.py\n")
    (folder / "notes.txt").write_text("mine")
    outcome = cli(*MEASURE, *arguments)
    assert outcome.status == status and message in outcome.err
    assert not (folder / "calls").exists()
