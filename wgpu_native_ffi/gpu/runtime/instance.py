"""The one ``WGPUInstance`` of the process.

There is only one because the library silently confuses the objects of different instances.
"""

from __future__ import annotations

import ctypes
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ..._util.locks import ForkSafeLock
from ...errors import NoAdapterError, StateError
from ...native import callbacks, ffi, lib
from ...native.strings import to_view
from . import backends

FORKED = (
    "This process was forked from one that had opened a GPU device, and the driver does not survive that. "
    'Start workers with "spawn": multiprocessing.get_context("spawn").'
)

_guard = ForkSafeLock()
_instance: Any = None
_dxc: str | None = None
_had_device = False
_forked = False


@contextmanager
def instance() -> Iterator[Any]:
    """The instance, for as long as it takes to ask it for adapters."""
    global _instance, _dxc
    if _forked:
        raise StateError(FORKED)
    with quiet_mesa():
        callbacks.forward_log()
        if _instance is None:
            chosen = backends.from_environment()
            _dxc, _instance = chosen.dxc, _create(chosen)
        yield _instance


def _create(chosen: backends.Backends) -> Any:
    keep: list[Any] = []
    extras = ffi.new("WGPUInstanceExtras *")
    extras.chain.sType = lib.WGPUSType_InstanceExtras
    extras.backends, extras.flags = chosen.flags, lib.WGPUInstanceFlag_Default
    # Left undefined, the compiler would be any dxcompiler.dll that Windows finds, in the current folder too.
    extras.dx12ShaderCompiler = lib.WGPUDx12Compiler_Dxc if chosen.dxc else lib.WGPUDx12Compiler_Fxc
    extras.dxcPath = to_view(chosen.dxc or "", keep)
    extras.dxcMaxShaderModel = lib.WGPUDxcMaxShaderModel_V6_7
    # budgetForDeviceCreation stays null: free_memory.py says why.
    descriptor = ffi.new("WGPUInstanceDescriptor *", {"nextInChain": ffi.addressof(extras.chain)})
    if not (handle := lib.wgpuCreateInstance(descriptor)):
        raise NoAdapterError("wgpu-native could not create an instance.")
    return handle


def dxc_of(handle: Any) -> str | None:
    """The DXC that an instance is known to compile with. What a host's instance uses is not known."""
    return _dxc if is_ours(handle) else None


def is_ours(handle: Any) -> bool:
    return bool(handle == _instance)


def note_device() -> None:
    """From now on, forked children must keep away from the driver."""
    global _had_device
    if _forked:
        raise StateError(FORKED)
    _had_device = True


def had_device() -> bool:
    return _had_device


@contextmanager
def quiet_mesa() -> Iterator[None]:
    """For one thread at a time, while it makes a Vulkan instance or lists its adapters."""
    with _guard.lock, _runtime_folder():
        yield


@contextmanager
def _runtime_folder() -> Iterator[None]:
    """Mesa's device-select layer prints an error when it looks for Wayland without this variable."""
    # Not through os.environ, which misses what a C host has set since Python started.
    lend = sys.platform == "linux" and _getenv(b"XDG_RUNTIME_DIR") is None
    if lend:
        os.putenv("XDG_RUNTIME_DIR", "/nonexistent")
    try:
        yield
    finally:
        if lend:
            os.unsetenv("XDG_RUNTIME_DIR")


def _getenv(name: bytes) -> Any:
    return ctypes.CFUNCTYPE(ctypes.c_char_p, ctypes.c_char_p)(("getenv", ctypes.CDLL(None)))(name)


def _after_fork() -> None:
    global _instance, _forked
    _instance, _forked = None, _had_device


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
