"""Fits an arch's free constants to measurements."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from numbers import Real
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from simgemm.arch import Arch, load_arch, with_changes
from simgemm.calibration import holding_out
from simgemm.calibration.arch_writing import FittedArch, arch_text
from simgemm.calibration.case_tables import own_values
from simgemm.calibration.constants import Constant, free_constants
from simgemm.calibration.figures import ScoredRow
from simgemm.calibration.fitted_values import Estimate, estimates_of
from simgemm.calibration.least_squares import Solution, solve
from simgemm.calibration.lineage import lineage, name_of
from simgemm.calibration.measurements import Measurement, Readings, read_measurements, shipped_files
from simgemm.calibration.reports import calibration_text
from simgemm.calibration.residuals import Family, Residuals, can_move
from simgemm.calibration.validation import Validation, archs_of, nothing_to_use, score
from simgemm.cases.case import Layer
from simgemm.cases.names import set_key
from simgemm.support.errors import SimgemmError
from simgemm.support.files import as_path
from simgemm.support.writing import check_outputs, replacing

DEFAULT_MINUTES = 12.0

_ROWS_PER_CONSTANT, _LEAST_SAMPLE, _MOST_SAMPLE = 30, 120, 2400
_MOST_SCORED = 2000
_ROUGH_SPEED_UP = 3
_TOLERATED_POINTS = 0.5
_WANTED_ROUNDS = 4
_FIRST_STAGE_SHARE, _COARSE_SHARE = 0.85, 0.3


@dataclass(frozen=True)
class Options:
    base: str | None = None
    free: Sequence[str] = ()
    fix: Sequence[str] = ()
    hold_out: float = holding_out.HELD_OUT_SHARE
    sample: int | None = None
    minutes: float = DEFAULT_MINUTES
    jobs: int | None = None
    afresh: bool = False

    def __post_init__(self) -> None:
        if not (isinstance(self.hold_out, Real) and 0 <= self.hold_out < 1):
            raise SimgemmError(f"hold_out = {self.hold_out} must be a share from 0 to below 1, such as 0.25.")
        for name, value in (("sample", self.sample), ("minutes", self.minutes)):
            if value is not None and not (isinstance(value, Real) and value > 0):
                raise SimgemmError(f"{name} = {value} must be greater than 0.")


@dataclass(repr=False)
class Calibration:
    base: str
    constants: dict[str, Estimate]
    before: Validation
    after: Validation
    sample_rows: int
    rounds: int

    def __repr__(self) -> str:
        return calibration_text(self)

    @property
    def undetermined(self) -> list[str]:
        return [key for key, estimate in self.constants.items() if not estimate.determined]

    @property
    def held_out_errors(self) -> tuple[float, float] | None:
        """The mean error in percent before and after, on the rows that no fit saw."""
        unseen = {
            row.measured for row in self.after.scored if not row.fitted and row.error_percent is not None
        }
        unseen = {row for row in unseen if row.tiling_known} or unseen
        if not unseen:
            return None
        before, after = (
            fmean(abs(row.error_percent or 0) for row in each.scored if row.measured in unseen)
            for each in (self.before, self.after)
        )
        return before, after

    def to_dict(self) -> dict[str, Any]:
        """What `calibrate --json` prints."""
        return {
            "base": self.base,
            "constants": {key: asdict(estimate) for key, estimate in self.constants.items()},
            "undetermined": self.undetermined,
            "sample_rows": self.sample_rows,
            "before": self.before.to_dict()["groups"],
            **self.after.to_dict(),
        }


def calibrate(
    *files: str | Path,
    output: str | Path | None = None,
    base: str | Path | None = None,
    free: str | Sequence[str] = (),
    fix: str | Sequence[str] = (),
    hold_out: float = holding_out.HELD_OUT_SHARE,
    sample: int | None = None,
    minutes: float = DEFAULT_MINUTES,
    afresh: bool = False,
    jobs: int | None = None,
    force: bool = False,
    **values: Any,
) -> Calibration:
    """Fit an arch to the measurements in these files, and write it to `output`, a .toml file.

    With no file, it fits `base` to the shipped measurements. `afresh` starts mid-way between the bounds.
    Case values given as keywords, such as `arch`, hold for every row. `output` may be an earlier fit of the
    same arch. Any other file is replaced, and a fit that worsens held-out rows written, only with `force`.
    """
    free, fix = ([names] if isinstance(names, str) else names for names in (free, fix))
    options = Options(None if base is None else str(base), free, fix, hold_out, sample, minutes, jobs, afresh)
    flags = Layer(values, "a keyword", may_run_code=True)
    return calibrate_files(
        list(map(as_path, files)),
        flags,
        None if output is None else as_path(output, "output"),
        options,
        force,
    )


def calibrate_files(
    paths: list[Path], flags: Layer, output: Path | None, options: Options, force: bool = False
) -> Calibration:
    deadline = time.monotonic() + 60 * options.minutes
    if not (paths or options.base):
        raise SimgemmError(
            "Name at least one CSV file of measurements to fit to, or a shipped arch with --base."
        )
    if output and output.suffix.lower() != ".toml":
        raise SimgemmError(f"Cannot write the arch {output}: its name must end in .toml.")
    readings = read_measurements(paths, flags) if paths else _shipped_rows(str(options.base), flags)
    archs = archs_of(readings)
    if not readings.rows:
        raise nothing_to_use(readings.problems, readings.notes)
    base_name = _base_of(readings, options.base)
    archs = {row.arch: archs[row.arch] for row in readings.rows}
    family = Family(load_arch(base_name), archs)
    settings = {key: value for name, value in own_values(flags).items() if (key := set_key(name))}
    base = with_changes(load_arch(base_name), settings, flags.where)
    kind = FittedArch(base_name, base.changes)
    check_outputs([(output, kind)], [*paths, *(path for name in archs for path in lineage(name))], force)
    # A rebuild leaves alone what was measured on its own, and what the shipped rows cannot tell.
    known = [key for key, note in base.provenance.items() if note.fit and note.mark != "fitted"]
    constants = free_constants(base, options.free, [*options.fix, *known * (not (paths or options.free))])
    stages = _stages(readings, options.hold_out)
    _thin_out(readings, set().union(*stages), options.sample)

    seen = {name: holding_out.fitted_shapes(name, arch) for name, arch in archs.items()}
    began = time.monotonic()
    before = score(readings.rows, archs, seen, options.jobs, "Predicting before the fit")
    scoring_seconds = time.monotonic() - began
    row_seconds = scoring_seconds / len(readings.rows) / _ROUGH_SPEED_UP
    estimates: dict[str, Estimate] = {}
    sample: list[ScoredRow] = []
    solutions = []
    for usable in stages:
        candidates = {row.measured: row for row in before.scored if row.measured in usable}
        left = [each for each in constants if each.key not in estimates or not estimates[each.key].moved]
        if candidates and left:
            seconds = deadline - time.monotonic() - scoring_seconds
            seconds *= _FIRST_STAGE_SHARE if usable is not stages[-1] and stages[-1] else 1
            rows = _sample(candidates, left, family, options, seconds / row_seconds)
            solutions.append(_solve(rows, left, family, archs, options, seconds))
            found = estimates_of(left, solutions[-1])
            family.archs = family.changed({key: each.value for key, each in found.items() if each.moved})
            estimates |= found
            sample += rows * any(each.moved for each in found.values())
    if not solutions:
        raise nothing_to_use(readings.problems + before.problems, readings.notes)
    if not any(estimate.moved for estimate in estimates.values()):
        raise SimgemmError(
            f"No free number affects these rows: {', '.join(estimates)}. Free others with --free."
        )
    if any(solution.ran_out_of_time for solution in solutions):
        readings.notes.append(
            f"The fit did not settle within {options.minutes:g} minutes. Allow more with --minutes."
        )

    shapes = {row.measured.shape for row in sample}
    after = score(
        readings.rows, family.archs, {name: seen[name] | shapes for name in seen}, options.jobs, "Scoring"
    )
    after.problems[:0], after.notes = readings.problems, readings.notes
    # So that the two sets of figures are of the same groups.
    before.scored = [
        ScoredRow(
            row.measured,
            row.predicted,
            row.fitted or (row.measured.shape in shapes and not row.measured.held_out),
        )
        for row in before.scored
    ]
    rounds = sum(solution.rounds for solution in solutions)
    calibration = Calibration(base_name, estimates, before, after, len(sample), rounds)
    if output:
        if not force:
            _refuse_if_worse(calibration, output)
        with replacing(output, kind, force) as draft:
            draft.write_text(
                arch_text(output, base_name, base, estimates, shapes, after.scored), encoding="utf-8"
            )
    return calibration


def _thin_out(readings: Readings, usable: set[Measurement], sample: int | None) -> None:
    """Keep enough rows to fit to, and a sample of the others to judge the fit by."""
    rows = readings.rows
    if len(rows) > _MOST_SCORED:
        own = holding_out.stratified([row for row in rows if row in usable], sample or _MOST_SAMPLE)
        readings.rows = own + holding_out.stratified([row for row in rows if row not in usable], _MOST_SCORED)
    if len(readings.rows) < len(rows):
        readings.notes.append(f"These figures are for a sample of {len(readings.rows)} of {len(rows)} rows.")


def _solve(
    rows: Sequence[ScoredRow],
    constants: Sequence[Constant],
    family: Family,
    scored_on: Mapping[str, Arch],
    options: Options,
    seconds: float,
) -> Solution:
    deadline = time.monotonic() + seconds
    places = np.array([each.place_of(each.start) for each in constants])
    if options.afresh:
        # Far from the answer, a few rows show the way as well as all.
        few = rows[: max(int(len(rows) * _COARSE_SHARE), _LEAST_SAMPLE)]
        coarse = Residuals(few, family, constants, options.jobs, scored_on)
        places = solve(coarse, coarse.snapped(np.full(len(constants), 0.5)), seconds * _COARSE_SHARE).places
    model = Residuals(rows, family, constants, options.jobs, scored_on)
    return solve(model, model.snapped(places), deadline - time.monotonic())


def _refuse_if_worse(calibration: Calibration, output: Path) -> None:
    before, after = calibration.held_out_errors or (0, 0)
    if after > before + _TOLERATED_POINTS:
        raise SimgemmError(
            f"Did not write {output}: the fit raised the error on the rows that it did not see from "
            f"{before:.1f}% to {after:.1f}%. Free fewer constants, add rows, or write it with --force."
            f"\n\n{calibration}"
        )


def _shipped_rows(base: str, flags: Layer) -> Readings:
    readings = read_measurements(shipped_files(), flags)
    own = lineage(base)[0]
    family = {name for name in {row.arch for row in readings.rows} if own in lineage(name)}
    if not family:
        raise SimgemmError(f"No shipped measurements are of {base}. Name a CSV file of yours.")
    return Readings([row for row in readings.rows if row.arch in family])


def _base_of(readings: Readings, wanted: str | None) -> str:
    """The arch to extend: the nearest one that all rows are on or extend. Other chips' rows are dropped."""
    lines = {name: lineage(name) for name in dict.fromkeys(row.arch for row in readings.rows)}
    if wanted is None:
        first, *others = lines.values()
        common = next((path for path in first if all(path in line for line in others)), None)
        if common is None:
            raise SimgemmError(
                f"The rows are of unrelated chips: {', '.join(lines)}. Choose one with --base."
            )
        return name_of(common)
    base = lineage(wanted)[0]
    if not any(base in line for line in lines.values()):
        raise SimgemmError(
            f"No row is of {wanted} or a chip that extends it, only of {', '.join(lines)}. "
            f"To take them all as rows of it, give --arch {wanted}."
        )
    if unrelated := [name for name, line in lines.items() if base not in line]:
        readings.notes.append(f"Left out the rows of {', '.join(unrelated)}, which do not extend {wanted}.")
        readings.rows = [row for row in readings.rows if row.arch not in unrelated]
    return name_of(base)


def _stages(readings: Readings, share: float) -> list[set[Measurement]]:
    """Rows of unknown tiling come second, and move only the constants that the others leave alone."""
    known = holding_out.may_be_fitted([row for row in readings.rows if row.tiling_known], share)
    unknown = [row for row in readings.rows if not row.tiling_known]
    if known:
        return [set(known), {row for row in unknown if row.held_out is False}]
    if not (usable := holding_out.may_be_fitted(unknown, share)):
        raise SimgemmError("Every row has held_out = true, so there is none to fit to.")
    readings.notes.append(
        "No fitted row's tiling is known, so the constants also absorb how the real tilings differ from the "
        "kernel's defaults. Do not read them as facts about the chip."
    )
    return [set(usable)]


def _sample(
    candidates: dict[Measurement, ScoredRow],
    constants: Sequence[Constant],
    family: Family,
    options: Options,
    affordable_estimates: float,
) -> list[ScoredRow]:
    """Fewer rows than usual only if the time would not last for a few rounds."""
    usual = min(max(_ROWS_PER_CONSTANT * len(constants), _LEAST_SAMPLE), _MOST_SAMPLE)
    rows = [candidates[row] for row in holding_out.stratified(list(candidates), options.sample or usual)]
    if options.sample:
        return rows
    per_row = 6 + sum(can_move(constant, row, family) for row in rows for constant in constants) / len(rows)
    return rows[: max(int(affordable_estimates / per_row / _WANTED_ROUNDS), 2 * len(constants))]
