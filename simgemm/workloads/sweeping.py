"""A workload's totals over a grid of options, case values and chips."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import wraps
from itertools import product
from math import prod
from pathlib import Path
from typing import TYPE_CHECKING, Any

from simgemm.arch.schema import flatten
from simgemm.cases.case import Layer
from simgemm.explore.axes import from_text, values_of
from simgemm.explore.report import Report
from simgemm.explore.sweeping import sweep as sweep_cases
from simgemm.support.errors import SimgemmError
from simgemm.support.files import as_path
from simgemm.support.spelling import respelt
from simgemm.views.text import cell_text, terminal_columns, wrap
from simgemm.workloads import plots, text
from simgemm.workloads.plans import MAX_STEPS, OPTIONS, read_plan
from simgemm.workloads.records import Run
from simgemm.workloads.timing import time_plans

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SUFFIXES = (".json", ".json.gz", ".csv")
_OF_A_STEP = ("tokens", "context", "sequences")


@dataclass(frozen=True, repr=False)
class WorkloadSweep(Report):
    """One object for each point: its `point`, and the fields of a workload's total."""

    runs: list[tuple[dict[str, Any], Run]]
    notes: list[str]
    inputs: Sequence[Path] = field(default=(), kw_only=True)

    def __len__(self) -> int:
        return len(self.runs)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return ({"point": point} | asdict(run.total) for point, run in self.runs)

    def to_data(self) -> list[dict[str, Any]]:
        return list(self)

    def rows(self) -> Iterator[dict[str, Any]]:
        names = {"time_us": "predicted_us", "energy_uj": "predicted_uj"}
        for point, run in self.runs:
            figures = asdict(run.total)
            del figures["memory_parts_bytes"]
            yield point | {names.get(name, name): value for name, value in figures.items()}

    def plot(self) -> "Figure":
        return plots.draw(
            self.inputs[0].name, [(_label(point) or run.total.chip, run) for point, run in self.runs]
        )

    def __str__(self) -> str:
        rows = [[*map(cell_text, point.values()), *text.answer_cells(run.total)] for point, run in self.runs]
        problems = [
            f"No total for {_label(point) or run.total.chip} {text.step_text(run.total)}. {run.total.problem}"
            for point, run in self.runs
            if run.total.problem
        ]
        lines = (line for note in problems + self.notes for line in wrap(note, terminal_columns()))
        return text.filled_table(rows, [*self.runs[0][0], *text.ANSWER_TITLES]) + "\n\n" + "\n".join(lines)


def _label(point: dict[str, Any]) -> str:
    return ", ".join(
        f"{name.removeprefix('set.')} {cell_text(value)}".removeprefix("arch ")
        for name, value in point.items()
        if name not in _OF_A_STEP
    )


def is_workload(scenario: object) -> bool:
    return isinstance(scenario, str | Path) and str(scenario).lower().endswith(_SUFFIXES)


@wraps(sweep_cases, assigned=("__doc__",))
def sweep(scenario: str | Path | None = None, **values: Any) -> Any:
    if not is_workload(scenario):
        return sweep_cases(scenario, **values)
    output, force, jobs, tune, _ = (
        values.pop(name, None) for name in ("output", "force", "jobs", "tune", "fresh")
    )
    refuse_options(scheduler=values.pop("scheduler", None), read=values.pop("read", None))
    report = sweep_workload(
        as_path(scenario), Layer(values, "a keyword", may_run_code=True), bool(tune), jobs
    )
    if output is not None:
        report.to_csv(output, force=bool(force))
    return report


def refuse_options(**options: Any) -> None:
    """Those of a sweep over cases."""
    if given := [name for name, value in options.items() if value]:
        raise SimgemmError(f"{given[0]} is for a sweep over cases, not over a workload.")


def sweep_workload(path: Path, layer: Layer, tune: bool, jobs: int | None) -> WorkloadSweep:
    given: dict[str, Any] = {}
    for name, value in layer.items():
        is_table = name == "set" and isinstance(value, Mapping)
        given |= dict(flatten(value, "set.")) if is_table else {respelt(name, OPTIONS): value}
    lists = {name: _values(name, value) for name, value in given.items()}
    if (count := prod(map(len, lists.values()))) > MAX_STEPS:
        raise SimgemmError(f"The sweep has {count:,} points; the limit for a workload is {MAX_STEPS:,}.")
    axes = [name for name, values in lists.items() if len(values) > 1]
    steps = {name: lists.pop(name) for name in _OF_A_STEP if name in lists}
    points = [dict(zip(lists, values, strict=True)) for values in product(*lists.values())]
    plans = []
    for point in points:
        options = {name: value for name, value in point.items() if name in OPTIONS}
        values = {name: value for name, value in point.items() if name not in OPTIONS}
        plans.append(read_plan(path, steps | options, replace(layer, values=values)))
    reports = time_plans(plans, tune, jobs)
    runs = [
        ({name: point[name] if name in point else getattr(run.total, name) for name in axes}, run)
        for point, report in zip(points, reports, strict=True)
        for run in report.runs
    ]
    notes = (
        note
        for each in reports
        for note in (*each.warnings, *each.notes, f"Left out: {each.left_out}.", each.trust)
    )
    return WorkloadSweep(runs, list(filter(None, dict.fromkeys(notes))), inputs=[path.resolve()])


def _values(name: str, value: Any) -> list[Any]:
    if name == "fuse" and isinstance(value, str):
        if not set(switches := values_of(name, value.lower())) <= {True, False}:
            raise SimgemmError(f"fuse = {value!r}. Accepted: true, false, or both.")
        return switches
    if name != "routing":
        return values_of(name, value, MAX_STEPS)
    parts = value.split(",") if isinstance(value, str) else list(value)
    is_one_list = all(
        not isinstance(from_text(each) if isinstance(each, str) else each, str | Sequence) for each in parts
    )
    return [value] if is_one_list else parts
