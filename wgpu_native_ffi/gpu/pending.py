"""Represent a read that has been submitted, and that its caller collects later.

A read consists of *pieces*, each of which is a copy into one staging buffer. Once they are all submitted, the
list of pieces changes only under the device's lock. A piece stays in the list until it has been copied to the
result, or the read is closed.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Generator, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._util.checks import checked_timeout
from .._util.closing import Closing, close_on_failure
from ..errors import StateError
from ..native.waiting import next_sleep_seconds
from .runtime.queue import Queue
from .runtime.transfers import Piece


class PendingRead(Closing):
    """A read that `Buffer.read_async` or `Texture.read_async` has started. Await it, or call `result`.

    The result has the contents as they were when the read was started. Until the read is collected, closed or
    dropped, it takes up to twice the bytes that it reads out of the device's memory budget.
    """

    def __init__(self, queue: Queue, out: NDArray[Any], submit_pieces: Callable[[], Iterator[Piece]]) -> None:
        self._context = queue.context
        self._out = out
        self._pieces: list[Piece] = []
        self._is_closed = False
        with close_on_failure(self):
            # If a piece fails, `extend` has already added the earlier ones, so `close` frees them.
            self._pieces.extend(submit_pieces())

    def done(self) -> bool:
        """Check whether the read has finished, without waiting.

        :returns: True if `result` would not wait.
        """
        if self._pieces:
            with self._context.lock:
                self._context.enter()
                self._context.poll()
                self._context.check()
        # The list is copied, because another thread may be collecting the pieces.
        return all(piece.readback.has_arrived for piece in self._pieces[:])

    def result(self, timeout: float | None = None) -> NDArray[Any]:
        """Wait for the read, and for the work that was submitted before it, and return the contents.

        :param timeout: the most seconds to wait, which may be 0. None means the device's timeout.
        :returns: the contents. Every call returns the same array.
        :raises GpuTimeoutError: if the time runs out. The read goes on, so `result` can be called again.
        """
        is_zero = np.isscalar(timeout) and not timeout  # `checked_timeout` would refuse zero.
        if timeout is not None and not is_zero:
            timeout = checked_timeout(timeout)

        start = time.monotonic()
        while not self.done():
            self._context.pause(start, timeout)
        with self._context.lock:
            self._collect()
        return self._out

    def _collect(self) -> None:
        """Copy the pieces, which have all arrived, into the result. The caller holds the device's lock."""
        if self._is_closed:
            raise StateError("The read is closed.")
        while self._pieces:
            self._pieces[0].collect()
            del self._pieces[0]

    def __await__(self) -> Generator[Any, None, NDArray[Any]]:
        """Wait for the result under asyncio. Other tasks run between polls."""
        import asyncio  # Importing asyncio takes longer than importing this whole package.

        start = time.monotonic()
        while not self.done():
            seconds = next_sleep_seconds(time.monotonic() - start, self._context.timeout)
            yield from asyncio.sleep(seconds).__await__()
        return self.result()

    def close(self) -> None:
        """Abandon the read and free its memory. A result that has been collected remains available."""
        with self._context.lock:
            pieces = self._pieces
            if pieces:
                self._is_closed = True
            self._pieces = []
            for piece in pieces:
                piece.readback.close()
