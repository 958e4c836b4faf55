"""simgemm run"""

import json
import os
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from simgemm.cli.flags import CASE_HELP, CaseCommand, case_layers, is_program_flag
from simgemm.cli.outputs import FontSize, Force, TimeUnit, check_outputs
from simgemm.support.errors import SimgemmError
from simgemm.support.writing import MATRIX


def register(app: typer.Typer) -> None:
    usage = "[SCENARIO] [OPTIONS]"
    app.command(cls=CaseCommand, epilog=CASE_HELP, options_metavar=usage)(run)


def _file(flag: str, text: str, metavar: str = "FILE.npy") -> Any:
    return typer.Option(flag, help=text, metavar=metavar)


def run(
    context: typer.Context,
    fast: Annotated[bool, typer.Option("--fast", help="Estimate: run only some cores and waves.")] = False,
    verify: Annotated[bool, typer.Option("--verify", help="Compute the values and check them.")] = False,
    seed: Annotated[int, typer.Option(min=0, metavar="N", help="Seed of the inputs, if none are given.")] = 0,
    a: Annotated[Path | None, _file("--a", "The m x k matrix A.")] = None,
    b: Annotated[Path | None, _file("--b", "The k x n matrix B.")] = None,
    c: Annotated[Path | None, _file("--c", "The m x n matrix C.")] = None,
    bias: Annotated[Path | None, _file("--bias", "The n values added to each row.")] = None,
    scale_a: Annotated[Path | None, _file("--scale-a", "The scales of A.")] = None,
    scale_b: Annotated[Path | None, _file("--scale-b", "The scales of B.")] = None,
    query: Annotated[Path | None, _file("--query", "Attention's batch x heads x length x size.")] = None,
    key: Annotated[Path | None, _file("--key", "Its keys.")] = None,
    value: Annotated[Path | None, _file("--value", "Its values.")] = None,
    engine: Annotated[
        str | None, typer.Option(metavar="NAME", help="simpy or compiled. By default, the quicker.")
    ] = None,
    pto_data: Annotated[
        Path | None, _file("--pto-data", "Run a PTO sample's .bin files and compare with golden.bin.", "DIR")
    ] = None,
    output: Annotated[Path | None, _file("--output", "Write the result.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object instead.")] = False,
    explain: Annotated[
        bool, typer.Option("--explain", help="Try changes, and say which would help.")
    ] = False,
    timeline: Annotated[bool, typer.Option("--timeline", help="Print the pipes over time as text.")] = False,
    plot: Annotated[
        list[Path] | None, _file("--plot", "Draw a .png, .svg or .pdf. May repeat.", "FILE")
    ] = None,
    view: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KIND",
            help="What each --plot shows: timeline (the default), buffers, occupancy, cores, tiles, "
            "roofline or causes.",
        ),
    ] = None,
    trace: Annotated[Path | None, _file("--trace", "Write a trace for Perfetto.", "FILE.json")] = None,
    html: Annotated[Path | None, _file("--html", "Write an interactive report.", "FILE.html")] = None,
    view_window: Annotated[
        str | None, typer.Option(metavar="FROM:TO", help="The microseconds that the views show, such as 2:5.")
    ] = None,
    view_cores: Annotated[
        str | None, typer.Option(metavar="LIST", help="The cores that the views show: 3, 0,4-7 or all.")
    ] = None,
    time_unit: TimeUnit = "us",
    font_size: FontSize = None,
    force: Force = False,
) -> None:
    """Simulate one case."""
    from simgemm.numerics.matrix_files import read_matrix, save_matrix
    from simgemm.run.simulation import run_layers
    from simgemm.vendors.pto_sample import run_sample, sample_paths
    from simgemm.views.outputs import Outputs, pair_plots
    from simgemm.views.selection import select
    from simgemm.views.text_timeline import text_timeline

    selection = select(view_window, view_cores, time_unit)
    outputs = Outputs(pair_plots(plot or [], view or []), trace, html, selection, font_size)
    if (view_window or view_cores) and not (timeline or outputs.paths):
        raise SimgemmError(
            "--view-window and --view-cores need one of --plot, --timeline, --trace and --html."
        )
    if font_size is not None and not plot:
        raise SimgemmError("--font-size needs a --plot.")
    if b and is_program_flag("b", context.args):
        context.args.append(f"--b={b}")
        b = None
    layers = case_layers(context.args)
    matrices = {"a": a, "b": b, "c": c, "bias": bias, "scale_a": scale_a, "scale_b": scale_b}
    matrices |= {"query": query, "key": key, "value": value}
    named = [
        *context.args,
        *(str(layer.folder / str(each)) for layer in layers for _, each in layer.items()),
    ]
    inputs = [*matrices.values(), *(Path(name) for name in named if os.path.isfile(name))]
    if pto_data and any(matrices.values()):
        raise SimgemmError("--pto-data gives all the inputs. Leave out --a, --b and the other matrices.")
    inputs += sample_paths(pto_data) if pto_data else []
    check_outputs([(output, MATRIX), *outputs.kinds], inputs, force)

    if pto_data:
        result = run_sample(pto_data, layers, fast=fast, engine=engine)
    else:
        arrays = {name: read_matrix(path, lazily=True) for name, path in matrices.items() if path}
        result = run_layers(
            layers, arrays, fast=fast, verify=verify, wants_output=bool(output), seed=seed, engine=engine
        )
    if output:
        save_matrix(output, result.output, force=force)

    # Text is printed as it is made, so that a view that fails takes nothing else with it.
    extras: dict[str, Any] = {}
    say = (lambda _: None) if as_json else print
    say(result)
    if explain:
        from simgemm.explore.advice import advice_text, advise

        advice = advise(result)
        extras["advice"] = [asdict(each) for each in advice]
        say(f"\n{advice_text(advice)}")
    if timeline:
        extras["timeline"] = text_timeline(result, selection)
        say(f"\n{extras['timeline']}")
    notes = outputs.write(result, force)
    if written := [str(path) for path in (output, *outputs.paths) if path]:
        say(f"\nWrote {', '.join(written)}")
    if as_json:
        print(json.dumps(result.to_dict() | extras, indent=2))
    for note in notes:
        print(note, file=sys.stderr)
    if result.verified is False or result.races:
        raise typer.Exit(1)
