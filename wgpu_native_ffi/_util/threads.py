"""Runs work on several cores with threads. NumPy and cffi release the GIL while they work."""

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
# The most threads that `map_in_threads` runs ahead of its caller. This is also how many results may wait to
# be taken, so it bounds the memory.
MAX_THREADS = 6


class Task(Generic[R]):
    """A call that runs ahead of time on its own thread.

    If that thread has not begun the call, `result` makes it on the caller's thread. So a task works where the
    standard library's pools refuse to: after the main thread's end, and at exit.

    Whichever thread makes the call holds the task's lock meanwhile, so acquiring the lock waits for the call.
    """

    def __init__(self, work: Callable[..., R], *arguments: Any) -> None:
        self._call: Callable[[], R] | None = partial(work, *arguments)  # None once finished or cancelled.
        self._errors: list[Exception] = []  # The call's exception, if it has raised one.
        self._guard = ForkSafeLock()

    def start(self) -> None:
        """Start the task's thread, if a thread can be started.

        The caller must already have stored the task where its clean-up code will find it, so that the task is
        cancelled even after Ctrl-C.
        """
        with suppress(RuntimeError):
            _thread.start_new_thread(self._run, ())

    def _run(self) -> None:
        """Make the call and keep its outcome, unless it has been made or cancelled."""
        with self._guard.lock:
            call = self._call  # `cancel` clears the attribute without the lock, so it is read only once.
            if call:
                try:
                    self._value = call()
                except Exception as error:
                    self._errors.append(error)
                self._call = None

    def cancel(self) -> None:
        """Cancel the call, or wait for it if it is already running."""
        self._call = None
        with self._guard.lock:
            pass

    def result(self) -> R:
        """Return the call's result, or raise its error. Call this at most once."""
        self._run()
        if self._errors:
            # The error's traceback refers to this task, so keeping the error would make a reference cycle.
            raise self._errors.pop()
        return self._value


def map_in_threads(
    work: Callable[[T], R], items: Iterable[T], threads: int = MAX_THREADS
) -> Generator[R, None, None]:
    """Yield ``work(item)`` for each item in order, while up to ``threads`` threads work on the next items.

    Closing the generator cancels the calls that have not begun, and waits for those that have.
    """
    if isinstance(items, Sized) and len(items) < 2:
        yield from map(work, items)
        return

    max_tasks = 1 + min(threads, CORES)  # One task is the one whose result the caller is about to get.
    tasks: deque[Task[R]] = deque()
    remaining_items = iter(items)
    try:
        while True:
            for item in islice(remaining_items, max_tasks - len(tasks)):
                tasks.append(Task(work, item))
                tasks[-1].start()
            if not tasks:
                return
            # The task stays in the queue until its result is taken, so that the clean-up waits for it too.
            yield tasks[0].result()
            tasks.popleft()
    finally:
        for task in tasks:
            task.cancel()
