"""Catches a device's errors in error scopes, and turns them into exceptions.

An error scope is WebGPU's ``try``. While one is pushed on a device, it catches the errors that match its
filter, which then do not reach the device's uncaptured-error callback. Popping it reports the first of them.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from ..errors import DeviceLostError, GpuError, OutOfMemoryError, ValidationError
from . import callbacks, ffi, lib
from .callbacks import Event, Mailbox

# Pushing the filter for internal errors aborts the process, so internal errors go to the device's callback.
_FILTERS = (lib.WGPUErrorFilter_Validation, lib.WGPUErrorFilter_OutOfMemory)
MAX_NOTES = 10  # An exception carries at most this many later errors as notes.


def exception_for(error: Event, kind: type[GpuError] = ValidationError) -> GpuError:
    """Return an OutOfMemoryError if ``error`` is a lack of memory, and otherwise an exception of ``kind``."""
    # wgpu-native reports a refused allocation as a validation error, so only the message tells them apart.
    if error.status == lib.WGPUErrorType_OutOfMemory or "Not enough memory left" in error.message:
        return OutOfMemoryError(error.message)
    return kind(error.message)


def is_device_lost_error(error: Event) -> bool:
    """Return whether ``error`` says that its device is lost."""
    return "Parent device is lost" in error.message


def raise_first_error(errors: Mailbox) -> None:
    """Empty the mailbox, and raise its first error if it had any, with the later ones as notes."""
    callbacks.deliver()
    events = errors.events[:]
    del errors.events[: len(events)]  # An event that another thread has posted since the copy stays.
    if not events:
        return

    first, *later_events = events
    is_lost = any(map(is_device_lost_error, events))
    error = DeviceLostError(first.message) if is_lost else exception_for(first)
    for event in later_events[:MAX_NOTES]:
        error.add_note(f"Then: {event.message}")
    raise error


def scope_calls(device: Any, errors: Mailbox) -> tuple[list[Callable[[], Any]], list[Callable[[], Any]]]:
    """Return the calls that push one scope for each filter, and the calls that pop them into ``errors``."""
    callback_info = ffi.new("WGPUPopErrorScopeCallbackInfo *", errors.callback_info(callbacks.on_scope))[0]
    return (
        [partial(lib.wgpuDevicePushErrorScope, device, error_filter) for error_filter in _FILTERS],
        [partial(lib.wgpuDevicePopErrorScope, device, callback_info) for _ in _FILTERS],
    )


class ScopedLib:
    """Stands in for ``lib``, and wraps each call in error scopes that post to the mailbox ``errors``.

    This is for a device whose uncaptured-error callback belongs to the host, the program that created the
    device. No scope stays open between calls, where it would swallow the host's own errors.
    """

    def __init__(self, device: Any, errors: Mailbox) -> None:
        self._pushes, self._pops = scope_calls(device, errors)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        function = getattr(lib, name)

        def call_in_scopes(*arguments: Any) -> Any:
            calls: list[Callable[[], Any]] = [*self._pushes, partial(function, *arguments), *self._pops]
            # `map` runs no bytecode between the calls, so Ctrl-C cannot leave a scope open.
            results = list(map(operator.call, calls))
            return results[len(_FILTERS)]  # The function's result follows those of the pushes.

        setattr(self, name, call_in_scopes)  # Later lookups find the attribute without this method.
        return call_in_scopes
