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
        int | None, typer.Option(help="Tokens that each attends to. --tokens by default.")
    ] = None,
    sequences: Annotated[int | None, typer.Option(help="Sequences in one pass.")] = None,
    tp: Annotated[int | None, typer.Option(help="Chips that share each layer. One of them is timed.")] = None,
    fuse: Annotated[bool, typer.Option("--fuse", help="Join q, k and v; and gate and up.")] = False,
    mlp: Annotated[
        str | None, typer.Option(metavar="KIND", help="gated or plain, in place of the family's.")
    ] = None,
    tune: Annotated[bool, typer.Option("--tune", help="Use each GEMM's best tiling.")] = False,
    jobs: Jobs = None,
    output: Output = None,
    as_json: AsJson = False,
    force: Force = False,
) -> None:
    """Time every GEMM of a SCALE-Sim topology, a CSV of m, n, k, or a Hugging Face config.json.

    --arch takes a list, to show chips side by side.
    """
    from simgemm.cases.case import Layer
    from simgemm.workloads.timing import read_networks, time_networks

    paths, values = split_flags(command.args)
    if len(paths) != 1:
        raise SimgemmError(f"Expected one workload file, but got: {' '.join(paths) or 'none'}.")
    check_report(output, command.args, force)
    options = {"context": context, "sequences": sequences, "tp": tp, "fuse": fuse, "mlp": mlp}
    layer = Layer(values, "on the command line", may_run_code=True)
    networks = read_networks(Path(paths[0]), tokens, options, layer)
    for warning in next(iter(networks.values())).warnings:
        print(f"simgemm: warning: {warning}", file=sys.stderr)
    report = time_networks(networks, layer, tune, jobs)
    show(report, as_json, output, force)
    if any(gemm.problem for gemm in report.gemms):
        raise typer.Exit(1)
