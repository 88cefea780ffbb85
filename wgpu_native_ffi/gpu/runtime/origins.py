"""Where a native device comes from: a request of our own, or a host program's handles."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from ...errors import LibraryError
from ...native import ffi, get_library, lib
from ...native.callbacks import Mailbox
from ...native.handles import checked_handle
from ...native.opening import request_device
from . import capabilities, instance
from .adapter import AdapterInfo


class Request(NamedTuple):
    """See `Device`."""

    choice: AdapterInfo | int | str | None
    limits: Mapping[str, int] | None
    features: Iterable[str] | None
    extra_features: Iterable[str]

    def send(self, adapter: Any, info: AdapterInfo, errors: Mailbox, losses: Mailbox) -> Any:
        """A new ``WGPUDevice``, which reports to those mailboxes."""
        limits = capabilities.required_limits(info.limits, self.limits)
        features = capabilities.required_features(info.features, self.features, self.extra_features)
        instance.note_device()
        return request_device(adapter, info, errors, losses, requiredLimits=limits, requiredFeatures=features)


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


def loaded_copies() -> list[str]:
    """The shared libraries with "wgpu" in their name that define its functions. Only Linux lists them."""
    paths: dict[str, None] = {}
    with suppress(OSError), open("/proc/self/maps", "rb") as maps:
        paths = {os.fsdecode(line.split(maxsplit=5)[-1].rstrip(b"\n")): None for line in maps}
    copies: dict[int, str] = {}
    for path in paths:
        if "wgpu" in os.path.basename(path):
            with suppress(OSError, ffi.error):
                # A library that only links wgpu-native gives the address in that copy.
                function = ffi.dlopen(path, os.RTLD_NOLOAD | os.RTLD_LAZY).wgpuGetVersion
                copies.setdefault(int(ffi.cast("uintptr_t", function)), path)
    return list(copies.values())
