"""Does every writer keep one rule: its own kind gives way, and anything else only to --force?"""

import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import simgemm
from simgemm.support import writing

MEASURED = Path(__file__).parents[1] / "calibration" / "samples" / "measured-v1.csv"
PROFILE = "profile --m=128 --n=128 --k=64 --A=f16:row --B=f16:row --cta_m=128 --cta_n=128"
FIT = "calibrate times.csv --arch toy --free launch_us=0:5 --hold-out 0 --jobs 1"
TABLES = {
    "predict cases.csv --arch toy -o out.csv": "out.csv",
    "sweep case.toml --stages 1:2 -o out.csv": "out.csv",
    "compare case.toml --vs stages=1,2 --verify -o out.csv": "out.csv",
    "tune case.toml --tile 32x32x32 -o out.csv": "out.csv",
    "workload cases.csv --arch toy -o out.csv": "out.csv",
    "validate times.csv --arch toy -o out.csv": "out.csv",
    f"{PROFILE} --output=out": "out.gemm.csv",
}
WRITERS = TABLES | {
    "run case.toml --output out.npy": "out.npy",
    "run case.toml --html out.html": "out.html",
    "run case.toml --trace out.json": "out.json",
    "run case.toml --plot out.svg": "out.svg",
    "compare case.toml --vs stages=1,2 --plot out.pdf": "out.pdf",
    "sweep case.toml --stages 1:2 --plot out.png": "out.png",
    "validate times.csv --arch toy --plot out.svg": "out.svg",
    f"{PROFILE} --junit-output=out": "out.gemm.junit.xml",
    f"{FIT} -o out.toml": "out.toml",
}
# Says that it has started, and takes 1 us once it is let go.
GATED = """
import os, time
open("started", "w").close()
while not os.path.exists("go"):
    time.sleep(0.01)
print("1 us")
"""
MEASURE = [
    *("measure", "cases.csv", "-o", "out.csv", "--runner", "command", "--repeats", "1"),
    *("--command", f"{shlex.quote(sys.executable)} -S gated.py"),
]


def assert_refused(cli, arguments, path, reason=""):
    before = path.read_bytes(), set(path.parent.iterdir())
    status, _, err = cli(*arguments)
    assert (status, "--force" in err, reason in err) == (2, True, True), err
    assert (path.read_bytes(), set(path.parent.iterdir())) == before


def add_notes(path):
    header, *rows = path.read_text().splitlines()
    path.write_text("".join(f"{line}\n" for line in (f"{header},notes", *(f"{row},mine" for row in rows))))


@pytest.mark.parametrize("line", WRITERS)
def test_measurements_give_way_only_to_force_and_an_output_may_be_redone(cli, folder, line):
    path = Path(shutil.copy(MEASURED, folder / WRITERS[line]))
    assert_refused(cli, line.split(), path)
    assert cli(*line.split(), "--force").status == 0
    assert path.read_bytes() != MEASURED.read_bytes()
    assert cli(*line.split()).status == 0


@pytest.mark.parametrize("line", TABLES)
def test_a_column_that_the_user_added_to_a_report_is_not_lost(cli, folder, line):
    cli(*line.split())
    add_notes(path := folder / TABLES[line])
    assert_refused(cli, line.replace("1:2", "1:3").split(), path, "'notes' would be lost")


def test_any_report_may_follow_any_other(cli, folder):
    lines = [line for line, name in TABLES.items() if name == "out.csv" and "validate" not in line]
    assert [cli(*line.split()).err for line in (*lines, *reversed(lines))] == [""] * 2 * len(lines)


def test_a_report_may_hold_the_only_copy_of_measured_times(cli, folder):
    predict = ["predict", "times.csv", "--arch", "toy", "-o", "out.csv"]
    assert (cli(*predict).status, cli(*predict).status) == (0, 0)
    (folder / "times.csv").write_text("m,n,k,time_us\n64,64,64,3\n")
    assert_refused(cli, predict, folder / "out.csv", "measured times")
    assert_refused(cli, ["compare", "case.toml", "--vs", "stages=1,2", "-o", "out.csv"], folder / "out.csv")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("photo.png", b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"),
        ("paper.pdf", b"%PDF-1.5\n"),
        ("logo.svg", b'<?xml version="1.0"?>\n<svg/>'),
    ],
)
def test_a_picture_that_is_no_plot_is_kept(cli, folder, name, content):
    (folder / name).write_bytes(content)
    assert_refused(cli, ["run", "case.toml", "--plot", name], folder / name, "not an earlier plot")


def test_a_fit_replaces_only_an_untouched_fit_of_the_same_arch(cli, folder):
    assert_refused(cli, [*FIT.split(), "-o", "chip.toml"], folder / "chip.toml")
    arguments, path = [*FIT.split(), "-o", "fit.toml"], folder / "fit.toml"
    cli(*arguments)
    assert_refused(cli, [word.replace("toy", "base.toml") for word in arguments], path, "another arch")
    fit = path.read_text()
    for edit in ("# From the board in room 4.\n", "cores = 2\n"):
        path.write_text(edit + fit)
        assert_refused(cli, arguments, path)


@pytest.mark.parametrize(
    "write",
    [
        lambda path, **force: simgemm.save_matrix(path, [[1.0]], **force),
        lambda path, **force: simgemm.simulate("case.toml").save_html(path, **force),
        lambda path, **force: simgemm.simulate("case.toml").save_trace(path, **force),
        lambda path, **force: simgemm.workload("cases.csv", arch="toy").to_csv(path, **force),
        lambda path, **force: simgemm.sweep("case.toml", stages=[1, 2], output=path, **force),
        lambda path, **force: simgemm.calibrate(
            "times.csv", arch="toy", free="launch_us=0:5", hold_out=0, output=path, **force
        ),
    ],
)
def test_calls_keep_the_same_rule(folder, write):
    path = folder / "mine.toml"
    path.write_text("cores = 2")
    with pytest.raises(simgemm.SimgemmError, match="force=True"):
        write(path)
    assert path.read_text() == "cores = 2"
    write(path, force=True)
    assert path.read_bytes() != b"cores = 2"


@pytest.mark.filterwarnings("ignore:The column")
def test_a_report_does_not_replace_its_input_although_that_is_a_report(folder, monkeypatch):
    (folder / "layers.csv").write_text("m,n,k,predicted_us,problem\n64,64,64,1.5,\n")
    simgemm.sweep("case.toml", stages=[1, 2], output="grid.csv")
    reports = {
        "layers.csv": simgemm.workload("layers.csv", arch="toy"),
        "grid.csv": simgemm.sweep(read="grid.csv"),
    }
    monkeypatch.chdir(folder.parent)
    for name, report in reports.items():
        with pytest.raises(simgemm.SimgemmError, match="also an input"):
            report.to_csv(folder / name)


def test_a_file_that_appears_during_the_work_is_kept(folder):
    path = folder / "page.html"
    with pytest.raises(simgemm.SimgemmError, match="--force"), writing.replacing(path, writing.PAGE) as draft:
        draft.write_text("page")
        path.write_text("mine")
    assert path.read_text() == "mine"


@pytest.mark.skipif(sys.platform == "win32", reason="needs file locks")
def test_nothing_else_writes_a_file_that_is_being_measured(cli, folder):
    (folder / "gated.py").write_text(GATED)
    with subprocess.Popen([sys.executable, "-m", "simgemm", *MEASURE]) as first:
        try:
            while first.poll() is None and not (folder / "started").exists():
                with pytest.raises(subprocess.TimeoutExpired):
                    first.wait(0.02)
            others = [cli(*MEASURE, "--force"), cli("sweep", "case.toml", "--stages", "1:2", "-o", "out.csv")]
        finally:
            (folder / "go").touch()
    assert [(status, "another simgemm" in err) for status, _, err in others] == [(2, True)] * 2
    assert (first.returncode, "kept 2" in cli(*MEASURE).out) == (0, True)


def test_notes_on_measurements_outlast_another_run(cli, folder):
    (folder / "gated.py").write_text(GATED)
    (folder / "go").touch()
    cli(*MEASURE)
    add_notes(folder / "out.csv")
    (folder / "cases.csv").write_text((folder / "cases.csv").read_text() + "256,64,64\n")
    assert "Measured 1 row" in cli(*MEASURE).out
    assert (folder / "out.csv").read_text().count("mine") == 2
    assert_refused(cli, [*MEASURE, "--restart"], folder / "out.csv", "'notes'")


def test_measurements_that_only_a_journal_holds_are_kept(cli, folder):
    (folder / "gated.py").write_text(GATED)
    (folder / "go").touch()
    journal = Path(shutil.copy(MEASURED.with_name("out-v1.csv.journal"), folder / "out.csv.journal"))
    assert_refused(cli, MEASURE, journal, "of other cases")
