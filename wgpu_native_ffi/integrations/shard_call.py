"""One call on one shard of a `ShardedIndex`, as the client sees it."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Collection
from concurrent.futures import Future, wait
from typing import Any

from .._util.closing import Closing
from ..errors import StateError

POLL_SECONDS = 0.25
# A call that crashes its worker must not go on to crash them all. Dask's own default is the same.
MAX_ATTEMPTS = 4


class ShardCall(Closing):
    """Runs ``function(shard, *arguments)`` on a worker that holds the shard, and never elsewhere.

    Under a loose restriction Dask steals the task from a busy worker, and copies the whole shard after it.
    Under a strict one the task waits forever if that worker dies. So the task is strictly restricted, and is
    submitted again if the shard turns up on another worker.
    """

    def __init__(self, client: Any, shard: Any, function: Callable[..., Any], *arguments: Any) -> None:
        self._client, self._shard, self._call = client, shard, (function, shard, *arguments)
        self._workers: set[str] = set()
        self._attempts = 0
        self._task: Any = None
        self._answer: Future[Any] = Future()

    def follow(self, holders: Collection[str]) -> None:
        """Submit the task to the shard's ``holders``, unless one of them has it already."""
        if not holders:  # Dask is making the shard again, or has failed to.
            if self._shard.status in ("error", "cancelled"):
                self._shard.result()  # Raises the reason.
        elif self._workers.isdisjoint(holders):
            if self._attempts == MAX_ATTEMPTS:
                raise StateError(
                    f"A shard's worker was lost {MAX_ATTEMPTS} times during one call. See the workers' logs."
                )
            self.close()
            self._workers, self._attempts = set(holders), self._attempts + 1
            self._task = self._client.submit(*self._call, pure=False, workers=list(holders))
            # Polling the task's own result() would abort any download that outlasts one poll.
            self._answer = asyncio.run_coroutine_threadsafe(
                _downloaded(self._task), self._client.loop.asyncio_loop
            )

    def result(self, timeout: float) -> Any:
        deadline = time.monotonic() + timeout
        while not wait([self._answer], min(POLL_SECONDS, deadline - time.monotonic())).done:
            if time.monotonic() >= deadline:
                raise TimeoutError
            self.follow(self._client.who_has([self._shard]).get(self._shard.key, ()))
        return self._answer.result()

    def close(self) -> None:
        """Let Dask forget the task."""
        if self._task is not None:
            self._task.release()


async def _downloaded(task: Any) -> Any:
    return await task
