"""Numbers as spreadsheets write them: decimal commas, grouped thousands and 4096.0."""

import re
from collections.abc import Callable, Iterable
from decimal import Decimal

_PLAIN = re.compile(r"[+-]?(?:[0-9]+(?:([.,])[0-9]*)?|([.,])[0-9]+)(?:[eE][+-]?[0-9]{1,3})?")
_GROUPED = re.compile(r"[+-]?[1-9][0-9]{0,2}([.,'\u2019\s])[0-9]{3}(?:\1[0-9]{3})*(?:(?!\1)([.,])[0-9]+)?")


def decimal_marks(texts: Iterable[str]) -> set[str]:
    """The decimal marks of those texts that are numbers with only one reading."""
    marks: set[str] = set()
    for text in texts:
        plain, grouped = _PLAIN.fullmatch(text), _GROUPED.fullmatch(text)
        if plain and not grouped:
            marks.add(plain[1] or plain[2])
        elif grouped and not plain:
            marks.add(grouped[2] or {".": ",", ",": "."}.get(grouped[1], ""))
    return marks & {".", ","}


def plain_number(
    text: str, decimal_mark: Callable[[], str | None], whole: bool, point_is_usual: bool
) -> str | None:
    """A number as Python reads it, other text unchanged, or None if it has two readings, as 1,024 has."""
    plain, grouped = _PLAIN.fullmatch(text), _GROUPED.fullmatch(text)
    if plain and grouped:
        mark = grouped[1]
        if whole and not text.endswith("000") and not (mark == "." and point_is_usual):
            is_decimal = False
        elif settled := decimal_mark():
            is_decimal = mark == settled
        elif mark == "." and point_is_usual:
            is_decimal = True
        else:
            return None
        grouped = None if is_decimal else grouped
    if grouped:
        text = text.replace(grouped[1], "")
    elif not plain:
        return text
    text = text.replace(",", ".")
    number = Decimal(text)
    return str(int(number)) if number == number.to_integral_value() and abs(number) < 1 << 63 else text
