"""The command line. Each module of `commands` adds its own; they import the library only when they run."""

import importlib
import io
import pkgutil
import sys
from collections.abc import Sequence

import typer

from simgemm import __version__
from simgemm.cli import commands
from simgemm.errors import SimgemmError


def make_app() -> typer.Typer:
    app = typer.Typer(
        help="Simulate tiled matrix multiplication on accelerators: the bits, the time and its reason.",
        add_completion=False,
        no_args_is_help=True,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
    )

    @app.callback(invoke_without_command=True)
    def _options(version: bool = typer.Option(False, "--version", help="Print the version.")) -> None:
        if version:
            print(f"simgemm {__version__}")
            raise typer.Exit

    for module in pkgutil.iter_modules(commands.__path__):
        importlib.import_module(f"{commands.__name__}.{module.name}").register(app)
    return app


def main(arguments: Sequence[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        make_app()(args=arguments, prog_name="simgemm")
    except SimgemmError as error:
        print(f"simgemm: {error}", file=sys.stderr)
        sys.exit(2)
