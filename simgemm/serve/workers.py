"""Processes that answer requests. One that overruns is killed, which bounds a request's time and memory."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from loky import BrokenProcessPool

from simgemm.support.errors import SimgemmError
from simgemm.support.workers import lone_worker

Value = TypeVar("Value")

MAX_WAITING = 16
_GRACE_SECONDS = 4.0
"""A job that nobody waits for may go on about as long as a new worker would take to start."""


class Workers:
    """Two, so that the page still follows its controls while one tunes or is being replaced."""

    def __init__(self, warm_up: Callable[[], object]) -> None:
        self._warm_up, self._waiting = warm_up, 0
        self._idle: asyncio.LifoQueue[Any] = asyncio.LifoQueue()
        self._all: set[Any] = set()
        self._chores: set[asyncio.Task[None]] = set()

    async def start(self) -> None:
        """Returns once one is ready. The second then finds the engine compiled."""
        await self._add()
        self._in_background(self._add())

    def stop(self) -> None:
        for chore in self._chores:
            chore.cancel()
        for worker in self._all:
            worker.shutdown(kill_workers=True)

    async def run(self, job: Callable[[], Value], most_seconds: float) -> Value:
        """If this is cancelled while the job waits for a worker, the job is never run."""
        if self._waiting >= MAX_WAITING:
            raise SimgemmError("The server has too many requests waiting. Try again.")
        self._waiting += 1
        try:
            worker = await self._idle.get()
        finally:
            self._waiting -= 1
        running, grace_seconds = asyncio.ensure_future(self._submit(worker, job)), _GRACE_SECONDS
        try:
            return await asyncio.wait_for(asyncio.shield(running), most_seconds)
        except TimeoutError:
            grace_seconds = 0
            raise SimgemmError(
                f"That takes longer than this page's limit of {most_seconds:g} s. The command line has none."
            ) from None
        except BrokenProcessPool:
            raise SimgemmError("The worker died, perhaps out of memory. Try a smaller case.") from None
        finally:
            self._in_background(self._take_back(worker, running, grace_seconds))

    async def _submit(self, worker: Any, job: Callable[[], Value]) -> Value:
        value: Value = await asyncio.wrap_future(worker.submit(job))
        return value

    async def _take_back(self, worker: Any, running: "asyncio.Future[Any]", grace_seconds: float) -> None:
        await asyncio.wait([running], timeout=grace_seconds)
        if running.done() and not isinstance(running.exception(), BrokenProcessPool):
            self._idle.put_nowait(worker)
            return
        self._all.remove(worker)
        worker.shutdown(wait=False, kill_workers=True)
        await asyncio.gather(running, return_exceptions=True)
        await self._add()

    async def _add(self) -> None:
        worker, ready = lone_worker(self._warm_up)
        self._all.add(worker)
        await asyncio.wrap_future(ready)
        self._idle.put_nowait(worker)

    def _in_background(self, chore: Coroutine[Any, Any, None]) -> None:
        # The loop itself keeps only a weak reference.
        self._chores.add(task := asyncio.create_task(chore))
        task.add_done_callback(self._chores.discard)
