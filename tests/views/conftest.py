"""The small run that most tests here read. By hand, on toy, in cycles of one nanosecond:

A load of 32 x 32 f16 takes 2048 / 64 = 32 and arrives 100 later. An mma takes 32^3 / 256 = 128.

    load    A0 0-32  B0 32-64  A1 64-96  B1 96-128  (slot 0 is free at 292)  A2 292-324  B2 324-356
    matrix  (B0 arrives at 164)  164-292  292-420  (B2 arrives at 456)  456-584
    store   584-616, done at 716
"""

import shutil
import subprocess
import sys

import pytest

import simgemm


@pytest.fixture(scope="session")
def small():
    return simgemm.simulate(arch="toy", m=32, n=32, k=96)


@pytest.fixture(scope="session")
def busy():
    """Four cores of 800 ops each: too many to draw one by one."""
    return simgemm.simulate(arch="toy", m=128, n=128, k=2112, set={"cores": 4})


@pytest.fixture(scope="session")
def shared_pipe():
    """Two cores of one tile each, which take turns at one matrix pipe."""
    return simgemm.simulate(arch="toy", m=32, n=64, k=64, set={"cores": 2, "matrix.shared_by_cores": 2})


@pytest.fixture
def odd_arch(tmp_path):
    """A chip whose names mean something in HTML, JavaScript and matplotlib."""
    path = tmp_path / "<i>chip.toml"
    path.write_text(
        "cores = 1\nclock_mhz = 1000\n"
        'buffers."<b>sram</b>".capacity_bytes = 99999\n'
        'pipes."</script><b>$\\\\x$" = { role = "load", bytes_per_cycle = 64 }\n'
        'pipes.matrix = { role = "matrix", macs_per_cycle.f16 = 256 }\n'
        'memory."<!--<b>dram".bytes_per_cycle = 64\n'
    )
    return path


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if program is None:
        pytest.skip("there is no Chromium on PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program)


@pytest.fixture(scope="session")
def server():
    """The address of `simgemm serve`, which must have nothing to complain of and end when it is told to."""
    command = [sys.executable, "-m", "simgemm", "serve", "--port", "0", "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().split()[-1]
        finally:
            process.terminate()
        assert "Traceback" not in process.communicate(timeout=60)[1]
