"""Chooses the back ends that an instance may use, and the shader compiler for Direct3D 12.

A back end is the graphics API beneath WebGPU, such as Vulkan or Metal. Direct3D 12 has two shader compilers:
the old FXC, which comes with Windows, and DXC, which is used only if WGPU_NATIVE_FFI_DXC names it.
"""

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
_LOAD_LIBRARY_SEARCH_SYSTEM32 = 0x800  # With this flag, Windows looks for a DLL only in its System32 folder.


class Backends(NamedTuple):
    """The back ends and the shader compiler with which to create an instance."""

    flags: int  # A combination of ``WGPUInstanceBackend`` flags.
    dxc_path: str | None  # The path of a dxcompiler.dll, or None to use FXC.


def from_environment() -> Backends:
    """Return the back ends that WGPU_NATIVE_FFI_BACKEND allows. On Windows, also load the shader compiler."""
    name = os.environ.get("WGPU_NATIVE_FFI_BACKEND")
    if name and name not in BACKENDS:
        raise InputError(f"WGPU_NATIVE_FFI_BACKEND must be one of {', '.join(BACKENDS)}, not {name!r}.")

    # Primary leaves out OpenGL, which would otherwise silently stand in for a missing Vulkan driver.
    flags = BACKENDS[name] if name else lib.WGPUInstanceBackend_Primary

    if sys.platform == "win32" and flags & lib.WGPUInstanceBackend_DX12:
        dxc_path = os.environ.get("WGPU_NATIVE_FFI_DXC")
        if dxc_path:
            _load_dxc(dxc_path)
            return Backends(flags, dxc_path)
        if not _load_fxc():
            flags &= ~lib.WGPUInstanceBackend_DX12
            if not flags:
                # To wgpu-native, 0 means every back end. To get none, ask for Metal, which Windows lacks.
                flags = lib.WGPUInstanceBackend_Metal
    return Backends(flags, None)


if sys.platform == "win32":
    # wgpu loads its compiler by name, and Windows' search for a name includes the current folder. Windows
    # skips that search if a library of that name is loaded already, so these functions load the right one.

    def _load_fxc() -> bool:
        """Load the system's FXC, and return whether that succeeded."""
        try:
            ctypes.WinDLL("d3dcompiler_47.dll", winmode=_LOAD_LIBRARY_SEARCH_SYSTEM32)
        except OSError as error:
            log.warning("Direct3D 12 is off, as the system has no shader compiler: %s", error)
            return False
        return True

    def _load_dxc(path: str) -> None:
        """Load the DXC at ``path``, and the validator beside it if there is one."""
        if not os.path.isabs(path):
            raise InputError(f"WGPU_NATIVE_FFI_DXC must be the full path of a dxcompiler.dll, not {path!r}.")

        # Older versions of DXC load their validator by name.
        validator = os.path.join(os.path.dirname(path), "dxil.dll")
        try:
            if os.path.exists(validator):
                ctypes.WinDLL(validator)
            _ = ctypes.WinDLL(path).DxcCreateInstance  # A DLL that is not DXC lacks this function.
        except (OSError, AttributeError) as error:
            raise LibraryError(
                f"{path} (from WGPU_NATIVE_FFI_DXC) cannot be loaded as DXC: {error}"
            ) from None
