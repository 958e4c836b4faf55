"""The errors that users see, and the wording that they share."""

import difflib
import re
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from simgemm.support.spelling import words_of
from simgemm.support.terminal import printable

if TYPE_CHECKING:
    from pydantic import ValidationError

_MOST_NAMES_LISTED = 48
_NEAREST_NAMES_LISTED = 12
_LONGEST_VALUE = 120
_UNIT = re.compile(r"[nmu]?s|cycles?|[kmg]?hz|bits|bytes|[kmgt]i?b")
_PLAINER = {
    **dict.fromkeys(
        ("int_parsing", "int_type", "int_from_float"), "it must be a whole number, in digits alone"
    ),
    **dict.fromkeys(("float_parsing", "float_type"), "it must be a number, such as 1.5"),
    "bool_parsing": "it must be true or false",
    **dict.fromkeys(("model_type", "dict_type"), "it must be a table"),
}


class SimgemmError(Exception):
    """Bad input. The message names the value, where it came from and what would be accepted."""

    def __str__(self) -> str:
        return printable(super().__str__())


class DeadlockError(SimgemmError):
    """A kernel's agents and pipes all wait for something that nobody will signal."""


def unknown(kind: str, name: object, choices: Iterable[str], where: str = "") -> SimgemmError:
    """The error for a name that is not among `choices`, suggesting the nearest."""
    names = sorted(set(choices))
    folded = {each.lower(): each for each in names}
    typed = str(name).lower()[:_LONGEST_VALUE]
    nearest = difflib.get_close_matches(typed, folded, n=1)
    hint = f" Did you mean {folded[nearest[0]]!r}?" if nearest else ""
    if nearest and _units_in(typed) not in ([], _units_in(nearest[0])):
        hint += " That has another unit, so convert the value."
    place = f" ({where})" if where else ""
    if len(names) > _MOST_NAMES_LISTED:
        alike = difflib.get_close_matches(typed, folded, _NEAREST_NAMES_LISTED, 0)
        names = [*(folded[each] for each in alike), f"and {len(names) - len(alike)} more"]
    return SimgemmError(f"Unknown {kind} {shown(name)}{place}.{hint} Accepted: {', '.join(names) or 'none'}.")


def _units_in(name: str) -> list[str]:
    return [word.removesuffix("s") for word in words_of(name) if _UNIT.fullmatch(word)]


def shown(value: object) -> str:
    """A value as a message quotes it: on one line, and cut short if it is long."""
    if isinstance(value, int) and value.bit_length() > 3 * _LONGEST_VALUE:
        return "a number of over 100 digits"
    text = " ".join(line.strip() for line in repr(value).splitlines())
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}..."


def invalid(error: "ValidationError", origins: Mapping[str, str], where: str = "") -> SimgemmError:
    """One sentence from pydantic's report. `origins` says where each dotted key came from."""
    first = error.errors()[0]
    key = ".".join(str(part) for part in first["loc"])
    origin = origins.get(key, where)
    place = f" ({origin})" if origin else ""
    reason = first["msg"].removeprefix("Value error, ").rstrip(".")
    if first["type"] == "missing":
        return SimgemmError(f"{key} is missing{place}.")
    if not key:
        return SimgemmError(f"{reason}{place}.")
    reason = _PLAINER.get(first["type"], reason)
    value = "" if isinstance(first["input"], dict) else f" = {shown(first['input'])}"
    return SimgemmError(f"{key}{value}{place}: {reason[0].lower()}{reason[1:]}.")
