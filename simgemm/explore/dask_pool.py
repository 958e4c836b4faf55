"""Runs a sweep's points on a Dask cluster."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from typing import Any

import simgemm
from simgemm.support.errors import SimgemmError

_CONNECT_SECONDS = 10
_BATCH_POINTS = 16
_BATCHES_FOR_EACH_THREAD = 4


@contextmanager
def connected(address: str) -> Iterator[Any]:
    try:
        from distributed import Client
    except ImportError:
        raise SimgemmError("A scheduler needs Dask: pip install 'dask[distributed]'.") from None
    try:
        client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise SimgemmError(f"Cannot reach a Dask scheduler at {address!r}: {error}") from None
    with client:
        yield client


def cluster_map(client: Any, function: Callable[[int], Any], indices: range) -> Iterator[Any]:
    """Yield `function(index)` in order. Dask gives the batches of a worker that dies to another."""
    from distributed import KilledWorker

    starts = deque(range(0, len(indices), _BATCH_POINTS))
    running: deque[Any] = deque()
    try:
        while starts or running:
            # Asked each time, since workers come and go.
            threads = max(1, sum(client.nthreads().values()))
            while starts and len(running) < threads * _BATCHES_FOR_EACH_THREAD:
                start = starts.popleft()
                batch = indices[start : start + _BATCH_POINTS]
                running.append(
                    client.submit(_run, function, batch, simgemm.__version__, pure=False, priority=-start)
                )
            yield from running.popleft().result()
    except KilledWorker:
        raise SimgemmError("Several workers died on the same points, perhaps out of memory.") from None
    except (OSError, CancelledError) as error:
        raise SimgemmError(f"Lost the Dask cluster: {error}") from None


def _run(function: Callable[[int], Any], batch: range, version: str) -> list[Any]:
    if version != simgemm.__version__:
        raise SimgemmError(f"A worker has simgemm {simgemm.__version__}, but the sweep needs {version}.")
    return [function(index) for index in batch]
