"""A lock that a forked child does not inherit in its locked state."""

from __future__ import annotations

import os
import threading
import weakref


class ForkSafeLock:
    """Use it as ``with guard.lock``. A ``__enter__`` in Python could be interrupted with the lock held."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        _all.add(self)


_all: weakref.WeakSet[ForkSafeLock] = weakref.WeakSet()


def _renew() -> None:
    for each in _all:
        each.lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew)
