"""Compiled code is kept between runs, wherever there is room, and runs even where there is none."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import simgemm

SCRIPT = """
import numpy as np
from simgemm.numerics.compiled.chains import fma_chain
acc = np.ones((1, 1))
fma_chain(acc, np.full((1, 1), 2.0), np.full((1, 1), 3.0))
print(acc[0, 0], sum(fma_chain.stats.cache_hits.values()))
"""


@pytest.mark.full
@pytest.mark.parametrize("has_user_cache", [True, False])
def test_an_install_folder_that_cannot_be_written(tmp_path, has_user_cache):
    package = tmp_path / "simgemm"
    shutil.copytree(Path(simgemm.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    # A file in a folder's place stops the superuser too, which permissions would not.
    (package / "numerics" / "compiled" / "__pycache__").touch()
    home = tmp_path / "home"
    home.mkdir() if has_user_cache else home.touch()
    env = os.environ | {"HOME": str(home), "XDG_CACHE_HOME": str(home / ".cache"), "NUMBA_CACHE_DIR": ""}
    command = [sys.executable, "-c", SCRIPT]
    runs = [subprocess.check_output(command, cwd=tmp_path, env=env, text=True).split() for _ in range(2)]
    assert runs == [["7.0", "0"], ["7.0", "1" if has_user_cache else "0"]]
