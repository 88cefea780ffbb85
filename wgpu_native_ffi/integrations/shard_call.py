"""The client's side of one call to one shard of a `ShardedIndex`. The call follows the shard if it moves."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Collection
from concurrent.futures import Future, wait
from typing import Any

from .._util.closing import Closing
from ..errors import StateError

POLL_SECONDS = 0.25  # A waiting call asks the scheduler this often whether its shard has moved.
# A call is submitted at most this many times, so that one which crashes its worker cannot go on to crash them
# all. Dask's own default is the same.
MAX_ATTEMPTS = 4


class ShardCall(Closing):
    """Runs ``function(shard, *arguments)`` on a worker that holds the shard, and never elsewhere.

    ``shard`` is the Dask future of a `Shard`. Call `submit_to` and then `result`, and close the call
    afterwards.

    Dask can restrict a task to some workers either loosely or strictly. Under a loose restriction it steals
    the task from a busy worker, and copies the whole shard after it. Under a strict one the task waits
    forever if that worker dies. So the task is strictly restricted, and is submitted again if the shard turns
    up on another worker.
    """

    def __init__(self, client: Any, shard: Any, function: Callable[..., Any], *arguments: Any) -> None:
        self._client = client
        self._shard = shard
        self._function = function
        self._arguments = arguments
        self._attempts = 0
        self._workers: set[str] = set()  # The workers to which the latest attempt is restricted.
        self._task: Any = None  # The Dask future of the latest attempt.
        # This completes once the task's result has reached the client.
        self._download: Future[Any] = Future()

    def submit_to(self, holders: Collection[str]) -> None:
        """Submit the task to the workers that hold the shard, unless one of them has the task already."""
        if not holders:  # Dask is rebuilding the shard, or has failed to.
            if self._shard.status in ("error", "cancelled"):
                self._shard.result()  # This raises the reason for the failure.
            return
        if not self._workers.isdisjoint(holders):
            return
        if self._attempts == MAX_ATTEMPTS:
            raise StateError(
                f"A shard's worker was lost {MAX_ATTEMPTS} times during one call. See the workers' logs."
            )

        self.close()  # Any earlier attempt is restricted to workers that have lost the shard.
        self._workers = set(holders)
        self._attempts += 1
        self._task = self._client.submit(
            self._function, self._shard, *self._arguments, pure=False, workers=list(holders)
        )
        # The download runs on the client's event loop. Polling the task's own result() with a timeout would
        # abort any download that takes longer than one poll.
        self._download = asyncio.run_coroutine_threadsafe(
            _download_result(self._task), self._client.loop.asyncio_loop
        )

    def result(self, timeout: float) -> Any:
        """Wait for the function's result, and submit the task again whenever the shard has moved.

        Raise `TimeoutError` after ``timeout`` seconds.
        """
        deadline = time.monotonic() + timeout
        while True:
            wait_seconds = min(POLL_SECONDS, deadline - time.monotonic())
            if wait([self._download], wait_seconds).done:
                return self._download.result()
            if time.monotonic() >= deadline:
                raise TimeoutError
            holders = self._client.who_has([self._shard]).get(self._shard.key, ())
            self.submit_to(holders)

    def close(self) -> None:
        """Let Dask forget the task."""
        if self._task is not None:
            self._task.release()


async def _download_result(task: Any) -> Any:
    return await task
