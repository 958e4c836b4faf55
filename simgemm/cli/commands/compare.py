"""simgemm compare"""

import re
from itertools import islice, product
from pathlib import Path
from typing import Annotated, Any

import typer

from simgemm.cli.flags import case_layers, split_assignment
from simgemm.cli.outputs import Force
from simgemm.cli.reports import AsJson, Output, Tune, add_command, check_report, show
from simgemm.support.errors import SimgemmError

_NEXT_ASSIGNMENT = re.compile(r"[,\s]+(?=[\w.-]+=)")


def register(app: typer.Typer) -> None:
    add_command(app, compare)


def compare(
    context: typer.Context,
    vs: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=VALUE,...",
            help="One case: what it changes, or a scenario. Given once, it is compared with the base.",
        ),
    ] = None,
    fast: Annotated[bool, typer.Option("--fast", help="Estimate instead of running every op.")] = False,
    verify: Annotated[
        bool, typer.Option("--verify", "--bits", help="Compute the values, and count the bits that differ.")
    ] = False,
    tune: Tune = None,
    seed: Annotated[int, typer.Option(min=0, help="Seed of the inputs.")] = 0,
    plot: Annotated[Path | None, typer.Option(metavar="FILE", help="Draw the timelines.")] = None,
    output: Output = None,
    as_json: AsJson = False,
    force: Force = False,
) -> None:
    """Show cases side by side: only what differs, in inputs and in causes."""
    from simgemm.explore.comparing import compare_variants, variants_of
    from simgemm.views.style import check_figure_path, save_figure

    check_report(output, [*context.args, *(vs or ())], force, plot)
    check_figure_path(plot)
    entries = [entry for text in vs or () for entry in _entries(text)]
    variants = variants_of(case_layers(context.args), entries, "in --vs")
    if plot:
        from simgemm.views.plots.timeline import check_room

        check_room(len(variants))
    comparison = compare_variants(variants, {}, fast, verify, seed, tune)
    if plot:
        save_figure(comparison.plot(), plot, force)
    show(comparison, as_json, output, force)
    if any(result.verified is False or result.races for result in comparison.results):
        raise typer.Exit(1)


def _entries(text: str) -> list[Any]:
    """A scenario's name, or a case for each combination of the listed values."""
    from simgemm.explore.axes import values_of
    from simgemm.explore.comparing import MAX_CASES

    if "=" not in text:
        return [text]
    choices: dict[str, list[Any]] = {}
    for assignment in _NEXT_ASSIGNMENT.split(text.strip()):
        name, value = split_assignment(assignment, "--vs")
        if name in choices:
            raise SimgemmError(f"--vs {text} gives {name} twice. Use one --vs for each case.")
        choices[name] = values_of(name, value, MAX_CASES)
    cases = islice(product(*choices.values()), MAX_CASES + 1)
    return [dict(zip(choices, values, strict=True)) for values in cases]
