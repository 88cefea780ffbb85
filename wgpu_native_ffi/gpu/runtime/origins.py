"""Describes the two origins of a native device: a request of our own, or a host program's handles.

A process can hold several copies of wgpu-native, such as the host's and ours. One copy would take another's
handles for its own objects, without any error. So this module also checks that a host uses our copy.
"""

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
    """What a user asks of a new device. The fields are arguments of `Device`; ``choice`` is ``adapter``."""

    choice: AdapterInfo | int | str | None
    limits: Mapping[str, int] | None
    features: Iterable[str] | None
    extra_features: Iterable[str]

    def open_device(self, adapter: Any, info: AdapterInfo, errors: Mailbox, losses: Mailbox) -> Any:
        """Return a new ``WGPUDevice``, which reports its errors and its loss to the two mailboxes."""
        limits = capabilities.required_limits(info.limits, self.limits)
        features = capabilities.required_features(info.features, self.features, self.extra_features)
        instance.note_device_opened()
        return request_device(adapter, info, errors, losses, requiredLimits=limits, requiredFeatures=features)


class HostHandles(NamedTuple):
    """The ``WGPUInstance``, ``WGPUAdapter`` and ``WGPUDevice`` that a host program lends us."""

    instance: Any
    adapter: Any
    device: Any

    @staticmethod
    def from_pointers(*handles: Any) -> HostHandles:
        """Validate an instance, an adapter and a device, each given as a cffi pointer or an integer."""
        return HostHandles(*map(checked_handle, HostHandles._fields, handles))

    def require_one_copy(self) -> None:
        """Raise if the process has several copies of wgpu-native, and the handles may come from another."""
        if instance.is_ours(self.instance) or os.environ.get("WGPU_NATIVE_FFI_LIBRARY"):
            return  # We made the instance, or the user has said which copy to use.
        copies = _find_loaded_copies()
        if len(copies) > 1:
            raise LibraryError(
                f"This process has {len(copies)} copies of wgpu-native ({', '.join(copies)}), and the "
                f"package uses {get_library()}. Set WGPU_NATIVE_FFI_LIBRARY to the one that made the handles."
            )


def require_same_copy(get_version: Any) -> None:
    """Raise unless ``get_version``, the address of the host's ``wgpuGetVersion``, is in our copy.

    This is surer than `HostHandles.require_one_copy`, which can only count the loaded copies.
    """
    if get_version != ffi.cast("void *", lib.wgpuGetVersion):
        raise LibraryError(
            f"The host has its own copy of wgpu-native, and the library has loaded {get_library()}. "
            "Link that one, export the host's symbols, or set WGPU_NATIVE_FFI_LIBRARY to the host's copy "
            "before the first call."
        )


def _find_loaded_copies() -> list[str]:
    """Return a path for each loaded copy of wgpu-native that has "wgpu" in its file name.

    Only Linux lists the loaded libraries, so the result is empty elsewhere.
    """
    paths: dict[str, None] = {}  # The dict serves as an ordered set.
    with suppress(OSError), open("/proc/self/maps", "rb") as maps:
        # The path is a line's sixth field, and may contain spaces.
        paths = {os.fsdecode(line.split(maxsplit=5)[-1].rstrip(b"\n")): None for line in maps}

    # Copies are told apart by the address of a function. A library that only links to wgpu-native gives the
    # address in the copy that it links to, so it is not counted again.
    paths_by_address: dict[int, str] = {}
    for path in paths:
        if "wgpu" in os.path.basename(path):
            with suppress(OSError, ffi.error):
                function = ffi.dlopen(path, os.RTLD_NOLOAD | os.RTLD_LAZY).wgpuGetVersion
                paths_by_address.setdefault(int(ffi.cast("uintptr_t", function)), path)
    return list(paths_by_address.values())
