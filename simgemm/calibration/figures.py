"""The figures by which predictions are judged."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, median

import numpy as np

from simgemm.calibration.measurements import Measurement
from simgemm.calibration.modelled_rows import Prediction

_LEAST_TO_RANK = 3
_SHORTLIST = 3


@dataclass(frozen=True)
class ScoredRow:
    measured: Measurement
    predicted: Prediction
    fitted: bool

    @property
    def error_percent(self) -> float | None:
        """Positive if the model is too slow. None for a row that has only pipe shares."""
        time_us = self.measured.time_us
        return None if time_us is None else 100 * (self.predicted.time_us / time_us - 1)


@dataclass(frozen=True)
class Figures:
    """Of one group of rows. A figure is None if the rows cannot give it."""

    file: str
    arch: str
    kernel: str
    tiling_known: bool
    fitted: bool
    by: dict[str, str]
    rows: int
    shapes: int
    mean_error_percent: float | None
    p95_error_percent: float | None
    bias_percent: float | None
    roofline_error_percent: float | None
    rank_correlation: float | None
    tiling_rank_correlation: float | None
    pick_loss_percent: float | None
    top3_loss_percent: float | None
    busy_error_points: float | None
    power_error_percent: float | None


def group_figures(rows: Sequence[ScoredRow], by: Sequence[str] = ()) -> list[Figures]:
    """Fitted rows, and rows whose tiling is unknown, are never averaged with the others."""
    groups: dict[tuple[str, str, str, bool, bool, tuple[str, ...]], list[ScoredRow]] = {}
    for row in rows:
        measured, case = row.measured, row.predicted.case
        labels = tuple(str(case.get(name, measured.remarks.get(name, ""))) for name in by)
        key = (
            str(measured.path),
            case["arch"],
            case["kernel"],
            not measured.tiling_known,
            row.fitted,
            labels,
        )
        groups.setdefault(key, []).append(row)
    order = sorted(groups, key=lambda key: (*key[:-1], [label.zfill(20) for label in key[-1]]))
    return [figures_of(groups[key], dict(zip(by, key[-1], strict=True))) for key in order]


def figures_of(rows: Sequence[ScoredRow], by: dict[str, str]) -> Figures:
    first = rows[0]
    timed = [row for row in rows if row.measured.time_us is not None]
    measured = np.array([row.measured.time_us for row in timed], float)
    predicted = np.array([row.predicted.time_us for row in timed])
    roofline = np.array([row.predicted.roofline_us for row in timed])
    errors = 100 * (predicted / measured - 1)
    contests = _contests(timed)
    return Figures(
        file=first.measured.path.name,
        arch=first.predicted.case["arch"],
        kernel=first.predicted.case["kernel"],
        tiling_known=first.measured.tiling_known,
        fitted=any(row.fitted for row in rows),
        by=by,
        rows=len(rows),
        shapes=len({row.measured.shape for row in rows}),
        mean_error_percent=_mean(list(abs(errors))),
        p95_error_percent=float(np.percentile(abs(errors), 95)) if timed else None,
        bias_percent=_mean(list(errors)),
        roofline_error_percent=_mean(list(100 * abs(roofline / measured - 1))),
        rank_correlation=_spearman(list(zip(predicted, measured, strict=True))),
        tiling_rank_correlation=_mean([_spearman(times) for times in contests]),
        pick_loss_percent=_mean([_loss_percent(times, 1) for times in contests]),
        top3_loss_percent=_mean(
            [_loss_percent(times, _SHORTLIST) for times in contests if len(times) > _SHORTLIST]
        ),
        power_error_percent=_mean(
            [
                100 * abs(row.predicted.power_w / row.measured.power_w - 1)
                for row in rows
                if row.predicted.power_w and row.measured.power_w
            ]
        ),
        busy_error_points=_mean(
            [
                100 * abs(row.predicted.busy[pipe] - share)
                for row in rows
                for pipe, share in row.measured.busy.items()
            ]
        ),
    )


def _contests(rows: Sequence[ScoredRow]) -> list[list[tuple[float, float]]]:
    """For each problem that was measured with several tilings, their predicted and measured times."""
    problems: dict[str, dict[str, list[ScoredRow]]] = {}
    for row in rows:
        tilings = problems.setdefault(f"{row.predicted.problem} {row.measured.time_kind}", {})
        tilings.setdefault(str(row.predicted.case), []).append(row)
    return [
        [
            (same[0].predicted.time_us, median(row.measured.time_us or 0 for row in same))
            for same in tilings.values()
        ]
        for tilings in problems.values()
        if len(tilings) > 1
    ]


def _loss_percent(times: list[tuple[float, float]], tries: int) -> float:
    """How much slower than the fastest tiling the best of the model's first few is. Ties count against it."""
    ranked = sorted(times, key=lambda pair: (pair[0], -pair[1]))
    return 100 * (min(real for _, real in ranked[:tries]) / min(real for _, real in times) - 1)


def _spearman(pairs: Sequence[tuple[float, float]]) -> float | None:
    if len(pairs) < _LEAST_TO_RANK:
        return None
    ranks = [
        np.searchsorted(np.sort(side), side) + np.searchsorted(np.sort(side), side, "right")
        for side in np.array(pairs).T
    ]
    if np.ptp(ranks[1]) == 0:
        return None
    return float(np.asarray(np.corrcoef(ranks))[0, 1]) if np.ptp(ranks[0]) else 0.0


def _mean(values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None
