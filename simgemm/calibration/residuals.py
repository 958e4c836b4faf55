"""How far an arch with trial constants is from a sample of measured rows."""

from collections.abc import Mapping, Sequence
from math import log

import numpy as np

from simgemm.arch import Arch, with_changes
from simgemm.calibration.constants import Constant
from simgemm.calibration.figures import ScoredRow
from simgemm.calibration.measurements import Measurement
from simgemm.calibration.modelled_rows import Prediction, predict_rows
from simgemm.numerics.formats import Array
from simgemm.support.progress import progress

# A row usually has four shares, which then weigh as much together as its time.
_SHARE_WEIGHT = 0.5


class Family:
    """The arch that is being fitted, and the rows' archs, which are it or extend it."""

    def __init__(self, base: Arch, archs: Mapping[str, Arch]) -> None:
        self.archs = archs
        numbers = base.numbers()
        self.inherited = {
            name: {
                key
                for key, value in arch.numbers().items()
                if value == numbers.get(key) and arch.provenance.get(key) == base.provenance.get(key)
            }
            for name, arch in archs.items()
        }

    def changed(self, values: Mapping[str, float]) -> dict[str, Arch]:
        """The values become the chips' own, so that a row's `set` is still all that counts as changed."""
        return {
            name: with_changes(
                arch, {key: value for key, value in values.items() if key in self.inherited[name]}
            ).model_copy(update={"changes": {}})
            for name, arch in self.archs.items()
        }


class Residuals:
    """Logarithms of each row's predicted over measured time and power, and its pipe shares' errors."""

    def __init__(
        self,
        sample: Sequence[ScoredRow],
        family: Family,
        constants: Sequence[Constant],
        jobs: int | None,
        scored_on: Mapping[str, Arch],
    ) -> None:
        self.rows = [row.measured for row in sample]
        self.family, self.constants, self.jobs = family, constants, jobs
        scored = [_errors(row.measured, row.predicted) for row in sample]
        self.row_of = np.repeat(np.arange(len(sample)), list(map(len, scored)))
        # Trials run small folds. What a row's fold leaves out is taken to stay as it was when it was scored.
        rough = self._rough([(scored_on, np.ones(len(sample), bool))], "Folding")[0]
        self._left_out = np.nan_to_num(np.concatenate(scored) - rough)
        self.reach = np.array([[can_move(constant, row, family) for constant in constants] for row in sample])

    def values_at(self, places: Array) -> dict[str, float]:
        return {
            constant.key: constant.value_at(place)
            for constant, place in zip(self.constants, places, strict=True)
        }

    def snapped(self, places: Array) -> Array:
        values = self.values_at(np.clip(places, 0, 1))
        return np.array([constant.place_of(values[constant.key]) for constant in self.constants])

    def residuals(self, trials: Sequence[tuple[Array, Array]], label: str) -> list[Array]:
        changed = [(self.family.changed(self.values_at(places)), rows) for places, rows in trials]
        return [found + self._left_out for found in self._rough(changed, label)]

    def _rough(self, trials: Sequence[tuple[Mapping[str, Arch], Array]], label: str) -> list[Array]:
        pairs = [(trial, at) for trial, (_, rows) in enumerate(trials) for at in np.flatnonzero(rows)]
        tasks = [(self.rows[at], trials[trial][0][self.rows[at].arch]) for trial, at in pairs]
        with progress(label, len(tasks)) as advance:
            outcomes = predict_rows(tasks, self.jobs, advance, "roughly")
        found = [np.full(len(self.row_of), np.nan) for _ in trials]
        for (trial, at), outcome in zip(pairs, outcomes, strict=True):
            if not isinstance(outcome, str):
                found[trial][self.row_of == at] = _errors(self.rows[at], outcome)
        return found


def can_move(constant: Constant, row: ScoredRow, family: Family) -> bool:
    return constant.key in family.inherited[row.measured.arch] and constant.can_affect(row.predicted)


def _errors(row: Measurement, prediction: Prediction) -> list[float]:
    shares = [_SHARE_WEIGHT * (prediction.busy[pipe] - share) for pipe, share in row.busy.items()]
    if row.power_w and prediction.power_w:
        shares.append(log(prediction.power_w / row.power_w))
    return shares if row.time_us is None else [log(prediction.time_us / row.time_us), *shares]
