"""Times a table's cases on a real device, saving as it goes."""

import hashlib
import json
import os
import time
from collections import Counter
from dataclasses import dataclass, field
from math import isfinite
from pathlib import Path

from simgemm.calibration.case_tables import CaseTable, is_tiling, own_values
from simgemm.calibration.measurements import FORMAT_VERSION
from simgemm.calibration.runners import RunnerKind
from simgemm.calibration.runners.row_case import RowCase, problem_case, whole_case
from simgemm.calibration.runners.runner import Runner, Timing
from simgemm.support.errors import SimgemmError
from simgemm.support.journal import Journal
from simgemm.support.progress import progress
from simgemm.support.tables import Row, column_key, read_table, write_table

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
_OUTDATED = frozenset(map(column_key, (*_WRITTEN, "time_kind", "predicted_us", "error_percent", "simulated")))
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
        self, cases: CaseTable, kind: RunnerKind, runner: Runner, output: Path, restart: bool
    ) -> None:
        self._cases, self._kind, self._runner, self._output = cases, kind, runner, output
        self._journal = Journal(output)
        self._keys = self._row_keys()
        if restart:
            self._journal.remove()
            self._journal.add(_RESTARTED, True)
        # After a restart, the old output stays whole until the new one is complete.
        self._replaces = restart or _RESTARTED in self._journal.saved
        self._done = {} if self._replaces else self._earlier_rows()
        self._done |= {} if restart else self._journal.saved
        self._problems: dict[str, str] = {}

    def run(self) -> Tally:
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

    def _earlier_rows(self) -> dict[str, dict[str, str]]:
        if not self._output.exists() or not self._output.stat().st_size:
            return {}
        advice = "Choose another name, or give --restart to replace it."
        try:
            table = read_table(self._output, _WRITTEN)
            table.require("run_key", "time_us")
        except SimgemmError:
            raise SimgemmError(f"{self._output} exists, and `measure` did not write it. {advice}") from None
        rows = [row for row in table.rows if row.text("time_us") and not row.fault]
        earlier = CaseTable(table)
        done = {row.text("run_key"): earlier.cells(row, {"timeus"}) for row in rows}
        if foreign := done.keys() - set(self._keys):
            raise SimgemmError(
                f"{self._output} has {len(foreign)} measurements of other cases, or from another device, "
                f"driver or protocol, which this run would lose. {advice}"
            )
        return done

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
        found |= {"device": runner.device, "driver": runner.driver, "protocol": runner.protocol}
        self._cases.put(cells, found | {"run_key": key, "format_version": FORMAT_VERSION})
        self._journal.add(key, cells)
        self._done[key] = cells

    def _fresh_cells(self, row: Row) -> dict[str, str]:
        """The row with the flags, and without what an earlier measurement or prediction said of it."""
        cells = self._cases.cells(row)
        self._cases.put(cells, self._cases.flag_values)
        for column, text in cells.items():
            if column_key(column) in _OUTDATED or column_key(column).startswith("busy."):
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
        write_table(self._output, [*given, *(name for name in added if name not in last), *last], rows)
