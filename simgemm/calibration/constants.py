"""The numbers of an arch that a fit may move, and the scale on which it moves them."""

from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from math import exp, log

from simgemm.arch import Arch, with_changes
from simgemm.arch.loading import full_key
from simgemm.calibration.modelled_rows import Prediction
from simgemm.support.errors import SimgemmError, unknown

_DIGITS = 5


@dataclass(frozen=True)
class Constant:
    """Its place runs from 0 at `low` to 1 at `high`, nearly logarithmically, as effects on time do."""

    key: str
    start: float
    low: float
    high: float
    is_whole: bool

    def place_of(self, value: float) -> float:
        value = min(max(value, self.low), self.high)
        return self._stretched(value) / self._stretched(self.high)

    def value_at(self, place: float) -> float:
        value = self.low + self._knee * (exp(place * self._stretched(self.high)) - 1)
        value = min(max(float(f"{value:.{_DIGITS}g}"), self.low), self.high)
        return round(value) if self.is_whole else value

    def can_affect(self, prediction: Prediction) -> bool:
        section, _, rest = self.key.partition(".")
        case = prediction.case
        if self.key in case.get("set", {}):
            return False
        if section == "power":
            kind, _, dtype = rest.partition(".")
            is_used = kind != "pj_per_mac" or dtype == case["dtype"]
            return is_used and (case["duty"] == "sustained" or prediction.power_w is not None)
        return section != "kernels" or rest.startswith(f"{case['kernel']}.")

    @property
    def _knee(self) -> float:
        return max(self.low, (self.high - self.low) / 10)

    def _stretched(self, value: float) -> float:
        return log(1 + (value - self.low) / self._knee)


def free_constants(arch: Arch, free: Sequence[str], fixed: Sequence[str]) -> list[Constant]:
    """Those with `fit` bounds, or the `free` ones: KEY, a pattern with `*`, or KEY=LOW:HIGH."""
    # Validating again turns a default such as 0 into the float that its field holds.
    numbers = Arch.model_validate(arch.model_dump()).numbers()
    bounded = {key: note.fit for key, note in arch.provenance.items() if note.fit and key in numbers}
    chosen = {} if free else dict(bounded)
    for text in free:
        name, has_bounds, bounds = (part.strip() for part in text.partition("="))
        for key in _keys(arch, name, list(numbers if has_bounds else bounded), "--free"):
            if key not in numbers or not (has_bounds or key in bounded):
                raise SimgemmError(
                    f"{key} has no `fit` bounds in {arch.name}. Give them: --free {name}=LOW:HIGH."
                )
            chosen[key] = _bounds(text, bounds) if has_bounds else bounded[key]
    for name in fixed:
        for key in _keys(arch, name, list(numbers), "--fix"):
            chosen.pop(key, None)
    constants = [
        Constant(key, numbers[key], low, high, isinstance(numbers[key], int))
        for key, (low, high) in chosen.items()
        if key not in arch.changes
    ]
    for constant in constants:
        if not constant.low < constant.high:
            raise SimgemmError(
                f"The bounds of {constant.key} must rise, not be {constant.low:g} and {constant.high:g}."
            )
        for place in (0, 1):
            with_changes(arch, {constant.key: constant.value_at(place)}, "a bound of the fit")
    if not constants:
        raise SimgemmError(
            f"No number of {arch.name} is free. Give some `fit = [low, high]` in its file, "
            "or name them with --free KEY=LOW:HIGH."
        )
    return constants


def _keys(arch: Arch, name: str, candidates: list[str], flag: str) -> list[str]:
    if "*" not in name:
        endings = [key for key in candidates if key.endswith(f".{name}") and name not in candidates]
        return endings if len(endings) == 1 else [full_key(arch, name, flag)]
    if not (keys := [key for key in candidates if fnmatchcase(key, name) or fnmatchcase(key, f"*.{name}")]):
        raise unknown("constants", name, candidates, flag)
    return keys


def _bounds(text: str, bounds: str) -> tuple[float, float]:
    try:
        low, high = map(float, bounds.split(":"))
    except ValueError:
        low = high = -1
    if not 0 <= low < high < float("inf"):
        raise SimgemmError(f"--free {text}: write the bounds as LOW:HIGH, such as 100:900.")
    return low, high
