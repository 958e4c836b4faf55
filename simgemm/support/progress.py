"""A progress bar on standard error, for work that turns out to be long."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from simgemm.support.terminal import unfiltered

_QUIET_SECONDS = 2.0
_LOG_EVERY_SECONDS = 10.0


@contextmanager
def progress(label: str, total: float) -> Iterator[Callable[[float], None]]:
    """Yield a function to call with each amount of work done. A log gets plain lines instead of a bar."""
    done, next_report = 0.0, time.monotonic() + _QUIET_SECONDS
    show: Callable[[float], None] | None = None

    with ExitStack() as stack:

        def advance(amount: float) -> None:
            nonlocal done, next_report, show
            done += amount
            if time.monotonic() < next_report:
                return
            if sys.stderr.isatty():
                show = show or _open_bar(stack, label, total)
                show(done)
            else:
                print(f"{label}: {done / total:.0%}", file=sys.stderr, flush=True)
                next_report = time.monotonic() + _LOG_EVERY_SECONDS

        yield advance


def _open_bar(stack: ExitStack, label: str, total: float) -> Callable[[float], None]:
    from rich.console import Console
    from rich.progress import Progress

    console = Console(file=unfiltered(sys.stderr))
    bar = stack.enter_context(Progress(console=console, transient=True, redirect_stdout=False))
    task = bar.add_task(label, total=total)
    return lambda done: bar.update(task, completed=done)
