"""simgemm workload"""

import sys
from pathlib import Path
from typing import Annotated

import typer

from simgemm.cli.flags import split_flags
from simgemm.cli.outputs import Force
from simgemm.cli.reports import AsJson, Jobs, Output, add_command, check_report, show
from simgemm.support.errors import SimgemmError


def register(app: typer.Typer) -> None:
    add_command(app, workload, "FILE [OPTIONS]")


def workload(
    command: typer.Context,
    tokens: Annotated[
        str | None, typer.Option(metavar="N,...", help="New tokens in each sequence. 1024 by default.")
    ] = None,
    context: Annotated[
        str | None, typer.Option(metavar="N,...", help="Tokens that each attends to. --tokens by default.")
    ] = None,
    sequences: Annotated[str | None, typer.Option(metavar="N,...", help="Sequences in one step.")] = None,
    stack: Annotated[
        str | None, typer.Option(metavar="KIND", help="Whose launches to count: serving (default) or eager.")
    ] = None,
    tp: Annotated[int | None, typer.Option(help="Chips that share each layer. One of them is timed.")] = None,
    ep: Annotated[int | None, typer.Option(help="Chips among which whole experts are divided.")] = None,
    routing: Annotated[
        str | None, typer.Option(metavar="KIND", help="random (default), even, or each expert's tokens.")
    ] = None,
    fuse: Annotated[
        bool | None,
        typer.Option(
            "--fuse/--no-fuse", help="Join q, k and v; and gate and up. As the stack does by default."
        ),
    ] = None,
    mlp: Annotated[
        str | None, typer.Option(metavar="KIND", help="gated or plain, in place of the family's.")
    ] = None,
    tune: Annotated[bool, typer.Option("--tune", help="Use each product's best tiling.")] = False,
    plot: Annotated[Path | None, typer.Option(metavar="FILE", help="Draw a .png, .svg or .pdf.")] = None,
    jobs: Jobs = None,
    output: Output = None,
    as_json: AsJson = False,
    force: Force = False,
) -> None:
    """Time a whole step of a model.

    FILE is a Hugging Face config.json, a PyTorch profiler trace, or a CSV of GEMMs.

    --arch takes a list, to show chips side by side. --dtype, --dtype-b and --kv-dtype set the types of a
    model's activations, weights and cache.
    """
    from simgemm.cases.case import Layer
    from simgemm.views.style import check_figure_path, save_figure
    from simgemm.workloads.plans import read_plan
    from simgemm.workloads.timing import time_plans

    paths, values = split_flags(command.args)
    if len(paths) != 1:
        raise SimgemmError(f"Expected one workload file, but got: {' '.join(paths) or 'none'}.")
    check_report(output, command.args, force, plot)
    check_figure_path(plot)
    options = {
        "tokens": tokens,
        "context": context,
        "sequences": sequences,
        "stack": stack,
        "routing": routing,
    }
    others = {"tp": tp, "ep": ep, "fuse": fuse, "mlp": mlp}
    plan = read_plan(
        Path(paths[0]), options | others, Layer(values, "on the command line", may_run_code=True)
    )
    for warning in plan.warnings:
        print(f"simgemm: warning: {warning}", file=sys.stderr)
    (report,) = time_plans([plan], tune, jobs)
    show(report, as_json, output, force)
    if plot:
        save_figure(report.plot(), plot, force)
    if any(total.problem for total in report.totals):
        raise typer.Exit(1)
