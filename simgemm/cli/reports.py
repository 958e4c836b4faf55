"""What the what-if commands share: their options, and printing a report."""

import json
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from simgemm.cli.flags import CASE_HELP, CaseCommand
from simgemm.support import files

if TYPE_CHECKING:
    from simgemm.explore.report import Report

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON instead of the table.")]
Output = Annotated[
    Path | None, typer.Option("--output", "-o", "--csv", metavar="FILE", help="Also write the rows as CSV.")
]
Jobs = Annotated[int | None, typer.Option(min=1, help="Processes to use. One for each core by default.")]


def add_command(app: typer.Typer, command: Callable[..., None], takes: str = "[SCENARIO] [OPTIONS]") -> None:
    app.command(cls=CaseCommand, epilog=CASE_HELP, options_metavar=takes)(command)


def check_outputs(outputs: Iterable[Path | None], arguments: Iterable[str]) -> None:
    """Any file that the other arguments name is an input."""
    from simgemm.explore.report import input_files

    files.check_outputs(outputs, input_files(list(arguments)))


def show(report: "Report", as_json: bool, output: Path | None) -> None:
    if output:
        report.to_csv(output)
    print(json.dumps(report.to_data(), indent=2) if as_json else report)
