"""A bounded, robust Levenberg-Marquardt search for a model that is costly and not quite smooth.

Slopes come from long secants, which step over the model's small jumps, and are reused while they lead
downhill. Every unknown is a place from 0 to 1.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from simgemm.numerics.formats import Array

MAX_ROUNDS = 12

# Errors beyond this count by their size, not their square, so that a few odd rows cannot steer the fit.
_ROBUST_SCALE = 0.03
_PRIOR_SPREAD = 12**-0.5
# Two cards differ by about this much, so no data pins a constant down more finely.
_LEAST_NOISE = 0.01
# Secants are too rough to tell apart effects that are closer than this angle, in radians.
_LEAST_ANGLE = 0.04
_FIRST_SECANT, _LEAST_SECANT = 0.12, 0.02
_STEPS_PER_ROUND = 6
_WORTHWHILE_GAIN = 0.01
_FLAT, _SLIGHT = 1e-9, 0.02
_EXACT = 2e-4
_RECHECK_FLAT_EVERY = 4
_LATER_ROUND_SHARE = 0.6
_FAR_PLACES = (0.05, 0.35, 0.65, 0.95)


class Model(Protocol):
    row_of: Array
    """The row that each residual belongs to."""
    reach: Array
    """Rows by unknowns: whether the row can depend on the unknown at all."""

    def residuals(self, trials: Sequence[tuple[Array, Array]], label: str) -> list[Array]:
        """For each set of places and mask of rows; NaN for the rows that are left out or cannot run."""

    def snapped(self, places: Array) -> Array:
        """The nearest places that the unknowns can really take."""


@dataclass(frozen=True)
class Solution:
    places: Array
    covariance: Array
    has_effect: Array
    rounds: int
    ran_out_of_time: bool

    @property
    def uncertainty(self) -> Array:
        """Each unknown's spread, as a share of what its bounds alone would leave."""
        return np.asarray(np.sqrt(np.diag(self.covariance)) / _PRIOR_SPREAD)


def solve(model: Model, start: Array, seconds: float) -> Solution:
    search = _Search(model, start, time.monotonic() + seconds)
    secant, round_seconds, idle, rounds = _FIRST_SECANT, 0.0, 0, 0
    while rounds < MAX_ROUNDS and idle < 2 and (not rounds or search.has_time(round_seconds)):
        began, before, old_places = time.monotonic(), search.loss(search.residuals), search.places
        search.measure_slopes(secant, rounds)
        if not rounds or idle:
            search.leave_plateaus()
        search.descend()
        # Only the first round asks every row for every slope.
        round_seconds = (time.monotonic() - began) * (1 if rounds else _LATER_ROUND_SHARE)
        rounds += 1
        idle = 0 if search.loss(search.residuals) < before * (1 - _WORTHWHILE_GAIN) - _FLAT else idle + 1
        idle = 2 if rounds > 1 and np.abs(search.residuals).max() < _EXACT else idle
        moved = float(np.abs(search.places - old_places).max())
        secant = float(np.clip(moved / 2, _LEAST_SECANT, secant))
    has_effect = (np.abs(search.slopes).max(axis=0) > _FLAT) | search.had_effect
    return Solution(search.places, search.covariance(), has_effect, rounds, rounds < MAX_ROUNDS and idle < 2)


class _Search:
    def __init__(self, model: Model, start: Array, deadline: float) -> None:
        self.model, self.start, self.places, self.deadline = model, start, start, deadline
        self.all_rows = np.ones(len(model.reach), bool)
        self.residuals = np.nan_to_num(model.residuals([(start, self.all_rows)], "Starting")[0])
        self.slopes = np.zeros((len(self.residuals), len(start)))
        self.had_effect = np.zeros(len(start), bool)
        self.damping = 1e-2
        self.label = ""

    def has_time(self, seconds: float = 0) -> bool:
        return time.monotonic() + seconds < self.deadline

    def loss(self, residuals: Array) -> float:
        return float(2 * _ROBUST_SCALE**2 * np.sum(np.sqrt(1 + (residuals / _ROBUST_SCALE) ** 2) - 1))

    def measure_slopes(self, secant: float, number: int) -> None:
        """Secants go to either side by turns. A row that was nearly flat is asked less often."""
        self.label = f"Round {number + 1}, from a mean error of {np.abs(self.residuals).mean():.1%}"
        trials = []
        for at in range(len(self.places)):
            sloped = np.bincount(self.model.row_of, np.abs(self.slopes[:, at])) > _SLIGHT
            due = (np.arange(len(sloped)) + number + at) % _RECHECK_FLAT_EVERY == 0
            rows = self.model.reach[:, at] & (sloped | due | (number == 0))
            trials.append((self._beside(at, secant * (-1) ** (number + at)), rows))
        for at, found in enumerate(self.model.residuals(trials, f"{self.label}: slopes")):
            length = trials[at][0][at] - self.places[at]
            asked = trials[at][1][self.model.row_of]
            self.slopes[asked, at] = np.nan_to_num(found - self.residuals)[asked] / length if length else 0
        self.had_effect |= np.abs(self.slopes).max(axis=0) > _FLAT

    def leave_plateaus(self) -> None:
        """An unknown that hides behind another limit has no slope, yet may matter further away."""
        for at in np.flatnonzero(np.abs(self.slopes).max(axis=0) <= _FLAT).tolist():
            if not self.has_time():
                return
            trials = [(self._with(at, place), self.model.reach[:, at]) for place in _FAR_PLACES]
            found = [
                np.where(np.isnan(each), self.residuals, each)
                for each in self.model.residuals(trials, f"{self.label}: far values of constant {at + 1}")
            ]
            best = int(np.argmin([self.loss(each) for each in found]))
            if self.loss(found[best]) < self.loss(self.residuals) * (1 - _WORTHWHILE_GAIN):
                length = trials[best][0][at] - self.places[at]
                self.slopes[:, at] = (found[best] - self.residuals) / length
                self.places, self.residuals, self.had_effect[at] = trials[best][0], found[best], True

    def descend(self) -> None:
        # A slight pull to the starting values holds in place what the data leave open.
        pull = min(max(self._noise(), 1e-4), _ROBUST_SCALE) / _PRIOR_SPREAD

        def cost(places: Array, residuals: Array) -> float:
            return self.loss(residuals) + float(np.sum((pull * (places - self.start)) ** 2))

        slopes, failures = self.slopes.copy(), 0
        for number in range(_STEPS_PER_ROUND):
            places = self.model.snapped(self.places + self._step(slopes, pull))
            step = places - self.places
            if np.abs(step).max() < 1e-5 or (number and not self.has_time()):
                return
            found = self.model.residuals([(places, self.all_rows)], f"{self.label}: step {number + 1}")[0]
            if cost(places, found) < cost(self.places, self.residuals):
                # Broyden's update, spread over each residual's own slopes so that flat ones stay flat.
                shares = (np.abs(slopes) > _FLAT) * step
                surprise = found - self.residuals - slopes @ step
                slopes += shares * (surprise / np.maximum(shares @ step, _LEAST_SECANT**2))[:, None]
                self.places, self.residuals, self.damping = places, found, max(self.damping / 5, 1e-6)
            else:
                self.damping, failures = min(max(self.damping * 8, 1e-2), 10), failures + 1
                if failures == 3:
                    return

    def covariance(self) -> Array:
        weighted = self.slopes * self._weights(self.residuals)[:, None] / max(self._noise(), _LEAST_NOISE)
        lengths = np.maximum(np.linalg.norm(weighted, axis=0), _FLAT)
        _, strengths, directions = np.linalg.svd(weighted / lengths, full_matrices=False)
        weighted = (strengths * (strengths > _LEAST_ANGLE))[:, None] * directions * lengths
        return np.asarray(np.linalg.inv(weighted.T @ weighted + np.eye(len(self.places)) / _PRIOR_SPREAD**2))

    def _step(self, slopes: Array, pull: float) -> Array:
        """The best step if the model were linear, by reweighted least squares."""
        from scipy.optimize import lsq_linear

        count = len(self.places)
        step = np.zeros(count)
        stiffness = np.linalg.norm(slopes, axis=0)
        brake = np.diag(np.sqrt(self.damping) * np.maximum(stiffness, stiffness.mean() / 2))
        for _ in range(4):
            weights = self._weights(self.residuals + slopes @ step)
            matrix = np.vstack([slopes * weights[:, None], pull * np.eye(count), brake])
            wanted = np.concatenate(
                [-self.residuals * weights, pull * (self.start - self.places), np.zeros(count)]
            )
            step = lsq_linear(matrix, wanted, (-self.places, 1 - self.places), method="bvls").x
        return step

    def _weights(self, residuals: Array) -> Array:
        return np.asarray((1 + (residuals / _ROBUST_SCALE) ** 2) ** -0.25)

    def _noise(self) -> float:
        return float(np.sqrt(self.loss(self.residuals) / len(self.residuals)))

    def _beside(self, at: int, length: float) -> Array:
        """A different place about that far away, or further if the unknown takes only whole numbers."""
        here = self.places[at]
        for stretch in (1, -1, 2, -2, 4, -4, 8, -8, 16, -16):
            places = self._with(at, here + stretch * length)
            if abs(places[at] - here) > abs(length) / 2:
                break
        return places

    def _with(self, at: int, place: float) -> Array:
        places = self.places.copy()
        places[at] = place
        return self.model.snapped(places)
