"""Spreads independent jobs over the processor's cores, and shows their progress."""

import os
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import TypeVar

from simgemm.support.errors import SimgemmError
from simgemm.support.progress import progress

Job = TypeVar("Job")
Advance = Callable[[float], None]

_VARIABLE = "SIMGEMM_THREADS"
_MAX_THREADS = 256


def thread_count() -> int:
    if text := os.environ.get(_VARIABLE, "").strip():
        if not (text.isdecimal() and 1 <= int(text) <= _MAX_THREADS):
            raise SimgemmError(f"{_VARIABLE} = {text!r}: it needs a whole number from 1 to {_MAX_THREADS}.")
        return int(text)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def run_jobs(
    label: str, total: float, jobs: Iterable[Job], work: Callable[[Job, Advance], None], threads: int
) -> None:
    """Call `work` on each job. It reports its share of `total` as it goes, and is stopped at those points."""
    remaining, lock, stopped = iter(jobs), threading.Lock(), threading.Event()

    with progress(label, total) as show:

        def advance(amount: float) -> None:
            if stopped.is_set():
                raise CancelledError
            with lock:
                show(amount)

        def next_job() -> Job | None:
            with lock:
                return next(remaining, None)

        def serve() -> None:
            try:
                while (job := next_job()) is not None:
                    work(job, advance)
            except CancelledError:
                pass
            except BaseException:
                stopped.set()
                raise

        with ThreadPoolExecutor(threads) as pool:
            try:
                others = [pool.submit(serve) for _ in range(threads - 1)]
                serve()
                for other in others:
                    other.result()
            finally:
                stopped.set()
