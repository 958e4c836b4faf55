"""What a fit found for each constant, and whether the data really determine it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from simgemm.calibration.constants import Constant
from simgemm.calibration.least_squares import Solution

# Determined means that the data narrow it to this share of what its bounds alone allow.
_MOST_UNCERTAINTY = 0.3
_STRONG_CORRELATION = 0.7
_NEAR_BOUND = 0.005


@dataclass(frozen=True)
class Estimate:
    value: float
    start: float
    bounds: tuple[float, float]
    likely: tuple[float, float]
    """Two standard errors to either side, if the model's errors were independent noise."""
    moved: bool
    """False if no row depends on it, so that it keeps its value and its source."""
    determined: bool
    remark: str


def estimates_of(constants: Sequence[Constant], solution: Solution) -> dict[str, Estimate]:
    spreads = np.sqrt(np.diag(solution.covariance))
    correlations = np.abs(solution.covariance / np.outer(spreads, spreads)) - np.eye(len(constants))
    estimates = {}
    for at, constant in enumerate(constants):
        place, moved = float(solution.places[at]), bool(solution.has_effect[at])
        determined = moved and bool(solution.uncertainty[at] <= _MOST_UNCERTAINTY)
        partner = int(correlations[at].argmax())
        remarks = []
        if not moved:
            remarks.append("undetermined: no effect on these rows")
        elif not determined and correlations[at, partner] > _STRONG_CORRELATION:
            remarks.append(f"undetermined: trades off against {constants[partner].key}")
        elif not determined:
            remarks.append("undetermined: too little effect of its own")
        if moved and min(place, 1 - place) < _NEAR_BOUND:
            remarks.append(f"at its {'lower' if place < 0.5 else 'upper'} bound")
        low, high = (constant.value_at(float(np.clip(place + side * spreads[at], 0, 1))) for side in (-2, 2))
        bounds = (constant.low, constant.high)
        estimates[constant.key] = Estimate(
            value=constant.value_at(place) if moved else constant.start,
            start=constant.start,
            bounds=bounds,
            likely=(low, high) if moved else bounds,
            moved=moved,
            determined=determined,
            remark="; ".join(remarks),
        )
    return estimates
