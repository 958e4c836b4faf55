"""Tells an earlier report, which may be redone, from a table that holds somebody's work."""

import csv
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path

from simgemm.cases.names import all_spellings, set_key
from simgemm.support.spelling import squeeze
from simgemm.support.tables import MAX_LINE_CHARACTERS, cell_text
from simgemm.values.differences import Differences
from simgemm.values.verification import Verification

# Each report, by a column that tells it from those after it, and its columns that are no case values.
_OWN_COLUMNS = {
    "sweep_id": "tflops|peak_share|limiter|problem|buffer_bytes|tuned|points?|axes|sweep_id|format_version",
    "roofline_us": r"file|line|id|time_kind|tiling_known|held_out|fitted|roofline_us|error_percent"
    r"|predicted_busy\..+|format_version",
    "padded": "name|kind|count|tokens|context|sequences|recorded_us|chip|limiter|padded|problem"
    "|collective|bytes|chips",
    "tokens_per_s": "chip|tokens|context|sequences|stack|tp|ep|routing|fuse|mlp|tflops|problem|tokens_per_s"
    "|memory_bytes|joules_per_token"
    "|(gemm|attention|other|communication|recorded|first_token|next_token)_us",
    "rank": "rank|tflops|gain_percent|limiter",
    "gain_percent": r"label|tflops|gain_percent|limiter|cause_.+_us|races|problem|"
    + "|".join(each.name for figures in (Verification, Differences) for each in fields(figures)),
    "problem": "problem",
}
_NO_REPORT = "it is not a report as simgemm wrote it"
_MEASURED = "it holds measurements"


@dataclass(frozen=True)
class ReportFile:
    """The kind of every CSV of simulated times, as `writing` takes it."""

    columns: Collection[str] | None = None
    """Those that the new report fills. None before they are known, which lets any column pass."""
    times: Mapping[str, Collection[str]] = field(default_factory=dict)
    """The measured times that the new report copies from its input, by column."""
    sweep_id: str | None = None
    """The unfinished sweep that the new report is meant to replace."""

    def __call__(self, path: Path) -> str | None:
        try:
            with path.open(encoding="utf-8-sig", newline="") as file:
                lines = iter(lambda: file.readline(MAX_LINE_CHARACTERS), "")
                return self._loss(filter(None, csv.reader(lines)))
        except (UnicodeDecodeError, csv.Error):
            return _NO_REPORT

    def _loss(self, records: Iterator[list[str]]) -> str | None:
        header = next(records, [])
        marker = next((name for name in _OWN_COLUMNS if name in header and "predicted_us" in header), None)
        is_profile = "Provider" in header
        if not (marker or is_profile):
            return _MEASURED if "time_us" in header else _NO_REPORT
        at_stake = [name for name in header if self._would_lose(name, marker)]
        copied = {name: set(map(cell_text, times)) for name, times in self.times.items()}
        count = 0
        row: dict[str, str] = {}
        for cells in records:
            if len(cells) != len(header):
                return self._unfinished(row, count) or _NO_REPORT
            count, row = count + 1, dict(zip(header, cells, strict=True))
            if is_profile and not marker and not row["Provider"].endswith("(simulated)"):
                return _MEASURED
            if marker and not (row["predicted_us"] or row.get("problem")):
                return _MEASURED if row.get("time_us") else "it has rows that simgemm did not write"
            if lost := next((name for name in at_stake if row[name]), None):
                return _MEASURED if lost == "time_us" else f"its column {lost!r} would be lost"
            if any(row.get(name) and row[name] not in times for name, times in copied.items()):
                return "it holds measured times that the input lacks"
        return self._unfinished(row, count) if marker == "sweep_id" else None

    def _would_lose(self, name: str, marker: str | None) -> bool:
        if self.columns is None or name in map(cell_text, self.columns):
            return False
        if marker and re.fullmatch(f"predicted_(us|uj|w)|{_OWN_COLUMNS[marker]}", name):
            return False
        if marker == "roofline_us" and "roofline_us" in self.columns and name.startswith("busy."):
            return False
        return not (set_key(name) or squeeze(name) in all_spellings())

    def _unfinished(self, last: Mapping[str, str], count: int) -> str | None:
        points = last.get("points", "")
        if points.isdecimal() and count < int(points) and last.get("sweep_id") != self.sweep_id:
            return f"it holds {count:,} of the {int(points):,} points of an unfinished sweep"
        return None
