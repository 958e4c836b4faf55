"""Do outputs behave in a shell's pipes and redirections?"""

import csv
import os
import subprocess
import sys

import pytest

SIMGEMM = [sys.executable, "-m", "simgemm"]

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's devices")


@pytest.mark.parametrize(
    "line",
    [
        "predict cases.csv --arch toy -o /dev/stdout",
        "predict cases.csv --arch toy -o log.txt",
        "sweep case.toml --m 64,128 -o /dev/fd/1",
    ],
)
def test_an_output_on_standard_output_is_added_to_the_log(folder, line):
    (folder / "log.txt").write_text("earlier\n")
    with open("log.txt", "a") as log:
        subprocess.run([*SIMGEMM, *line.split()], stdout=log, check=True)
    earlier, *table = (folder / "log.txt").read_text().splitlines()
    assert (earlier, [row["m"] for row in csv.DictReader(table)]) == ("earlier", ["64", "128"])


@pytest.mark.parametrize(("flags", "status"), [([], 0), (["--stages", "0"], 2)])
def test_a_reader_that_leaves_changes_neither_the_files_nor_the_status(folder, flags, status):
    reading, writing = os.pipe()
    os.close(reading)
    line = [*SIMGEMM, "run", "case.toml", "--timeline", "--html", "page.html", *flags]
    done = subprocess.run(line, stdout=writing, stderr=writing, check=False)
    os.close(writing)
    assert (done.returncode, (folder / "page.html").exists()) == (status, status == 0)
