"""Using a device that a host program owns."""

from __future__ import annotations

import os
from typing import Any, NamedTuple

from ...errors import LibraryError
from ...native import ffi, get_library, lib
from ...native.copies import loaded_copies
from ...native.handles import checked_handle
from . import instance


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
