"""Map a function over items on all cores."""

import os
import pickle
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sized
from concurrent.futures import Future
from contextlib import contextmanager
from itertools import islice
from typing import Any, TypeVar

from simgemm.support.errors import SimgemmError
from simgemm.support.garbage import collect_rarely

Item = TypeVar("Item")
Value = TypeVar("Value")

MAX_JOBS_FOR_EACH_CORE = 4

_TRIAL_SECONDS = 0.2
_WORTH_STARTING_SECONDS = 3.0
_BATCH_SECONDS = 0.2
_IDLE_SECONDS = 30
_BATCHES_AHEAD = 4
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS"), "1")

_idle_since = -float("inf")
_is_worker = False


def parallel_map(
    function: Callable[[Item], Value],
    items: Iterable[Item],
    jobs: int | None = None,
    total: int | None = None,
) -> Iterator[Value]:
    """Yield `function(item)` for each item, in order, taking items only a little ahead of the results.

    It starts in this process, and uses `jobs` workers (one a core by default) only if enough work remains.
    `total` is the number of items, if they have no length. The workers never import the user's script.
    """
    jobs = job_count(jobs)
    total = len(items) if isinstance(items, Sized) else total
    waiting = iter(items)
    spent_seconds = 0.0
    for done, item in enumerate(waiting, 1):
        start = time.monotonic()
        value = function(item)
        spent_seconds += time.monotonic() - start
        yield value
        seconds_each = max(spent_seconds / done, 1e-5)
        seconds_left = spent_seconds if total is None else seconds_each * (total - done)
        are_running = time.monotonic() - _idle_since < _IDLE_SECONDS
        worth_seconds = _TRIAL_SECONDS if are_running else _WORTH_STARTING_SECONDS
        if jobs > 1 and spent_seconds > _TRIAL_SECONDS and seconds_left > worth_seconds:
            yield from _in_workers(function, waiting, jobs, int(_BATCH_SECONDS / seconds_each) + 1)


def job_count(jobs: int | None = None) -> int:
    """How many processes to use: `jobs`, else SIMGEMM_JOBS, else the cores that this process may use."""
    wanted = jobs if jobs is not None else os.environ.get("SIMGEMM_JOBS") or None
    if wanted is not None and not (str(wanted).isdecimal() and int(wanted) > 0):
        name = "SIMGEMM_JOBS" if jobs is None else "jobs"
        raise SimgemmError(f"{name} = {wanted!r} must be a whole number, at least 1.")
    if _is_worker or wanted is not None:
        # Each worker takes memory, so a slip such as 1000 must not start that many.
        return 1 if _is_worker else min(int(str(wanted)), MAX_JOBS_FOR_EACH_CORE * (os.cpu_count() or 1))
    import multiprocessing

    import loky

    # A daemon, such as a worker of the user's own pool, may not have children.
    return 1 if multiprocessing.current_process().daemon else int(loky.cpu_count())


def lone_worker(first_job: Callable[[], object]) -> tuple[Any, Future[Any]]:
    """An executor of one process, which can be killed without harm to others, and its first job's future."""
    import loky

    worker = loky.ProcessPoolExecutor(1, initializer=_become_worker, initargs=(os.getpid(),), env=_ONE_THREAD)
    with _interrupts_held():
        return worker, worker.submit(first_job)


def _in_workers(
    function: Callable[[Item], Value], items: Iterator[Item], jobs: int, batch_size: int
) -> Iterator[Value]:
    import loky
    from loky.backend.reduction import dumps

    global _idle_since
    pool = loky.get_reusable_executor(
        jobs, timeout=_IDLE_SECONDS, initializer=_become_worker, initargs=(os.getpid(),), env=_ONE_THREAD
    )
    running: deque[Any] = deque()
    try:
        while True:
            while len(running) < jobs * _BATCHES_AHEAD and (batch := list(islice(items, batch_size))):
                work = bytes(dumps((function, batch)))
                with _interrupts_held():
                    running.append(pool.submit(_run_batch, work, os.getcwd()))
            if not running:
                break
            values = running[0].result()
            running.popleft()
            yield from values
    except loky.BrokenProcessPool:
        raise SimgemmError("A worker process died, perhaps out of memory. Try fewer jobs.") from None
    finally:
        _idle_since = -float("inf") if running else time.monotonic()
        if running:
            pool.shutdown(kill_workers=True)


@contextmanager
def _interrupts_held() -> Iterator[None]:
    """Workers inherit the mask, so a Ctrl-C while they start prints no traceback from each."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _become_worker(parent: int) -> None:
    global _is_worker
    _is_worker = True
    collect_rarely()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_follow, args=(parent,), daemon=True).start()


def _follow(parent: int) -> None:
    """End this worker if its parent is killed."""
    while os.getppid() == parent:
        time.sleep(1)
    os._exit(1)


def _run_batch(work: bytes, folder: str) -> list[Any]:
    # A reused worker must see relative paths as its parent does now, and unpickling may already read files.
    os.chdir(folder)
    function, batch = pickle.loads(work)
    return [function(item) for item in batch]
