"""Running someone else's program: found once, given its arguments with no shell, and stopped if it hangs."""

import hashlib
import os
import shlex
import shutil
import signal
import statistics
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import IO, Any

from simgemm.calibration.runners.runner import Timing
from simgemm.support.errors import SimgemmError

DEFAULT_TIMEOUT_SECONDS = 600.0
_KEPT_OUTPUT_BYTES = 1 << 20


def split_command(command: str) -> list[str]:
    try:
        words = shlex.split(command, posix=os.name == "posix")
    except ValueError as error:
        raise SimgemmError(f"Cannot split --command {command!r} into words: {error}.") from None
    if not words:
        raise SimgemmError("--command is empty. Name the program to run.")
    return [os.path.expanduser(words[0]), *words[1:]]


def identify(program: str) -> str:
    """The program's name and a digest of its file, which tells one build from another."""
    path = shutil.which(program)
    if path is None:
        raise SimgemmError(
            f"Cannot run {program}: there is no such program here, or it is not executable. "
            "Give its path with --command."
        )
    try:
        with open(path, "rb") as file:
            return f"{os.path.basename(path)} sha256:{hashlib.file_digest(file, 'sha256').hexdigest()[:12]}"
    except OSError:
        return os.path.basename(path)


def run_program(arguments: Sequence[str], timeout_seconds: float) -> str:
    """The end of its standard output, then of its standard error. It must exit with status 0."""
    name = os.path.basename(arguments[0])
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
        try:
            process = subprocess.Popen(
                arguments, stdin=subprocess.DEVNULL, stdout=out, stderr=err, start_new_session=True
            )
        except (OSError, ValueError) as error:
            raise SimgemmError(f"Cannot run {arguments[0]}: {error}.") from None
        try:
            status = process.wait(timeout_seconds)
        except subprocess.TimeoutExpired:
            raise SimgemmError(f"{name} was stopped after {timeout_seconds:g} s (--timeout).") from None
        finally:
            if process.poll() is None:
                _kill_with_children(process)
        output = f"{_end_of(out)}\n{_end_of(err)}".strip()
    if status:
        how = f"exited with status {status}" if status > 0 else f"was ended by signal {-status}"
        raise SimgemmError(f"{name} {how}. {last_words(output)}")
    return output


def last_words(output: str) -> str:
    return f"Its last line: {output.splitlines()[-1][:200]!r}." if output else "It printed nothing."


def median_timing(times_us: Sequence[float], found: Mapping[str, Any] | None = None) -> Timing:
    median = statistics.median(times_us)
    return Timing(median, 100 * (max(times_us) - min(times_us)) / median, found or {})


def _kill_with_children(process: "subprocess.Popen[bytes]") -> None:
    """A script's child that lived on would keep the device busy under the next case."""
    if hasattr(os, "killpg"):
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    process.kill()
    process.wait()


def _end_of(file: IO[bytes]) -> str:
    file.seek(max(0, file.seek(0, os.SEEK_END) - _KEPT_OUTPUT_BYTES))
    return file.read().decode(errors="replace")
