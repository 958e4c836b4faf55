"""What the commands that take tables share: files among case flags, and reporting rows that failed."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from simgemm.cli.flags import split_flags
from simgemm.support.errors import SimgemmError

if TYPE_CHECKING:
    from simgemm.cases.case import Layer

TABLE_HELP = (
    "Any case value is also a flag, such as --arch or --set cores=28. It holds for every row, "
    "in place of the row's own."
)
Jobs = Annotated[int | None, typer.Option(min=1, help="Processes to use. One for each core by default.")]
TimeKind = Annotated[
    str | None, typer.Option(help="How all rows were timed, such as do_bench, events or event_loop.")
]
TimerOverhead = Annotated[
    float | None, typer.Option(min=0, help="The host's part of such a timer's reading.")
]
ErrorPlot = Annotated[Path | None, typer.Option(help="Plot predicted against measured: .png, .svg or .pdf.")]

_SHOWN_PROBLEMS = 5


def files_and_flags(arguments: list[str], **of_timer: object) -> "tuple[list[Path], Layer]":
    from simgemm.cases.case import Layer

    plain, values = split_flags(arguments)
    values |= {name: value for name, value in of_timer.items() if value is not None}
    return [Path(name) for name in plain], Layer(values, "on the command line", may_run_code=True)


def only_file(paths: list[Path]) -> Path:
    if len(paths) != 1:
        raise SimgemmError(f"Expected one CSV file of cases, but got: {' '.join(map(str, paths)) or 'none'}.")
    return paths[0]


def exit_if_rows_failed(problems: Sequence[str], count: int | None = None) -> None:
    """Print the first few, and exit with status 1."""
    count = len(problems) if count is None else count
    for problem in problems[:_SHOWN_PROBLEMS]:
        print(f"simgemm: {problem}", file=sys.stderr)
    if count > _SHOWN_PROBLEMS:
        print(f"simgemm: and {count - _SHOWN_PROBLEMS} more.", file=sys.stderr)
    if count:
        raise typer.Exit(1)
