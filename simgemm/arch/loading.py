"""From TOML to an `Arch`: `extends`, the provenance beside each number, and `--set`."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from simgemm import files
from simgemm.arch.schema import FORMAT_VERSION, Accuracy, Arch, Buffer, Level, Pipe, Provenance, flatten
from simgemm.errors import SimgemmError, invalid, unknown

_SECTIONS: dict[str, type[BaseModel]] = {
    "pipes": Pipe,
    "memory": Level,
    "buffers": Buffer,
    "accuracy": Accuracy,
}


def load_arch(name: "str | Path | Arch", where: str = "") -> Arch:
    """The chip with this shipped name, or in this TOML file."""
    if isinstance(name, Arch):
        return name
    text = str(name).strip()
    if text.lower() in _shipped_names():
        return _load_shipped(text.lower())
    return _load(files.locate("arch", text, where=where))


def with_changes(arch: Arch, changes: Mapping[str, Any], where: str = "set") -> Arch:
    """A copy with some numbers changed. A key may be any unambiguous ending of a dotted key."""
    if not changes:
        return arch
    table = arch.model_dump()
    applied = dict(arch.changes)
    for short_key, value in flatten(changes):
        key = full_key(arch, short_key, where)
        *path, leaf = key.split(".")
        section = table
        for part in path:
            section = section[part]
        section[leaf] = applied[key] = value
    changed = _validate(table | {"provenance": arch.provenance}, where)
    values = dict(flatten(changed.model_dump()))
    return changed.model_copy(update={"changes": {key: values[key] for key in applied}})


def full_key(arch: Arch, short_key: str, where: str = "set") -> str:
    """The dotted key that `short_key` stands for."""
    keys = [
        key
        for key, value in flatten(arch.model_dump(exclude={"format_version", "accuracy", "sources"}))
        if not isinstance(value, str) or key.endswith(".arithmetic")
    ]
    if short_key in keys:
        return short_key
    matches = [key for key in keys if key.endswith(f".{short_key}")]
    if len(matches) > 1:
        raise SimgemmError(f"{short_key!r} ({where}) could mean any of: {', '.join(matches)}.")
    if not matches:
        stated = [key for key in keys if key in arch.provenance] or keys
        raise unknown(f"number of {arch.name}", short_key, stated, where)
    return matches[0]


@cache
def _shipped_names() -> frozenset[str]:
    return frozenset(files.shipped("arch"))


@cache
def _load_shipped(name: str) -> Arch:
    return _load(files.locate("arch", name))


def _load(path: Path) -> Arch:
    table, provenance = _read(path, ())
    return _validate(table | {"name": path.stem, "provenance": provenance}, f"in {path}")


def _read(path: Path, children: tuple[Path, ...]) -> tuple[dict[str, Any], dict[str, dict[str, Any]]]:
    if path.resolve() in children:
        chain = " -> ".join(file.name for file in (*children, path))
        raise SimgemmError(f"The `extends` of {path} is circular: {chain}.")
    own = files.read_toml(path)
    if own.get("format_version", FORMAT_VERSION) != FORMAT_VERSION:
        raise SimgemmError(
            f"{path} has format_version {own['format_version']!r}; this simgemm reads {FORMAT_VERSION}."
        )
    table: dict[str, Any] = {}
    provenance: dict[str, dict[str, Any]] = {}
    if "extends" in own:
        parent = files.locate("arch", str(own.pop("extends")), path.parent, f"`extends` in {path}")
        table, provenance = _read(parent, (*children, path.resolve()))
        table.pop("accuracy", None)
    _merge(table, own, provenance, "")
    return table, provenance


def _merge(
    table: dict[str, Any], own: Mapping[str, Any], provenance: dict[str, dict[str, Any]], prefix: str
) -> None:
    for key, value in own.items():
        dotted = prefix + key
        if isinstance(value, dict) and "value" not in value:
            if not isinstance(table.get(key), dict):
                table[key] = {}
            _merge(table[key], value, provenance, f"{dotted}.")
            continue
        notes = dict(value) if isinstance(value, dict) else {"value": value}
        table[key] = notes.pop("value")
        # A new value outdates the parent's source, but not its physical bounds.
        bounds = provenance.pop(dotted, {}).get("fit")
        if notes or bounds:
            provenance[dotted] = {"fit": bounds} | notes


def _validate(table: dict[str, Any], where: str) -> Arch:
    try:
        return Arch.model_validate(table)
    except ValidationError as error:
        for problem in error.errors():
            if problem["type"] == "extra_forbidden":
                *path, key = map(str, problem["loc"])
                record = _SECTIONS.get(path[0], Provenance) if path else Arch
                accepted = [name for name, field in record.model_fields.items() if not field.exclude]
                raise unknown("key", key, accepted, f"{'.'.join(path)} {where}".strip()) from None
        raise invalid(error, {}, where) from None
