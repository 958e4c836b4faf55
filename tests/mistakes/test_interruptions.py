"""Is nothing lost, and no traceback printed, when a command is stopped or its output has nowhere to go?"""

import os
import signal
import subprocess
import sys
import time

import pytest

import simgemm

SIMGEMM = [sys.executable, "-m", "simgemm"]
EARLIER = "m,n,k,predicted_us,problem\n64,64,64,1.5,\n"

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's signals and devices")


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_stopped_command_keeps_the_earlier_result_and_leaves_no_draft(folder, stop):
    (folder / "many.csv").write_text("m,n,k\n" + "".join(f"{m},64,64\n" for m in range(1, 20_000)))
    (folder / "out.csv").write_text(EARLIER)
    before = set(folder.iterdir())
    line = [*SIMGEMM, "predict", "many.csv", "--arch", "toy", "--jobs", "1", "-o", "out.csv"]
    # A shell's background job inherits a SIGINT that is ignored.
    with subprocess.Popen(
        line, stderr=subprocess.PIPE, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    ) as command:
        drafts = set()
        while command.poll() is None and not (seen := drafts) & (drafts := set(folder.glob(".*.csv"))):
            time.sleep(0.1)
        command.send_signal(stop)
        assert b"Traceback" not in command.communicate()[1]
    assert (command.returncode, bool(seen)) == (128 + stop, True)
    assert (set(folder.iterdir()), (folder / "out.csv").read_text()) == (before, EARLIER)


def test_a_closed_pipe_is_no_error_to_report():
    reading, writing = os.pipe()
    os.close(reading)
    done = subprocess.run([*SIMGEMM, "--version"], stdout=writing, stderr=subprocess.PIPE, check=False)
    os.close(writing)
    assert done.stderr == b""


def test_a_full_disk_under_standard_output():
    with open("/dev/full", "w") as full:
        done = subprocess.run([*SIMGEMM, "--version"], stdout=full, stderr=subprocess.PIPE, check=False)
    assert (done.returncode, done.stderr) == (
        2,
        b"simgemm: Cannot write the output: No space left on device.\n",
    )


def test_a_replaced_file_keeps_its_permissions(folder):
    (folder / "mine.npy").touch(0o600)
    simgemm.save_matrix("mine.npy", [[1.0]])
    assert (folder / "mine.npy").stat().st_mode & 0o777 == 0o600


def test_a_pipe_is_not_replaced_by_a_file(folder):
    os.mkfifo("page.html")
    with pytest.raises(simgemm.SimgemmError, match="not a plain file"):
        simgemm.simulate("case.toml").save_html("page.html")
    assert (folder / "page.html").is_fifo()
