"""Using a device that a host program owns."""

from __future__ import annotations

import operator
import os
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from ..._util.checks import whole_number
from ...errors import InputError, LibraryError
from ...native import callbacks, ffi, get_library, lib
from ...native.callbacks import Mailbox
from ...native.copies import loaded_copies
from . import instance

# The filter for internal errors aborts the process, so those go to the host's own callback.
_FILTERS = (lib.WGPUErrorFilter_Validation, lib.WGPUErrorFilter_OutOfMemory)


class HostHandles(NamedTuple):
    """A host's handles."""

    instance: Any
    adapter: Any
    device: Any

    @staticmethod
    def checked(*handles: Any) -> HostHandles:
        return HostHandles(*map(checked_handle, HostHandles._fields, handles))

    def require_one_copy(self) -> None:
        """One copy of the library would take the other's handles for its own objects, without any error."""
        is_known = instance.is_ours(self.instance) or os.environ.get("WGPU_NATIVE_FFI_LIBRARY")
        if not is_known and len(copies := loaded_copies()) > 1:
            raise LibraryError(
                f"This process has {len(copies)} copies of wgpu-native ({', '.join(copies)}), and the "
                f"package uses {get_library()}. Set WGPU_NATIVE_FFI_LIBRARY to the one that made the handles."
            )


def require_same_copy(get_version: Any) -> None:
    """Given a pointer to the host's own ``wgpuGetVersion``, which is surer than counting copies."""
    if get_version != ffi.cast("void *", lib.wgpuGetVersion):
        raise LibraryError(
            f"The host has its own copy of wgpu-native, and the library has loaded {get_library()}. "
            "Link that one, export the host's symbols, or set WGPU_NATIVE_FFI_LIBRARY to the host's copy "
            "before the first call."
        )


def checked_handle(name: str, value: Any) -> Any:
    """From an address, or a pointer of any cffi module. ``name`` is the type's: "device" for a WGPUDevice."""
    kind = ffi.typeof(f"WGPU{name.title()}")
    if isinstance(value, ffi.CData):
        if ffi.typeof(value).cname not in (kind.cname, "void *"):
            raise InputError(f"{name} must be a WGPU{name.title()}, not {ffi.typeof(value).cname}.")
        value = int(ffi.cast("uintptr_t", value))
    if type(value) is int and not value:
        raise InputError(f"The WGPU{name.title()} is null.")
    return ffi.cast(kind, whole_number(f"{name}, unless a cffi pointer,", value, 1, 2**64 - 1))


class Scoped:
    """Stands in for ``lib``, and catches each call's errors in scopes, as the error callback is the host's.

    No scope stays open between calls, where it would swallow the host's own errors.
    """

    def __init__(self, device: Any, errors: Mailbox) -> None:
        info = ffi.new("WGPUPopErrorScopeCallbackInfo *", errors.info(callbacks.on_scope))[0]
        self._pushes = [partial(lib.wgpuDevicePushErrorScope, device, each) for each in _FILTERS]
        self._pops = [partial(lib.wgpuDevicePopErrorScope, device, info)] * len(_FILTERS)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        function = getattr(lib, name)

        def scoped(*arguments: Any) -> Any:
            # No bytecode runs between these calls, so Ctrl-C cannot leave a scope open.
            calls = (*self._pushes, partial(function, *arguments), *self._pops)
            return list(map(operator.call, calls))[len(_FILTERS)]

        setattr(self, name, scoped)
        return scoped
