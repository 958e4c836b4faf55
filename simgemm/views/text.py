"""Plain text that survives pasting: aligned tables, and numbers with their units."""

import math
import re
import shutil
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

from simgemm.operators.values import LengthList
from simgemm.support.terminal import printable

_MOST_LENGTHS = 16

_NUMBER = re.compile(r"[-+]?\d[\d,]*(\.\d+)?(e[-+]?\d+)?( ?(%|x|B|[KMGTP]iB|[num]?s|GB/s))?|-?")
_GAP = "  "
_LEAST_WRAPPED_COLUMNS = 24


def table(
    rows: Iterable[Sequence[Any]],
    header: Sequence[str] | None = None,
    *,
    indent: int = 0,
    width: int | None = None,
) -> str:
    """Aligned columns, with columns of numbers to the right. Given a `width`, the last column wraps."""
    body = [[cell_text(cell) for cell in row] for row in rows]
    lines = [list(map(printable, header)), *body] if header else body
    count = max(map(len, lines), default=0)
    for line in lines:
        line += [""] * (count - len(line))
    widths = [max(len(line[at]) for line in lines) for at in range(count)]
    numeric = [all(is_number(line[at]) for line in body) for at in range(count)]
    margin = indent + sum(size + len(_GAP) for size in widths[:-1])
    text = []
    for line in lines:
        cells = [
            cell.rjust(size) if right else cell.ljust(size)
            for cell, size, right in zip(line, widths, numeric, strict=True)
        ]
        if width and not numeric[-1]:
            cells[-1] = f"\n{' ' * margin}".join(wrap(line[-1], max(width - margin, _LEAST_WRAPPED_COLUMNS)))
        text.append((" " * indent + _GAP.join(cells)).rstrip())
    return "\n".join(text)


def is_number(text: str) -> bool:
    """Whether a cell holds a number, perhaps with its unit, or nothing."""
    return _NUMBER.fullmatch(text) is not None


def cell_text(value: Any) -> str:
    """A value as a table shows it: nothing for None, and truth values as flags spell them."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return number_text(value)
    if isinstance(value, LengthList):
        return str(value) if len(value) <= _MOST_LENGTHS else f"{LengthList(value[:_MOST_LENGTHS])} ..."
    if isinstance(value, list | tuple):
        return ", ".join(map(cell_text, value))
    return "" if value is None else printable(str(value))


def number_text(value: float, digits: int = 4) -> str:
    """At least `digits` significant digits, without an exponent at any everyday size."""
    if not math.isfinite(value) or abs(value) < 1e-4:
        return f"{value:.{digits}g}"
    text = f"{value:,.{max(0, digits - 1 - math.floor(math.log10(abs(value))))}f}"
    return text.rstrip("0").rstrip(".") if "." in text else text


def bytes_text(size: float) -> str:
    units = ("B", "KiB", "MiB", "GiB", "TiB", "PiB")
    power = min(max(int(size).bit_length() - 1, 0) // 10, len(units) - 1)
    return f"{number_text(size / 1024**power)} {units[power]}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def bar(share: float, columns: int = 20) -> str:
    filled = round(min(max(share, 0), 1) * columns)
    return "#" * filled + "." * (columns - filled)


def wrap(text: str, width: int) -> list[str]:
    """Lines broken only at spaces, so that names and paths can be copied whole."""
    return textwrap.wrap(printable(text), width, break_long_words=False, break_on_hyphens=False) or [""]


def terminal_columns() -> int:
    """The terminal's width, or 100 when the output goes elsewhere."""
    return max(shutil.get_terminal_size((100, 24)).columns, 40)
