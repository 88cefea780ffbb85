"""Runs several native calls in parallel, one on each thread, as if they were a single native call.

No bytecode runs from the first thread's start to the last one's end. So Ctrl-C cannot free what a call still
uses, and no finalizer can run on one of the threads and wait there for a lock that the caller holds. To
achieve that, every step is a C callable, and ``map(call, steps)`` runs the steps in order.

Waiting for a `threading.Lock` would run signal handlers, so the locks here come from the interpreter's C API.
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
_WAIT = 1  # This argument makes PyThread_acquire_lock block until it has the lock.

# A PYFUNCTYPE keeps the GIL. Acquiring can block, so it is a CFUNCTYPE, which releases the GIL.
_allocate = ctypes.PYFUNCTYPE(_LOCK)(("PyThread_allocate_lock", ctypes.pythonapi))
_acquire = ctypes.CFUNCTYPE(ctypes.c_int, _LOCK, ctypes.c_int)(("PyThread_acquire_lock", ctypes.pythonapi))
_release = ctypes.PYFUNCTYPE(None, _LOCK)(("PyThread_release_lock", ctypes.pythonapi))
_free = ctypes.PYFUNCTYPE(None, _LOCK)(("PyThread_free_lock", ctypes.pythonapi))


def call_in_parallel(function: Callable[..., None], argument_lists: Sequence[tuple[Any, ...]]) -> None:
    """Call the cffi ``function`` once with each tuple of arguments, in parallel, and wait for all the calls.

    The calling thread makes the first call, and also any call for which no thread can be started.
    """
    first_call, *other_calls = (partial(function, *arguments) for arguments in argument_lists)

    # A job is what a new thread runs: one of the other calls, and then the release of that call's lock.
    # The calling thread makes the first call, and then waits for each job by acquiring the job's lock.
    jobs: list[Callable[[], object]] = []
    caller_steps: list[Callable[[], object]] = [first_call]
    for other_call in other_calls:
        lock = _allocate()
        if not lock:
            raise MemoryError
        _acquire(lock, _WAIT)
        job_steps = (other_call, partial(_release, lock))
        jobs.append(partial(any, map(call, job_steps)))  # Both steps return None, so `any` runs both.
        caller_steps += [partial(_acquire, lock, _WAIT), partial(_release, lock), partial(_free, lock)]

    # While Python shuts down, a new thread would never get to run, so this thread runs the jobs.
    starts = jobs if sys.is_finalizing() else [partial(_thread.start_new_thread, job, ()) for job in jobs]
    results: list[object] = []
    try:
        results.extend(map(call, [*starts, *caller_steps]))
    except RuntimeError:
        # A thread could not be started. There is one result for each job that has a thread.
        results.extend(map(call, [*jobs[len(results) :], *caller_steps]))
