"""How an output compares with its operator's float64 reference."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from math import hypot, sqrt
from typing import NamedTuple

import numpy as np

from simgemm.numerics.formats import Array, Format
from simgemm.numerics.rounding import exponent_of, round_to
from simgemm.support.progress import progress


@dataclass(frozen=True)
class Verification:
    """Errors are against float64, over the finite elements. Ulps are the output type's, at that value."""

    passed: bool
    elements: int
    outside: int
    """Elements beyond the tolerance."""
    largest_error: float
    rms_error: float
    largest_ulps: float
    mean_ulps: float
    not_finite: int = field(default=0, kw_only=True)
    """Elements that the errors leave out."""

    def __str__(self) -> str:
        verdict = "passed" if self.passed else f"FAILED on {self.outside:,} of {self.elements:,} elements"
        if self.not_finite == self.elements:
            return f"{verdict}: every element is NaN or infinite"
        verdict += f" ({self.not_finite:,} NaN or infinite)" if self.not_finite else ""
        return (
            f"{verdict}: against float64, largest error {self.largest_error:.3g}, RMS {self.rms_error:.3g}, "
            f"mean {self.mean_ulps:.3g} ulps"
        )


@dataclass(frozen=True)
class Quantization:
    """How far the output is from the float64 result of the arrays as they were given."""

    operands: dict[str, str]
    """Each one that was quantised, with its new type."""
    relative_error: float
    """The RMS of the errors, over that of the result."""
    largest_error: float

    def __str__(self) -> str:
        made = " and ".join(f"{name.upper()} to {dtype}" for name, dtype in self.operands.items())
        return (
            f"quantised {made}: against float64 on the given arrays, relative RMS error "
            f"{self.relative_error:.3g}, largest error {self.largest_error:.3g}"
        )


class Checked(NamedTuple):
    """A part of an output."""

    found: Array
    exact: Array
    accepted: Array


def summed_up(parts: Iterable[Checked], elements: int, target: Format) -> Verification:
    outside = finite = 0
    largest_error = error_norm = largest_ulps = total_ulps = 0.0
    with progress("Verifying", elements) as advance, np.errstate(all="ignore"):
        for found, exact, accepted in parts:
            outside += int(np.count_nonzero(~accepted))
            errors = np.abs(found - exact)
            counted = np.isfinite(errors)
            errors, finite = errors[counted], finite + int(counted.sum())
            exponents = 0 if target.is_integer else exponent_of(exact[counted], target.min_exponent)
            ulps = np.nan_to_num(np.ldexp(errors, target.fraction_bits - exponents))
            largest_error, largest_ulps = errors.max(initial=largest_error), ulps.max(initial=largest_ulps)
            error_norm = hypot(error_norm, norms(errors, 0))
            total_ulps += ulps.sum()
            advance(found.size)
    figures = (largest_error, error_norm / sqrt(finite or 1), largest_ulps, total_ulps / (finite or 1))
    return Verification(
        not outside, elements, outside, *np.nan_to_num(figures).tolist(), not_finite=elements - finite
    )


def within(found: Array, exact: Array, tolerance: Array | float, target: Format) -> Array:
    """Whether each element is the rounding of some number that close to the exact one."""
    tolerance = np.where(np.isfinite(exact), tolerance, 0)
    low, high = round_to(exact - tolerance, target), round_to(exact + tolerance, target)
    return np.asarray((low <= found) & (found <= high) | np.isnan(exact) & np.isnan(found))


def norms(values: Array, axis: int) -> Array:
    """Euclidean norms. Only float64 data can overflow or underflow when squared, and takes the slow way."""
    lengths = np.sqrt(np.square(values).sum(axis))
    in_range = (lengths > 1e-140) & (lengths < 1e140)
    return np.asarray(lengths if in_range.all() else np.hypot.reduce(values, axis, initial=0))
