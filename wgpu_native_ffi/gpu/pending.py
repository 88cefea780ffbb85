"""A read that has been submitted, and that its caller collects later."""

from __future__ import annotations

import time
from collections.abc import Callable, Generator, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._util.checks import checked_timeout
from .._util.closing import Closing, closed_on_failure
from ..errors import StateError
from ..native.waiting import sleep_after
from .runtime.queue import Queue
from .runtime.transfers import Piece


class PendingRead(Closing):
    """The contents as they were when `Buffer.read_async` or `Texture.read_async` was called. It is awaitable.

    It holds as much of the budget as it reads, until it is collected, closed or dropped.
    """

    def __init__(self, queue: Queue, out: NDArray[Any], start: Callable[[], Iterator[Piece]]) -> None:
        self._context, self._out = queue.context, out
        self._pieces: list[Piece] = []
        self._is_closed = False
        with closed_on_failure(self):
            self._pieces.extend(start())

    def done(self) -> bool:
        """Look whether the read has finished.

        :returns: True if `result` would not wait.
        """
        if self._pieces:
            with self._context.lock:
                self._context.enter()
                self._context.poll()
                self._context.check()
        return all(piece.readback.has_arrived for piece in self._pieces[:])

    def result(self, timeout: float | None = None) -> NDArray[Any]:
        """Wait for the work that was submitted before the read.

        :param timeout: in seconds. None takes the device's.
        :returns: the array, the same each time.
        :raises GpuTimeoutError: after which it can be called again.
        """
        seconds = (
            timeout if timeout is None or (np.isscalar(timeout) and not timeout) else checked_timeout(timeout)
        )
        start = time.monotonic()
        while not self.done():
            self._context.pause(start, seconds)
        with self._context.lock:
            self._collect()
        return self._out

    def _collect(self) -> None:
        if self._is_closed:
            raise StateError("The read is closed.")
        while self._pieces:
            self._pieces[0].collect()
            del self._pieces[0]

    def __await__(self) -> Generator[Any, None, NDArray[Any]]:
        """Under asyncio. Other tasks run between polls."""
        import asyncio  # It takes longer to import than this package.

        start = time.monotonic()
        while not self.done():
            yield from asyncio.sleep(sleep_after(time.monotonic() - start, self._context.timeout)).__await__()
        return self.result()

    def close(self) -> None:
        """Give up a result that has not been collected."""
        with self._context.lock:
            self._is_closed |= bool(self._pieces)
            pieces, self._pieces = self._pieces, []
            for piece in pieces:
                piece.readback.close()
