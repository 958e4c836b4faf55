"""Writing files without losing any. Every command and call that writes goes through here.

The rule: without `force`, a file is replaced only if it is no input, and is recognised by its content as
an earlier output of the kind being written. Whatever is not recognised is somebody's work.
"""

import hashlib
import os
import re
import shutil
import sys
import tempfile
import threading
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

from simgemm.support.errors import SimgemmError

Kind = Callable[[Path], str | None]
"""A kind of output. Given a file, it says why replacing that would lose something; None if it would not."""

_HEAD_BYTES = 4096
_MOST_LINKS = 40
_claims: set[tuple[int, str]] = set()


def starting_with(pattern: bytes, name: str) -> Kind:
    def loss(path: Path) -> str | None:
        with path.open("rb") as file:
            is_ours = re.match(pattern, file.read(_HEAD_BYTES), re.DOTALL)
        return None if is_ours else f"it is not {name}"

    return loss


def irreplaceable(path: Path) -> str:
    """The kind of an output that cannot be made again, such as a measurement."""
    return "it exists, and may hold measurements"


def judged_later(path: Path) -> None:
    """For a first check of an output that is continued: only its writer can tell its own rows."""


# Each as matplotlib starts it. An editor that saves a picture again starts it in another way.
PLOT = starting_with(
    rb"\x89PNG.{,64}tEXtSoftware\0Matplotlib|%PDF-1\.4\n%\xac\xdc \xab\xba"
    rb"|<\?xml[^>]*>\s*<!DOCTYPE svg.*Matplotlib",
    "an earlier plot",
)
PAGE = starting_with(
    rb"<!doctype html>.*content=\"default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'",
    "a page that simgemm wrote",
)
TRACE = starting_with(rb'\{"displayTimeUnit":"ns","otherData":\{"case":', "a trace that simgemm wrote")
JUNIT = starting_with(rb'<\?xml[^>]*>\s*<testsuite name="[^"]*\(simulated\)"', "a report that simgemm wrote")
MATRIX = starting_with(rb"\x93NUMPY", "a .npy file")


def check_outputs(
    outputs: Iterable[tuple[Path | None, Kind]], inputs: Iterable[Path | None] = (), force: bool = False
) -> None:
    """Refuse, before any long work, an output that cannot be written or would lose something."""
    read, written = {_identity(path) for path in inputs if path}, set()
    for path, kind in outputs:
        if path is None:
            continue
        if _identity(path) in written:
            raise SimgemmError(f"Cannot write {path}: it is also another output. Choose another name.")
        written.add(_identity(path))
        if _identity(path) in read and not force and not path.is_char_device():
            raise _refusal(path, "it is also an input")
        if descriptor_of(path) is None:
            with claimed(path):
                refuse_loss(path, kind, force)


@contextmanager
def replacing(path: Path, kind: Kind = irreplaceable, force: bool = False) -> Iterator[Path]:
    """Yield a draft to write. It takes the place of `path`, and its permissions, only once it is whole."""
    if (descriptor := descriptor_of(path)) is not None:
        with _reporting(path), tempfile.TemporaryDirectory() as folder:
            yield (draft := Path(folder, "draft"))
            _send(draft, descriptor)
        return
    with claimed(path), _reporting(path):
        draft = Path(os.path.realpath(path)).with_name(f".{uuid.uuid4().hex}{path.suffix}")
        try:
            yield draft
            move_into_place(draft, path, kind, force)
        finally:
            with suppress(OSError):
                draft.unlink()


def move_into_place(draft: Path, path: Path, kind: Kind, force: bool) -> None:
    """The file is judged again, since somebody may have made or changed it during the work."""
    refuse_loss(path, kind, force)
    with _reporting(path):
        with suppress(OSError):  # There is no such file yet, or the file system has no permissions.
            shutil.copymode(path, draft)
        draft.replace(os.path.realpath(path))


def refuse_loss(path: Path, kind: Kind, force: bool) -> None:
    with _reporting(path):
        if not force and path.exists() and path.stat().st_size and (loss := kind(path)):
            raise _refusal(path, loss)


@contextmanager
def claimed(path: Path) -> Iterator[None]:
    """Keep every other simgemm from writing `path`, from before it is read until it is last written."""
    target = Path(os.path.realpath(path))
    claim = threading.get_ident(), str(target)
    with ExitStack() as stack:
        if claim not in _claims:
            with _reporting(path):
                if obstacle := _obstacle(path, target):
                    raise SimgemmError(f"Cannot write {path}: {obstacle}.")
                # The output itself cannot carry the lock: each replacement makes it another file.
                digest = hashlib.sha256(os.fsencode(target.name.casefold())).hexdigest()[:16]
                lock = target.with_name(f".simgemm-{digest}.lock")
                stack.enter_context(_locked(lock, path))
            _claims.add(claim)
            stack.callback(_claims.remove, claim)
        yield


def descriptor_of(path: Path) -> int | None:
    """The open stream that a name such as /dev/stdout stands for. Such an output is added to the stream."""
    step = path
    with suppress(OSError):
        for _ in range(_MOST_LINKS):
            if step.name.isdecimal() and os.path.realpath(step.parent) == os.path.realpath("/dev/fd"):
                return int(step.name)
            step = step.parent / step.readlink()
    for descriptor in (1, 2):
        with suppress(OSError):
            if path.is_file() and os.path.samestat(path.stat(), os.fstat(descriptor)):
                return descriptor
    return None


def _send(draft: Path, descriptor: int) -> None:
    for stream in filter(None, (sys.stdout, sys.stderr)):
        stream.flush()
    with suppress(BrokenPipeError), draft.open("rb") as source, open(descriptor, "wb", closefd=False) as sink:
        shutil.copyfileobj(source, sink)


def _refusal(path: Path, loss: str) -> SimgemmError:
    return SimgemmError(
        f"Cannot write {path}: {loss}. Choose another name, or replace it with --force "
        "(force=True in Python)."
    )


@contextmanager
def _reporting(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise SimgemmError(f"Cannot write {path}: {error.strerror or error}.") from None


@contextmanager
def _locked(lock: Path, path: Path) -> Iterator[None]:
    while True:
        with lock.open("ab") as file:
            if not _take(file):
                raise SimgemmError(
                    f"Cannot write {path}: another simgemm is writing it. Wait, or choose another name."
                )
            # Otherwise its last holder removed it between the opening and the locking.
            if os.fstat(file.fileno()).st_nlink:
                try:
                    yield
                finally:
                    with suppress(OSError):
                        lock.unlink()
                return


def _take(file: IO[bytes]) -> bool:
    if sys.platform != "win32":
        import fcntl

        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        except OSError:
            pass  # Some network file systems have no locks.
    return True


def _identity(path: Path) -> object:
    """Equal for two names of one file, also where the file system ignores letter case."""
    try:
        status = path.stat()
    except OSError:
        return os.path.realpath(path)
    return (status.st_dev, status.st_ino) if status.st_ino else os.path.realpath(path)


def _obstacle(path: Path, target: Path) -> str | None:
    if descriptor_of(path) is not None:
        return "this output is read again to go on after a stop, so it must be a file and not a stream"
    if not target.parent.is_dir():
        return f"the folder {path.parent} does not exist"
    if not (path.exists() or target.is_symlink()):
        return None
    if not path.is_file():
        return "it is not a plain file"
    return None if os.access(path, os.W_OK) else "it is read-only"
