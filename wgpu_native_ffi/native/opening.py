"""Making an instance, and asking for an adapter and a device. wgpu-native answers within the call."""

from __future__ import annotations

import ctypes
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from .._util.locks import ForkSafeLock
from ..errors import DeviceRequestError, NoAdapterError
from . import callbacks, ffi, lib
from .backends import Backends
from .callbacks import Mailbox
from .structs import new

DRIVER_ADVICE = {
    "win32": "Install your GPU vendor's current driver, for Direct3D 12 or Vulkan.",
    "darwin": "Metal is needed, which virtual machines and containers often lack.",
}.get(
    sys.platform,
    "Install the Vulkan loader and your GPU's Vulkan driver. On Debian and Ubuntu: `apt install libvulkan1 "
    "mesa-vulkan-drivers` covers AMD and Intel, and adds a software adapter; NVIDIA's comes with its own "
    "driver (in a container, set NVIDIA_DRIVER_CAPABILITIES=all).",
)

_guard = ForkSafeLock()


def create_instance(chosen: Backends, **extras: Any) -> Any:
    """``extras`` are members of ``WGPUInstanceExtras``. Call it within `quiet_mesa`."""
    usual = {
        "backends": chosen.flags,
        "flags": lib.WGPUInstanceFlag_Default,
        # Left undefined, it would be any dxcompiler.dll that Windows finds, in the current folder too.
        "dx12ShaderCompiler": lib.WGPUDx12Compiler_Dxc if chosen.dxc else lib.WGPUDx12Compiler_Fxc,
        "dxcPath": chosen.dxc or "",
        "dxcMaxShaderModel": lib.WGPUDxcMaxShaderModel_V6_7,
    }  # budgetForDeviceCreation stays null: gpu/runtime/free_memory.py says why.
    descriptor = new("WGPUInstanceDescriptor", nextInChain=new("WGPUInstanceExtras", **usual | extras))
    if not (handle := lib.wgpuCreateInstance(descriptor)):
        raise NoAdapterError("wgpu-native could not create an instance.")
    return handle


def request_adapter(instance: Any, **options: Any) -> Any:
    """``options`` are members of ``WGPURequestAdapterOptions``. Call it within `quiet_mesa`."""
    wanted = {"powerPreference": lib.WGPUPowerPreference_HighPerformance} | options
    mailbox = Mailbox()
    lib.wgpuInstanceRequestAdapter(
        instance, new("WGPURequestAdapterOptions", **wanted), mailbox.info(callbacks.on_adapter)
    )
    _, message, adapter = mailbox.reply()
    if not adapter:
        callbacks.deliver()
        raise NoAdapterError(f"No WebGPU adapter was found. {DRIVER_ADVICE} wgpu-native says: {message}")
    return adapter


def request_device(adapter: Any, name: object, errors: Mailbox, losses: Mailbox, /, **members: Any) -> Any:
    """A device that reports to those mailboxes. ``members`` are those of ``WGPUDeviceDescriptor``."""
    reporting = {
        "deviceLostCallbackInfo": losses.info(callbacks.on_lost),
        # Without this callback, any error aborts the process.
        "uncapturedErrorCallbackInfo": (ffi.NULL, callbacks.on_error, errors.token),
    }
    mailbox = Mailbox()
    lib.wgpuAdapterRequestDevice(
        adapter, new("WGPUDeviceDescriptor", **reporting | members), mailbox.info(callbacks.on_device)
    )
    _, message, device = mailbox.reply()
    if not device:
        callbacks.deliver()
        raise DeviceRequestError(f"{name} refused to make a device: {message}")
    return device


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
