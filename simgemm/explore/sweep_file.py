"""A sweep's results as a CSV that grows by whole rows, in the order of the points, and can be continued."""

import csv
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from simgemm.explore.axes import from_text
from simgemm.explore.grid import FIGURES
from simgemm.support.errors import SimgemmError
from simgemm.support.tables import MAX_TABLE_BYTES, Row, cell_text, column_key, read_table

FORMAT_VERSION = 1
BOOKKEEPING = ("point", "points", "axes", "sweep_id", "format_version")
"""The row's number from 1, how many the sweep has, the names of its axes, and what it was asked."""


class SweepFile:
    """Rows go to `path` itself. If that holds something else, they go beside it until they are all there."""

    def __init__(self, path: Path, columns: list[str], constants: Mapping[str, Any], fresh: bool) -> None:
        self._path, self._columns = path, [*columns, *BOOKKEEPING]
        self._constants = {**constants, "format_version": FORMAT_VERSION}
        self._beside = path.with_name(f"{path.name}.partial")
        self.working, self.done, self._whole_bytes = (self._beside if path.exists() else path), 0, 0
        for candidate in () if fresh else (self._beside, path):
            if found := self._scan(candidate):
                self.working, (self.done, self._whole_bytes) = candidate, found
                break

    @contextmanager
    def appending(self) -> Iterator[Callable[[Mapping[str, Any]], None]]:
        """Yield a function that adds the next row. A row that a kill cut short is dropped first."""
        try:
            with self.working.open("a", encoding="utf-8", newline="") as file:
                _lock(file, self._path)
                file.truncate(self._whole_bytes)
                writer = csv.writer(file, lineterminator="\n")
                if not self._whole_bytes:
                    writer.writerow(map(cell_text, self._columns))

                def add(row: Mapping[str, Any]) -> None:
                    cells = {**row, **self._constants, "point": self.done + 1}
                    writer.writerow(cell_text(cells.get(name)).replace("\n", " ") for name in self._columns)
                    file.flush()
                    self.done += 1

                yield add
            if self.working != self._path:
                self.working.replace(self._path.resolve())
        except OSError as error:
            raise SimgemmError(f"Cannot write {self.working}: {error.strerror}.") from None

    def _scan(self, path: Path) -> tuple[int, int] | None:
        """How many rows and bytes of this very sweep a file holds; None if it holds anything else."""
        ending = [cell_text(self._constants[name]) for name in BOOKKEEPING[1:]]
        rows, size = -1, 0
        try:
            with path.open("rb") as file:
                while (line := file.readline(MAX_TABLE_BYTES)).endswith(b"\n"):
                    cells = next(csv.reader([line.decode()]), [])
                    rows, size = rows + 1, size + len(line)
                    expected = [str(rows), *ending] if rows else list(map(cell_text, self._columns))
                    if len(cells) != len(self._columns) or cells[-len(expected) :] != expected:
                        return None
        except (OSError, ValueError, csv.Error):
            return None
        return (rows, size) if size else None


def _lock(file: IO[str], path: Path) -> None:
    if sys.platform != "win32":
        import fcntl

        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise SimgemmError(f"Another sweep is writing {path}. Choose another name.") from None
        except OSError:
            pass  # Some network file systems have no locks.


def stream_rows(path: Path) -> Iterator[dict[str, Any]]:
    """The rows of a file as simgemm wrote it, one at a time."""
    with path.open(encoding="utf-8", newline="") as file:
        for row in csv.DictReader(file):
            yield {name: from_text(text) if text else None for name, text in row.items()}


def read_rows(path: Path) -> list[dict[str, Any]]:
    """The rows of an earlier sweep's file, which may have been through a spreadsheet."""
    table = read_table(path, [*FIGURES, *BOOKKEEPING])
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
    names = {column_key(name): name for name in (*axes, *FIGURES, *BOOKKEEPING)}
    columns = [names.get(column_key(name), name.lower().replace(" ", "_")) for name in table.columns]
    rows = [{name: _cell(row, name) for name in columns} | {"axes": " ".join(axes)} for row in table.rows]
    return sorted(rows, key=lambda row: row["point"] or 0)


def _cell(row: Row, name: str) -> Any:
    if name in FIGURES[:3]:
        return row.number(name)
    if name in BOOKKEEPING[:2]:
        return row.integer(name)
    text = row.value(name)
    return from_text(text.lower() if text.lower() in ("true", "false") else text) if text else None
