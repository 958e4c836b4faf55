"""What `validate` and `calibrate` print."""

from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Protocol

from simgemm.calibration.case_tables import is_tiling
from simgemm.calibration.figures import Figures, ScoredRow
from simgemm.calibration.fitted_values import Estimate
from simgemm.views.text import counted, number_text, table, terminal_columns, wrap


class Scores(Protocol):
    problems: list[str]
    notes: list[str]

    @property
    def groups(self) -> list[Figures]: ...

    def worst(self, count: int) -> list[ScoredRow]: ...


class Fit(Protocol):
    base: str
    constants: dict[str, Estimate]
    sample_rows: int
    rounds: int

    @property
    def before(self) -> Scores: ...

    @property
    def after(self) -> Scores: ...

    @property
    def undetermined(self) -> list[str]: ...


# Each figure's heading, format and meaning.
COLUMNS = {
    "mean_error_percent": ("mean error", "{:.1f}%", "of the time, without its sign"),
    "p95_error_percent": ("p95", "{:.1f}%", "its 95th percentile"),
    "bias_percent": ("bias", "{:+.1f}%", "its mean with the sign, + if the model is too slow"),
    "roofline_error_percent": ("roofline", "{:.1f}%", "a roofline's mean error"),
    "rank_correlation": ("rank", "{:.3f}", "rank correlation over all rows"),
    "tiling_rank_correlation": ("tiling rank", "{:.2f}", "the same among one problem's tilings"),
    "pick_loss_percent": (
        "pick loss",
        "{:.1f}%",
        "how much slower the model's first tiling ran than the fastest",
    ),
    "top3_loss_percent": ("top 3", "{:.1f}%", "the same for the best of its first three"),
    "busy_error_points": ("pipe shares", "{:.1f}", "their mean error in points"),
    "power_error_percent": ("watts", "{:.1f}%", "the mean error of the power"),
}


def validation_text(validation: Scores, worst: int = 5) -> str:
    parts = [_figures_text(validation.groups), _worst_text(validation.worst(worst)), _notes_text(validation)]
    return "\n\n".join(filter(None, parts))


def calibration_text(calibration: Fit) -> str:
    after, estimates = calibration.after, calibration.constants
    constants = [
        (key, each.start, each.value, " to ".join(number_text(end, 3) for end in each.likely), each.remark)
        for key, each in estimates.items()
    ]
    before = {_identity(group): group.mean_error_percent for group in calibration.before.groups}
    warnings = [
        f"Warning: the fit made {group.kernel} worse on the rows of {group.file} that it did not see."
        for group in after.groups
        if not group.fitted
        and group.tiling_known
        and (group.mean_error_percent or 0) > (before.get(_identity(group)) or float("inf")) + 0.1
    ]
    if all(group.fitted for group in after.groups):
        warnings.append("Warning: no shape was kept out of the fit, so these figures are no validation.")
    parts = [
        f"Fitted {counted(sum(each.moved for each in estimates.values()), 'constant')} of {calibration.base} "
        f"to {counted(calibration.sample_rows, 'row')} in {counted(calibration.rounds, 'round')}.",
        table(constants, ("constant", "was", "now", "likely range", ""), indent=2),
        _wrapped(f"The data cannot determine: {', '.join(calibration.undetermined)}.")
        * bool(calibration.undetermined),
        _figures_text(
            after.groups, lambda group: figure_text(before.get(_identity(group)), "mean_error_percent")
        ),
        _worst_text(after.worst(5)),
        _notes_text(after),
        "\n".join(warnings),
    ]
    return "\n\n".join(filter(None, parts))


def figure_text(value: float | None, name: str) -> str:
    return "-" if value is None else COLUMNS[name][1].format(value)


def rows_label(group: Figures) -> str:
    labels = [
        "fitted" if group.fitted else "not fitted",
        *(f"{name} {text}" for name, text in group.by.items()),
    ]
    return ", ".join(labels if group.tiling_known else [*labels, "tiling unknown"])


def given_columns(groups: Sequence[Figures]) -> list[str]:
    return [name for name in COLUMNS if any(getattr(group, name) is not None for group in groups)]


def _figures_text(groups: Sequence[Figures], before: Callable[[Figures], str] | None = None) -> str:
    parts = []
    for (file, arch, kernel), each in groupby(groups, lambda group: (group.file, group.arch, group.kernel)):
        own = list(each)
        names = given_columns(own)
        header = ["", "rows", "shapes", *["before"] * bool(before), *(COLUMNS[name][0] for name in names)]
        rows = [
            [
                rows_label(group),
                group.rows,
                group.shapes,
                *([before(group)] if before else []),
                *(figure_text(getattr(group, name), name) for name in names),
            ]
            for group in own
        ]
        parts.append(f"{kernel} on {arch} ({file})\n{table(rows, header, indent=2)}")
    meanings = [f"{COLUMNS[name][0]}: {COLUMNS[name][2]}" for name in given_columns(groups)]
    parts.append(
        _wrapped(
            "; ".join(["fitted: a fit of this arch saw the row's shape, and it is not held_out", *meanings])
            + "."
        )
    )
    return "\n\n".join(parts)


def _worst_text(rows: Sequence[ScoredRow]) -> str:
    lines = []
    for row in rows:
        measured = row.measured
        tiling = [f"{name}={value}" for name, value in measured.values.items() if is_tiling(name)]
        lines.append(
            (
                f"{measured.path.name}:{measured.line}",
                measured.time_us,
                row.predicted.time_us,
                f"{row.error_percent:+.1f}%",
                "yes" if row.fitted else "no",
                " ".join([measured.shape, row.predicted.case["dtype"], *tiling]),
            )
        )
    header = ("row", "time_us", "predicted_us", "error", "fitted", "case")
    return f"Worst rows\n{table(lines, header, indent=2, width=terminal_columns())}" if lines else ""


def _notes_text(validation: Scores) -> str:
    count = len(validation.problems)
    failed = [f"The figures leave out {counted(count, 'row')} that could not run."] if count else []
    return "\n".join(map(_wrapped, [*validation.notes, *failed]))


def _wrapped(text: str) -> str:
    return "\n".join(wrap(text, terminal_columns()))


def _identity(group: Figures) -> tuple[object, ...]:
    return group.file, group.arch, group.kernel, group.tiling_known, group.fitted
