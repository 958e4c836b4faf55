"""simgemm calibrate"""

import json
from pathlib import Path
from typing import Annotated

import typer

from simgemm.cli.flags import CaseCommand
from simgemm.cli.outputs import Force, check_outputs
from simgemm.cli.table_arguments import (
    TABLE_HELP,
    ErrorPlot,
    Jobs,
    TimeKind,
    TimerOverhead,
    exit_if_rows_failed,
    files_and_flags,
)


def register(app: typer.Typer) -> None:
    usage = "[MEASURED.csv ...] [OPTIONS]"
    app.command(cls=CaseCommand, epilog=TABLE_HELP, options_metavar=usage)(calibrate)


def calibrate(
    context: typer.Context,
    output: Annotated[
        Path, typer.Option("--output", "-o", help="The arch file to write, such as my-chip.toml.")
    ],
    base: Annotated[
        str | None,
        typer.Option(
            help="The arch to extend; other chips' rows are left out. With no file, its shipped rows."
        ),
    ] = None,
    free: Annotated[
        list[str] | None,
        typer.Option(help="Fit only these: KEY, a pattern with *, or KEY=LOW:HIGH. May repeat."),
    ] = None,
    fix: Annotated[
        list[str] | None, typer.Option(help="Leave these alone: KEY or a pattern. May repeat.")
    ] = None,
    hold_out: Annotated[
        float | None, typer.Option(help="Share of the shapes to keep out of the fit. 0.25 by default.")
    ] = None,
    sample: Annotated[int | None, typer.Option(min=1, help="Rows to fit to. 120 to 2400 by default.")] = None,
    minutes: Annotated[float | None, typer.Option(help="The time to aim for. 12 by default.")] = None,
    afresh: Annotated[
        bool, typer.Option("--afresh", help="Start mid-way between the bounds, not from the arch's values.")
    ] = False,
    plot: ErrorPlot = None,
    time_kind: TimeKind = None,
    timer_overhead_us: TimerOverhead = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object instead.")] = False,
    jobs: Jobs = None,
    force: Force = False,
) -> None:
    """Fit an arch's free constants to measurements."""
    from simgemm.calibration.arch_writing import FittedArch
    from simgemm.calibration.fitting import Options, calibrate_files
    from simgemm.support.writing import PLOT
    from simgemm.views.style import check_figure_path, save_figure

    paths, flags = files_and_flags(context.args, time_kind=time_kind, timer_overhead_us=timer_overhead_us)
    check_figure_path(plot)
    check_outputs([(output, FittedArch()), (plot, PLOT)], paths, force)
    hold_out = Options.hold_out if hold_out is None else hold_out
    minutes = Options.minutes if minutes is None else minutes
    options = Options(base, free or (), fix or (), hold_out, sample, minutes, jobs, afresh)
    calibration = calibrate_files(paths, flags, output, options, force)
    summary = f"{calibration}\n\nWrote {output}. Use it with --arch {output}."
    print(json.dumps(calibration.to_dict(), indent=2) if as_json else summary)
    if plot:
        save_figure(calibration.after.plot(), plot, force)
    exit_if_rows_failed(calibration.after.problems)
