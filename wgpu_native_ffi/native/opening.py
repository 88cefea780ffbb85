"""Creates an instance, and requests an adapter and a device. The caller releases each of them.

WebGPU answers requests through callbacks, but wgpu-native runs those before the requesting call returns, so
nothing here waits.
"""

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

# What to tell a user of this platform who has no adapter.
if sys.platform == "win32":
    DRIVER_ADVICE = "Install your GPU vendor's current driver, for Direct3D 12 or Vulkan."
elif sys.platform == "darwin":
    DRIVER_ADVICE = "Metal is needed, which virtual machines and containers often lack."
else:
    DRIVER_ADVICE = (
        "Install the Vulkan loader and your GPU's Vulkan driver. On Debian and Ubuntu: `apt install "
        "libvulkan1 mesa-vulkan-drivers` covers AMD and Intel, and adds a software adapter; NVIDIA's comes "
        "with its own driver (in a container, set NVIDIA_DRIVER_CAPABILITIES=all)."
    )

# This lock guards the temporary change that `quiet_mesa` makes to the process's environment.
_environment_guard = ForkSafeLock()


def create_instance(chosen: Backends, **extras: Any) -> Any:
    """Create an instance with the ``chosen`` back ends. Call this within `quiet_mesa`.

    ``extras`` are members of ``WGPUInstanceExtras``, and override the defaults here.
    """
    # budgetForDeviceCreation stays null: gpu/runtime/free_memory.py says why.
    defaults = {
        "backends": chosen.flags,
        "flags": lib.WGPUInstanceFlag_Default,
        # An undefined compiler would be any dxcompiler.dll that Windows finds, even in the current folder.
        "dx12ShaderCompiler": lib.WGPUDx12Compiler_Dxc if chosen.dxc_path else lib.WGPUDx12Compiler_Fxc,
        "dxcPath": chosen.dxc_path or "",
        "dxcMaxShaderModel": lib.WGPUDxcMaxShaderModel_V6_7,
    }
    extension = new("WGPUInstanceExtras", **(defaults | extras))
    descriptor = new("WGPUInstanceDescriptor", nextInChain=extension)

    instance = lib.wgpuCreateInstance(descriptor)
    if not instance:
        raise NoAdapterError("wgpu-native could not create an instance.")
    return instance


def request_adapter(instance: Any, **options: Any) -> Any:
    """Return an adapter, by default the high-performance one. Call this within `quiet_mesa`.

    ``options`` are members of ``WGPURequestAdapterOptions``.
    """
    defaults = {"powerPreference": lib.WGPUPowerPreference_HighPerformance}
    mailbox = Mailbox()
    request = new("WGPURequestAdapterOptions", **(defaults | options))
    lib.wgpuInstanceRequestAdapter(instance, request, mailbox.callback_info(callbacks.on_adapter))

    _, message, adapter = mailbox.reply()
    if not adapter:
        callbacks.deliver()
        raise NoAdapterError(f"No WebGPU adapter was found. {DRIVER_ADVICE} wgpu-native says: {message}")
    return adapter


def request_device(
    adapter: Any, adapter_name: object, errors: Mailbox, losses: Mailbox, /, **members: Any
) -> Any:
    """Return a new device, which posts its uncaptured errors to ``errors`` and its loss to ``losses``.

    ``adapter_name`` is for the error message. ``members`` are members of ``WGPUDeviceDescriptor``.
    """
    default_callbacks = {
        "deviceLostCallbackInfo": losses.callback_info(callbacks.on_lost),
        # Without this callback, any error aborts the process.
        "uncapturedErrorCallbackInfo": (ffi.NULL, callbacks.on_error, errors.token),
    }
    mailbox = Mailbox()
    descriptor = new("WGPUDeviceDescriptor", **(default_callbacks | members))
    lib.wgpuAdapterRequestDevice(adapter, descriptor, mailbox.callback_info(callbacks.on_device))

    _, message, device = mailbox.reply()
    if not device:
        callbacks.deliver()
        raise DeviceRequestError(f"{adapter_name} refused to make a device: {message}")
    return device


@contextmanager
def quiet_mesa() -> Iterator[None]:
    """Keep Mesa's drivers from printing an error while the block creates an instance or lists adapters.

    Only one thread at a time can be inside such a block.
    """
    with _environment_guard.lock, _placeholder_runtime_folder():
        yield


@contextmanager
def _placeholder_runtime_folder() -> Iterator[None]:
    """Set XDG_RUNTIME_DIR during the block, if this is Linux and the variable is not set.

    Mesa's device-select layer prints an error when it looks for Wayland without that variable.
    """
    is_unset = sys.platform == "linux" and _c_getenv(b"XDG_RUNTIME_DIR") is None
    if is_unset:
        os.putenv("XDG_RUNTIME_DIR", "/nonexistent")
    try:
        yield
    finally:
        if is_unset:
            os.unsetenv("XDG_RUNTIME_DIR")


def _c_getenv(name: bytes) -> Any:
    """Read a variable through the C library. os.environ misses what a C host has set since Python started."""
    prototype = ctypes.CFUNCTYPE(ctypes.c_char_p, ctypes.c_char_p)
    getenv = prototype(("getenv", ctypes.CDLL(None)))
    return getenv(name)
