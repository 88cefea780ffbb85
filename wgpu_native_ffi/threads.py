"""Work on several cores. NumPy and cffi let go of the interpreter while they work."""

from __future__ import annotations

import _thread
import os
import sys
from collections import deque
from collections.abc import Callable, Generator, Sequence
from contextlib import suppress
from typing import Any, Generic, TypeVar

T = TypeVar("T")
R = TypeVar("R")

CORES = os.cpu_count() or 1
# Also how many results may wait to be taken, which bounds the memory.
MOST_THREADS = 6


class Task(Generic[R]):
    """A call on a thread of its own, where no signal interrupts it; or at once, if none can be started.

    The standard library's pools refuse work after the main thread's end, and Ctrl-C can strand their locks.
    """

    def __init__(self, work: Callable[..., R], *arguments: Any) -> None:
        self._errors: list[BaseException] = []
        self._running = _thread.allocate_lock()
        self._running.acquire()
        if not sys.is_finalizing():  # By then a new thread would never get to run.
            with suppress(RuntimeError):
                _thread.start_new_thread(self._run, (work, arguments))
                return
        self._run(work, arguments)

    def _run(self, work: Callable[..., R], arguments: tuple[Any, ...]) -> None:
        try:
            self._value = work(*arguments)
        except BaseException as error:
            self._errors.append(error)
        finally:
            self._running.release()

    def wait(self) -> None:
        with self._running:
            pass

    def result(self) -> R:
        """Once."""
        self.wait()
        if self._errors:
            raise self._errors.pop()  # Held here, its traceback would be a cycle.
        return self._value


def in_threads(work: Callable[[T], R], items: Sequence[T]) -> Generator[R, None, None]:
    """``map(work, items)``, a few items ahead of the caller. Closing it waits for the threads."""
    if len(items) < 2:
        yield from map(work, items)
        return
    ahead: deque[Task[R]] = deque()
    try:
        for i in range(len(items)):
            for item in items[i + len(ahead) : i + 1 + min(MOST_THREADS, CORES)]:
                ahead.append(Task(work, item))
            ahead[0].wait()
            yield ahead.popleft().result()
    finally:
        for task in ahead:
            task.wait()
