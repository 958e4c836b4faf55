"""A grid of cases, with its results kept in a file and never all in memory."""

import sys
import weakref
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, nullcontext
from functools import cached_property
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from simgemm.analysis.outcome import ENERGY_COLUMNS
from simgemm.cases.case import Layer
from simgemm.cases.names import TRIPLES, all_spellings, set_key
from simgemm.explore.dask_pool import cluster_map, connected
from simgemm.explore.front import cost_named, cost_of, draw_front, front_of
from simgemm.explore.grid import EXTRAS, FIGURES, Grid
from simgemm.explore.like_for_like import TilingNames
from simgemm.explore.report import Report, input_files
from simgemm.explore.sweep_file import BOOKKEEPING, Rows, SweepFile, open_rows
from simgemm.explore.sweep_plot import draw, title_of
from simgemm.run.simulation import python_layers
from simgemm.support import files, writing
from simgemm.support.errors import SimgemmError
from simgemm.support.progress import progress
from simgemm.support.spelling import squeeze
from simgemm.support.workers import job_count, parallel_map
from simgemm.views.text import cell_text, counted, number_text, table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PAGE_ROWS = 1000
_SHORT_ROWS = 50


class Sweep(Report):
    """One object for each point, in order, read from the results' file when it is asked for."""

    def __init__(self, read: Rows, count: int) -> None:
        self._read, self._count = read, count
        first = next(iter(read()))
        self.axes: list[str] = first["axes"].split()
        appended = list(first)[list(first).index(BOOKKEEPING[-1]) + 1 :]
        self._remarks = [name for name in appended if not (set_key(name) or squeeze(name) in all_spellings())]
        self._has_energy = ENERGY_COLUMNS.keys() <= first.keys()
        self._planned: int = first["points"] or count

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[dict[str, Any]]:
        before = None
        for point in self._points():
            if point["time_us"] is None:
                yield point | {"tiling": None, "tiling_changed": False}
                continue
            case, chosen = point["case"], self._tilings.chosen(point["case"])
            yield point | {"tiling": self._tilings.text(case), "tiling_changed": before not in (None, chosen)}
            before = chosen

    @cached_property
    def _tilings(self) -> TilingNames:
        return TilingNames(
            (each["case"] for each in self._points() if each["time_us"] is not None), self.axes
        )

    def _points(self) -> Iterator[dict[str, Any]]:
        no_case_values = {*FIGURES, *EXTRAS, *ENERGY_COLUMNS, *BOOKKEEPING, *TRIPLES, *self._remarks}
        for row in self._read():
            values = {
                name: value for name, value in row.items() if name not in no_case_values and value is not None
            }
            case = {name: value for name, value in values.items() if not set_key(name)}
            if changes := {key: value for name, value in values.items() if (key := set_key(name))}:
                case["set"] = changes
            yield {
                "point": {name: row[name] for name in self.axes},
                "case": case,
                "time_us": row["predicted_us"],
                **{name: row[name] for name in FIGURES[1:]},
                **{name: row[column] for column, name in ENERGY_COLUMNS.items() if column in row},
                "buffer_bytes": row.get("buffer_bytes"),
                "tuned": row.get("tuned") is True,
            }

    def to_data(self) -> list[dict[str, Any]]:
        return list(self)

    def rows(self) -> Iterable[dict[str, Any]]:
        # A generator holds on to the sweep, whose scratch file goes with it.
        yield from self._read()

    def plot(self, metric: str = "time_us", kind: str | None = None) -> "Figure":
        """Lines, or a heat map if the sweep has two long axes; `kind` ("lines" or "heatmap") chooses."""
        if metric in ENERGY_COLUMNS.values() and not self._has_energy:
            raise SimgemmError(f"There is no {metric} to plot: no arch of this sweep has a [power] table.")
        return draw(self, self.axes, self._tilings.chosen, metric, kind)

    def front(self, cost: str) -> list[dict[str, Any]]:
        """The points that no other beats in both time and `cost`: energy, power, buffer or an axis."""
        return front_of(self, cost_named(cost, self.axes))

    def plot_front(self, cost: str) -> "Figure":
        return draw_front(self, cost_named(cost, self.axes), title_of(self))

    def front_text(self, cost: str) -> str:
        front, cost = self.front(cost), cost_named(cost, self.axes)
        rows = ([cost_of(point, cost), *_table_row(point, marks_change=False)] for point in front)
        ending = (
            f"{len(front):,} of {counted(len(self), 'point')}: no other is better in both time and {cost}."
        )
        return f"{table(rows, [cost, *self._header])}\n\n{ending}"

    @property
    def _header(self) -> list[str]:
        of_energy = ["energy uJ", "power W"] * self._has_energy
        return [
            *self.axes,
            "tiling",
            "time us",
            "TFLOP/s",
            "of peak",
            *of_energy,
            "bound by, or why it cannot run",
        ]

    def __str__(self) -> str:
        return "\n".join(self.text_blocks(whole=False))

    def text_blocks(self, whole: bool) -> Iterator[str]:
        """The table, a page at a time, then a line on all of the points."""
        points = islice(self, None if whole else _SHORT_ROWS)
        while page := list(islice(points, _PAGE_ROWS)):
            yield table(map(_table_row, page), self._header)
        if not whole and len(self) > _SHORT_ROWS:
            yield f"... and {counted(len(self) - _SHORT_ROWS, 'more point')}"
        failed, changes, best = 0, 0, None
        for point in self:
            changes += point["tiling_changed"]
            if point["time_us"] is None:
                failed += 1
            elif best is None or (point["tflops"] or 0) > (best["tflops"] or 0):
                best = point
        text = counted(len(self), "point") + (f" of {self._planned:,}" if len(self) < self._planned else "")
        text += f"; {failed:,} cannot run." if failed else "."
        if best:
            where = " ".join(f"{name}={cell_text(value)}" for name, value in best["point"].items())
            text += f" Most TFLOP/s: {where}, in {number_text(best['time_us'])} us."
        if best and best["tuned"]:
            text += "\nEach point was tuned. --no-tune runs the default tilings."
        if changes:
            text += f"\n* Another tiling than the point before ({changes:,} in all). Give one to hold it."
        yield f"\n{text}"


def sweep(
    scenario: str | Path | None = None,
    *,
    output: str | Path | None = None,
    fresh: bool = False,
    force: bool = False,
    jobs: int | None = None,
    scheduler: str | None = None,
    read: str | Path | None = None,
    tune: bool | None = None,
    **values: Any,
) -> Sweep:
    """Estimate every combination of the values that are lists, ranges or text such as "16:32:4".

    Rows are written to `output` as they finish, and the same call continues that file unless `fresh`.
    `force` lets it replace even an input, measurements, another unfinished sweep or a file of your own.
    `scheduler` is the address of a Dask scheduler. `read` opens an earlier sweep's file and runs nothing.
    `tune` tunes each point. That is the default for up to 30 points over a chip's numbers, with no tiling.
    In place of a scenario it takes any file that `workload` does, and then gives that file's totals.
    """
    layers = python_layers(scenario, values)
    path = None if output is None else files.as_path(output, "output")
    if read is not None:
        return open_sweep(files.as_path(read, "read"), layers, path, force)
    inputs = input_files([scenario, values.get("arch"), values.get("kernel")])
    writing.check_outputs([(path, writing.judged_later)], inputs, force)
    return run_sweep(Grid(layers, tune), path, fresh, force, jobs, scheduler)


def open_sweep(path: Path, layers: list[Layer], output: Path | None, force: bool) -> Sweep:
    if any(layer.values for layer in layers):
        raise SimgemmError(f"Reading {path} runs nothing, so it takes no scenario or case values.")
    results = Sweep(*open_rows(path))
    results.inputs = [path.resolve()]
    if output:
        results.to_csv(output, force=force)
    return results


def run_sweep(
    grid: Grid, output: Path | None, fresh: bool, force: bool, jobs: int | None, scheduler: str | None
) -> Sweep:
    is_kept = output is not None and writing.descriptor_of(output) is None
    with ExitStack() as scratch:
        path = (
            output if output and is_kept else Path(scratch.enter_context(TemporaryDirectory()), "sweep.csv")
        )
        with writing.claimed(path):
            constants = {"points": grid.count, "axes": " ".join(grid.axes), "sweep_id": grid.fingerprint}
            file = SweepFile(path, grid.columns, constants, fresh, force)
            if file.done:
                print(
                    f"{file.working} has {file.done:,} of the {grid.count:,} points already.", file=sys.stderr
                )
            try:
                _fill(file, grid, job_count(jobs), scheduler)
            except BaseException:
                if is_kept and file.done:
                    print(
                        f"{file.working} keeps {file.done:,} of the {grid.count:,} points. "
                        "The same sweep will go on from there.",
                        file=sys.stderr,
                    )
                raise
            results = Sweep(*open_rows(path))
        weakref.finalize(results, scratch.pop_all().close)
    if output and not is_kept:
        results.to_csv(output)
    return results


def _fill(file: SweepFile, grid: Grid, jobs: int, scheduler: str | None) -> None:
    left = range(file.done, grid.count)
    with connected(scheduler, grid.kernel_files) if scheduler else nullcontext() as cluster:
        rows = cluster_map(cluster, grid.run, left) if cluster else parallel_map(grid.run, left, jobs)
        with file.appending() as add, progress("sweep", len(left)) as advance:
            for row in rows:
                add(row)
                advance(1)


def _table_row(point: dict[str, Any], marks_change: bool = True) -> list[Any]:
    share = None if point["peak_share"] is None else f"{point['peak_share']:.1%}"
    of_energy = [point[name] for name in ENERGY_COLUMNS.values() if name in point]
    return [
        *(str(value).lower() if isinstance(value, bool) else str(value) for value in point["point"].values()),
        point["tiling"] and point["tiling"] + " *" * (marks_change and point["tiling_changed"]),
        *(point["time_us"], point["tflops"], share, *of_energy, point["problem"] or point["limiter"]),
    ]
