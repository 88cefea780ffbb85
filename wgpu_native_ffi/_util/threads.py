"""Work on several cores. NumPy and cffi let go of the interpreter while they work."""

from __future__ import annotations

import _thread
import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sized
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any, Generic, TypeVar

from .locks import ForkSafeLock

T = TypeVar("T")
R = TypeVar("R")

CORES = os.cpu_count() or 1
# Also how many results may wait to be taken, which bounds the memory.
MAX_THREADS = 6


class Task(Generic[R]):
    """A call that a thread of its own makes ahead of time. If that has not begun, `result` makes it.

    So it works where the standard library's pools refuse to: after the main thread's end, and at exit.
    """

    def __init__(self, work: Callable[..., R], *arguments: Any) -> None:
        self._call: Callable[[], R] | None = partial(work, *arguments)
        self._errors: list[Exception] = []
        self._guard = ForkSafeLock()

    def start(self) -> None:
        """Only once whoever has to `cancel` it can reach it."""
        with suppress(RuntimeError):
            _thread.start_new_thread(self._run, ())

    def _run(self) -> None:
        with self._guard.lock:
            if call := self._call:
                try:
                    self._value = call()
                except Exception as error:
                    self._errors.append(error)
                self._call = None

    def cancel(self) -> None:
        """Or wait for it, if it has begun."""
        self._call = None
        with self._guard.lock:
            pass

    def result(self) -> R:
        """Once."""
        self._run()
        if self._errors:
            raise self._errors.pop()  # Held here, its traceback would be a cycle.
        return self._value


def in_threads(
    work: Callable[[T], R], items: Iterable[T], threads: int = MAX_THREADS
) -> Generator[R, None, None]:
    """``map(work, items)``, a few items ahead of the caller. Closing it waits for the threads."""
    if isinstance(items, Sized) and len(items) < 2:
        yield from map(work, items)
        return
    ahead: deque[Task[R]] = deque()
    waiting = iter(items)
    try:
        while True:
            for item in islice(waiting, 1 + min(threads, CORES) - len(ahead)):
                ahead.append(Task(work, item))
                ahead[-1].start()
            if not ahead:
                return
            yield ahead[0].result()
            ahead.popleft()
    finally:
        for task in ahead:
            task.cancel()
