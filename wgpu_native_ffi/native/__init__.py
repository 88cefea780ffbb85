"""The C API of wgpu-native, as cffi's ``ffi`` and ``lib``.

The other modules of this package help to call that API. They hold no policy: gpu/ decides what to call, when,
and under which lock.
"""

from .loader import ffi, get_include, get_library, lib, native_version

__all__ = ["ffi", "get_include", "get_library", "lib", "native_version"]
