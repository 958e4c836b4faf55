"""CSV tables: the one reader, for files as people save them, and the one writer."""

import csv
import re
import sys
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import chain, islice
from math import isfinite
from pathlib import Path
from typing import Any

from simgemm.support import files, writing
from simgemm.support.errors import SimgemmError
from simgemm.support.numerals import decimal_marks, plain_number

MAX_TABLE_BYTES = 64 << 20
MAX_TABLE_ROWS = 1_000_000
MAX_TABLE_COLUMNS = 1000
MAX_TITLE_LINES = 100
MAX_LINE_CHARACTERS = 100_000

# A spreadsheet runs such text as a formula, unless an apostrophe comes first.
_FORMULA = re.compile(r"'*\s*[=+\-@]")
_NUMBER_CELL = re.compile(r'(^|[,;\t|])[ "]*\d')
_SIGNED_NUMBER = re.compile(r"[+-](\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


@lru_cache(maxsize=4096)
def column_key(name: str) -> str:
    """A column's name without its letter case, spaces, hyphens, underscores and brackets."""
    return re.sub(r"^#|[\s_()-]", "", unicodedata.normalize("NFKC", name)).lower()


@dataclass(eq=False)
class Table:
    path: Path
    columns: list[str]
    """As the file spells them. Any spelling finds them."""
    delimiter: str = ","
    rows: "list[Row]" = field(default_factory=list, repr=False)
    _marks: dict[int, set[str]] = field(default_factory=dict, repr=False)

    def __contains__(self, name: str) -> bool:
        return self.position(name) is not None

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {key: at for at, name in enumerate(self.columns) for key in (name, column_key(name))}

    def position(self, name: str) -> int | None:
        return self._positions.get(name if name in self._positions else column_key(name))

    def rename(self, name: str, new_name: str) -> None:
        if (position := self.position(name)) is not None and new_name not in self:
            self.columns[position] = new_name
            del self._positions

    def require(self, *names: str) -> None:
        if missing := [name for name in names if name not in self]:
            raise SimgemmError(
                f"{self.path} has no column {', '.join(missing)}. Its columns: {', '.join(self.columns)}."
            )

    def decimal_mark(self, position: int) -> str | None:
        """The mark that this column's other numbers use, or else the file's, if they settle it."""
        marks = self._marks_in(position) or set().union(*map(self._marks_in, range(len(self.columns))))
        return next(iter(marks)) if len(marks) == 1 else None

    def _marks_in(self, position: int) -> set[str]:
        if position not in self._marks:
            self._marks[position] = decimal_marks({row.cells[position] for row in self.rows})
        return self._marks[position]


@dataclass(slots=True, eq=False)
class Row:
    table: Table = field(repr=False)
    line: int
    cells: tuple[str, ...]
    """The text under each of the table's columns."""
    fault: str = ""
    """Why the cells cannot be matched to the columns. `value` and `number` raise it."""

    @property
    def where(self) -> str:
        return f"in {self.table.path}, line {self.line}"

    def placed(self, message: str) -> str:
        """A message about this row, with its file and line unless it has them."""
        return message if self.where in message else f"{self.table.path}, line {self.line}: {message}"

    def as_dict(self) -> dict[str, str]:
        return dict(zip(self.table.columns, self.cells, strict=True))

    def text(self, column: str) -> str:
        """The cell as written; empty if there is no such column."""
        position = self.table.position(column)
        return "" if position is None else self.cells[position]

    def value(self, column: str, whole: bool = False) -> str:
        """The cell, with a number respelt as Python reads it. `whole` says that a fraction is impossible."""
        if self.fault:
            raise SimgemmError(self.fault)
        table = self.table
        position = table.position(column)
        if position is None:
            return ""
        text = self.cells[position]
        if text.isdigit() or not text or text[0].isalpha():
            return text
        plain = plain_number(text, lambda: table.decimal_mark(position), whole, table.delimiter == ",")
        if plain is None:
            raise SimgemmError(
                f"{column} = {text!r} ({self.where}) is ambiguous: the mark could separate thousands or "
                f"decimals. Write {re.sub('[.,]', '', text)}, or {text.replace(',', '.')}0."
            )
        return plain

    def number(self, column: str) -> float | None:
        """The cell's finite number; None if it is empty or there is no such column."""
        text = self.value(column)
        if not text:
            return None
        try:
            if isfinite(number := float(text)):
                return number
        except ValueError:
            pass
        raise SimgemmError(f"{column} = {text!r} ({self.where}) must be a number.")

    def integer(self, column: str) -> int | None:
        """The cell's whole number; None if it is empty or there is no such column."""
        text = self.value(column, whole=True)
        if text and not re.fullmatch(r"[+-]?[0-9]{1,30}", text):
            raise SimgemmError(f"{column} = {text!r} ({self.where}) must be a whole number.")
        return int(text) if text else None


def read_table(
    path: Path, known: Iterable[str], max_rows: int = MAX_TABLE_ROWS, max_bytes: int = MAX_TABLE_BYTES
) -> Table:
    """The table in a file. Its header is the line above the rows that has most of the `known` names."""
    return parse_table(path, files.read_text(path, max_bytes), known, max_rows)


def parse_table(path: Path, text: str, known: Iterable[str], max_rows: int) -> Table:
    if text.count("\n") > max_rows + MAX_TITLE_LINES:
        raise SimgemmError(f"{path} has more than the limit of {max_rows:,} rows. Split it.")
    if long := re.search(rf"^.{{{MAX_LINE_CHARACTERS + 1}}}", text, re.MULTILINE):
        line = text.count("\n", 0, long.start()) + 1
        raise SimgemmError(
            f"{path}, line {line} is longer than the limit of {MAX_LINE_CHARACTERS:,} characters."
        )
    skipped, delimiter = _find_header(path, text, list(known))
    records = _records(path, text, skipped, delimiter)
    line, whole_header = next(records)
    header = whole_header[: max(at for at, name in enumerate(whole_header) if name) + 1]
    if len(header) > MAX_TABLE_COLUMNS:
        raise SimgemmError(f"{path} has more than the limit of {MAX_TABLE_COLUMNS:,} columns.")
    body = [record for record in records if record[1] != whole_header and not _is_comment(record[1])]
    used = [at for at, name in enumerate(header) if name or any(any(cells[at : at + 1]) for _, cells in body)]
    table = Table(path, [header[at] or f"column_{at + 1}" for at in used], delimiter)
    _refuse_twins(table, line)
    for line, cells in body:
        row = Row(table, line, cells)
        if len(cells) != len(used) or len(used) != len(header):
            row.cells = tuple(cells[at] if at < len(cells) else "" for at in used)
        if any(cells[len(header) :]):
            row.fault = (
                f"The row {row.where} has more cells than the header's {len(header)}. "
                f"Put quotes around a cell that contains {delimiter!r}."
            )
        elif len(cells) < len(header) and line == body[-1][0] and not text.endswith("\n"):
            row.fault = f"The row {row.where} stops after {len(cells)} of {len(header)} cells. Is it cut off?"
        table.rows.append(row)
    return table


def write_table(
    path: Path,
    columns: Sequence[str],
    rows: Iterable[Mapping[str, Any]],
    kind: writing.Kind = writing.irreplaceable,
    force: bool = False,
) -> None:
    """Replace `path` with a plain comma-separated file, once it is whole. A missing or None cell is empty."""
    with writing.replacing(path, kind, force) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(map(cell_text, columns))
        writer.writerows([cell_text(row.get(name)) for name in columns] for row in rows)


def cell_text(value: Any) -> str:
    """A value as a cell that no spreadsheet runs, and that `read_table` gives back."""
    if value is None:
        return ""
    text = str(value).lower() if isinstance(value, bool) else re.sub(r"\r\n?", "\n", str(value))
    return f"'{text}" if _FORMULA.match(text) and not _SIGNED_NUMBER.fullmatch(text) else text


def _lines(text: str) -> Iterator[str]:
    return (match[0] for match in re.finditer(r"[^\n]*\n|[^\n]+", text))


def _find_header(path: Path, text: str, known: list[str]) -> tuple[int, str]:
    keys = set(map(column_key, known))
    headers: list[tuple[bool, bool, int, int, str]] = []
    for skipped, line in enumerate(islice(_lines(text), MAX_TITLE_LINES)):
        counts = {
            delimiter: len(keys & {column_key(cell).strip('"') for cell in line.split(delimiter)})
            for delimiter in ",;\t|"
        }
        delimiter = max(counts, key=counts.__getitem__)
        # numpy writes a header as a comment, so a comment may be one if nothing better follows.
        is_comment = line.lstrip('" ').startswith("#")
        if not is_comment and _NUMBER_CELL.search(line) and any(header[0] for header in headers):
            break
        if count := counts[delimiter]:
            headers.append((count > 1, not is_comment, count, -skipped if count == 1 else skipped, delimiter))
    if headers:
        *_, place, delimiter = max(headers)
        return abs(place), delimiter
    if not text.strip():
        raise SimgemmError(f"{path} is empty.")
    raise SimgemmError(
        f"{path} has no header: none of its first lines names columns such as {', '.join(known[:6])}, "
        "with commas, semicolons or tabs between them."
    )


def _records(path: Path, text: str, skipped: int, delimiter: str) -> Iterator[tuple[int, tuple[str, ...]]]:
    """Each record that is not empty, with the line on which it starts."""
    # The csv module would let an unclosed quote swallow the rest of the file. Then it swallows this too.
    lines = chain(islice(_lines(text), skipped, None), ["\n"])
    last = text.count("\n") + (not text.endswith("\n")) + 1 - skipped
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    line = skipped + 1
    try:
        for cells in reader:
            if cells and reader.line_num == last:
                raise csv.Error("a quote is never closed")
            if any(record := tuple(map(_unprotected, cells))):
                yield line, record
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        raise SimgemmError(f"Cannot read the row in {path}, line {line}: {error}.") from None


def _unprotected(cell: str) -> str:
    cell = cell.strip()
    # Most cells repeat, and sharing them keeps a million rows small.
    return sys.intern(cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell)


def _is_comment(cells: tuple[str, ...]) -> bool:
    return cells[0].startswith("#") and not any(cell[:1].isdigit() for cell in cells[1:])


def _refuse_twins(table: Table, line: int) -> None:
    seen: dict[str, str] = {}
    for name in table.columns:
        if column_key(name) in seen:
            raise SimgemmError(
                f"The header in {table.path}, line {line} has one column twice: "
                f"{seen[column_key(name)]!r} and {name!r}. Remove or rename one."
            )
        seen[column_key(name)] = name
