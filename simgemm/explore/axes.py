"""Lists and ranges of values, as flags and Python give them."""

import re
from collections.abc import Iterator, Sequence, Set
from decimal import Decimal
from itertools import islice
from typing import Any

import numpy as np

from simgemm.cases.names import TRIPLES, list_names
from simgemm.operators.values import read_lengths
from simgemm.support.errors import SimgemmError, shown

MAX_POINTS = 1_000_000

_NUMBER = r"\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{1,2})?)\s*"
_RANGE = re.compile(rf"{_NUMBER}:{_NUMBER}(?::\s*([x*]?){_NUMBER})?")
_FORMS = "Write FIRST:LAST, FIRST:LAST:STEP or FIRST:LAST:xFACTOR, such as 1:6, 16:32:4 or 256:4096:x2."


class TooManyValuesError(SimgemmError):
    """A list or a range is longer than its use allows."""


def values_of(name: str, value: Any, most: int = MAX_POINTS) -> list[Any]:
    """The distinct values that `1,2,8:32:8`, a list, a range or a single value stands for."""
    if name in list_names():
        return _lists_in(name, value, most)
    if isinstance(value, str):
        parts: Any = value.split(",")
    elif getattr(value, "ndim", 0) == 1:
        parts = value[: most + 1].tolist()
    elif isinstance(value, Sequence | Iterator):
        parts = list(islice(value, most + 1))
    elif isinstance(value, Set):
        parts = sorted(value, key=lambda each: (len(str(each)), str(each)))
    else:
        return [value]
    _check_count(name, len(parts), most)
    if name in TRIPLES and all(str(size).strip().isdigit() for size in parts):
        return ["x".join(str(size).strip() for size in parts)]
    values: list[Any] = []
    for part in parts:
        if not isinstance(part, str):
            values.append(part)
        elif not part.strip():
            raise SimgemmError(f"{name} = {value!r} has an empty value.")
        elif ":" in part and not part.lower().endswith((".toml", ".py")):
            values += _range(name, part, most)
        else:
            values.append(from_text(part.strip()))
        _check_count(name, len(values), most)
    if not values:
        raise SimgemmError(f"{name} = {value!r} has no value.")
    return values if len(parts) == 1 else list({repr(each): each for each in values}.values())


def _lists_in(name: str, value: Any, most: int) -> list[Any]:
    """Of a value that is itself a list: only `3 0 61,8 8 8` or a list of lists stands for several."""
    value = value.tolist() if hasattr(value, "tolist") else value
    parts = value.split(",") if isinstance(value, str) else value if isinstance(value, Sequence) else []
    if not any(len(part.split()) > 1 if isinstance(part, str) else np.ndim(part) for part in parts):
        parts = [value]
    _check_count(name, len(parts), most)
    lists = []
    for part in parts:
        try:
            lists.append(read_lengths(part))
        except ValueError as error:
            raise SimgemmError(f"{name} = {shown(part)}: {error}.") from None
    return list(dict.fromkeys(lists))


def from_text(text: str) -> Any:
    """A number or a truth value if the text spells one, and otherwise the text."""
    if text in ("true", "false"):
        return text == "true"
    if re.fullmatch(r"-?\d{1,30}", text):
        return int(text)
    return float(text) if re.fullmatch(_NUMBER, text) else text


def _range(name: str, text: str, most: int) -> list[int | float]:
    match = _RANGE.fullmatch(text)
    if not match:
        raise SimgemmError(f"{name} = {text!r} is not a range. {_FORMS}")
    first, last, step = Decimal(match[1]), Decimal(match[2]), Decimal(match[4] or 1)
    if match[3] and 0 < first <= last and step > 1:
        count = int((last / first).ln() / step.ln() + Decimal("1e-12")) + 1
    elif not match[3] and step and (last - first) / step >= 0:
        count = int((last - first) / step) + 1
    else:
        raise SimgemmError(f"The range {name} = {text!r} never gets from {first} to {last}. {_FORMS}")
    _check_count(name, count, most)
    if not match[3] and first == int(first) and step == int(step):
        return list(range(int(first), int(first) + count * int(step), int(step)))
    values = (first * step**at if match[3] else first + step * at for at in range(count))
    return [int(value) if value == int(value) else float(value) for value in values]


def _check_count(name: str, count: int, most: int) -> None:
    if count > most:
        raise TooManyValuesError(f"{name} has too many values; the limit is {most:,}.")
