"""Times a table's cases on a real device, saving as it goes."""

import hashlib
import json
import os
import time
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from math import isfinite
from pathlib import Path

from simgemm.calibration.case_tables import CaseTable, is_tiling, own_values
from simgemm.calibration.measurements import FORMAT_VERSION
from simgemm.calibration.runners import RunnerKind
from simgemm.calibration.runners.row_case import RowCase, problem_case, whole_case
from simgemm.calibration.runners.runner import Runner, Timing
from simgemm.support import writing
from simgemm.support.errors import SimgemmError
from simgemm.support.journal import Journal
from simgemm.support.progress import progress
from simgemm.support.tables import Row, column_key, read_table, write_table
from simgemm.views.text import counted

_WRITTEN = (
    "time_us",
    "spread_percent",
    "device",
    "driver",
    "protocol",
    "problem",
    "run_key",
    "format_version",
)
_OF_POWER = ("power_w", "seen_clock_mhz", "predicted_w", "predicted_uj")
_OUTDATED = frozenset(
    map(column_key, (*_WRITTEN, *_OF_POWER, "time_kind", "predicted_us", "error_percent", "simulated"))
)
_NOT_YET = "not measured yet"
_RESTARTED = "restarted"
_SAVE_EVERY_SECONDS = 5.0


@dataclass
class Tally:
    measured: int = 0
    kept: int = 0
    """Rows that an earlier run measured."""
    problems: list[str] = field(default_factory=list)


class Campaign:
    """One table, one runner and one output, which also tells a later run what is done."""

    def __init__(
        self,
        cases: CaseTable,
        kind: RunnerKind,
        runner: Runner,
        output: Path,
        restart: bool,
        force: bool = False,
    ) -> None:
        self._cases, self._kind, self._runner, self._output = cases, kind, runner, output
        self._restart, self._force = restart, force
        self._keys = self._row_keys()
        self._problems: dict[str, str] = {}
        self._known_state: object = None
        """The output as it was last judged or written."""

    def run(self) -> Tally:
        with writing.claimed(self._output):
            self._take_up()
            return self._measure()

    def _take_up(self) -> None:
        """Start from what earlier runs left, unless some of it would be lost."""
        self._journal = Journal(self._output)
        restarted = self._restart or _RESTARTED in self._journal.saved
        self._done = {} if restarted else self._earlier_rows()
        saved = {key: cells for key, cells in self._journal.saved.items() if key != _RESTARTED}
        writing.refuse_loss(self._output, self._loss, self._force)
        writing.refuse_loss(self._journal.path, lambda _: self._foreign(saved), self._force)
        # An output that is given up stays whole until the new one is complete.
        self._replaces = restarted or (
            self._force and self._output.exists() and bool(self._loss(self._output))
        )
        self._known_state = self._state()
        if self._restart:
            self._journal.remove()
            self._journal.add(_RESTARTED, True)
        else:
            self._done = saved | self._done

    def _measure(self) -> Tally:
        tally = Tally(kept=sum(key in self._done for key in self._keys))
        waiting: list[tuple[Row, str, RowCase]] = []
        with progress("Checking", len(self._keys)) as advance:
            for row, key in zip(self._cases.table.rows, self._keys, strict=True):
                try:
                    waiting += [] if key in self._done else [(row, key, self._case(row))]
                except SimgemmError as error:
                    self._problems[key] = str(error)
                advance(1)
        next_save = 0.0
        try:
            with progress("Measuring", len(waiting)) as advance:
                for index, outcome in self._runner.measure([case for *_, case in waiting]) if waiting else ():
                    self._record(*waiting[index], outcome)
                    if (start := time.monotonic()) > next_save and not self._replaces:
                        self._save()
                        next_save = start + max(_SAVE_EVERY_SECONDS, 50 * (time.monotonic() - start))
                    advance(1)
        except BaseException:
            if self._done and not self._replaces:
                self._save()
            raise
        tally.measured = sum(key in self._done for key in self._keys) - tally.kept
        for row, key in zip(self._cases.table.rows, self._keys, strict=True):
            if key not in self._done:
                tally.problems.append(row.placed(self._problems.get(key, _NOT_YET)))
        if tally.measured or tally.kept or not (self._replaces and self._output.exists()):
            self._save()
        self._journal.remove()
        return tally

    def _row_keys(self) -> list[str]:
        """A digest of each row's case and of how it is timed. Rows that repeat a case are timed again."""
        runner, flags = self._runner, self._cases.flag_values
        seen: Counter[str] = Counter()
        keys = []
        for row in self._cases.table.rows:
            names = self._cases.own_names
            cells = {
                names.get(column, column_key(column)): text
                for column, text in self._cases.cells(row).items()
                if text and (column in names or f"{{{column_key(column)}}}" in column_key(runner.protocol))
            }
            text = json.dumps([cells | flags, runner.device, runner.driver, runner.protocol], sort_keys=True)
            seen[text] += 1
            # The letter stops a spreadsheet from reading a key such as 12e345 as a number.
            keys.append("r" + hashlib.sha256(f"{text}{seen[text]}".encode()).hexdigest()[:15])
        return keys

    def _earlier_table(self) -> CaseTable | None:
        """The output, if `measure` wrote it."""
        try:
            table = read_table(self._output, _WRITTEN)
            table.require("run_key", "time_us")
            return CaseTable(table)
        except SimgemmError:
            return None

    def _earlier_rows(self) -> dict[str, dict[str, str]]:
        if not (earlier := self._earlier_table()):
            return {}
        rows = [row for row in earlier.table.rows if row.text("time_us") and not row.fault]
        return {row.text("run_key"): earlier.cells(row, {"timeus"}) for row in rows}

    def _loss(self, _: Path) -> str | None:
        """The output's kind, as `writing` takes it."""
        if self._known_state == self._state():
            return None
        if not (earlier := self._earlier_table()):
            return "`measure` did not write it"
        rows = earlier.table.rows
        if foreign := self._foreign([row.text("run_key") for row in rows if row.text("time_us")]):
            return foreign
        added = [
            column
            for column in earlier.other_columns
            if column not in self._cases.table and not _is_outcome(column) and column != "tiling_known"
        ]
        for row in rows:
            kept = self._done.get(row.text("run_key"), {})
            if row.fault and row.text("time_us"):
                return f"its line {row.line} cannot be read, and would be lost"
            if lost := [column for column in added if row.text(column) and not kept.get(column)]:
                return f"its {lost[0]!r} in line {row.line} would be lost"
        return None

    def _foreign(self, keys: Iterable[str]) -> str | None:
        own = set(self._keys)
        if count := sum(key not in own for key in keys):
            return (
                f"it has {counted(count, 'measurement')} of other cases, or from another device, driver or "
                "protocol, which this run would lose"
            )
        return None

    def _state(self) -> object:
        status = self._output.stat() if self._output.exists() else None
        return status and (status.st_ino, status.st_size, status.st_mtime_ns)

    def _case(self, row: Row) -> RowCase:
        layers = [self._cases.layer(row), self._cases.flags]
        others = {column: row.text(column) for column in self._cases.other_columns}
        has_arch = any(layer.get("arch") for layer in layers)
        if self._kind.tiling == "required" or (self._kind.tiling == "optional" and has_arch):
            return whole_case(layers, others)
        return problem_case(layers, others, keeps_tiling=self._kind.tiling == "optional")

    def _record(self, row: Row, key: str, case: RowCase, outcome: Timing | str) -> None:
        if isinstance(outcome, str) or not (isfinite(outcome.time_us) and outcome.time_us > 0):
            self._problems[key] = outcome if isinstance(outcome, str) else f"The time was {outcome.time_us}."
            return
        runner, cells = self._runner, self._fresh_cells(row)
        found = dict(case.settled) if outcome.found.get("tiling_known", True) else {}
        if self._kind.tiling == "its own":
            asked = own_values(self._cases.layer(row), self._cases.flags)
            found = {name: None for name in asked if is_tiling(name) or name == "kernel"}
            found["tiling_known"] = "tile_m" in outcome.found
        found |= outcome.found
        found |= {"time_us": f"{outcome.time_us:.6g}", "spread_percent": f"{outcome.spread_percent:.3g}"}
        found |= {"device": runner.device, "driver": runner.driver}
        found.setdefault("protocol", runner.protocol)
        self._cases.put(cells, found | {"run_key": key, "format_version": FORMAT_VERSION})
        self._journal.add(key, cells)
        self._done[key] = cells

    def _fresh_cells(self, row: Row) -> dict[str, str]:
        """The row with the flags, and without what an earlier measurement or prediction said of it."""
        cells = self._cases.cells(row)
        self._cases.put(cells, self._cases.flag_values)
        for column, text in cells.items():
            if _is_outcome(column):
                cells[column] = ""
            elif column_key(column) == "arch" and text.lower().endswith(".toml"):
                folder = Path() if "arch" in self._cases.flag_values else self._cases.table.path.parent
                cells[column] = os.path.relpath(folder / Path(text).expanduser(), self._output.parent)
        return cells

    def _save(self) -> None:
        rows = []
        for row, key in zip(self._cases.table.rows, self._keys, strict=True):
            cells = self._fresh_cells(row)
            if key in self._done:
                names = self._cases.own_names
                self._cases.put(
                    cells, {names.get(name, name): text for name, text in self._done[key].items()}
                )
            else:
                problem = self._problems.get(key, _NOT_YET)
                self._cases.put(cells, {"problem": problem, "format_version": FORMAT_VERSION})
            rows.append(cells)
        given = self._cases.table.columns
        added = [
            name for name in dict.fromkeys(name for cells in rows for name in cells) if name not in given
        ]
        last = [name for name in _WRITTEN if name not in self._cases.table]
        columns = [*given, *(name for name in added if name not in last), *last]
        write_table(self._output, columns, rows, self._loss, self._force)
        self._known_state = self._state()


def _is_outcome(column: str) -> bool:
    return column_key(column) in _OUTDATED or column_key(column).startswith("busy.")
