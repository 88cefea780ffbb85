"""Ends devices that are closed, garbage-collected, inherited through fork, or still open at exit.

A native device may be released only while it is idle, and never from a finalizer. So a device that is closed
or garbage-collected first becomes *abandoned*. `sweep` releases the abandoned devices that are idle. It runs
whenever any device is opened or closed, or submits work.

No lock guards the two tables here. A weak reference's callback or another thread can change them at any
moment, so loops go over a copy.
"""

from __future__ import annotations

import atexit
import ctypes
import os
import time
import weakref
from contextlib import suppress
from functools import partial

from ...errors import GpuTimeoutError
from ...native.callbacks import deliver, log
from . import instance
from .context import Context

EXIT_WAIT_SECONDS = 5.0  # How long the running work of all devices together may delay the process's exit.

# Each context that is not released yet, with a weak reference to the object that keeps it in use.
_live_contexts: dict[Context, object] = {}
# The contexts that wait to be released. Only the keys matter.
abandoned: dict[Context, object] = {}


def register(context: Context, owner: object) -> None:
    """Track a new context. Once ``owner`` has been garbage-collected, the next `sweep` closes the device."""
    mark_abandoned = partial(abandoned.__setitem__, context)  # The dead reference becomes the unused value.
    _live_contexts[context] = weakref.ref(owner, mark_abandoned)


def close(context: Context) -> None:
    """Close a device, wait for its work, and release it. If that is not possible yet, a later sweep does."""
    context.refuse_calls()
    abandoned[context] = None
    if context.is_mid_call():
        return

    try:
        context.drain()
    except GpuTimeoutError:
        log.warning("The device was closed while still working. It will be released once it is idle.")
    sweep()


def sweep() -> None:
    """Release the abandoned devices that are idle."""
    if not abandoned:
        return
    for context in abandoned.copy():
        context.refuse_calls()
        if context.release_if_idle():
            _live_contexts.pop(context, None)
            abandoned.pop(context, None)
    deliver()


@atexit.register
def finish_work() -> None:
    """Wait, for a limited time, until all devices are idle.

    This runs at exit, because the process can crash if it exits while a driver is starting a new pipeline.
    """
    deadline = time.monotonic() + EXIT_WAIT_SECONDS
    for context in _live_contexts.copy():
        context.timeout = min(context.timeout, deadline - time.monotonic())
        with suppress(GpuTimeoutError, KeyboardInterrupt):
            context.drain()


def _disown_devices_after_fork() -> None:
    for context in _live_contexts:
        context.disown()
    if instance.has_opened_device():
        _skip_c_exit_handlers()


def _skip_c_exit_handlers() -> None:
    """Make a forked child end as soon as Python has shut down.

    A driver's exit handler would wait forever for threads that only the parent has. Handlers run newest
    first, and ``on_exit`` passes them the exit status, so ``_exit`` itself can be one that ends the process
    before the driver's runs. Only glibc has ``on_exit``.
    """
    if hasattr(_libc, "on_exit"):
        _libc.on_exit(_libc._exit, None)
        # ``_exit`` does not flush C's streams, so this newer handler calls ``fflush(NULL)`` first.
        _libc["__cxa_atexit"](_libc.fflush, None, None)


if hasattr(os, "register_at_fork"):
    _libc = ctypes.CDLL(None)
    os.register_at_fork(after_in_child=_disown_devices_after_fork)
