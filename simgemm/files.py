"""Finding the shipped data, reading TOML, and writing files without losing any."""

import os
import tomllib
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from simgemm.errors import SimgemmError, unknown

MAX_TOML_BYTES = 1 << 20

_PACKAGE = Path(__file__).parent
# A wheel carries the data inside the package; a checkout keeps it beside the package.
DATA = _PACKAGE / "data" if (_PACKAGE / "data").is_dir() else _PACKAGE.parent


def shipped(kind: str) -> dict[str, Path]:
    """The shipped files of a kind ("arch" or "scenario"), by name."""
    return {path.stem: path for path in sorted((DATA / f"{kind}s").rglob("*.toml"))}


def locate(kind: str, name: str, beside: Path = Path(), where: str = "") -> Path:
    """The file for a shipped name, or for a path taken relative to `beside`."""
    if name.lower().endswith(".toml") or os.sep in name:
        return beside / Path(name).expanduser()
    known = shipped(kind)
    if name.lower() not in known:
        raise unknown(kind, name, [*known, "the path of a .toml file"], where)
    return known[name.lower()]


def read_text(path: Path, max_bytes: int) -> str:
    try:
        if path.stat().st_size > max_bytes:
            raise SimgemmError(f"{path} is larger than the limit of {max_bytes >> 20} MiB.")
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise SimgemmError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise SimgemmError(f"{path} is not UTF-8 text. Save it with the UTF-8 encoding.") from None


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path, MAX_TOML_BYTES))
    except tomllib.TOMLDecodeError as error:
        raise SimgemmError(f"{path} is not valid TOML: {error}.") from None


def check_outputs(outputs: Iterable[Path | None], inputs: Iterable[Path | None] = ()) -> None:
    """Refuse, before any long work, an output that cannot be written or would replace an input."""
    taken = {path.resolve(): "an input" for path in inputs if path}
    for path in filter(None, outputs):
        target = path.resolve()
        if target in taken:
            raise SimgemmError(f"Cannot write {path}: it is also {taken[target]}. Choose another name.")
        if target.exists() and not target.is_file():
            raise SimgemmError(f"Cannot write {path}: it is not a plain file.")
        if not target.parent.is_dir():
            raise SimgemmError(f"Cannot write {path}: the folder {path.parent} does not exist.")
        with _draft(path) as draft:
            draft.touch()
        taken[target] = "another output"


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a draft to write. It takes the place of `path` only once it is whole."""
    with _draft(path) as draft:
        yield draft
        draft.replace(path.resolve())


@contextmanager
def _draft(path: Path) -> Iterator[Path]:
    draft = path.resolve().with_name(f".{uuid.uuid4().hex}{path.suffix}")
    try:
        yield draft
    except OSError as error:
        raise SimgemmError(f"Cannot write {path}: {error.strerror}.") from None
    finally:
        if draft.exists():
            draft.unlink()
