"""simgemm measure"""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from simgemm.cli.flags import CaseCommand
from simgemm.cli.outputs import Force, check_outputs
from simgemm.cli.table_arguments import TABLE_HELP, exit_if_rows_failed, files_and_flags, only_file
from simgemm.support.errors import SimgemmError


def register(app: typer.Typer) -> None:
    app.command(cls=CaseCommand, epilog=TABLE_HELP, options_metavar="CASES.csv [OPTIONS]")(measure)


def measure(
    context: typer.Context,
    runner: Annotated[
        str | None, typer.Option(help="triton, torch, command, mstuner_catlass or mutlass_profiler.")
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", help="Where to write. CASES-measured.csv by default. Rows in it are kept."
        ),
    ] = None,
    restart: Annotated[bool, typer.Option("--restart", help="Measure every row again.")] = False,
    repeats: Annotated[int | None, typer.Option(min=1, help="Timings to take the median of.")] = None,
    device: Annotated[
        str | None, typer.Option(help="torch's device, a profiler's device number, or a name for `command`.")
    ] = None,
    command: Annotated[
        str | None, typer.Option(help="The program to run, such as './gemm {m} {n} {k}'. No shell reads it.")
    ] = None,
    time_pattern: Annotated[
        str | None, typer.Option(help="A regular expression whose group is the time in the program's output.")
    ] = None,
    time_unit: Annotated[str | None, typer.Option(help="Of a time printed bare: ns, us, ms or s.")] = None,
    timeout: Annotated[
        float | None, typer.Option(min=0.001, help="Seconds for one run of a program.")
    ] = None,
    microbenchmarks: Annotated[
        bool,
        typer.Option("--microbenchmarks", help="Measure a GPU's clock, latencies and bandwidths, as JSON."),
    ] = False,
    force: Force = False,
) -> None:
    """Time cases on a real device. Run it again to resume."""
    from simgemm.calibration.case_tables import CaseTable
    from simgemm.calibration.measuring import Campaign
    from simgemm.calibration.runners import RUNNERS, open_runner, runner_kind
    from simgemm.support import writing
    from simgemm.views.text import counted

    if microbenchmarks:
        if context.args or runner:
            raise SimgemmError("--microbenchmarks takes no cases and no runner, only -o FILE.json.")
        _measure_chip(output, force)
        return
    paths, flags = files_and_flags(context.args)
    path = only_file(paths)
    if runner is None:
        raise SimgemmError(f"--runner is missing. Accepted: {', '.join(RUNNERS)}.")
    kind = runner_kind(runner)
    cases = CaseTable.read(path, flags)
    cases.require(*(["arch"] if kind.tiling == "required" else []))
    output = output or path.with_name(f"{path.stem}-measured.csv")
    writing.check_outputs([(output, writing.judged_later)], [path, *cases.named_files()], force)
    options = {"command": command, "time_pattern": time_pattern, "time_unit": time_unit, "timeout": timeout}
    opened = open_runner(runner, repeats=repeats, device=device, **options)
    campaign = Campaign(cases, kind, opened, output, restart, force)
    for note in cases.notes():
        print(note, file=sys.stderr)
    try:
        tally = campaign.run()
    except KeyboardInterrupt:
        print("Interrupted. What was measured is saved: run it again, without --restart.", file=sys.stderr)
        raise
    kept = f", kept {tally.kept} from an earlier run" if tally.kept else ""
    failed = f"; {len(tally.problems)} could not run" if tally.problems else ""
    print(f"Measured {counted(tally.measured, 'row')} on {opened.device}{kept}{failed}. See {output}.")
    exit_if_rows_failed(tally.problems)


def _measure_chip(output: Path | None, force: bool) -> None:
    from simgemm.calibration.microbenchmarks import run_microbenchmarks
    from simgemm.support import writing

    check_outputs([(output, writing.irreplaceable)], (), force)
    text = json.dumps({"format_version": 1} | run_microbenchmarks(), indent=2)
    print(text)
    if output:
        with writing.replacing(output, writing.irreplaceable, force) as draft:
            draft.write_text(f"{text}\n", encoding="utf-8")
