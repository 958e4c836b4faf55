"""Measured rows, from simgemm's own files or a vendor's profiler."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from math import inf
from pathlib import Path
from typing import Any

from simgemm.calibration.case_tables import NO_FLAGS, CaseTable, after_prefix, own_values
from simgemm.calibration.readers import read_any
from simgemm.calibration.row_operators import missing_size, shape_of
from simgemm.calibration.time_columns import TimeColumn, time_column
from simgemm.calibration.timers import TIMERS
from simgemm.cases.case import Layer, named_operator
from simgemm.support import files
from simgemm.support.errors import SimgemmError, unknown
from simgemm.support.spelling import respelt
from simgemm.support.tables import Row, Table, column_key

FORMAT_VERSION = 1
TIME_KINDS = ("task", "max_core", "mean_core", *TIMERS)

_TRUTHS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_BUSY = "busy."
_MAX_SHARE = 1.05
_OWN_COLUMNS = ("time_kind", "held_out", "tiling_known", "timer_overhead_us")
_OF_TIMER = ("time_kind", "timer_overhead_us")
"""Columns that a flag may give for all rows, though they are no case values."""


@dataclass(frozen=True, eq=False)
class Measurement:
    path: Path
    line: int
    arch: str
    """A shipped name, or a path from the working folder."""
    layers: tuple[Layer, ...]
    """The other case values: the row's, then the flags."""
    shape: str
    """Such as 256x512x1024. Rows are kept out of a fit by it."""
    time_us: float | None
    time_kind: str
    busy: Mapping[str, float]
    held_out: bool | None
    tiling_known: bool
    remarks: Mapping[str, str]
    """The cells that are not case values."""
    tuned: bool = False
    """Whether the values that it leaves open are the model's best, and not the kernel's defaults."""
    power_w: float | None = None
    timer_overhead_us: float | None = None

    @property
    def where(self) -> str:
        return f"in {self.path}, line {self.line}"

    @property
    def values(self) -> dict[str, Any]:
        return own_values(*self.layers)


@dataclass
class Readings:
    rows: list[Measurement] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    """Rows that are wrong."""
    notes: list[str] = field(default_factory=list)


def shipped_files() -> list[Path]:
    """The project's own measurements. Tables beside them that hold no times or shares are left out."""
    return [
        path
        for path in sorted((files.DATA / "measurements").rglob("*.csv"))
        if "format_version" in (header := _header_of(path)) and {"m", "op"} & set(header)
    ]


def read_measurements(paths: Iterable[Path], flags: Layer = NO_FLAGS) -> Readings:
    readings = Readings()
    timer = {name: flags.values.get(name) for name in _OF_TIMER}
    flags = replace(flags, values={name: value for name, value in flags.values.items() if name not in timer})
    _timer_of(timer["time_kind"] or TIME_KINDS[0], timer["timer_overhead_us"], flags.where)
    for path in paths:
        table, notes = read_any(path, flags)
        cases = CaseTable(table, flags, _OWN_COLUMNS)
        times = time_column(table)
        _refuse_simulated(table, times)
        cases.require("arch")
        unmeasured = 0
        for row in table.rows:
            if (
                row.text("format_version")
                and not row.fault
                and row.integer("format_version") != FORMAT_VERSION
            ):
                raise SimgemmError(
                    f"format_version = {row.text('format_version')} ({row.where}); "
                    f"this simgemm reads {FORMAT_VERSION}."
                )
            try:
                measurement = _measurement(cases, row, times, timer)
            except SimgemmError as error:
                readings.problems.append(row.placed(str(error)))
                continue
            if measurement:
                readings.rows.append(measurement)
            else:
                unmeasured += 1
        notes += [f"left out {unmeasured} of its rows, which have no time."] if unmeasured else []
        readings.notes += [f"{path.name}: {note}" for note in notes]
    return readings


def _header_of(path: Path) -> list[str]:
    with path.open(encoding="utf-8") as file:
        return file.readline().strip().split(",")


def _refuse_simulated(table: Table, times: TimeColumn | None) -> None:
    if not times and "predicted_us" in table:
        raise SimgemmError(
            f"{table.path} has simulated times (predicted_us) and no measured ones (time_us). "
            "A model cannot be fitted to itself, or checked against itself."
        )
    if not times and not any(column_key(column).startswith(_BUSY) for column in table.columns):
        table.require("time_us")
    for row in table.rows:
        if _TRUTHS.get(row.text("simulated").lower()) or row.text("source").lower() == "simulated":
            raise SimgemmError(
                f"The row {row.where} is marked as simulated. Only measured rows are accepted."
            )


def _measurement(
    cases: CaseTable, row: Row, times: TimeColumn | None, timer: Mapping[str, Any]
) -> Measurement | None:
    time_us = times.time_us(row) if times else None
    busy = {
        after_prefix(column): _share(row, column)
        for column in cases.other_columns
        if column_key(column).startswith(_BUSY) and row.text(column)
    }
    if time_us is None and not busy:
        return None
    overhead_us = timer["timer_overhead_us"]
    overhead_us = row.number("timer_overhead_us") if overhead_us is None else overhead_us
    time_kind = _timer_of(
        timer["time_kind"] or row.text("time_kind") or TIME_KINDS[0], overhead_us, row.where
    )
    if overhead_us is not None and time_kind not in TIMERS:
        raise SimgemmError(
            f"timer_overhead_us ({row.where}) needs one of these time_kinds: {', '.join(TIMERS)}."
        )
    if (power_w := row.number("power_w")) is not None and power_w <= 0:
        raise SimgemmError(f"power_w = {power_w:g} ({row.where}) must be greater than 0.")
    layers = (cases.layer(row), cases.flags)
    values = own_values(*layers)
    op = named_operator(layers) or cases.op_of(row)
    if name := missing_size(op, values) if "arch" in values else "arch":
        raise SimgemmError(f"{name} is missing ({row.where}).")
    arch = str(values["arch"])
    if arch.lower().endswith(".toml") and "arch" not in cases.flag_values:
        arch = str(row.table.path.parent / Path(arch).expanduser())
    return Measurement(
        path=row.table.path,
        line=row.line,
        arch=arch,
        layers=layers,
        shape=shape_of(op, values),
        time_us=time_us,
        time_kind=time_kind,
        busy=busy,
        held_out=_truth(row, "held_out"),
        tiling_known=_truth(row, "tiling_known") is not False,
        remarks={column_key(column): row.text(column) for column in cases.other_columns},
        power_w=power_w,
        timer_overhead_us=overhead_us,
    )


def _timer_of(name: Any, overhead_us: Any, where: str) -> str:
    if not (overhead_us is None or (isinstance(overhead_us, int | float) and 0 <= overhead_us < inf)):
        raise SimgemmError(f"timer_overhead_us = {overhead_us!r} ({where}) must be a number from 0 up.")
    if (time_kind := respelt(str(name), TIME_KINDS)) not in TIME_KINDS:
        raise unknown("time_kind", name, TIME_KINDS, where)
    return time_kind


def _share(row: Row, column: str) -> float:
    share = row.number(column) or 0
    if not 0 <= share <= _MAX_SHARE:
        raise SimgemmError(
            f"{column} = {share:g} ({row.where}) must be a fraction from 0 to 1, such as 0.85."
        )
    return share


def _truth(row: Row, column: str) -> bool | None:
    text = row.value(column).lower()
    if text and text not in _TRUTHS:
        raise SimgemmError(f"{column} = {text!r} ({row.where}) must be true or false.")
    return _TRUTHS.get(text)
