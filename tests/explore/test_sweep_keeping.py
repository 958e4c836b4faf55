"""Does a sweep keep what its file holds, read all of it back, and give a race no time?"""

import re
from pathlib import Path

import pytest

import simgemm
from simgemm.support.tables import MAX_TABLE_BYTES

FOUR_STEPS = {"arch": "toy", "m": 32, "n": 32, "k": 128, "tile": "32x32x32"}


@pytest.fixture
def path(tmp_path):
    """A finished sweep of three points."""
    simgemm.sweep(**FOUR_STEPS, stages="1:3", output=tmp_path / "out.csv")
    return tmp_path / "out.csv"


def with_notes(lines):
    return [f"{line},{note}" for line, note in zip(lines, ["notes", "slow", "", "best"], strict=False)]


@pytest.mark.parametrize("name", ["out.csv", "out.csv.partial"])
@pytest.mark.parametrize("cut_bytes", [0, 9])
def test_another_sweep_does_not_discard_an_unfinished_one(path, name, cut_bytes):
    lines = path.read_bytes().splitlines(keepends=True)
    unfinished = b"".join(lines[:3]) + lines[3][:cut_bytes]
    path.with_name(name).write_bytes(unfinished)
    with pytest.raises(simgemm.SimgemmError, match="2 of the 3 points"):
        simgemm.sweep(**FOUR_STEPS, stages="1:4", output=path)
    assert path.with_name(name).read_bytes() == unfinished
    assert len(simgemm.sweep(**FOUR_STEPS, stages="1:4", output=path, force=True)) == 4


@pytest.mark.parametrize(
    "saved",
    [
        lambda lines: "\n".join([*lines, ""]),
        lambda lines: "\n".join(lines),
        lambda lines: "\ufeff" + "\r\n".join([*lines, ""]),
        lambda lines: "\n".join([lines[0], *reversed(lines[1:]), ""]),
        lambda lines: "\n".join([*lines, ""]).replace(",", ";").replace(".", ","),
    ],
)
def test_a_finished_sweep_keeps_its_notes_however_it_was_saved(path, saved):
    points = list(simgemm.sweep(read=path))
    path.write_bytes(annotated := saved(with_notes(path.read_text().splitlines())).encode())
    assert list(simgemm.sweep(**FOUR_STEPS, stages="1:3", output=path)) == points
    with pytest.raises(simgemm.SimgemmError, match="--force"):
        simgemm.sweep(**FOUR_STEPS, stages="1:3", output=path, fresh=True)
    assert path.read_bytes() == annotated


def test_an_unfinished_sweep_goes_on_below_its_notes(path):
    lines = with_notes(path.read_text().splitlines())
    path.write_text("\n".join([*lines[:2], ""]))
    simgemm.sweep(**FOUR_STEPS, stages="1:3", output=path)
    assert path.read_text().splitlines() == [*lines[:3], lines[3].removesuffix("best")]


@pytest.mark.parametrize("ending", ["\n", ""])
def test_a_file_past_the_limit_of_other_tables_is_read(path, ending):
    header, row = path.read_text().splitlines()[:2]
    start, _, _, *constants = row.rsplit(",", 5)
    count, note = 1000, "x" * (MAX_TABLE_BYTES // 1000)
    rows = (",".join([start, str(at + 1), str(count), *constants, note]) for at in range(count))
    path.write_text("\n".join([f"{header},notes", *rows]) + ending)
    assert path.stat().st_size > MAX_TABLE_BYTES
    assert [point["time_us"] for point in simgemm.sweep(read=path)] == pytest.approx([1.3] * count)


def test_a_point_with_a_race_gets_no_time(tmp_path):
    manual = (Path(__file__).parents[2] / "docs" / "own-kernel.md").read_text(encoding="utf-8")
    source = re.search(r"# file: my_kernel.py\n(.*?)```", manual, re.DOTALL)[1]
    (tmp_path / "racy.py").write_text(source.replace("wait=a.free, ", ""))
    # With four slots for the four steps, no load overwrites a slot.
    racy, safe = simgemm.sweep(**FOUR_STEPS, kernel=tmp_path / "racy.py", stages=[2, 4])
    assert (racy["time_us"], racy["problem"][:21]) == (None, "Race on slot 0 of 'A'")
    assert (safe["time_us"], safe["problem"]) == (pytest.approx(0.808), None)
