"""How far the model is from measurements."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from simgemm.arch import Arch, load_arch
from simgemm.calibration import holding_out
from simgemm.calibration.case_tables import is_tiling, own_values
from simgemm.calibration.figures import Figures, ScoredRow, group_figures
from simgemm.calibration.lineage import lineage, name_of
from simgemm.calibration.measurements import Measurement, Readings, read_measurements, shipped_files
from simgemm.calibration.modelled_rows import predict_rows
from simgemm.calibration.reports import validation_text
from simgemm.cases.case import Layer
from simgemm.cases.names import all_spellings
from simgemm.support.errors import SimgemmError, unknown
from simgemm.support.files import as_path
from simgemm.support.integers import whole_number
from simgemm.support.progress import progress
from simgemm.support.spelling import squeeze

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(repr=False)
class Validation:
    scored: list[ScoredRow]
    problems: list[str]
    """Why each row that is not scored could not run."""
    notes: list[str]
    by: Sequence[str] = ()

    def __repr__(self) -> str:
        return validation_text(self)

    @cached_property
    def groups(self) -> list[Figures]:
        return group_figures(self.scored, self.by)

    @property
    def rows(self) -> list[dict[str, Any]]:
        """Each row's case, with what was measured and what is predicted."""
        return [_row_record(row) for row in self.scored]

    def worst(self, count: int) -> list[ScoredRow]:
        """Of the rows whose tiling is known, if there are any."""
        timed = [row for row in self.scored if row.error_percent is not None]
        known = [row for row in timed if row.measured.tiling_known] or timed
        return sorted(known, key=lambda row: -abs(row.error_percent or 0))[:count]

    def plot(self) -> "Figure":
        """Predicted against measured times."""
        from simgemm.calibration.scatter import scatter_plot

        return scatter_plot(self.scored)

    def to_dict(self, worst: int = 5) -> dict[str, Any]:
        """What `validate --json` prints."""
        return {
            "groups": [asdict(group) for group in self.groups],
            "worst": [_row_record(row) for row in self.worst(worst)],
            "problems": self.problems,
            "notes": self.notes,
        }


def validate(
    *files: str | Path,
    by: str | Sequence[str] = (),
    sample: int | None = None,
    default_tiling: bool = False,
    best_tiling: bool = False,
    jobs: int | None = None,
    **values: Any,
) -> Validation:
    """Compare the model with the measurements in these files, or with all the shipped ones.

    Case values given as keywords hold for every row. With no file, `arch` and `kernel` choose the rows.
    """
    flags = Layer(values, "a keyword", may_run_code=True)
    names = [by] if isinstance(by, str) else by
    return validate_files(list(map(as_path, files)), flags, names, sample, default_tiling, best_tiling, jobs)


def validate_files(
    paths: list[Path],
    flags: Layer,
    by: Sequence[str],
    sample: int | None,
    default_tiling: bool,
    best_tiling: bool,
    jobs: int | None,
) -> Validation:
    sample = None if sample is None else whole_number(sample, "sample")
    readings = read_measurements(paths, flags) if paths else _shipped_readings(flags)
    archs = archs_of(readings)
    rows = readings.rows if sample is None else holding_out.stratified(readings.rows, sample)
    if len(rows) < len(readings.rows):
        readings.notes.append(f"These figures are for a sample of {len(rows)} of {len(readings.rows)} rows.")
    if default_tiling:
        rows = [_without_tiling(row) for row in rows]
    if best_tiling:
        rows = [replace(row, tuned=not row.tiling_known) for row in rows]
        readings.notes.append("Rows whose tiling is unknown ran with the model's best.")
    names = [_group_name(name, rows) for name in by]
    seen = {name: holding_out.fitted_shapes(name, arch) for name, arch in archs.items()}
    validation = score(rows, archs, seen, jobs)
    validation = Validation(validation.scored, readings.problems + validation.problems, readings.notes, names)
    if not validation.scored:
        raise nothing_to_use(validation.problems, validation.notes)
    return validation


def score(
    rows: Sequence[Measurement],
    archs: Mapping[str, Arch],
    fitted_shapes: Mapping[str, frozenset[str]],
    jobs: int | None,
    label: str = "Predicting",
) -> Validation:
    with progress(label, len(rows)) as advance:
        outcomes = predict_rows([(row, archs[row.arch]) for row in rows], jobs, advance)
    validation = Validation([], [], [])
    for row, outcome in zip(rows, outcomes, strict=True):
        if isinstance(outcome, str):
            is_placed = f"{row.where})" in outcome
            validation.problems.append(outcome if is_placed else f"{row.path}, line {row.line}: {outcome}")
        else:
            fitted = not row.held_out and row.shape in fitted_shapes[row.arch]
            validation.scored.append(ScoredRow(row, outcome, fitted))
    return validation


def archs_of(readings: Readings) -> dict[str, Arch]:
    """The rows' archs by name. Rows whose arch cannot be loaded become problems."""
    archs: dict[str, Arch] = {}
    for row in readings.rows:
        try:
            archs[row.arch] = archs.get(row.arch) or load_arch(row.arch, row.where)
        except SimgemmError as error:
            place = "" if row.where in str(error) else f"The arch {row.where}: "
            readings.problems.append(f"{place}{error}")
    readings.rows = [row for row in readings.rows if row.arch in archs]
    return archs


def nothing_to_use(problems: Sequence[str], notes: Sequence[str]) -> SimgemmError:
    return SimgemmError(" ".join(["There is no measured row that can be used.", *(problems[:1] or notes)]))


def _shipped_readings(flags: Layer) -> Readings:
    """An arch of the user's stands in for the shipped one that it extends."""
    values = own_values(flags)
    arch, kernel = values.pop("arch", None), values.pop("kernel", None)
    readings = read_measurements(shipped_files(), replace(flags, values=values))
    if arch is not None:
        measured = {row.arch for row in readings.rows}
        chosen = next((name for name in map(name_of, lineage(str(arch))) if name in measured), None)
        if chosen is None or (chosen != str(arch).lower() and not str(arch).lower().endswith(".toml")):
            raise SimgemmError(
                f"No shipped measurements are of {arch}. Name a file of yours, or one of: "
                f"{', '.join(sorted(measured))}."
            )
        readings.rows = [replace(row, arch=str(arch)) for row in readings.rows if row.arch == chosen]
    if kernel is not None:
        kernels = {str(row.values.get("kernel")) for row in readings.rows}
        if kernel not in kernels:
            raise unknown("measured kernel", kernel, kernels, flags.where)
        readings.rows = [row for row in readings.rows if row.values.get("kernel") == kernel]
    return readings


def _without_tiling(row: Measurement) -> Measurement:
    own, *flags = row.layers
    values = {name: value for name, value in own_values(own).items() if not is_tiling(name)}
    return replace(row, layers=(replace(own, values=values), *flags), tiling_known=False)


def _group_name(name: str, rows: Sequence[Measurement]) -> str:
    remarks = {column for row in rows for column in row.remarks}
    key = squeeze(name)
    if key not in all_spellings() and key not in remarks:
        raise unknown("column to group by", name, [*remarks, *(rows[0].values if rows else ())])
    return all_spellings().get(key, key)


def _row_record(row: ScoredRow) -> dict[str, Any]:
    measured, predicted, error = row.measured, row.predicted, row.error_percent
    case = dict(predicted.case)
    changes = {f"set.{key}": value for key, value in case.pop("set", {}).items()}
    record = {
        "file": str(measured.path),
        "line": measured.line,
        "id": measured.remarks.get("id"),
        **case,
        **changes,
    }
    record |= {"arch": measured.arch, "time_kind": measured.time_kind, "tiling_known": measured.tiling_known}
    record |= {"held_out": measured.held_out, "fitted": row.fitted, "time_us": measured.time_us}
    record |= {"predicted_us": round(predicted.time_us, 4), "roofline_us": round(predicted.roofline_us, 4)}
    record["error_percent"] = None if error is None else round(error, 3)
    if measured.power_w:
        record |= {
            "power_w": measured.power_w,
            "predicted_w": predicted.power_w and round(predicted.power_w, 1),
        }
    if measured.timer_overhead_us is not None:
        record["timer_overhead_us"] = measured.timer_overhead_us
    for pipe, share in measured.busy.items():
        record |= {f"busy.{pipe}": share, f"predicted_busy.{pipe}": round(predicted.busy[pipe], 4)}
    return record
