"""The errors that users see, and the wording that they share."""

import difflib
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError


class SimgemmError(Exception):
    """Bad input. The message names the value, where it came from and what would be accepted."""


class DeadlockError(SimgemmError):
    """A kernel's agents and pipes all wait for something that nobody will signal."""


def unknown(kind: str, name: object, choices: Iterable[str], where: str = "") -> SimgemmError:
    """The error for a name that is not among `choices`, suggesting the nearest."""
    names = sorted(set(choices))
    nearest = difflib.get_close_matches(str(name), names, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    place = f" ({where})" if where else ""
    return SimgemmError(f"Unknown {kind} {name!r}{place}.{hint} Accepted: {', '.join(names) or 'none'}.")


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
    return SimgemmError(f"{key} = {first['input']!r}{place}: {reason[0].lower()}{reason[1:]}.")
