"""Locks that survive Ctrl-C and fork.

No class here has an ``__enter__``, because one written in Python could be interrupted with the lock held.
Write ``with guard.lock`` for a `ForkSafeLock`, and pass a `SharedLock` the function to run under it.

Threads are identified by `threading.get_ident` throughout.
"""

from __future__ import annotations

import _thread
import os
import threading
import weakref
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias, TypeVar

from ..errors import StateError

T = TypeVar("T")
# One wait of one thread. Calling it returns the threads that are being waited for.
Wait: TypeAlias = Callable[[], Iterable[int | None]]


class ForkSafeLock:
    """Holds a re-entrant ``lock`` that is unlocked in a forked child, whichever thread held it before."""

    def __init__(self) -> None:
        self.renew()
        _live_locks.add(weakref.ref(self, _live_locks.discard))

    def renew(self) -> None:
        """Start afresh with an unlocked lock. This runs at construction, and in the child after a fork."""
        self.lock = threading.RLock()


class SharedLock(ForkSafeLock):
    """A lock for many readers or one writer. A writer that is waiting keeps new readers out.

    A writer holds ``lock`` throughout. A reader holds ``lock`` only to enter, and then holds a private lock
    in ``readers`` while it works. A writer waits for the readers by acquiring their private locks.

    Users' callbacks run under these locks and can take others in any order. So every wait enters a wait-for
    graph, and the wait that would complete a cycle raises `StateError` instead.
    """

    writer: int | None = None  # The thread that is running the ``work`` of a `write`.
    # True in a child that was forked during another thread's `write`, which will never finish there.
    is_abandoned = False

    def renew(self) -> None:
        super().renew()
        self.readers: dict[int, Any] = {}  # Each reading thread's private lock.
        self._owner: int | None = None  # The thread that holds ``lock``.
        if self.writer not in (None, threading.get_ident()):
            self.is_abandoned = True
            self.writer = None

    def read(self, admit: Callable[[], None], work: Callable[..., T], *arguments: Any) -> T:
        """Return ``work(*arguments)``, called as a reader.

        First ``admit`` is called with ``lock`` held. It may raise to refuse the call, or call
        `wait_for_readers` and then act as a writer. A thread that is a reader already skips ``admit``.
        """
        thread = threading.get_ident()
        if thread in self.readers:
            return work(*arguments)

        reader_lock = _thread.RLock()
        with reader_lock:
            try:
                self._call_locked(thread, admit, reader_lock)
                return work(*arguments)
            finally:
                self.readers.pop(thread, None)

    def write(self, admit: Callable[[], None], work: Callable[..., T], *arguments: Any) -> T:
        """Return ``work(*arguments)``, called as the only writer once the readers have finished.

        First ``admit`` is called with ``lock`` held, and may raise to refuse the call. The calling thread
        must not be a reader.
        """
        thread = threading.get_ident()

        def admit_and_work() -> T:
            admit()
            self.wait_for_readers()
            outer_writer = self.writer  # A `write` may be nested in another on the same thread.
            try:
                self.writer = thread
                return work(*arguments)
            finally:
                self.writer = outer_writer

        return self._call_locked(thread, admit_and_work)

    def _call_locked(self, thread: int, work: Callable[[], T], reader_lock: object = None) -> T:
        """Call ``work`` with ``lock`` held. Given a ``reader_lock``, become a reader before releasing it."""
        is_nested = self._owner == thread
        try:
            if not is_nested:  # A thread that holds the lock already will not wait for it.
                _waits[thread] = self._owning_threads
                if len(_waits) > 1:  # A cycle needs a second waiting thread.
                    _require_no_cycle(thread)
            with self.lock:
                try:
                    _waits.pop(thread, None)
                    self._owner = thread
                    result = work()
                    if reader_lock is not None:
                        self.readers[thread] = reader_lock
                    return result
                finally:
                    self._owner = thread if is_nested else None
        except BaseException:
            _waits.pop(thread, None)
            raise

    def _owning_threads(self) -> tuple[int | None]:
        """Return the thread that holds ``lock``, in the form of a `Wait`'s result."""
        return (self._owner,)

    def wait_for_readers(self) -> None:
        """Wait until every reader has finished. Call this only from an ``admit``, where none can enter."""
        if not self.readers:
            return
        thread = threading.get_ident()
        try:
            _waits[thread] = self.readers.copy  # The copy's keys are the threads that this one waits for.
            _require_no_cycle(thread)
            for reader_lock in self.readers.copy().values():
                with reader_lock:
                    pass
        finally:
            _waits.pop(thread, None)


# The wait-for graph, by waiting thread. A thread enters its wait before it looks for a cycle, so the last
# thread of a cycle always finds it. Each entry is a new bound method, whose identity tells waits apart.
_waits: dict[int | None, Wait] = {}


def _require_no_cycle(thread: int) -> None:
    """Raise StateError if ``thread`` is waiting for itself through other threads."""
    if _is_waiting_for(thread, thread, _waits.copy()):
        raise StateError(
            "This call would deadlock: it needs an index that another thread is using, and that thread is "
            "waiting for this one. Use the second index after the call, not in its progress callback."
        )


def _is_waiting_for(waiter: int | None, holder: int, unvisited: dict[int | None, Wait]) -> bool:
    """Return whether ``waiter`` is waiting for ``holder``, directly or through other threads.

    ``unvisited`` is a copy of the wait-for graph, from which the search removes each thread that it visits.
    """
    wait = unvisited.pop(waiter, None)
    # Threads keep running during this search. Only a thread that is still in the same wait is sure to hold
    # the locks that it held when the graph was copied.
    if wait is None or wait is not _waits.get(waiter):
        return False
    return any(blocker == holder or _is_waiting_for(blocker, holder, unvisited) for blocker in wait())


_live_locks: set[weakref.ref[ForkSafeLock]] = set()


def _renew_all_locks() -> None:
    """Unlock every lock in a forked child, where the threads that held them do not exist."""
    _waits.clear()
    for reference in _live_locks.copy():
        guard = reference()
        if guard:
            guard.renew()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_all_locks)
