"""Opens what was written for version 1 of the arch format, whose caches had a model of drifting blocks."""

import warnings
from collections.abc import Iterable, Mapping
from typing import Any

from simgemm.support.spelling import squeeze

RETIRED_KEYS = (
    "drifted_merge_cores",
    "drifted_merge_share",
    "drift_while_running",
    "drift_spread",
    "far_slowdown",
)
"""Of a memory level. Every other key of version 1 means what it did."""

_STALE = "that was measured with an earlier model of the caches, so a refit is due"


def is_retired(dotted_key: str) -> bool:
    return squeeze(dotted_key.rpartition(".")[2]) in map(squeeze, RETIRED_KEYS)


def announce_dropped(keys: Iterable[str], where: str) -> None:
    if names := ", ".join(keys):
        warnings.warn(
            f"Left out {names} ({where}): caches are now replayed region by region, and have no such "
            "numbers. If others were fitted beside these, a refit with `simgemm calibrate` is due.",
            stacklevel=2,
        )


def from_version_1(table: Mapping[str, Any], states_version: bool, where: str) -> dict[str, Any]:
    """An arch file's own table, in today's format."""
    migrated, dropped = dict(table), []
    for section, levels in table.items():
        if squeeze(section) == "memory" and isinstance(levels, dict):
            migrated[section] = dict(levels)
            for name, level in levels.items():
                if isinstance(level, dict):
                    migrated[section][name] = {
                        key: value for key, value in level.items() if not is_retired(key)
                    }
                    dropped += [f"memory.{name}.{key}" for key in level if is_retired(key)]
    announce_dropped(dropped, where)
    if (states_version or dropped) and isinstance(table.get("accuracy"), dict):
        migrated["accuracy"] = {
            kernel: entry | {"note": "; ".join(filter(None, (entry.get("note"), _STALE)))}
            if isinstance(entry, dict)
            else entry
            for kernel, entry in table["accuracy"].items()
        }
    return migrated
