"""Catching a device's errors in error scopes, and the exceptions that they become."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from ..errors import GpuError, OutOfMemoryError, ValidationError
from . import callbacks, ffi, lib
from .callbacks import Event, Mailbox

# The filter for internal errors aborts the process, so those go to the device's own callback.
_FILTERS = (lib.WGPUErrorFilter_Validation, lib.WGPUErrorFilter_OutOfMemory)


def exception_for(error: Event, kind: type[GpuError] = ValidationError) -> GpuError:
    # The library reports a refused allocation as a validation error.
    is_memory = error.status == lib.WGPUErrorType_OutOfMemory or "Not enough memory left" in error.message
    return OutOfMemoryError(error.message) if is_memory else kind(error.message)


def means_lost(error: Event) -> bool:
    return "Parent device is lost" in error.message


def scope_calls(device: Any, errors: Mailbox) -> tuple[list[Callable[[], Any]], list[Callable[[], Any]]]:
    """The calls that push the scopes, and those that pop them into the mailbox."""
    info = ffi.new("WGPUPopErrorScopeCallbackInfo *", errors.info(callbacks.on_scope))[0]
    return (
        [partial(lib.wgpuDevicePushErrorScope, device, each) for each in _FILTERS],
        [partial(lib.wgpuDevicePopErrorScope, device, info) for _ in _FILTERS],
    )


class Scoped:
    """Stands in for ``lib``, and catches each call's errors in scopes, as the error callback is the host's.

    No scope stays open between calls, where it would swallow the host's own errors.
    """

    def __init__(self, device: Any, errors: Mailbox) -> None:
        self._pushes, self._pops = scope_calls(device, errors)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        function = getattr(lib, name)

        def scoped(*arguments: Any) -> Any:
            # No bytecode runs between these calls, so Ctrl-C cannot leave a scope open.
            calls: list[Callable[[], Any]] = [*self._pushes, partial(function, *arguments), *self._pops]
            return list(map(operator.call, calls))[len(_FILTERS)]

        setattr(self, name, scoped)
        return scoped
