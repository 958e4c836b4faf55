"""simgemm compare"""

from pathlib import Path
from typing import Annotated

import typer

from simgemm.cli.flags import case_layers
from simgemm.cli.outputs import FontSize, Force, TimeUnit
from simgemm.cli.reports import AsJson, Output, Tune, add_command, check_report, show
from simgemm.support.errors import SimgemmError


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
    plot: Annotated[Path | None, typer.Option(metavar="FILE", help="Draw the cases on one axis.")] = None,
    view: Annotated[
        str | None, typer.Option(metavar="KIND", help="What --plot shows: timeline or causes.")
    ] = None,
    time_unit: TimeUnit = "us",
    font_size: FontSize = None,
    output: Output = None,
    as_json: AsJson = False,
    force: Force = False,
) -> None:
    """Show what differs between cases, in inputs and in causes."""
    from simgemm.explore.comparing import compare_variants, entries_of, variants_of
    from simgemm.views.plots import check_several, view_named
    from simgemm.views.selection import select
    from simgemm.views.style import check_figure_path, check_font_size, save_figure

    check_report(output, [*context.args, *(vs or ())], force, plot)
    check_figure_path(plot)
    entries = [entry for text in vs or () for entry in entries_of(text)]
    variants = variants_of(case_layers(context.args), entries, "in --vs")
    if plot:
        check_several(view := view_named(view or "timeline", "--view"), len(variants))
        check_font_size(font_size)
        select(time_unit=time_unit)
    elif view or font_size is not None:
        raise SimgemmError("--view and --font-size need a --plot.")
    comparison = compare_variants(variants, {}, fast, verify, seed, tune)
    if plot:
        save_figure(
            comparison.plot(view or "timeline", time_unit=time_unit, font_size=font_size), plot, force
        )
    show(comparison, as_json, output, force)
    if any(result.verified is False or result.races for result in comparison.results):
        raise typer.Exit(1)
