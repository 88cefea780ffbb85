"""Finding the copies of wgpu-native that a process has loaded."""

from __future__ import annotations

import os
from contextlib import suppress

from . import ffi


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
