"""Runs a sweep's points on a Dask cluster.

A worker that cannot unpack a task drops out without a word to the client. So the functions that are sent are
local ones, which travel whole, and nothing of simgemm is unpacked before the worker has been checked.
"""

import hashlib
import importlib
import pickle
import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import simgemm
from simgemm.support.errors import SimgemmError

_CONNECT_SECONDS = 10
_BATCH_POINTS = 16
_BATCHES_FOR_EACH_THREAD = 4

Probe = Callable[[], str | None]
"""Says what the machine that runs it lacks."""


class Cluster(NamedTuple):
    client: Any
    probe: Probe


@contextmanager
def connected(address: str, kernel_files: Sequence[Path]) -> Iterator[Cluster]:
    try:
        from distributed import Client
    except ImportError:
        raise SimgemmError("A scheduler needs Dask: pip install 'dask[distributed]'.") from None
    try:
        client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise SimgemmError(f"Cannot reach a Dask scheduler at {address!r}: {error}") from None
    with client:
        cluster = Cluster(client, _probe(kernel_files))
        _check(cluster, address)
        yield cluster


def cluster_map(cluster: Cluster, function: Callable[[int], Any], indices: range) -> Iterator[Any]:
    """Yield `function(index)` in order. Dask gives the batches of a worker that dies to another."""
    from distributed import KilledWorker, get_worker
    from distributed.protocol.pickle import dumps

    client, probe = cluster
    packed = dumps(function)

    def run(batch: range) -> list[Any] | str:
        if lack := probe():  # This worker joined after the check.
            return f"The Dask worker at {get_worker().address} {lack}."
        return list(map(pickle.loads(packed), batch))

    starts = deque(range(0, len(indices), _BATCH_POINTS))
    running: deque[Any] = deque()
    try:
        while starts or running:
            # Asked each time, since workers come and go.
            threads = max(1, sum(client.nthreads().values()))
            while starts and len(running) < threads * _BATCHES_FOR_EACH_THREAD:
                start = starts.popleft()
                batch = indices[start : start + _BATCH_POINTS]
                running.append(client.submit(run, batch, pure=False, priority=-start))
            if isinstance(rows := running.popleft().result(), str):
                raise SimgemmError(rows)
            yield from rows
    except KilledWorker:
        raise SimgemmError("Several workers died on the same points, perhaps out of memory.") from None
    except (OSError, CancelledError) as error:
        raise SimgemmError(f"Lost the Dask cluster: {error}") from None


def _check(cluster: Cluster, address: str) -> None:
    try:
        lacks = {f"scheduler at {address}": cluster.client.run_on_scheduler(_probe(()))}
        workers = cluster.client.run(cluster.probe)
    except Exception as error:
        raise SimgemmError(
            f"The Dask cluster at {address!r} cannot run a check ({type(error).__name__}: {error}). "
            "It needs the versions of Python, Dask and simgemm that are here."
        ) from None
    lacks |= {f"worker at {worker}": lack for worker, lack in sorted(workers.items())}
    for machine, lack in lacks.items():
        if lack:
            raise SimgemmError(f"The Dask {machine} {lack}.")
    if not workers:
        print("The Dask cluster has no worker. Waiting for one.", file=sys.stderr)


def _probe(kernel_files: Sequence[Path]) -> Probe:
    version = simgemm.__version__
    digests = {str(path): hashlib.sha256(path.read_bytes()).hexdigest() for path in kernel_files}

    def lack() -> str | None:
        try:
            if (found := importlib.import_module("simgemm").__version__) != version:
                return f"has simgemm {found}, but the sweep needs {version}"
            importlib.import_module("simgemm.explore.grid")
        except Exception as error:
            return f"cannot import simgemm ({error}). Install simgemm {version} there"
        for name, digest in digests.items():
            path = Path(name)
            if not path.is_file() or hashlib.sha256(path.read_bytes()).hexdigest() != digest:
                return f"lacks the kernel file {name}, or has another. Copy it to {path.absolute()} there"
        return None

    return lack
