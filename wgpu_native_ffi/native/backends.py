"""Which back ends the instance may use, and which shader compiler Direct3D 12 gets."""

from __future__ import annotations

import ctypes
import os
import sys
from typing import NamedTuple

from ..errors import InputError, LibraryError
from . import lib
from .callbacks import log

BACKENDS = {
    "vulkan": lib.WGPUInstanceBackend_Vulkan,
    "metal": lib.WGPUInstanceBackend_Metal,
    "d3d12": lib.WGPUInstanceBackend_DX12,
    "opengl": lib.WGPUInstanceBackend_GL,
}
_SEARCH_SYSTEM32 = 0x800  # LOAD_LIBRARY_SEARCH_SYSTEM32


class Backends(NamedTuple):
    """``flags`` is a ``WGPUInstanceBackend``. ``dxc`` is the path of a dxcompiler.dll, or None for FXC."""

    flags: int
    dxc: str | None


def from_environment() -> Backends:
    name = os.environ.get("WGPU_NATIVE_FFI_BACKEND")
    if name and name not in BACKENDS:
        raise InputError(f"WGPU_NATIVE_FFI_BACKEND must be one of {', '.join(BACKENDS)}, not {name!r}.")
    # Primary leaves out OpenGL, which would otherwise stand in for a missing Vulkan driver without a word.
    flags = BACKENDS[name] if name else lib.WGPUInstanceBackend_Primary
    if sys.platform == "win32" and flags & lib.WGPUInstanceBackend_DX12:
        if dxc := os.environ.get("WGPU_NATIVE_FFI_DXC"):
            _load_dxc(dxc)
            return Backends(flags, dxc)
        if not _load_fxc():
            # No flags at all would mean every back end. Metal alone means none on Windows.
            flags = flags & ~lib.WGPUInstanceBackend_DX12 or lib.WGPUInstanceBackend_Metal
    return Backends(flags, None)


if sys.platform == "win32":
    # wgpu asks for its compiler by name, and Windows' search for a name includes the current folder. A
    # library of that name that is loaded already wins over the search.

    def _load_fxc() -> bool:
        try:
            ctypes.WinDLL("d3dcompiler_47.dll", winmode=_SEARCH_SYSTEM32)
        except OSError as error:
            log.warning("Direct3D 12 is off, as the system has no shader compiler: %s", error)
            return False
        return True

    def _load_dxc(path: str) -> None:
        if not os.path.isabs(path):
            raise InputError(f"WGPU_NATIVE_FFI_DXC must be the full path of a dxcompiler.dll, not {path!r}.")
        validator = os.path.join(os.path.dirname(path), "dxil.dll")  # Older DXCs ask for it by name.
        try:
            if os.path.exists(validator):
                ctypes.WinDLL(validator)
            _ = ctypes.WinDLL(path).DxcCreateInstance
        except (OSError, AttributeError) as error:
            raise LibraryError(
                f"{path} (from WGPU_NATIVE_FFI_DXC) cannot be loaded as DXC: {error}"
            ) from None
