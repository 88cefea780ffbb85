"""The C API of wgpu-native as cffi's ``ffi`` and ``lib``. This layer holds no policy."""

from .loader import ffi, get_include, get_library, lib, native_version

__all__ = ["ffi", "get_include", "get_library", "lib", "native_version"]
