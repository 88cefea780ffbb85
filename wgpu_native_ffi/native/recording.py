"""The calls that a compute pass repeats for every dispatch, made without releasing the GIL.

cffi releases it around every call. That doubles the cost of these, and beside a busy Python thread each
one would wait for the next thread switch. They only append to a list, so they never block. Handles are
passed as `argument` makes them.
"""

from __future__ import annotations

import ctypes
from typing import Any

from . import ffi, lib

UINTPTR = ffi.typeof("uintptr_t")
pointer = ctypes.c_void_p.from_param


def argument(handle: Any) -> Any:
    return pointer(int(ffi.cast(UINTPTR, handle)))


def _holding_the_gil(function: Any) -> Any:
    return ctypes.PYFUNCTYPE(None)(int(ffi.cast(UINTPTR, function)))


set_pipeline = _holding_the_gil(lib.wgpuComputePassEncoderSetPipeline)
set_bind_group = _holding_the_gil(lib.wgpuComputePassEncoderSetBindGroup)
dispatch = _holding_the_gil(lib.wgpuComputePassEncoderDispatchWorkgroups)
dispatch_indirect = _holding_the_gil(lib.wgpuComputePassEncoderDispatchWorkgroupsIndirect)
set_immediates = _holding_the_gil(lib.wgpuComputePassEncoderSetImmediates)

# Integers that are not 32 bits wide, and memory whose ``raw`` bytes can be replaced
size_t, uint64, new_memory = (
    ctypes.c_size_t.from_param,
    ctypes.c_uint64.from_param,
    ctypes.create_string_buffer,
)

# For a null pointer, and for a size_t of 0: a plain 0 would be passed as an int.
NONE = argument(ffi.NULL)
