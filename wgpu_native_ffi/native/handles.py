"""Checking and releasing handles. Nearly every native function aborts on a null one."""

from __future__ import annotations

import re
from typing import Any

from .._util.checks import whole_number
from ..errors import InputError
from . import ffi, lib


def checked_handle(name: str, value: Any) -> Any:
    """From an address, or a pointer of any cffi module. ``name`` is the type's: "device" for a WGPUDevice."""
    kind = ffi.typeof(f"WGPU{name[0].upper()}{name[1:]}")
    title = _type_name(kind)
    if isinstance(value, ffi.CData):
        if ffi.typeof(value).cname not in (kind.cname, "void *"):
            raise InputError(f"{name} must be a {title}, not {ffi.typeof(value).cname}.")
        value = int(ffi.cast("uintptr_t", value))
    if type(value) is int and not value:
        raise InputError(f"The {title} is null.")
    return ffi.cast(kind, whole_number(f"{name}, unless a cffi pointer,", value, 1, 2**64 - 1))


def releaser(handle: Any) -> Any:
    """The ``wgpu...Release`` function for a handle's type."""
    name = _type_name(ffi.typeof(handle)) if isinstance(handle, ffi.CData) else None
    if not name or not handle:
        raise InputError(f"{handle!r:.80} is {'a null' if name else 'no WebGPU'} handle.")
    return getattr(lib, f"wgpu{name.removeprefix('WGPU')}Release")


def _type_name(kind: Any) -> str | None:
    found = re.fullmatch(r"struct (WGPU\w+)Impl \*", kind.cname)
    return found[1] if found else None
