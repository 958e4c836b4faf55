"""Runs a sweep's points on a Dask cluster."""

import hashlib
import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import simgemm
from simgemm.support.errors import SimgemmError

_CONNECT_SECONDS = 10
_RECHECK_SECONDS = 1
_BATCH_POINTS = 16
_BATCHES_FOR_EACH_THREAD = 4


class Cluster:
    """A client whose scheduler and workers are each checked once: Dask retries what cannot load for ever."""

    def __init__(self, client: Any, kernel_files: Sequence[Path]) -> None:
        self.client = client
        self._digests = {str(path): hashlib.sha256(path.read_bytes()).hexdigest() for path in kernel_files}
        self._checked: set[str] = set()
        # The scheduler unpacks each task too, but runs no kernel.
        if lack := client.run_on_scheduler(_probe(simgemm.__version__, {})):
            raise SimgemmError(f"The Dask scheduler at {client.scheduler.address} {lack}.")
        if not self.threads():
            print("The Dask cluster has no worker. Waiting for one.", file=sys.stderr)

    def threads(self) -> int:
        """Asked again and again, since workers come and go. It checks those that are new."""
        threads: dict[str, int] = self.client.nthreads()
        if new := sorted(threads.keys() - self._checked):
            probe = _probe(simgemm.__version__, self._digests)
            lacks = self.client.run(probe, workers=new, on_error="ignore")
            for address, lack in sorted(lacks.items()):
                if lack:
                    raise SimgemmError(f"The Dask worker at {address} {lack}.")
            self._checked |= lacks.keys()
        return sum(threads.values())

    def result(self, future: Any) -> Any:
        """A worker that joined meanwhile is checked before anything from it is believed."""
        while True:
            with suppress(TimeoutError):
                future.exception(_RECHECK_SECONDS)
            self.threads()
            if future.done():
                return future.result()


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
        try:
            cluster = Cluster(client, kernel_files)
        except SimgemmError:
            raise
        except Exception as error:
            raise SimgemmError(
                f"The Dask cluster at {address!r} cannot run a check ({type(error).__name__}: {error}). "
                "It needs the versions of Python, Dask and simgemm that are here."
            ) from None
        yield cluster


def cluster_map(cluster: Cluster, function: Callable[[int], Any], indices: range) -> Iterator[Any]:
    """Yield `function(index)` in order. Dask gives the batches of a worker that dies to another."""
    from distributed import KilledWorker

    starts = deque(range(0, len(indices), _BATCH_POINTS))
    running: deque[Any] = deque()
    try:
        while starts or running:
            threads = max(1, cluster.threads())
            while starts and len(running) < threads * _BATCHES_FOR_EACH_THREAD:
                start = starts.popleft()
                batch = indices[start : start + _BATCH_POINTS]
                running.append(cluster.client.submit(_run, function, batch, pure=False, priority=-start))
            yield from cluster.result(running.popleft())
    except KilledWorker:
        raise SimgemmError("Several workers died on the same points, perhaps out of memory.") from None
    except (OSError, CancelledError) as error:
        raise SimgemmError(f"Lost the Dask cluster: {error}") from None


def _probe(version: str, digests: dict[str, str]) -> Callable[[], str | None]:
    """A function that says what a machine lacks. Being local, it travels whole and needs no simgemm there."""

    def lack() -> str | None:
        import importlib

        try:
            found = importlib.import_module("simgemm").__version__
            importlib.import_module("simgemm.explore.dask_pool")
            importlib.import_module("simgemm.explore.grid")
        except Exception as error:
            return f"cannot import simgemm ({error}). Install simgemm {version} there"
        if found != version:
            return f"has simgemm {found}, but the sweep needs {version}"
        for name, digest in digests.items():
            if not Path(name).is_file() or hashlib.sha256(Path(name).read_bytes()).hexdigest() != digest:
                return (
                    f"lacks the kernel file {name}, or has another. Copy it to {Path(name).absolute()} there"
                )
        return None

    return lack


def _run(function: Callable[[int], Any], batch: range) -> list[Any]:
    return [function(index) for index in batch]
