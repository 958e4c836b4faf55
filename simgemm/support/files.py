"""Finding the shipped data, and reading text and TOML."""

import io
import os
import re
import tomllib
from pathlib import Path
from typing import Any

from simgemm.support.errors import SimgemmError, shown, unknown
from simgemm.support.spelling import respelt

MAX_TOML_BYTES = 1 << 20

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
