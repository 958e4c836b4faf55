"""What the what-if commands share: their options, and printing a report."""

import json
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from simgemm.cli.flags import CASE_HELP, CaseCommand
from simgemm.cli.outputs import check_outputs
from simgemm.support.writing import PLOT

if TYPE_CHECKING:
    from simgemm.explore.report import Report

Tune = Annotated[
    bool | None,
    typer.Option(
        "--tune/--no-tune",
        help="Tune each case. The default in a small study of a chip's numbers that gives no tiling.",
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON instead of the table.")]
Output = Annotated[
    Path | None, typer.Option("--output", "-o", "--csv", metavar="FILE", help="Also write the rows as CSV.")
]
Jobs = Annotated[int | None, typer.Option(min=1, help="Processes to use. One for each core by default.")]


def add_command(app: typer.Typer, command: Callable[..., None], takes: str = "[SCENARIO] [OPTIONS]") -> None:
    app.command(cls=CaseCommand, epilog=CASE_HELP, options_metavar=takes)(command)


def check_report(
    output: Path | None, arguments: Iterable[str], force: bool, plot: Path | None = None
) -> None:
    """Any file that the other arguments name is an input."""
    from simgemm.explore.report import input_files
    from simgemm.explore.report_files import ReportFile

    check_outputs([(output, ReportFile()), (plot, PLOT)], input_files(list(arguments)), force)


def show(report: "Report", as_json: bool, output: Path | None, force: bool) -> None:
    """Printed first, so that a file that is refused takes no result with it."""
    print(json.dumps(report.to_data(), indent=2) if as_json else report)
    if output:
        report.to_csv(output, force=force)
