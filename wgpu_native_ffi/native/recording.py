"""The calls that a compute pass repeats for every dispatch, made through ctypes so that they keep the GIL.

cffi releases the GIL around every call. That doubles the cost of these calls, and beside a busy Python thread
each one would wait for the next thread switch. They only append to a list, so they never block.

The functions declare no argument types, and ctypes passes a Python int as a C int. So convert each handle
with `handle_argument`, and any other value that is not 32 bits wide with one of the converters below.
"""

from __future__ import annotations

import ctypes
from typing import Any

from . import ffi, lib

UINTPTR = ffi.typeof("uintptr_t")

# These convert a Python int to an argument of one C type.
pointer = ctypes.c_void_p.from_param
size_t = ctypes.c_size_t.from_param
uint64 = ctypes.c_uint64.from_param

# This makes memory that can be passed as a pointer, and whose ``raw`` bytes can be replaced later.
new_byte_buffer = ctypes.create_string_buffer


def handle_argument(handle: Any) -> Any:
    """Convert a cffi handle to an argument for this module's functions."""
    return pointer(int(ffi.cast(UINTPTR, handle)))


def _wrap_keeping_gil(function: Any) -> Any:
    """Return a ctypes function that calls a void function of ``lib`` without releasing the GIL."""
    address = int(ffi.cast(UINTPTR, function))
    return ctypes.PYFUNCTYPE(None)(address)


set_pipeline = _wrap_keeping_gil(lib.wgpuComputePassEncoderSetPipeline)
set_bind_group = _wrap_keeping_gil(lib.wgpuComputePassEncoderSetBindGroup)
dispatch = _wrap_keeping_gil(lib.wgpuComputePassEncoderDispatchWorkgroups)
dispatch_indirect = _wrap_keeping_gil(lib.wgpuComputePassEncoderDispatchWorkgroupsIndirect)
set_immediates = _wrap_keeping_gil(lib.wgpuComputePassEncoderSetImmediates)

# Pass this for a null pointer or a size_t of 0. A plain 0 would be passed as a 32-bit int.
NULL_ARGUMENT = handle_argument(ffi.NULL)
