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
from simgemm.values import arithmetic

RUN = "import simgemm; print(simgemm.simulate(arch='toy', m=32, n=32, k=128, engine='compiled').cycles)"
COMMANDS = [
    line
    for page in (ROOT / "Makefile", *sorted((ROOT / "docs" / "lessons").glob("*.md")))
    for line in re.findall(r"^(?:\t\$\(BIN\)/)?simgemm ((?:run|compare) .*)$", page.read_text("utf-8"), re.M)
]


def test_the_demo_runs_without_numba(tmp_path):
    assert "catlass-basic --verify" in COMMANDS[0]
    code = "import sys; sys.modules['numba'] = None; from simgemm.cli import main; main()"
    subprocess.run([sys.executable, "-c", code, *COMMANDS[0].split()[:3]], check=True, cwd=tmp_path)


@pytest.mark.parametrize("line", COMMANDS[1:])
def test_no_command_of_a_lesson_does_enough_to_start_the_compiler(line, cli, monkeypatch):
    monkeypatch.setattr(engines, "_ops_so_far", 0)
    monkeypatch.setattr(arithmetic, "_macs_so_far", 0)
    for twins in ("chains", "fused"):
        monkeypatch.setitem(sys.modules, f"simgemm.numerics.compiled.{twins}", None)
    assert cli(*shlex.split(re.sub(r"--(plot|view) \S+", "", line))).status == 0
    assert 0 < engines._ops_so_far <= engines._OPS_TO_COMPILE


@pytest.mark.parametrize("arch", ["h100-sxm", "ascend-910b1"])
def test_values_are_the_same_before_and_after_the_compiler_starts(arch, monkeypatch):
    outputs = []
    for macs in (0, 1 << 40):
        monkeypatch.setattr(arithmetic, "_macs_so_far", macs)
        outputs.append(simgemm.simulate(arch=arch, m=40, n=72, k=200, out_dtype="f32", verify=True).output)
    assert outputs[0].tobytes() == outputs[1].tobytes()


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
