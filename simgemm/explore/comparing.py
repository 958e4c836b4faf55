"""Cases side by side, showing only what differs: in their inputs, in their causes, and in their bits."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import islice, product
from pathlib import Path
from typing import TYPE_CHECKING, Any

from simgemm.analysis.causes import Breakdown, break_down
from simgemm.arch.schema import flatten
from simgemm.cases.case import Layer, named_operator, read_request, scenario_layer
from simgemm.explore.axes import values_of
from simgemm.explore.like_for_like import tile_text, tiling_of, tunes_unasked
from simgemm.explore.report import Report, differing, flat_case, gain_percent, headline, percent_text
from simgemm.explore.tuning import best_case
from simgemm.operators import INPUT_NAMES, OPERATORS
from simgemm.run.result import Result
from simgemm.run.simulation import python_layers, run_layers
from simgemm.support.assignments import split_assignment
from simgemm.support.errors import SimgemmError, shown
from simgemm.support.progress import progress
from simgemm.support.terminal import printable
from simgemm.values.by_operator import operands_for
from simgemm.values.differences import Differences, count_differences
from simgemm.views.text import cell_text, number_text, table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_CASES = 64
_MOST_RACES = 3
_VISIBLE_SHARE = 0.002
"""A cause is shown if it differs between two cases by this share of the shortest time."""
_NEXT_ASSIGNMENT = re.compile(r"[,\s]+(?=[\w.-]+=)")
_SIZES = frozenset({"op", "causal", "window", "latent"}).union(*(each.SIZES for each in OPERATORS.values()))
_INPUT_VALUES = (*_SIZES, "dtype", "dtype_b", "kv_dtype", *(f"scale_group_{axis}" for axis in "mnk"))

Variant = tuple[str, list[Layer]]


@dataclass(frozen=True, repr=False)
class Comparison(Report):
    """Gains and differing bits are against the first case."""

    labels: list[str]
    results: list[Result]
    tuned: bool = False

    @cached_property
    def differing(self) -> list[str]:
        """The case values that are not the same in all."""
        return differing(self._cases)

    @cached_property
    def bits(self) -> list[Differences | None]:
        """None where values were not computed, or the inputs or the output's type are not the first's."""
        first, output = self._cases[0], self.results[0].output
        return [
            count_differences(output, result.output)
            if output is not None
            and result.output is not None
            and all(case.get(name) == first.get(name) for name in _INPUT_VALUES)
            else None
            for case, result in zip(self._cases, self.results, strict=True)
        ]

    def plot(
        self, view: str = "timeline", *, time_unit: str = "us", font_size: float | None = None
    ) -> "Figure":
        """The timelines above one another, or the causes side by side."""
        from simgemm.views.plots import plot

        return plot(self.results, view, labels=self.labels, time_unit=time_unit, font_size=font_size)

    def to_data(self) -> dict[str, Any]:
        cases = [
            {"label": label}
            | result.to_dict()
            | {"gain_percent": self._gain(result), "limiter": breakdown.limiter}
            | {"periods_us": breakdown.periods_us, "causes_us": breakdown.causes_us}
            | {"bits": bits and asdict(bits)}
            for label, result, breakdown, bits in self._columns()
        ]
        return {"differing": self.differing, "tuned": self.tuned, "cases": cases}

    def rows(self) -> Iterator[dict[str, Any]]:
        for label, result, breakdown, bits in self._columns():
            row = {"label": label} | flat_case(result.case)
            row |= {"predicted_us": result.time_us, "tflops": result.tflops} | result.energy_cells()
            row |= {"gain_percent": self._gain(result), "limiter": breakdown.limiter}
            row |= {f"cause_{name}_us": breakdown.causes_us.get(name, 0.0) for name in self._causes}
            row |= {"races": len(result.races)} if self._has_races else {}
            row |= asdict(result.verification) if result.verification else {}
            yield row | (asdict(bits) if bits else {})

    def __str__(self) -> str:
        results, breakdowns = self.results, self._breakdowns
        rows: list[list[Any]] = [
            [name, *(_value(result, case, name) for result, case in zip(results, self._cases, strict=True))]
            for name in self.differing
        ] or [["(the cases are the same)"]]
        first = tiling_of(results[0].case)
        marks = [" *" * (tiling_of(result.case) != first) for result in results]
        rows += [
            [],
            ["tile", *(tile_text(result.case) + mark for result, mark in zip(results, marks, strict=True))],
            ["time us", *(result.time_us for result in results)],
            ["gain", "", *(percent_text(self._gain(result)) for result in results[1:])],
            ["TFLOP/s", *(result.tflops for result in results)],
            ["bound by", *(breakdown.limiter for breakdown in breakdowns)],
        ]
        if any(result.energy_uj for result in results):
            rows.append(["energy uJ", *(result.energy_uj or "-" for result in results)])
            rows.append(["power W", *(result.power_w or "-" for result in results)])
        if self._has_races:
            rows.append(["races", *(len(result.races) for result in results)])
        periods = {name: name for name in breakdowns[0].periods_us}
        for title, names, tables in (
            ("periods, us", periods, [each.periods_us for each in breakdowns]),
            ("causes, us", self._causes, [each.causes_us for each in breakdowns]),
        ):
            if lines := self._differing_times(names, tables):
                rows += [[], [title], *lines]
        rows += self._value_rows()
        width = max(len(cell_text(cell)) for row in [["", *self.labels], *rows] for cell in row[1:])
        padded = [
            [*row[:1], *(cell_text(cell).rjust(min(width, 24)) for cell in row[1:])]
            for row in [["", *self.labels], *rows]
        ]
        shared = not {"arch", "kernel", "dtype", "kv_dtype", *_SIZES} & set(self.differing)
        lines_above = [headline(results[0].case), ""] if shared else []
        bounds = [[f"{label}:", each.bound] for label, each in zip(self.labels, breakdowns, strict=True)]
        trusts = dict.fromkeys(f"Trust, {each.case['arch']}: {each.trust.time}" for each in results)
        notes = ["* The tiling is not the first case's."] * any(marks)
        notes += ["Each case was tuned. --no-tune runs the default tilings."] * self.tuned
        text = "\n".join([*lines_above, table(padded), "", *notes, table(bounds), *trusts, *self._failures()])
        return printable(text)

    @property
    def _has_races(self) -> bool:
        return any(result.races for result in self.results)

    def _failures(self) -> Iterator[str]:
        for label, result in zip(self.labels, self.results, strict=True):
            yield from (f"{label}: {race}" for race in result.races[:_MOST_RACES])
            if len(result.races) > _MOST_RACES:
                yield f"{label}: And {len(result.races) - _MOST_RACES} more races."
            if result.verification and not result.verification.passed:
                yield f"Verify, {label}: {result.verification}"

    @cached_property
    def _cases(self) -> list[dict[str, Any]]:
        return [flat_case(result.case) for result in self.results]

    @cached_property
    def _breakdowns(self) -> list[Breakdown]:
        return [break_down(result.trace) for result in self.results]

    @cached_property
    def _causes(self) -> dict[str, str]:
        return {name: label for each in self._breakdowns for name, label in each.labels.items()}

    def _columns(self) -> Iterator[tuple[str, Result, Breakdown, Differences | None]]:
        return zip(self.labels, self.results, self._breakdowns, self.bits, strict=True)

    def _gain(self, result: Result) -> float:
        return gain_percent(self.results[0].time_us, result.time_us)

    def _differing_times(self, names: Mapping[str, str], tables: list[dict[str, float]]) -> list[list[Any]]:
        """The widest spread first."""
        least = _VISIBLE_SHARE * min(result.time_us for result in self.results)
        times = {label: [each.get(name, 0.0) for each in tables] for name, label in names.items()}
        spreads = {label: max(row) - min(row) for label, row in times.items()}
        return [
            [f"  {label}", *(number_text(each, 3) for each in times[label])]
            for label in sorted(spreads, key=lambda label: -spreads[label])
            if spreads[label] >= least
        ]

    def _value_rows(self) -> list[list[Any]]:
        if self.results[0].output is None:
            return []
        rows: list[list[Any]] = [[], ["output against the first"]]
        for label, name in (
            ("elements that differ", "differing_elements"),
            ("bits that differ", "differing_bits"),
            ("largest difference, ulps", "largest_ulps"),
        ):
            counts = (f"{getattr(bits, name):,}" if bits else "not comparable" for bits in self.bits[1:])
            rows.append([f"  {label}", "", *counts])
        rows.append(["  elements in all", *(f"{getattr(each.output, 'size', 0):,}" for each in self.results)])
        if checks := [result.verification for result in self.results if result.verification]:
            rows += [[], ["error against float64"]]
            for label, name in (
                ("largest", "largest_error"),
                ("RMS", "rms_error"),
                ("largest, ulps", "largest_ulps"),
                ("mean, ulps", "mean_ulps"),
            ):
                rows.append([f"  {label}", *(number_text(getattr(check, name), 3) for check in checks)])
            rows.append(["  verified", *(result.verified for result in self.results)])
        return rows


def compare(
    scenario: str | Path | None = None,
    *,
    vs: Sequence[Mapping[str, Any] | str | Path],
    fast: bool = False,
    verify: bool = False,
    seed: int = 0,
    tune: bool | None = None,
    **values: Any,
) -> Comparison:
    """One case for each entry of `vs`: values that override the shared ones, or a scenario under them.

    A single entry is compared with the shared case. With `verify` or with arrays, outputs are compared too.
    `tune` tunes each case. By default that is done if they differ in a chip's numbers, and give no tiling.
    """
    arrays = {name: array for name in INPUT_NAMES if (array := values.pop(name, None)) is not None}
    entries = [vs] if isinstance(vs, Mapping | str | Path) else vs
    if not isinstance(entries, Iterable):
        raise SimgemmError(f"vs = {shown(vs)} must be a list, such as [{{'stages': 1}}, {{'stages': 2}}].")
    variants = variants_of(python_layers(scenario, values), list(entries), "in vs")
    return compare_variants(variants, arrays, fast, verify, seed, tune)


def entries_of(text: str) -> list[Any]:
    """What one --vs stands for: a scenario's name, or a case for each combination of the listed values."""
    if "=" not in text:
        return [text]
    choices: dict[str, list[Any]] = {}
    for assignment in _NEXT_ASSIGNMENT.split(text.strip()):
        name, value = split_assignment(assignment, "--vs")
        if name in choices:
            raise SimgemmError(f"--vs {text} gives {name} twice. Use one --vs for each case.")
        choices[name] = values_of(name, value, MAX_CASES)
    cases = islice(product(*choices.values()), MAX_CASES + 1)
    return [dict(zip(choices, values, strict=True)) for values in cases]


def variants_of(shared: list[Layer], entries: Sequence[Any], where: str) -> list[Variant]:
    variants: list[Variant] = [("base", shared)] if len(entries) == 1 else []
    for entry in entries:
        if isinstance(entry, Mapping):
            label = " ".join(f"{name}={cell_text(value)}" for name, value in flatten(entry)) or "base"
            variants.append((label, [*shared, Layer(entry, where, may_run_code=True)]))
        else:
            variants.append((str(entry), [*shared[:-1], scenario_layer(entry), shared[-1]]))
    if not 2 <= len(variants) <= MAX_CASES:
        raise SimgemmError(
            f"There are {len(variants)} cases to compare, and it takes 2 to {MAX_CASES}, "
            "such as --vs stages=1 --vs stages=2. For more, use sweep."
        )
    return variants


def compare_variants(
    variants: list[Variant],
    arrays: Mapping[str, Any],
    fast: bool,
    verify: bool,
    seed: int,
    tune: bool | None = None,
) -> Comparison:
    results = []
    label = ""
    try:
        whole, requests = [], []
        for label, layers in variants:  # noqa: B007 (the label names the culprit)
            operands = operands_for(arrays, named_operator(layers))
            whole.append(operands.with_implied(layers, operands.given_arrays(arrays)))
            requests.append(read_request(*whole[-1]))
        tune = tunes_unasked(requests) if tune is None else tune
        if not (arrays or tune):
            for (label, _), request in zip(variants, requests, strict=True):  # noqa: B007
                request.complete()
        with progress("compare", len(variants)) as advance:
            for (label, layers), sized in zip(variants, whole, strict=True):  # noqa: B007
                if tune:
                    layers = _with_tiling(layers, tiling_of(best_case(sized).values))
                results.append(run_layers(layers, arrays, fast=fast, verify=verify, seed=seed))
                advance(1)
    except SimgemmError as error:
        raise SimgemmError(f"In the case {label}: {error}") from None
    return Comparison([label for label, _ in variants], results, tune)


def _with_tiling(layers: list[Layer], tiling: Mapping[str, Any]) -> list[Layer]:
    """It goes under the rest, which it agrees with, since arrays are read against the last layer."""
    return [Layer(tiling, "tuned", may_run_code=True), *layers]


def _value(result: Result, case: Mapping[str, Any], name: str) -> Any:
    """A case's value. For a number of the chip that it leaves alone, the chip's own."""
    value = case.get(name, result.resolved.arch.numbers().get(name.removeprefix("set.")))
    return "-" if value is None else value
