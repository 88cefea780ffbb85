"""Find wgpu-native, load it, and check that it is the version the declarations came from.

This module is on the path of ``from wgpu_native_ffi import ffi, lib``, so it imports next to nothing.
"""

from __future__ import annotations

import os
import sys

from ..errors import LibraryError

TYPE_CHECKING: bool = False  # Without the annotation, jedi would skip the block below.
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

_UPSTREAM = os.path.join(os.path.dirname(os.path.abspath(__file__)), "upstream")
_FILE_NAMES = {"win32": "wgpu_native.dll", "darwin": "libwgpu_native.dylib"}


def _dotted(version: int) -> str:
    return ".".join(map(str, version.to_bytes(4, "big")))


def _linked_by_host() -> Any:
    try:
        process = ffi.dlopen(None)  # Windows has no such handle, and raises OSError.
        process.wgpuGetVersion()
    except (OSError, ffi.error):
        return None
    return process


def _load() -> tuple[Lib, str | None]:
    """The library and its path, which is None for a copy that the host process brought."""
    path = os.environ.get("WGPU_NATIVE_FFI_LIBRARY") or None
    origin = f"{path} (from WGPU_NATIVE_FFI_LIBRARY)" if path else "The copy linked into this process"
    library: Any = None if path else _linked_by_host()
    if library is None and path is None:
        origin = path = os.path.join(_UPSTREAM, _FILE_NAMES.get(sys.platform, "libwgpu_native.so"))
    try:
        if library is None:
            library = ffi.dlopen(path)
        found = library.wgpuGetVersion()
    except (OSError, ffi.error) as error:
        raise LibraryError(f"{origin} cannot be loaded as wgpu-native: {error}") from error

    # Another version can pass a smoke test and abort later, as structs and enums move between releases.
    expected = library.WGPU_NATIVE_FFI_ABI_VERSION
    if found != expected:
        raise LibraryError(
            f"{origin} is wgpu-native {_dotted(found)}, but this binding was made for {_dotted(expected)}. "
            "Use that version, or rebuild the package with WGPU_NATIVE_FFI_RELEASE set to yours."
        )
    return library, path


lib: Lib
lib, _path = _load()


def native_version() -> str:
    """The loaded library's version.

    :returns: text such as ``"29.0.1.1"``.
    """
    return _dotted(lib.wgpuGetVersion())


def get_include() -> str:
    """Where ``webgpu.h`` and ``wgpu.h`` are.

    :returns: the folder's path.
    """
    return os.path.join(_UPSTREAM, "include")


def get_library() -> str:
    """Which wgpu-native library is in use.

    :returns: its path.
    """
    if _path is not None and os.path.exists(_path):
        return os.path.abspath(_path)
    if sys.platform == "win32":
        return str(_path)
    import ctypes

    # The dynamic linker chose the file, so ask it. Dl_info is four pointers, the file's name first.
    info = (ctypes.c_char_p * 4)()
    address = int(ffi.cast("uintptr_t", lib.wgpuGetVersion))
    ctypes.CDLL(None).dladdr(ctypes.c_void_p(address), info)
    return os.path.abspath(os.fsdecode(info[0] or b""))
