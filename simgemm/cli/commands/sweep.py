"""simgemm sweep"""

import json
from pathlib import Path
from typing import Annotated

import typer

from simgemm.cli.flags import case_layers, split_flags
from simgemm.cli.outputs import Force, check_outputs
from simgemm.cli.reports import AsJson, Jobs, Tune, add_command, check_report, show
from simgemm.support.errors import SimgemmError
from simgemm.support.writing import PLOT, judged_later


def register(app: typer.Typer) -> None:
    add_command(app, sweep)


def sweep(
    context: typer.Context,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", "--csv", metavar="FILE", help="Write rows here as they finish, or continue it."
        ),
    ] = None,
    fresh: Annotated[bool, typer.Option("--fresh", help="Start again instead of continuing.")] = False,
    plot: Annotated[Path | None, typer.Option(metavar="FILE", help="Draw a .png, .svg or .pdf.")] = None,
    view: Annotated[str | None, typer.Option(metavar="KIND", help="lines or heatmap.")] = None,
    metric: Annotated[
        str, typer.Option(help="What to plot: time_us, tflops, peak_share, energy_uj or power_w.")
    ] = "time_us",
    front: Annotated[
        str | None,
        typer.Option(
            metavar="COST", help="Show the best trades of time against energy, power, buffer or an axis."
        ),
    ] = None,
    tune: Tune = None,
    jobs: Jobs = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask cluster.")
    ] = None,
    read: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Show an earlier sweep's results; run nothing.")
    ] = None,
    as_json: AsJson = False,
    force: Force = False,
) -> None:
    """Estimate a grid of cases.

    Any value may be a list or a range: --stages 1:6 --tile-n 64,128,256 --set cores=16:32:4 --m 256:4096:x2.
    `--n m` makes n follow m. In place of a scenario, give any file that `workload` takes, with its options.
    """
    from simgemm.explore.front import cost_named
    from simgemm.explore.grid import Grid
    from simgemm.explore.report import input_files
    from simgemm.explore.sweep_plot import check_plot
    from simgemm.explore.sweeping import open_sweep, run_sweep
    from simgemm.views.style import check_figure_path, save_figure
    from simgemm.workloads.sweeping import is_workload, refuse_options

    if any(map(is_workload, split_flags(context.args)[0])):
        refuse_options(view=view, metric=metric != "time_us", front=front, scheduler=scheduler, read=read)
        _over_workload(context.args, output, plot, bool(tune), jobs, as_json, force)
        return
    check_outputs([(output, judged_later), (plot, PLOT)], [*input_files(context.args), read], force)
    check_figure_path(plot)
    check_plot(metric, view)
    layers = case_layers(context.args)
    if read:
        results = open_sweep(read, layers, output, force)
    else:
        grid = Grid(layers, tune)
        if front:
            cost_named(front, grid.axes)
        results = run_sweep(grid, output, fresh, force, jobs, scheduler)
    if plot:
        save_figure(results.plot_front(front) if front else results.plot(metric, view), plot, force)
    if as_json:
        for at, point in enumerate(results.front(front) if front else results):
            print(",\n" if at else "[\n", json.dumps(point), end="")
        print("\n]")
    elif front:
        print(results.front_text(front))
    else:
        for block in results.text_blocks(whole=output is None):
            print(block)
    if any(row["problem"] for row in results.rows()):
        raise typer.Exit(1)


def _over_workload(
    arguments: list[str],
    output: Path | None,
    plot: Path | None,
    tune: bool,
    jobs: int | None,
    as_json: bool,
    force: bool,
) -> None:
    from simgemm.cases.case import Layer
    from simgemm.views.style import check_figure_path, save_figure
    from simgemm.workloads.sweeping import sweep_workload

    paths, values = split_flags(arguments)
    if len(paths) > 1:
        raise SimgemmError(f"Expected one workload file, but got: {' '.join(paths)}.")
    if values.pop("no-fuse", None):
        values["fuse"] = False
    check_report(output, arguments, force, plot)
    check_figure_path(plot)
    report = sweep_workload(
        Path(paths[0]), Layer(values, "on the command line", may_run_code=True), tune, jobs
    )
    show(report, as_json, output, force)
    if plot:
        save_figure(report.plot(), plot, force)
    if any(point["problem"] for point in report):
        raise typer.Exit(1)
