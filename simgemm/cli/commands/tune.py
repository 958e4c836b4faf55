"""simgemm tune"""

from typing import Annotated

import typer

from simgemm.cli.flags import case_layers
from simgemm.cli.outputs import Force
from simgemm.cli.reports import AsJson, Jobs, Output, add_command, check_report, show


def register(app: typer.Typer) -> None:
    add_command(app, tune)


def tune(
    context: typer.Context,
    top: Annotated[int, typer.Option(min=1, help="How many tilings to list.")] = 5,
    exhaustive: Annotated[bool, typer.Option("--exhaustive", help="Simulate every legal tiling.")] = False,
    jobs: Jobs = None,
    output: Output = None,
    as_json: AsJson = False,
    force: Force = False,
) -> None:
    """Find the best tilings. A given value is held fixed, and a list such as --split-k 1,2,4 is searched."""
    from simgemm.explore.tuning import tune_layers

    check_report(output, context.args, force)
    tuning = tune_layers(case_layers(context.args), top, exhaustive, jobs)
    show(tuning, as_json, output, force)
    if tuning.races:
        if as_json:
            typer.echo(f"simgemm: tilings with a race are left out. {tuning.races[0]}", err=True)
        raise typer.Exit(1)
