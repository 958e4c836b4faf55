"""Finding the shipped data, reading TOML, and writing files without losing any."""

import io
import os
import re
import shutil
import tomllib
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from simgemm.support.errors import SimgemmError, shown, unknown
from simgemm.support.spelling import respelt

MAX_TOML_BYTES = 1 << 20

# These are read through one another (a scenario's arch, an arch's parent), so any of them may be an input.
_SOURCE_SUFFIXES = {".toml": "a scenario or an arch", ".py": "Python code"}
_TOML_HINTS = {
    r"=\s*[+-]?\d+,\d": " A number takes a decimal point, and no commas: 1.5, 4096.",
    r"=\s*(True|False|TRUE|FALSE)\b": " Write true and false in lower case.",
    r"=\s*[A-Za-z\u201c\u2018]|=\s*\d+x": ' Text needs plain quotes: "f16".',
    r'=\s*"[^"]*\\': " A path with backslashes needs single quotes.",
}

_PACKAGE = Path(__file__).parent.parent
# A wheel carries the data inside the package; a checkout keeps it beside the package.
DATA = _PACKAGE / "data" if (_PACKAGE / "data").is_dir() else _PACKAGE.parent


def shipped(kind: str) -> dict[str, Path]:
    """The shipped files of a kind ("arch" or "scenario"), by name."""
    return {path.stem: path for path in sorted((DATA / f"{kind}s").rglob("*.toml"))}


def as_path(value: object, name: str = "path") -> Path:
    """A path that a user gave, with ~ expanded."""
    if not isinstance(value, str | os.PathLike) or "\0" in (text := os.fsdecode(value)):
        raise SimgemmError(f"{name} = {shown(value)} must be the path of a file.")
    # Unlike Path.expanduser, this leaves an unknown user's ~ alone.
    return Path(os.path.expanduser(text))


def locate(kind: str, name: str, beside: Path = Path(), where: str = "") -> Path:
    """The file for a shipped name, or for a path taken relative to `beside`."""
    if name.lower().endswith(".toml") or os.sep in name:
        return beside / as_path(name, kind)
    known = shipped(kind)
    if (own_name := respelt(name, known)) not in known:
        raise unknown(kind, name, [*known, "the path of a .toml file"], where)
    return known[own_name]


def read_text(path: Path, max_bytes: int) -> str:
    try:
        with path.open("rb") as file:
            # A pipe or a device has no size to ask for.
            is_large = os.fstat(file.fileno()).st_size > max_bytes
            if is_large or len(data := file.read(max_bytes + 1)) > max_bytes:
                raise SimgemmError(f"{path} is larger than the limit of {max_bytes >> 20} MiB.")
        return io.TextIOWrapper(io.BytesIO(data), encoding="utf-8-sig").read()
    except OSError as error:
        raise SimgemmError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise SimgemmError(
            f"{path} is not UTF-8 text (line {line}). Save it with the UTF-8 encoding; "
            "a spreadsheet calls that CSV UTF-8."
        ) from None


def read_toml(path: Path) -> dict[str, Any]:
    text = read_text(path, MAX_TOML_BYTES)
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise SimgemmError(f"{path} is nested too deeply to read.") from None
    except ValueError as error:
        place = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(place[1]) - 1].strip() if place else ""
        hint = next((hint for pattern, hint in _TOML_HINTS.items() if re.search(pattern, line)), "")
        quoted = f": {shown(line)}" if line else ""
        raise SimgemmError(f"{path} is not valid TOML: {error}{quoted}.{hint}") from None


def check_outputs(
    outputs: Iterable[Path | None], inputs: Iterable[Path | None] = (), writes_arch: bool = False
) -> None:
    """Refuse, before any long work, an output that cannot be written or would replace an input."""
    taken = {_identity(path): "an input" for path in inputs if path}
    for path in filter(None, outputs):
        if _identity(path) in taken:
            raise SimgemmError(
                f"Cannot write {path}: it is also {taken[_identity(path)]}. Choose another name."
            )
        with _draft(path, writes_arch) as (draft, _):
            draft.touch()
        taken[_identity(path)] = "another output"


@contextmanager
def replacing(path: Path, writes_arch: bool = False) -> Iterator[Path]:
    """Yield a draft to write. It takes the place of `path`, and its permissions, only once it is whole."""
    with _draft(path, writes_arch) as (draft, target):
        yield draft
        with suppress(OSError):  # There is no such file yet, or the file system has no permissions.
            shutil.copymode(target, draft)
        draft.replace(target)


def _identity(path: Path) -> object:
    """Equal for two names of one file, also where the file system ignores letter case."""
    try:
        status = path.stat()
    except OSError:
        return os.path.realpath(path)
    return (status.st_dev, status.st_ino) if status.st_ino else os.path.realpath(path)


@contextmanager
def _draft(path: Path, writes_arch: bool) -> Iterator[tuple[Path, Path]]:
    """A free name beside the file that `path` leads to, and that file."""
    target = Path(os.path.realpath(path))
    draft = target.parent / f".{uuid.uuid4().hex}{path.suffix}"
    try:
        if obstacle := _obstacle(path, target, writes_arch):
            raise SimgemmError(f"Cannot write {path}: {obstacle}.")
        yield draft, target
    except OSError as error:
        raise SimgemmError(f"Cannot write {path}: {error.strerror or error}.") from None
    finally:
        with suppress(OSError):
            draft.unlink()


def _obstacle(path: Path, target: Path, writes_arch: bool) -> str | None:
    if not target.parent.is_dir():
        return f"the folder {path.parent} does not exist"
    if not (path.exists() or target.is_symlink()):
        return None
    if not path.is_file():
        return "it is not a plain file"
    if not os.access(path, os.W_OK):
        return "it is read-only"
    if not writes_arch and (kind := _SOURCE_SUFFIXES.get(target.suffix.lower())):
        return f"that would replace {kind}, which may be an input. Choose another name"
    return None
