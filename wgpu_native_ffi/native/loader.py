"""Finds wgpu-native, loads it, and checks that it is the version that the declarations came from.

This module is on the path of ``from wgpu_native_ffi import ffi, lib``, so it imports next to nothing.
"""

from __future__ import annotations

import os
import sys

from ..errors import LibraryError

# This flag avoids importing `typing`. Without its annotation, the jedi completer would skip the block below.
TYPE_CHECKING: bool = False
if TYPE_CHECKING:
    from typing import Any

    from .webgpu import Lib

try:
    from . import _ffi
except ImportError as error:
    raise LibraryError(
        f"The generated binding cannot be imported ({error}). In a checkout, run `pip install -e .` first."
    ) from error

ffi: Any = _ffi.ffi

# build_ffi.py copies wgpu-native's library and headers into this folder.
_UPSTREAM_FOLDER = os.path.join(os.path.dirname(os.path.abspath(__file__)), "upstream")
_LIBRARY_FILE_NAMES = {"win32": "wgpu_native.dll", "darwin": "libwgpu_native.dylib"}


def _format_version(version: int) -> str:
    """Return text such as "29.0.1.1" for a version that has one byte for each of its parts."""
    return ".".join(map(str, version.to_bytes(4, "big")))


def _find_linked_copy() -> Any:
    """Return the copy of wgpu-native that this process has already linked, or None if there is none."""
    try:
        process = ffi.dlopen(None)  # Windows has no handle for the whole process, and raises OSError.
        process.wgpuGetVersion()
    except (OSError, ffi.error):
        return None
    return process


def _find_library_file() -> str:
    """Return the path of the bundled copy or, on Windows, of a DLL of that name that is loaded already."""
    name = _LIBRARY_FILE_NAMES.get(sys.platform, "libwgpu_native.so")
    if sys.platform == "win32":
        import _winapi
        import ctypes

        get_module_handle = ctypes.WinDLL("kernel32").GetModuleHandleW
        get_module_handle.restype = ctypes.c_void_p
        module = get_module_handle(name)
        if module:
            return str(_winapi.GetModuleFileName(module))
    # In a bundle of the C library, wgpu-native lies beside Python's folder. capi/interpreter.c sets the
    # option.
    is_c_bundle = "wgpu_native_ffi_bundle" in sys._xoptions
    return os.path.join(os.path.dirname(sys.prefix) if is_c_bundle else _UPSTREAM_FOLDER, name)


def _load_library() -> tuple[Lib, str | None]:
    """Return the library and its path. The path is None for a copy that the process had already linked.

    The file that WGPU_NATIVE_FFI_LIBRARY names comes first, then a linked copy, and then the bundled one.
    """
    library: Any = None
    path = os.environ.get("WGPU_NATIVE_FFI_LIBRARY") or None
    if path:
        origin = f"{path} (from WGPU_NATIVE_FFI_LIBRARY)"
    else:
        library = _find_linked_copy()
        if library is None:
            path = _find_library_file()
            origin = path
        else:
            origin = "The copy linked into this process"

    try:
        if library is None:
            library = ffi.dlopen(path)
        version = library.wgpuGetVersion()
    except (OSError, ffi.error) as error:
        raise LibraryError(f"{origin} cannot be loaded as wgpu-native: {error}") from error

    # Another version can pass a smoke test and abort later, as structs and enums change between releases.
    expected_version = library.WGPU_NATIVE_FFI_ABI_VERSION
    if version != expected_version:
        raise LibraryError(
            f"{origin} is wgpu-native {_format_version(version)}, "
            f"but this binding was made for {_format_version(expected_version)}. "
            "Use that version, or rebuild the package with WGPU_NATIVE_FFI_RELEASE set to yours."
        )
    return library, path


lib: Lib
lib, _path = _load_library()


def native_version() -> str:
    """Return the version of the wgpu-native library that is loaded.

    :returns: text such as ``"29.0.1.1"``.
    """
    return _format_version(lib.wgpuGetVersion())


def get_include() -> str:
    """Return the include folder, which holds ``webgpu.h`` and ``wgpu.h``.

    :returns: the folder's path.
    """
    return os.path.join(_UPSTREAM_FOLDER, "include")


def get_library() -> str:
    """Return the file from which wgpu-native was loaded.

    :returns: the library's path.
    """
    if _path is not None and os.path.exists(_path):
        return os.path.abspath(_path)
    if sys.platform == "win32":
        return str(_path)
    import ctypes

    # The dynamic linker chose the file, so ask the linker which file holds one of the library's functions.
    dl_info = (ctypes.c_char_p * 4)()  # A Dl_info is four pointers, of which the first is the file's name.
    address = int(ffi.cast("uintptr_t", lib.wgpuGetVersion))
    ctypes.CDLL(None).dladdr(ctypes.c_void_p(address), dl_info)
    return os.path.abspath(os.fsdecode(dl_info[0] or b""))
