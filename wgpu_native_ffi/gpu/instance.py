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

from ..errors import NoAdapterError, StateError
from ..locks import ForkSafeLock
from ..native import callbacks, ffi, lib

FORKED = (
    "This process was forked from one that had opened a GPU device, and the driver does not survive that. "
    'Start workers with "spawn": multiprocessing.get_context("spawn").'
)

_guard = ForkSafeLock()
_instance: Any = None
_had_device = False
_forked = False


@contextmanager
def instance() -> Iterator[Any]:
    """The instance, for as long as it takes to ask it for adapters."""
    global _instance
    if _forked:
        raise StateError(FORKED)
    with _guard.lock, _quiet_mesa():
        callbacks.forward_log()
        if _instance is None:
            extras = ffi.new("WGPUInstanceExtras *")
            extras.chain.sType = lib.WGPUSType_InstanceExtras
            # With every backend allowed, a missing Vulkan driver would silently become OpenGL.
            extras.backends = lib.WGPUInstanceBackend_Primary
            extras.flags = lib.WGPUInstanceFlag_Default
            descriptor = ffi.new("WGPUInstanceDescriptor *", {"nextInChain": ffi.addressof(extras.chain)})
            _instance = lib.wgpuCreateInstance(descriptor) or None
        if _instance is None:
            raise NoAdapterError("wgpu-native could not create an instance.")
        yield _instance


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
def _quiet_mesa() -> Iterator[None]:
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
