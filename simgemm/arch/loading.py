"""From TOML to an `Arch`: `extends`, the provenance beside each number, and `--set`."""

import re
from collections.abc import Mapping
from functools import cache, reduce
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from simgemm.arch.keys import own_keys
from simgemm.arch.levels import in_order, names_main_memory
from simgemm.arch.migration import announce_dropped, from_version_1, is_retired
from simgemm.arch.schema import FORMAT_VERSION, MAX_CORES, Arch, flatten
from simgemm.numerics.units import UNITS
from simgemm.support import files
from simgemm.support.errors import SimgemmError, invalid, shown, unknown
from simgemm.support.spelling import respelt, squeeze

MAX_NUMBER = 10**12
MIN_RATE = 1e-6
MAX_BUFFER_BYTES = 1 << 30
MAX_EXTENDS = 32

_MOST = {r".*\.shared_by_cores": MAX_CORES, r"buffers\..*": MAX_BUFFER_BYTES}
_RATE_WORDS = ("per_cycle", "gb_per_s", "clock_mhz")
_SPEED_WORDS = (
    *_RATE_WORDS,
    "cycles",
    "slowdown",
    "clock_droop",
    "launch_us",
    "queue",
    "in_flight",
    "power.",
)
_NOT_SETTABLE = ("format_version", "accuracy", "sources")
_OTHER_BANDWIDTH = {"gb_per_s": "bytes_per_cycle", "bytes_per_cycle": "gb_per_s"}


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
    announce_dropped([key for key, _ in flatten(changes) if is_retired(key)], where)
    table = arch.model_dump()
    settable = _settable(table)
    given: dict[str, Any] = {}
    for short_key, value in flatten(changes):
        if is_retired(short_key):
            continue
        key = _key_among(settable, arch, short_key, where)
        if key in given and str(given[key]) != str(value):
            raise SimgemmError(f"{key} ({where}) is given twice, as {given[key]} and as {value}.")
        *path, leaf = key.split(".")
        section = table
        for part in path:
            section = section[part]
        section[leaf] = given[key] = value
        if (other := _other_bandwidth(key)) and ".".join((*path, other)) not in given:
            section[other] = None
    changed = _validate(table | {"provenance": arch.provenance}, where)
    keys = (*arch.changes, *given)
    values = {key: reduce(_member, key.split("."), changed) for key in keys}
    _check_numbers(given, values, where)
    applied = {key: values[key] for key in keys if values[key] is not None or not _other_bandwidth(key)}
    return changed.model_copy(update={"changes": applied})


def full_key(arch: Arch, short_key: str, where: str = "set") -> str:
    """The dotted key that `short_key` stands for."""
    return _key_among(_settable(arch.model_dump()), arch, short_key, where)


def _member(part: Any, name: str) -> Any:
    return part[name] if isinstance(part, dict) else getattr(part, name)


def _settable(table: Mapping[str, Any]) -> dict[str, Any]:
    return {
        key: value
        for key, value in flatten({name: table[name] for name in table if name not in _NOT_SETTABLE})
        if not isinstance(value, str) or key.endswith((".arithmetic", ".dataflow"))
    }


def _key_among(values: Mapping[str, Any], arch: Arch, short_key: str, where: str) -> str:
    if short_key in values or is_retired(short_key):
        return short_key
    if (key := respelt(short_key, values)) in values:
        return key
    ending = f".{squeeze(short_key)}"
    matches = [key for key in values if squeeze(key).endswith(ending)]
    if len(matches) > 1:
        raise SimgemmError(f"{short_key!r} ({where}) could mean any of: {', '.join(matches)}.")
    if not matches:
        _refuse_unknown_part(arch, short_key, where)
        stated = [key for key, value in values.items() if key in arch.provenance or value]
        raise unknown(f"number of {arch.name}", short_key, stated, where)
    return matches[0]


def at_own_speeds(arch: Arch, changed: Arch) -> Arch:
    """`arch` with those of the changes that alter what fits, and none that only alter how fast it runs."""
    kept = {key: value for key, value in changed.changes.items() if not any(w in key for w in _SPEED_WORDS)}
    return changed if len(kept) == len(changed.changes) else with_changes(arch, kept)


def _refuse_unknown_part(arch: Arch, short_key: str, where: str) -> None:
    """The nearest spelling of a whole key is often the same number of another part, which is no help."""
    *path, leaf = short_key.split(".")
    keys = [key for key, _ in flatten(arch.model_dump())]
    known = {squeeze(part) for key in keys for part in key.split(".")[:-1]}
    for part in path:
        if names_main_memory(part) and squeeze(part) not in known:
            main = list(arch.memory)[-1]
            raise SimgemmError(
                f"{short_key!r} ({where}): the main memory of {arch.name} is called {main}. "
                f"Did you mean '{main}.{leaf}'?"
            )
    is_number = any(squeeze(key).endswith(f".{squeeze(leaf)}") for key in keys)
    if path and is_number and squeeze(path[-1]) not in known and "cycle" not in path[-1]:
        parts = [*arch.memory, *arch.pipes, *arch.buffers, *arch.kernels]
        raise unknown(f"part of {arch.name}", path[-1], parts, f"{short_key}, {where}")


def parent_of(path: Path) -> Path | None:
    """The file that an arch file extends."""
    return _parent(path, files.read_toml(path))


@cache
def _shipped_names() -> frozenset[str]:
    return frozenset(files.shipped("arch"))


@cache
def _load_shipped(name: str) -> Arch:
    return _load(files.locate("arch", name))


def _load(path: Path) -> Arch:
    table, provenance = _read(path, ())
    arch = _validate(table | {"name": path.stem, "provenance": provenance}, f"in {path}")
    _check_numbers(dict(flatten(table)), dict(flatten(arch.model_dump())), f"in {path}")
    return arch


def _read(path: Path, children: tuple[Path, ...]) -> tuple[dict[str, Any], dict[str, dict[str, Any]]]:
    own = files.read_toml(path)
    if path.resolve() in children:
        chain = " -> ".join(file.name for file in (*children, path))
        raise SimgemmError(f"The `extends` of {path} is circular: {chain}.")
    if len(children) >= MAX_EXTENDS:
        raise SimgemmError(f"{children[0]} extends a chain of more than the limit of {MAX_EXTENDS} files.")
    if (version := own.get(respelt("format_version", own))) in (None, 1):
        own = from_version_1(own, version is not None, f"in {path}")
    elif version != FORMAT_VERSION:
        raise SimgemmError(
            f"{path} has format_version {version!r}; this simgemm reads 1 and {FORMAT_VERSION}."
        )
    table: dict[str, Any] = {}
    provenance: dict[str, dict[str, Any]] = {}
    if parent := _parent(path, own):
        table, provenance = _read(parent, (*children, path.resolve()))
        table.pop("accuracy", None)
        table.pop("simple_tile_side", None)
    own = own_keys(own, table, f"in {path}")
    own.pop("extends", None)
    own.pop("format_version", None)
    inherited = list(table["memory"]) if isinstance(table.get("memory"), dict) else []
    _merge(table, own, provenance, "")
    if inherited and isinstance(table["memory"], dict):
        table["memory"] = in_order(table["memory"], inherited, f"in {path}")
    return table, provenance


def _parent(path: Path, table: Mapping[str, Any]) -> Path | None:
    name = table.get(respelt("extends", table))
    return (
        None if name is None else files.locate("arch", str(name).strip(), path.parent, f"`extends` in {path}")
    )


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
        if (other := _other_bandwidth(dotted)) and other not in own:
            table.pop(other, None)
            provenance.pop(prefix + other, None)
        # A new value outdates the parent's source, but not its physical bounds.
        bounds = provenance.pop(dotted, {}).get("fit")
        if notes or bounds:
            provenance[dotted] = {"fit": bounds} | notes


def _other_bandwidth(key: str) -> str | None:
    """A level has one bandwidth, so giving it in one unit withdraws it in the other."""
    return _OTHER_BANDWIDTH.get(key.rpartition(".")[2]) if key.startswith("memory.") else None


def _validate(table: dict[str, Any], where: str) -> Arch:
    try:
        arch = Arch.model_validate(table)
    except ValidationError as error:
        raise invalid(error, {}, where) from None
    for name, pipe in arch.pipes.items():
        if pipe.arithmetic.strip().lower() not in UNITS:
            raise unknown("matrix unit", pipe.arithmetic, UNITS, f"pipes.{name}.arithmetic, {where}")
        for buffer in pipe.bytes_per_cycle_to.keys() - arch.buffers.keys():
            raise unknown("buffer", buffer, arch.buffers, f"pipes.{name}.bytes_per_cycle_to, {where}")
    parts = [*arch.memory, *arch.buffers]
    for name in arch.power.pj_per_byte.keys() - parts if arch.power else ():
        raise unknown("level or buffer", name, parts, f"power.pj_per_byte, {where}")
    return arch


def _check_numbers(given: Mapping[str, Any], values: Mapping[str, Any], where: str) -> None:
    """Within these bounds, times stay finite and counts fit 64 bits."""
    for key, typed in given.items():
        if isinstance(number := values.get(key), bool) or not isinstance(number, int | float):
            continue
        # A kernel's table has counts, costs and switches alike, and there true stands for 1.
        of_chip = not key.startswith("kernels.")
        least = MIN_RATE if of_chip and any(word in key for word in _RATE_WORDS) else 0
        most = next((most for pattern, most in _MOST.items() if re.fullmatch(pattern, key)), MAX_NUMBER)
        if (of_chip and isinstance(typed, bool)) or not least <= number <= most:
            raise SimgemmError(
                f"{key} = {shown(typed)} ({where}): it must be a number from {least:g} to {most:,}."
            )
