"""The command line. Each module of `commands` adds its own; they import the library only when they run."""

import errno
import importlib
import os
import pkgutil
import signal
import sys
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NoReturn

import typer

from simgemm import __version__
from simgemm.cli import commands
from simgemm.cli.streams import forgiving_streams
from simgemm.support.errors import SimgemmError
from simgemm.support.garbage import collect_rarely
from simgemm.support.terminal import printable_output


def make_app() -> typer.Typer:
    app = typer.Typer(
        help="Simulate matrix multiplication and attention on accelerators: the bits, the time and why.",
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
    if arguments is None:
        collect_rarely()
    try:
        with _ending_tidily(), forgiving_streams(), printable_output(), warnings.catch_warnings():
            warnings.showwarning = _show_warning
            make_app()(args=arguments, prog_name="simgemm")
    except SimgemmError as error:
        _refuse(str(error))
    except MemoryError:
        _refuse("This machine has too little memory for that. Use a smaller case, or --fast.")
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except OSError as error:
        # A file's errors are reported where it is used, so this is standard output's.
        if error.errno != errno.ENOSPC:
            raise
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        _refuse(f"Cannot write the output: {error.strerror}.")


def _show_warning(message: object, *_: object, **__: object) -> None:
    print(f"simgemm: warning: {message}", file=sys.stderr)


def _refuse(message: str) -> NoReturn:
    with forgiving_streams():
        print(f"simgemm: {message}", file=sys.stderr)
    sys.exit(2)


@contextmanager
def _ending_tidily() -> Iterator[None]:
    """Let `kill` remove drafts as Ctrl-C does."""
    is_main = threading.current_thread() is threading.main_thread()
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number)) if is_main else None
    try:
        yield
    finally:
        if before is not None:
            signal.signal(signal.SIGTERM, before)
