"""Estimates every row of a table of cases."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from simgemm.analysis.outcome import ENERGY_COLUMNS
from simgemm.analysis.trust import trust_in
from simgemm.arch import load_arch
from simgemm.calibration.case_tables import CaseTable
from simgemm.calibration.modelled_rows import fault_text
from simgemm.cases.case import Layer, resolve
from simgemm.explore.report_files import ReportFile
from simgemm.run.simulation import refuse_races, time_case
from simgemm.support.errors import SimgemmError
from simgemm.support.progress import progress
from simgemm.support.tables import Row, column_key, write_table
from simgemm.support.workers import parallel_map

_ADDED = ("predicted_us", "problem")
_KEPT_PROBLEMS = 100
_TIME_COLUMN = re.compile(r"time[num]?s")


@dataclass
class Tally:
    failed: int = 0
    first_problems: list[str] = field(default_factory=list)
    trust: set[tuple[str, str]] = field(default_factory=set)
    """Each kernel on each chip, with each thing that its rows say of how far to trust their times."""


def predict_table(cases: CaseTable, output: Path, jobs: int | None = None, force: bool = False) -> Tally:
    """Rows stream through the workers into the output, so memory does not grow with their results."""
    table, tally, added = cases.table, Tally(), _added_columns(cases)

    def layers(row: Row) -> tuple[Layer, ...] | str:
        try:
            return cases.layer(row), cases.flags
        except SimgemmError as error:
            return str(error)

    def rows() -> Iterator[dict[str, str]]:
        outcomes = parallel_map(_estimate, map(layers, table.rows), jobs, len(table.rows))
        with progress("Predicting", len(table.rows)) as advance:
            for outcome, row in zip(outcomes, table.rows, strict=True):
                cells = cases.cells(row, {"timeus"})
                if isinstance(outcome, str):
                    cases.put(cells, dict.fromkeys(added) | {"problem": outcome})
                    tally.failed += 1
                    if tally.failed <= _KEPT_PROBLEMS:
                        tally.first_problems.append(row.placed(outcome))
                else:
                    figures, subject, trust = outcome
                    cases.put(
                        cells,
                        dict.fromkeys(added) | {name: f"{value:.10g}" for name, value in figures.items()},
                    )
                    tally.trust.add((subject, trust))
                yield cells
                advance(1)

    columns = [*table.columns, *(name for name in added if name not in table)]
    write_table(output, columns, rows(), predictions_file(cases), force)
    return tally


def _added_columns(cases: CaseTable) -> list[str]:
    """Those of energy only if some row's arch has such figures."""
    table = cases.table
    columns = [column for column, name in cases.own_names.items() if name == "arch"]
    names = {row.text(column) for row in table.rows for column in columns}
    own = [
        table.path.parent / Path(name).expanduser() if name.lower().endswith(".toml") else name
        for name in names
    ]
    for name in [cases.flag_values["arch"]] if "arch" in cases.flag_values else own:
        with suppress(SimgemmError):
            if load_arch(name).power:
                return [*_ADDED, *ENERGY_COLUMNS]
    return [*_ADDED, *(name for name in ENERGY_COLUMNS if name in table)]


def predictions_file(cases: CaseTable) -> ReportFile:
    """What the output will hold of the table's own cells, so that an earlier one may lose those."""
    table = cases.table
    filled = [column for column in table.columns if any(row.text(column) for row in table.rows)]
    timed = [column for column in filled if _TIME_COLUMN.fullmatch(column_key(column))]
    rows = (cases.cells(row, {"timeus"}) for row in table.rows) if timed else ()
    times: dict[str, set[str]] = {column: set() for column in timed}
    for cells in rows:
        for column in timed:
            times[column].add(cells[column])
    return ReportFile([*filled, *_ADDED, *ENERGY_COLUMNS], times)


def _estimate(layers: tuple[Layer, ...] | str) -> tuple[dict[str, float], str, str] | str:
    if isinstance(layers, str):
        return layers
    try:
        case = resolve(*layers)
        subject = f"{case.values['kernel']} on {case.values['arch']}{', changed' * bool(case.arch.changes)}"
        result = time_case(case)
        refuse_races(case)
        return {"predicted_us": result.time_us, **result.energy_cells()}, subject, trust_in(case).time
    except Exception as error:
        return fault_text(error)
