import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from simgemm import SimgemmError
from simgemm.support.workers import _in_workers, job_count, parallel_map

UNGUARDED_SCRIPT = """
import itertools, os, time
from simgemm.support.workers import parallel_map

def slow(item):
    time.sleep(0.05)
    return item, os.getpid()

print("started", flush=True)
try:
    for expected, (item, pid) in enumerate(parallel_map(slow, itertools.count(), jobs=2, total=10**9)):
        assert item == expected
        if item == 40:
            print(pid != os.getpid(), flush=True)
except KeyboardInterrupt:
    print("interrupted")
"""


def test_a_small_job_stays_in_this_process():
    assert list(parallel_map(lambda item: (item, os.getpid()), range(3))) == [
        (i, os.getpid()) for i in range(3)
    ]


def test_an_endless_job_in_an_unguarded_script_runs_in_order_and_stops_cleanly(tmp_path):
    (tmp_path / "script.py").write_text(UNGUARDED_SCRIPT)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        [sys.executable, tmp_path / "script.py"], start_new_session=True, **pipes
    ) as script:
        lines = [script.stdout.readline(), script.stdout.readline()]
        os.killpg(script.pid, signal.SIGINT)
        assert lines == ["started\n", "True\n"]
        assert script.communicate(timeout=60) == ("interrupted\n", "")


def test_a_bad_job_count_is_refused(monkeypatch):
    monkeypatch.setenv("SIMGEMM_JOBS", "0")
    with pytest.raises(SimgemmError, match="SIMGEMM_JOBS = '0'"):
        job_count()


def test_a_reused_worker_unpickles_its_work_in_the_present_folder(tmp_path, monkeypatch):
    class ReadsWhenUnpickled:
        def __reduce__(self):
            return Path.read_text, (Path("name"),)

    for name in ("first", "second"):
        (tmp_path / name).mkdir()
        monkeypatch.chdir(tmp_path / name)
        Path("name").write_text(name)
        assert list(_in_workers(str, iter([ReadsWhenUnpickled()] * 4), 2, 1)) == [name] * 4
