"""A grid of cases, with its results kept in a file and never all in memory."""

import sys
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from simgemm.cases.case import Layer
from simgemm.cases.names import TRIPLES, set_key
from simgemm.explore.dask_pool import cluster_map, connected
from simgemm.explore.grid import FIGURES, Grid
from simgemm.explore.report import Report, input_files
from simgemm.explore.sweep_file import BOOKKEEPING, SweepFile, read_rows, stream_rows
from simgemm.explore.sweep_plot import draw
from simgemm.run.simulation import python_layers
from simgemm.support import files
from simgemm.support.errors import SimgemmError
from simgemm.support.progress import progress
from simgemm.support.workers import job_count, parallel_map
from simgemm.views.text import cell_text, counted, number_text, table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PAGE_ROWS = 1000
_SHORT_ROWS = 50


class Sweep(Report):
    """One object for each point, in order, read from the results' file when it is asked for."""

    def __init__(self, read: Callable[[], Iterable[dict[str, Any]]], count: int) -> None:
        self._read, self._count = read, count
        first = next(iter(read()))
        self.axes: list[str] = first["axes"].split()
        self._planned: int = first["points"] or count

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[dict[str, Any]]:
        for row in self._read():
            values = {
                name: value
                for name, value in row.items()
                if name not in (*FIGURES, *BOOKKEEPING, *TRIPLES) and value is not None
            }
            case = {name: value for name, value in values.items() if not set_key(name)}
            if changes := {key: value for name, value in values.items() if (key := set_key(name))}:
                case["set"] = changes
            yield {
                "point": {name: row[name] for name in self.axes},
                "case": case,
                "time_us": row["predicted_us"],
                **{name: row[name] for name in FIGURES[1:]},
            }

    def to_data(self) -> list[dict[str, Any]]:
        return list(self)

    def rows(self) -> Iterable[dict[str, Any]]:
        return self._read()

    def plot(self, metric: str = "time_us", kind: str | None = None) -> "Figure":
        """Lines, or a heat map if the sweep has two long axes; `kind` ("lines" or "heatmap") chooses."""
        return draw(self, self.axes, metric, kind)

    def __str__(self) -> str:
        return "\n".join(self.text_blocks(whole=False))

    def text_blocks(self, whole: bool) -> Iterator[str]:
        """The table, a page at a time, then a line on all of the points."""
        header = [*self.axes, "time us", "TFLOP/s", "of peak", "bound by, or why it cannot run"]
        points = islice(self, None if whole else _SHORT_ROWS)
        while page := list(islice(points, _PAGE_ROWS)):
            yield table(map(_table_row, page), header)
        if not whole and len(self) > _SHORT_ROWS:
            yield f"... and {counted(len(self) - _SHORT_ROWS, 'more point')}"
        failed, best = 0, None
        for point in self:
            if point["time_us"] is None:
                failed += 1
            elif best is None or (point["tflops"] or 0) > (best["tflops"] or 0):
                best = point
        text = counted(len(self), "point") + (f" of {self._planned:,}" if len(self) < self._planned else "")
        text += f"; {failed:,} cannot run." if failed else "."
        if best:
            where = " ".join(f"{name}={cell_text(value)}" for name, value in best["point"].items())
            text += f" Most TFLOP/s: {where}, in {number_text(best['time_us'])} us."
        yield f"\n{text}"


def sweep(
    scenario: str | Path | None = None,
    *,
    output: str | Path | None = None,
    fresh: bool = False,
    jobs: int | None = None,
    scheduler: str | None = None,
    read: str | Path | None = None,
    **values: Any,
) -> Sweep:
    """Estimate every combination of the values that are lists, ranges or text such as "16:32:4".

    Rows are written to `output` as they finish, and the same call continues that file unless `fresh`.
    `scheduler` is the address of a Dask scheduler. `read` opens an earlier sweep's file and runs nothing.
    """
    layers = python_layers(scenario, values)
    if read is not None:
        return open_sweep(files.as_path(read, "read"), layers)
    path = None if output is None else files.as_path(output, "output")
    files.check_outputs([path], input_files([scenario, values.get("arch"), values.get("kernel")]))
    return run_sweep(Grid(layers), path, fresh, jobs, scheduler)


def open_sweep(path: Path, layers: list[Layer]) -> Sweep:
    if any(layer.values for layer in layers):
        raise SimgemmError(f"Reading {path} runs nothing, so it takes no scenario or case values.")
    rows = read_rows(path)
    return Sweep(lambda: rows, len(rows))


def run_sweep(grid: Grid, output: Path | None, fresh: bool, jobs: int | None, scheduler: str | None) -> Sweep:
    jobs = job_count(jobs)
    with ExitStack() as stack:
        client = stack.enter_context(connected(scheduler)) if scheduler else None
        scratch = ExitStack()
        path = output or Path(scratch.enter_context(tempfile.TemporaryDirectory())) / "sweep.csv"
        constants = {"points": grid.count, "axes": " ".join(grid.axes), "sweep_id": grid.fingerprint}
        file = SweepFile(path, grid.columns, constants, fresh)
        if file.done:
            print(f"{file.working} has {file.done:,} of the {grid.count:,} points already.", file=sys.stderr)
        left = range(file.done, grid.count)
        rows = cluster_map(client, grid.run, left) if client else parallel_map(grid.run, left, jobs)
        try:
            with file.appending() as add, progress("sweep", len(left)) as advance:
                for row in rows:
                    add(row)
                    advance(1)
        except BaseException:
            if output and file.done:
                print(
                    f"{file.working} keeps {file.done:,} of the {grid.count:,} points. "
                    "The same sweep will go on from there.",
                    file=sys.stderr,
                )
            scratch.close()
            raise
    results = Sweep(partial(stream_rows, path.resolve()), grid.count)
    weakref.finalize(results, scratch.close)
    return results


def _table_row(point: dict[str, Any]) -> list[Any]:
    share = None if point["peak_share"] is None else f"{point['peak_share']:.1%}"
    figures = [point["time_us"], point["tflops"], share, point["problem"] or point["limiter"]]
    return [
        *(str(value).lower() if isinstance(value, bool) else str(value) for value in point["point"].values()),
        *figures,
    ]
