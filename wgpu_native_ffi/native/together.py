"""Native calls on a thread each, as if they were one call.

No bytecode runs from the first thread's start to the last one's end. So Ctrl-C cannot free what a call still
uses, and no finalizer can wait, on another thread, for a lock that the caller holds. Waiting for a Python
lock would run signal handlers, which is why these locks are the interpreter's own.
"""

from __future__ import annotations

import _thread
import ctypes
import sys
from collections.abc import Callable, Sequence
from functools import partial
from operator import call
from typing import Any

_LOCK = ctypes.c_void_p
_allocate = ctypes.PYFUNCTYPE(_LOCK)(("PyThread_allocate_lock", ctypes.pythonapi))
_acquire = ctypes.CFUNCTYPE(ctypes.c_int, _LOCK, ctypes.c_int)(("PyThread_acquire_lock", ctypes.pythonapi))
_release = ctypes.PYFUNCTYPE(None, _LOCK)(("PyThread_release_lock", ctypes.pythonapi))
_free = ctypes.PYFUNCTYPE(None, _LOCK)(("PyThread_free_lock", ctypes.pythonapi))


def together(function: Callable[..., None], argument_lists: Sequence[tuple[Any, ...]]) -> None:
    """``function`` is a cffi one. Where no thread can be started, this one makes the calls."""
    own, *others = (partial(function, *arguments) for arguments in argument_lists)
    jobs: list[Callable[[], object]] = []
    ending: list[Callable[[], object]] = [own]
    for other in others:
        if not (lock := _allocate()):
            raise MemoryError
        _acquire(lock, 1)
        jobs.append(partial(any, map(call, (other, partial(_release, lock)))))
        ending += [partial(_acquire, lock, 1), partial(_release, lock), partial(_free, lock)]
    # While Python shuts down, a new thread would never get to run.
    starts = jobs if sys.is_finalizing() else [partial(_thread.start_new_thread, job, ()) for job in jobs]
    started: list[object] = []
    try:
        started.extend(map(call, [*starts, *ending]))
    except RuntimeError:
        started.extend(map(call, [*jobs[len(started) :], *ending]))
