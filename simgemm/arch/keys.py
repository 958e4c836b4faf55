"""The keys of an arch file as people spell them."""

import re
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel

from simgemm.arch.schema import Accuracy, Arch, Board, Buffer, Level, Pipe, Power, Provenance
from simgemm.numerics.formats import format_named
from simgemm.support.errors import SimgemmError, unknown
from simgemm.support.spelling import respelt, slips_for

_SECTIONS: dict[str, type[BaseModel]] = {
    "pipes": Pipe,
    "memory": Level,
    "buffers": Buffer,
    "accuracy": Accuracy,
}
_BY_TYPE = ("macs_per_cycle", "latency_cycles_of", "pj_per_mac")
_WORDS = ("role", "mark", "arithmetic", "dataflow")


def own_keys(
    table: Mapping[str, Any], inherited: Mapping[str, Any], where: str, path: tuple[str, ...] = ()
) -> dict[str, Any]:
    """The table with each key spelt as the format, or the arch that it extends, spells it."""
    place = f"{'.'.join(path)} {where}".strip()
    fixed = _fixed_keys(path, table)
    own: dict[str, Any] = {}
    for spelt, value in table.items():
        if fixed:
            if (key := respelt(spelt, fixed)) not in fixed:
                raise unknown("key", spelt, fixed, place)
        elif len(path) > 1 and path[-1] in _BY_TYPE:
            key = format_named(spelt, place).name
        elif (key := respelt(spelt, inherited)) not in inherited and path[0] != "sources":
            _refuse_slip(key, inherited, place)
        if key in own:
            raise SimgemmError(f"{key} is given twice ({place}), the second time as {spelt}.")
        if isinstance(value, dict):
            below = inherited.get(key)
            value = own_keys(value, below if isinstance(below, dict) else {}, where, (*path, key))
        elif fixed and key in _WORDS and isinstance(value, str):
            value = value.strip().lower()
        own[key] = value
    return own


def _fixed_keys(path: tuple[str, ...], table: Mapping[str, Any]) -> list[str]:
    """What a table may hold, unless its keys are names of the file's own choosing."""
    if not path:
        return ["extends", *(name for name, field in Arch.model_fields.items() if not field.exclude)]
    if any(key.lower() == "value" for key in table):
        return ["value", *Provenance.model_fields]
    if path in (("power",), ("board",)):
        return list((Power if path == ("power",) else Board).model_fields)
    return list(_SECTIONS[path[0]].model_fields) if len(path) == 2 and path[0] in _SECTIONS else []


def _refuse_slip(name: str, inherited: Mapping[str, Any], place: str) -> None:
    """A misspelt name would add an entry, and leave the one that was meant as it is."""
    for meant in slips_for(name, inherited):
        if re.sub(r"\d", "", meant) != re.sub(r"\d", "", name):
            raise SimgemmError(
                f"Unknown name {name!r} ({place}). Did you mean {meant!r}? "
                "A new entry's name must differ by more than one letter from those that the file inherits."
            )
