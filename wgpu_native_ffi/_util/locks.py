"""Locks that survive Ctrl-C and fork.

They are used as ``with guard.lock``: an ``__enter__`` in Python could be interrupted with the lock held.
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
# One wait of one thread. Calling it gives the threads that it is waiting for.
Wait: TypeAlias = Callable[[], Iterable[int | None]]


class ForkSafeLock:
    """A forked child gets it unlocked, whichever thread held it."""

    def __init__(self) -> None:
        self.renew()
        _all.add(weakref.ref(self, _all.discard))

    def renew(self) -> None:
        self.lock = threading.RLock()


class SharedLock(ForkSafeLock):
    """For many readers or one writer. A writer that is waiting keeps new readers out.

    Users' callbacks run under these locks and can take others in any order. So every wait enters a wait-for
    graph, and the one that would complete a cycle raises `StateError` instead.
    """

    writer: int | None = None  # The thread that is doing a `write`'s work
    # True in a child that was forked amid another thread's `write`, which will never finish there.
    is_abandoned = False

    def renew(self) -> None:
        super().renew()
        self.readers: dict[int, Any] = {}
        self._owner: int | None = None  # The thread that holds ``lock``
        if self.writer not in (None, threading.get_ident()):
            self.writer, self.is_abandoned = None, True

    def read(self, admit: Callable[[], None], work: Callable[..., T], *arguments: Any) -> T:
        """Call ``admit`` as a writer may, and then ``work`` as a reader, unless this thread is one."""
        thread = threading.get_ident()
        if thread in self.readers:
            return work(*arguments)
        with (held := _thread.RLock()):
            try:
                self._locked(thread, admit, held)
                return work(*arguments)
            finally:
                self.readers.pop(thread, None)

    def write(self, admit: Callable[[], None], work: Callable[..., T], *arguments: Any) -> T:
        """Call ``admit``, and then ``work`` once the readers have finished. This thread must not be one."""
        thread = threading.get_ident()

        def write() -> T:
            admit()
            self.wait_for_readers()
            outer = self.writer
            try:
                self.writer = thread
                return work(*arguments)
            finally:
                self.writer = outer

        return self._locked(thread, write)

    def _locked(self, thread: int, work: Callable[[], T], reader_lock: object = None) -> T:
        """Call ``work`` holding ``lock``. With a ``reader_lock``, become a reader before letting go."""
        outer = thread if self._owner == thread else None
        try:
            if outer is None:
                _waits[thread] = self._owners
                if len(_waits) > 1:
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
                    self._owner = outer
        except BaseException:
            _waits.pop(thread, None)
            raise

    def _owners(self) -> tuple[int | None]:
        return (self._owner,)

    def wait_for_readers(self) -> None:
        """Call it only from an ``admit``, where no new reader can enter."""
        if not self.readers:
            return
        thread = threading.get_ident()
        try:
            _waits[thread] = self.readers.copy
            _require_no_cycle(thread)
            for reader in self.readers.copy().values():
                with reader:
                    pass
        finally:
            _waits.pop(thread, None)


# The wait-for graph, by waiting thread. A thread enters its wait before it looks for a cycle, so the last
# thread of a cycle always finds it. Each entry is a new bound method, whose identity tells waits apart.
_waits: dict[int | None, Wait] = {}


def _require_no_cycle(thread: int) -> None:
    if _is_waiting_for(thread, thread, _waits.copy()):
        raise StateError(
            "This call would deadlock: it needs an index that another thread is using, and that thread is "
            "waiting for this one. Use the second index after the call, not in its progress callback."
        )


def _is_waiting_for(waiter: int | None, holder: int, unvisited: dict[int | None, Wait]) -> bool:
    """Directly or through other threads."""
    wait = unvisited.pop(waiter, None)
    # Threads run on during this search. Only one that is still in the same wait holds what it held then.
    if wait is None or wait is not _waits.get(waiter):
        return False
    return any(each == holder or _is_waiting_for(each, holder, unvisited) for each in wait())


_all: set[weakref.ref[ForkSafeLock]] = set()


def _renew_all() -> None:
    _waits.clear()
    for reference in _all.copy():
        if guard := reference():
            guard.renew()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_all)
