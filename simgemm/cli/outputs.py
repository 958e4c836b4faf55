"""What the commands that write files share."""

import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated

import typer

from simgemm.support import writing

Force = Annotated[
    bool, typer.Option("--force", help="Replace even an input, measurements or a file of your own.")
]
TimeUnit = Annotated[str, typer.Option(metavar="UNIT", help="Of the time axis: us or cycles.")]
FontSize = Annotated[
    float | None,
    typer.Option(metavar="POINTS", help="Of the plots' text: 9 by default, 14 to 18 for slides."),
]


def check_outputs(
    outputs: Sequence[tuple[Path | None, writing.Kind]], inputs: Iterable[Path | None], force: bool
) -> None:
    """An output that goes to standard output has that to itself: the command prints to standard error."""
    writing.check_outputs(outputs, inputs, force)
    if any(path and writing.descriptor_of(path) == 1 for path, _ in outputs):
        sys.stdout = sys.stderr
