"""A sweep's results as a CSV that grows by whole rows, in the order of the points, and can be continued."""

import csv
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from simgemm.analysis.outcome import ENERGY_COLUMNS
from simgemm.explore.axes import from_text
from simgemm.explore.grid import EXTRAS, FIGURES
from simgemm.explore.report_files import ReportFile
from simgemm.support import writing
from simgemm.support.errors import SimgemmError
from simgemm.support.tables import MAX_LINE_CHARACTERS, Row, cell_text, column_key, read_table

FORMAT_VERSION = 1
BOOKKEEPING = ("point", "points", "axes", "sweep_id", "format_version")
"""The row's number from 1, how many the sweep has, the names of its axes, and what it was asked."""
MAX_RESAVED_BYTES = 1 << 30

Rows = Callable[[], Iterable[dict[str, Any]]]


@dataclass(frozen=True)
class _Run:
    """The first points of one sweep, in order, as a file holds them."""

    columns: list[str]
    sweep_id: str
    rows: int
    size_bytes: int


class SweepFile:
    """Rows go to `path` itself. If that holds something else, they go beside it until they are all there.

    Claim `path` first.
    """

    def __init__(
        self, path: Path, columns: list[str], constants: Mapping[str, Any], fresh: bool, force: bool
    ) -> None:
        self._path, self._columns, self._force = path, [*columns, *BOOKKEEPING], force
        self._constants = {**constants, "format_version": FORMAT_VERSION}
        self._kind = ReportFile(self._columns, sweep_id=constants["sweep_id"])
        beside = path.with_name(f"{path.name}.partial")
        self.working, self.done, self._whole_bytes = (beside if path.exists() else path), 0, 0
        for candidate in () if fresh else (beside, path):
            run = _scan(candidate)
            if run and run.sweep_id == constants["sweep_id"] and set(self._columns) <= set(run.columns):
                self.working, self.done, self._whole_bytes = candidate, run.rows, run.size_bytes
                self._columns = run.columns
                break
        else:
            if not fresh and self._is_whole_elsewise():
                self.working, self.done = path, constants["points"]
        if self.working != path:
            writing.check_outputs(
                [(path, self._kind), (None if self.done else beside, self._kind)], (), force
            )

    @contextmanager
    def appending(self) -> Iterator[Callable[[Mapping[str, Any]], None]]:
        """Yield a function that adds the next row. A row that a kill cut short is dropped first."""
        try:
            with self.working.open("a", encoding="utf-8", newline="") as file:
                writer = csv.writer(file, lineterminator="\n")
                if self.done < self._constants["points"]:
                    file.truncate(self._whole_bytes)
                if not self.done:
                    writer.writerow(map(cell_text, self._columns))

                def add(row: Mapping[str, Any]) -> None:
                    cells = {**row, **self._constants, "point": self.done + 1}
                    writer.writerow(cell_text(cells.get(name)).replace("\n", " ") for name in self._columns)
                    file.flush()
                    self.done += 1

                yield add
        except OSError as error:
            raise SimgemmError(f"Cannot write {self.working}: {error.strerror}.") from None
        if self.working != self._path:
            writing.move_into_place(self.working, self._path, self._kind, self._force)

    def _is_whole_elsewise(self) -> bool:
        """Whether the file has every point, although its user has sorted it or saved it in another way."""
        if not self._path.is_file() or _scan(self._path):
            return False
        try:
            points = [(row["sweep_id"], row["point"]) for row in _read_resaved(self._path)[0]()]
        except SimgemmError:
            return False
        return points == [(self._constants["sweep_id"], at + 1) for at in range(self._constants["points"])]


def open_rows(path: Path) -> tuple[Rows, int]:
    """A way to read a sweep's rows, and their count. A file as simgemm wrote it is never all in memory."""
    run = _scan(path)
    if run and run.size_bytes == path.stat().st_size:
        return partial(_stream, path.resolve(), run), run.rows
    return _read_resaved(path)


def _scan(path: Path) -> _Run | None:
    """None unless it has whole rows as a sweep writes them, with any columns that its user added."""
    size, cut = 0, b""

    def lines() -> Iterator[str]:
        nonlocal size, cut
        with path.open("rb") as file:
            while (cut := file.readline(MAX_LINE_CHARACTERS)).endswith(b"\n"):
                size += len(cut)
                yield cut.decode("utf-8-sig" if size == len(cut) else "utf-8")

    if not path.is_file():
        return None
    with suppress(OSError, ValueError, csv.Error):
        records = csv.reader(lines(), strict=True)
        columns = next(records, [])
        point, *constant = map(columns.index, BOOKKEEPING)
        *figures, _, _ = map(columns.index, FIGURES)
        rows = 0
        first: list[str] = []
        for rows, cells in enumerate(records, 1):
            if len(cells) != len(columns) or cells[point] != str(rows):
                return None
            first = first or [cells[at] for at in constant]
            if [cells[at] for at in constant] != first or any(_is_no_number(cells[at]) for at in figures):
                return None
        points, axes, sweep_id, version = first
        # Only the sweep's own last row may be dropped, and one with a column of the user's is not that.
        may_be_cut = columns[-1] == BOOKKEEPING[-1] and rows < int(points) and len(cut) < MAX_LINE_CHARACTERS
        is_known = version == str(FORMAT_VERSION) and axes.split() and set(axes.split()) <= set(columns)
        if is_known and rows <= int(points) and (may_be_cut or not cut):
            return _Run(columns, sweep_id, rows, size)
    return None


def _is_no_number(text: str) -> bool:
    return bool(text) and not (text[0].isdigit() and float(text) >= 0)


def _stream(path: Path, run: _Run) -> Iterator[dict[str, Any]]:
    changed = SimgemmError(f"{path} no longer holds this sweep. Keep a sweep's points with list().")
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            records = csv.reader(file)
            columns = next(records, [])
            for _ in range(run.rows):
                row = dict(zip(columns, map(_value, next(records, [])), strict=False))
                if row.get("sweep_id") != run.sweep_id:
                    raise changed
                yield row
    except (OSError, ValueError, csv.Error):
        raise changed from None


@lru_cache(maxsize=4096)
def _value(text: str) -> Any:
    if text.startswith("'") and cell_text(text[1:]) == text:
        return text[1:]
    return from_text(text.lower() if text.lower() in ("true", "false") else text) if text else None


def _read_resaved(path: Path) -> tuple[Rows, int]:
    """The rows of a file that may have been through a spreadsheet."""
    table = read_table(path, [*FIGURES, *BOOKKEEPING], max_bytes=MAX_RESAVED_BYTES)
    table.require("format_version")
    for row in table.rows:
        if not row.fault and row.integer("format_version") != FORMAT_VERSION:
            raise SimgemmError(
                f"format_version = {row.text('format_version')!r} ({row.where}); this simgemm reads "
                f"{FORMAT_VERSION}."
            )
    table.require(*FIGURES, *BOOKKEEPING)
    if not table.rows:
        raise SimgemmError(f"{path} has no rows.")
    axes = table.rows[0].text("axes").split()
    if not axes:
        raise SimgemmError(f"axes is empty ({table.rows[0].where}). It must name the values that were swept.")
    table.require(*axes)
    names = {column_key(name): name for name in (*axes, *FIGURES, *ENERGY_COLUMNS, *EXTRAS, *BOOKKEEPING)}
    columns = [names.get(column_key(name), name.lower().replace(" ", "_")) for name in table.columns]
    rows = sorted(_values(table.rows, columns), key=lambda row: row[columns.index("point")] or 0)
    same = {"axes": " ".join(axes)}
    return lambda: (dict(zip(columns, row, strict=True)) | same for row in rows), len(rows)


def _values(rows: Iterable[Row], columns: Sequence[str]) -> Iterator[tuple[Any, ...]]:
    """Most cells repeat the one above, and are not read again."""
    texts: Sequence[str | None] = [None] * len(columns)
    values: tuple[Any, ...] = tuple(texts)
    for row in rows:
        values = tuple(
            value if text == above and not row.fault else _cell(row, name)
            for name, text, above, value in zip(columns, row.cells, texts, values, strict=True)
        )
        texts = row.cells
        yield values


def _cell(row: Row, name: str) -> Any:
    if name in FIGURES[:3] or name in ENERGY_COLUMNS:
        return row.number(name)
    if name in (*BOOKKEEPING[:2], "buffer_bytes"):
        return row.integer(name)
    return _value(row.value(name))
