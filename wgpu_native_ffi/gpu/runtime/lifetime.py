"""How devices end: closed, dropped, inherited through fork, or still open at exit."""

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

EXIT_WAIT_SECONDS = 5.0

# Each open context, with a weak reference to what keeps it in use.
_open: dict[Context, object] = {}
abandoned: dict[Context, object] = {}


def register(context: Context, owner: object) -> None:
    """Once ``owner`` has been dropped, the next `sweep` closes the device."""
    _open[context] = weakref.ref(owner, partial(abandoned.__setitem__, context))


def close(context: Context) -> None:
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
    if abandoned:
        for context in abandoned.copy():
            context.refuse_calls()
            if context.release_if_idle():
                _open.pop(context, None)
                abandoned.pop(context, None)
        deliver()


@atexit.register
def finish_work() -> None:
    """A driver that is still starting a new pipeline when the process exits can crash it."""
    deadline = time.monotonic() + EXIT_WAIT_SECONDS
    for context in _open.copy():
        context.timeout = min(context.timeout, deadline - time.monotonic())
        with suppress(GpuTimeoutError, KeyboardInterrupt):
            context.drain()


def _after_fork() -> None:
    for context in _open:
        context.disown()
    if instance.had_device():
        _skip_c_exit_handlers()


def _skip_c_exit_handlers() -> None:
    """Make a forked child end as soon as Python has shut down.

    A driver's exit handler waits for threads that only the parent has, forever. Handlers run newest
    first and are given the exit status, so ``_exit`` itself can be one. Only glibc has ``on_exit``.
    """
    if hasattr(_libc, "on_exit"):
        _libc.on_exit(_libc._exit, None)
        _libc["__cxa_atexit"](_libc.fflush, None, None)


if hasattr(os, "register_at_fork"):
    _libc = ctypes.CDLL(None)
    os.register_at_fork(after_in_child=_after_fork)
