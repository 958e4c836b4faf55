"""simgemm run"""

import json
from typing import Annotated

import typer

from simgemm.cli.flags import CASE_HELP, TAKES_CASE_FLAGS, case_layers


def register(app: typer.Typer) -> None:
    app.command(context_settings=TAKES_CASE_FLAGS, epilog=CASE_HELP, options_metavar="[SCENARIO] [OPTIONS]")(
        run
    )


def run(
    context: typer.Context,
    fast: Annotated[
        bool, typer.Option("--fast", help="Estimate: fold alike cores and steady loops.")
    ] = False,
    verify: Annotated[bool, typer.Option("--verify", help="Compute the values and check them.")] = False,
    seed: Annotated[int, typer.Option(min=0, help="Seed of the inputs that are not given.")] = 0,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object instead.")] = False,
) -> None:
    """Simulate one case."""
    from simgemm.simulation import run_layers
    from simgemm.views.summary import summary

    result = run_layers(case_layers(context.args), {}, fast=fast, verify=verify, seed=seed)
    print(json.dumps(result.to_dict(), indent=2) if as_json else summary(result))
    if result.verified is False or result.races:
        raise typer.Exit(1)
