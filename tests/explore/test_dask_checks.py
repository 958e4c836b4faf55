"""Is a Dask cluster that cannot run a sweep refused at once, by name?"""

import subprocess
import sys
import time
from contextlib import ExitStack

import pytest

distributed = pytest.importorskip("distributed")
pytestmark = pytest.mark.full

SWEEP = ["sweep", "--arch=toy", "--m=32", "--n=32", "--k=128", "--stages=1:2"]
WITHOUT_SIMGEMM = "sys.modules['simgemm'] = None"
OTHER_VERSION = "import simgemm; simgemm.__version__ = '0.0.1'"
_LOCAL = {
    "scheduler": ["--port=0", "--no-dashboard"],
    "worker": ["--no-nanny", "--nthreads=1", "--no-dashboard"],
}


@pytest.fixture
def start(tmp_path):
    """Starts a scheduler or a worker on this machine, in a folder of its own, after a line of Python."""
    folder = tmp_path / "there"
    folder.mkdir()

    def start(role, first="pass", late=False):
        code = f"import sys; {first}; from distributed.cli.dask_{role} import main; main()"
        flags = ["--host=127.0.0.1", "--dashboard-address=127.0.0.1:0", "--scheduler-file=at.json"]
        process = subprocess.Popen([sys.executable, "-c", code, *flags, *_LOCAL[role]], cwd=folder)
        stack.enter_context(process)
        stack.callback(process.kill)
        while not (folder / "at.json").exists():
            assert process.poll() is None
            time.sleep(0.05)
        with distributed.Client(scheduler_file=folder / "at.json") as client:
            if role == "worker" and not late:
                client.wait_for_workers(1, timeout=60)
            return client.scheduler.address

    with ExitStack() as stack:
        yield start


@pytest.mark.parametrize(
    ("scheduler", "worker", "words"),
    [
        (WITHOUT_SIMGEMM, "pass", ["Dask scheduler at", "cannot import simgemm"]),
        ("pass", WITHOUT_SIMGEMM, ["Dask worker at", "cannot import simgemm"]),
        ("pass", OTHER_VERSION, ["Dask worker at", "has simgemm 0.0.1"]),
        (
            "pass",
            f"import time; time.sleep(3); {WITHOUT_SIMGEMM}",
            ["Waiting for one", "cannot import simgemm"],
        ),
    ],
)
def test_a_machine_without_this_simgemm(cli, start, scheduler, worker, words):
    address = start("scheduler", scheduler)
    start("worker", worker, late="sleep" in worker)
    status, _, err = cli(*SWEEP, "--scheduler", address)
    assert (status, [word for word in words if word in err]) == (2, words), err


def test_a_worker_without_the_kernel_file(cli, start, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source = "from simgemm.kernels.generic import simple\nclass Mine(simple.Simple): pass\n"
    (tmp_path / "mine.py").write_text(source)
    arguments = [*SWEEP, "--kernel", "mine.py", "--scheduler", start("scheduler")]
    start("worker")
    assert "lacks the kernel file" in cli(*arguments).err
    (tmp_path / "there" / "mine.py").write_text(source)
    assert cli(*arguments).out == cli(*arguments[:-2]).out
