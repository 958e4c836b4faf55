"""simgemm predict"""

from pathlib import Path
from typing import Annotated

import typer

from simgemm.cli.flags import CaseCommand
from simgemm.cli.outputs import Force, check_outputs
from simgemm.cli.table_arguments import TABLE_HELP, Jobs, exit_if_rows_failed, files_and_flags, only_file


def register(app: typer.Typer) -> None:
    app.command(cls=CaseCommand, epilog=TABLE_HELP, options_metavar="CASES.csv [OPTIONS]")(predict)


def predict(
    context: typer.Context,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Where to write. CASES-predicted.csv by default.")
    ] = None,
    jobs: Jobs = None,
    force: Force = False,
) -> None:
    """Estimate the time of each row of a table."""
    from simgemm.calibration.case_tables import CaseTable
    from simgemm.calibration.predicted_table import predict_table, predictions_file
    from simgemm.views.text import counted

    paths, flags = files_and_flags(context.args)
    path = only_file(paths)
    cases = CaseTable.read(path, flags)
    cases.require("arch")
    output = output or path.with_name(f"{path.stem}-predicted.csv")
    check_outputs([(output, predictions_file(cases))], [path, *cases.named_files()], force)
    for note in cases.notes():
        print(note, flush=True)
    tally = predict_table(cases, output, jobs, force)
    failed = f"; {tally.failed:,} could not run" if tally.failed else ""
    print(f"Predicted {counted(len(cases.table.rows) - tally.failed, 'row')}{failed}. See {output}.")
    for subject, trust in sorted(tally.trust):
        print(f"  {subject}: {trust}")
    exit_if_rows_failed(tally.first_problems, tally.failed)
