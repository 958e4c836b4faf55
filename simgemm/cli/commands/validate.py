"""simgemm validate"""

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

_HELP = f"{TABLE_HELP} With no file, --arch and --kernel choose among the shipped measurements."


def register(app: typer.Typer) -> None:
    usage = "[MEASURED.csv ...] [OPTIONS]"
    app.command(cls=CaseCommand, epilog=_HELP, options_metavar=usage)(validate)


def validate(
    context: typer.Context,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Write each row's prediction and error as CSV.")
    ] = None,
    plot: ErrorPlot = None,
    by: Annotated[list[str] | None, typer.Option(help="Also group the rows by this value or column.")] = None,
    sample: Annotated[
        int | None, typer.Option(min=1, help="Use only this many rows, always the same.")
    ] = None,
    default_tiling: Annotated[
        bool, typer.Option("--default-tiling", help="Ignore the rows' tilings, as if they were unknown.")
    ] = False,
    best_tiling: Annotated[
        bool, typer.Option("--best-tiling", help="Tune the rows whose tiling is unknown. Slow.")
    ] = False,
    worst: Annotated[int, typer.Option(min=0, help="How many of the worst rows to list.")] = 5,
    time_kind: TimeKind = None,
    timer_overhead_us: TimerOverhead = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object instead.")] = False,
    jobs: Jobs = None,
    force: Force = False,
) -> None:
    """Report the model's error on measurements."""
    from simgemm.calibration.case_tables import files_named_by
    from simgemm.calibration.measurements import FORMAT_VERSION, shipped_files
    from simgemm.calibration.reports import validation_text
    from simgemm.calibration.validation import validate_files
    from simgemm.explore.report_files import ReportFile
    from simgemm.support.tables import write_table
    from simgemm.support.writing import PLOT
    from simgemm.views.style import check_figure_path, save_figure

    paths, flags = files_and_flags(context.args, time_kind=time_kind, timer_overhead_us=timer_overhead_us)
    check_figure_path(plot)
    inputs = [*(paths or shipped_files()), *files_named_by(flags)]
    check_outputs([(output, ReportFile()), (plot, PLOT)], inputs, force)
    validation = validate_files(paths, flags, by or (), sample, default_tiling, best_tiling, jobs)
    print(json.dumps(validation.to_dict(worst), indent=2) if as_json else validation_text(validation, worst))
    if output:
        rows = [row | {"format_version": FORMAT_VERSION} for row in validation.rows]
        columns = list(dict.fromkeys(name for row in rows for name in row))
        write_table(output, columns, rows, ReportFile(columns), force)
    if plot:
        save_figure(validation.plot(), plot, force)
    exit_if_rows_failed(validation.problems)
