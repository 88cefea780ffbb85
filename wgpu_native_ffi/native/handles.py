"""Checks the handles that users pass, counts their references, and finds the function that releases one.

A handle is an opaque pointer to one of wgpu-native's objects. Nearly every native function aborts the process
on a null one.
"""

from __future__ import annotations

import re
from typing import Any

from .._util.checks import checked_int
from ..errors import InputError
from . import ffi, lib

MAX_ADDRESS = 2**64 - 1


def checked_handle(name: str, value: Any) -> Any:
    """Return ``value`` as a handle of this package's ``ffi``. Raise InputError if it is null or mistyped.

    :param name: the handle's type without its prefix, such as "device" for a ``WGPUDevice``.
    :param value: an address, or a pointer from any cffi module.
    """
    ctype = ffi.typeof(f"WGPU{name[0].upper()}{name[1:]}")
    type_name = _handle_type_name(ctype)
    if isinstance(value, ffi.CData):
        if ffi.typeof(value).cname not in (ctype.cname, "void *"):
            raise InputError(f"{name} must be a {type_name}, not {ffi.typeof(value).cname}.")
        value = int(ffi.cast("uintptr_t", value))

    if type(value) is int and value == 0:
        raise InputError(f"The {type_name} is null.")
    address = checked_int(f"{name}, unless a cffi pointer,", value, 1, MAX_ADDRESS)
    return ffi.cast(ctype, address)


def release_function(handle: Any) -> Any:
    """Return the ``wgpu...Release`` function for a handle's type."""
    type_name = _handle_type_name(ffi.typeof(handle)) if isinstance(handle, ffi.CData) else None
    if not type_name:
        raise InputError(f"{handle!r:.80} is not a WebGPU handle.")
    if not handle:
        raise InputError(f"{handle!r:.80} is a null handle.")
    return getattr(lib, f"wgpu{type_name.removeprefix('WGPU')}Release")


def reference_count(handle: Any) -> int:
    """Return how many releases it takes to free a handle that is still alive."""
    # The headers have no call for this. Each handle points into a Rust Arc, whose strong and weak counts are
    # the two words before its data. The conformance tests check this for every type of handle.
    return int(ffi.cast("size_t *", handle)[-2])


def _handle_type_name(ctype: Any) -> str | None:
    """Return a name such as "WGPUDevice" for a handle's cffi type, or None for any other type."""
    match = re.fullmatch(r"struct (WGPU\w+)Impl \*", ctype.cname)
    return match[1] if match else None
