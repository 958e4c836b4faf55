"""Who waits for the compiler, and how often?"""

import os
import re
import shlex
import shutil
import subprocess
import sys

import pytest
from manual import ROOT

import simgemm
from simgemm.engine import engines

RUN = "import simgemm; print(simgemm.simulate(arch='toy', m=32, n=32, k=128, engine='compiled').cycles)"
DEMO = "import simgemm, sys; simgemm.simulate('catlass-basic'); print('numba' in sys.modules)"
AT_FULL_SIZE = ("6-tile-order", "7-ragged")
"""simpy would take longer over these than the compiler does, as the lessons' first page says."""


def test_the_demo_is_timed_without_numba():
    assert subprocess.check_output([sys.executable, "-c", DEMO], text=True) == "False\n"


@pytest.mark.parametrize(
    "page",
    [page for page in sorted((ROOT / "docs" / "lessons").glob("[0-9]*.md")) if page.stem not in AT_FULL_SIZE],
    ids=lambda page: page.stem,
)
def test_no_command_of_a_lesson_runs_enough_ops_to_start_the_compiler(page, cli, monkeypatch):
    for line in re.findall(r"^simgemm (.*)$", page.read_text("utf-8"), re.MULTILINE):
        monkeypatch.setattr(engines, "_ops_so_far", 0)
        assert cli(*shlex.split(re.sub(r"--(plot|view) \S+", "", line))).status == 0
        assert 0 < engines._ops_so_far <= engines._OPS_TO_COMPILE, line


@pytest.mark.full
def test_parallel_workers_of_a_read_only_install_compile_once_and_say_so(tmp_path):
    package = tmp_path / "site" / "simgemm"
    shutil.copytree(simgemm.__path__[0], package, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copytree(ROOT / "archs", package / "data" / "archs")
    # A file in its place stops even root from making the folder.
    for folder in {path.parent for path in package.rglob("*.py")}:
        (folder / "__pycache__").touch()
    env = os.environ | {"PYTHONPATH": str(package.parent), "XDG_CACHE_HOME": str(tmp_path / "cache")}
    options = {
        "env": env,
        "cwd": tmp_path,
        "text": True,
        "stdout": subprocess.PIPE,
        "stderr": subprocess.PIPE,
    }
    workers = [subprocess.Popen([sys.executable, "-c", RUN], **options) for _ in range(3)]
    outputs = [worker.communicate() for worker in workers]
    assert [out for out, _ in outputs] == ["844.0\n"] * 3
    assert sorted(err for _, err in outputs) == [
        "",
        "",
        "Compiling the engine, which is kept for later runs...\n",
    ]
