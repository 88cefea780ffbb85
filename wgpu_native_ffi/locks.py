"""Locks that survive Ctrl-C and fork.

They are used as ``with guard.lock``: an ``__enter__`` in Python could be interrupted with the lock held.
"""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")


class ForkSafeLock:
    """A forked child gets it unlocked, whichever thread held it."""

    def __init__(self) -> None:
        self.renew()
        _all.add(weakref.ref(self, _all.discard))

    def renew(self) -> None:
        self.lock = threading.RLock()


class SharedLock(ForkSafeLock):
    """For many readers or one writer.

    A reader calls `read`. A writer holds ``lock``, which keeps new readers out, and calls `wait_for_readers`.
    """

    def renew(self) -> None:
        super().renew()
        self.readers: dict[int, Any] = {}

    def read(self, admit: Callable[[], None], work: Callable[..., T], *arguments: Any) -> T:
        """Call ``admit`` as a writer may, and then ``work`` as a reader, unless this thread is one."""
        thread = threading.get_ident()
        if thread in self.readers:
            return work(*arguments)
        with (held := threading.RLock()):
            try:
                with self.lock:
                    admit()
                    self.readers[thread] = held
                return work(*arguments)
            finally:
                self.readers.pop(thread, None)

    def wait_for_readers(self) -> None:
        for reader in self.readers.copy().values():
            with reader:
                pass


_all: set[weakref.ref[ForkSafeLock]] = set()


def _renew_all() -> None:
    for reference in _all.copy():
        if guard := reference():
            guard.renew()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_all)
