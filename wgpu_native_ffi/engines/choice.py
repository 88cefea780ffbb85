"""What ``device=`` means."""

from __future__ import annotations

import os
import sys
import warnings
from typing import TYPE_CHECKING, TypeAlias, TypeGuard

from ..errors import DeviceRequestError, InputError, LibraryError, NoAdapterError
from .cpu import NumpyEngine
from .protocol import Engine

if TYPE_CHECKING:
    from ..gpu.buffer import Buffer
    from ..gpu.device import Device

DeviceChoice: TypeAlias = "Device | str | Engine | None"

NAMES = ("gpu", "webgpu", "cpu")
_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep

# Set once it has been found out, and said, that there is no GPU.
_no_gpu = False


def resolved(device: DeviceChoice) -> DeviceChoice:
    """With WGPU_NATIVE_FFI_DEVICE in place of None, and a name checked."""
    label = "device"
    if device is None:
        label = "WGPU_NATIVE_FFI_DEVICE"
        device = os.environ.get(label) or None
    if isinstance(device, str) and device not in NAMES:
        raise InputError(f'{label} must be "gpu", "webgpu" or "cpu", not {device!r}.')
    return device


def engine_for(device: DeviceChoice) -> Engine:
    """The library is loaded only if it is needed, so the NumPy engine works even where it cannot be."""
    if (device := resolved(device)) is None:
        return _automatic()
    if isinstance(device, Engine):
        return device
    if isinstance(device, str) and device == "cpu":
        return NumpyEngine()

    from .webgpu import engine_on

    return engine_on(device)


def engine_beside(device: DeviceChoice, *operands: object) -> Engine:
    """Without a ``device``, the work runs where the first buffer is."""
    buffers = [each.device for each in operands if is_buffer(each)]
    return engine_for(buffers[0] if buffers and device is None else device)


def is_buffer(value: object) -> TypeGuard[Buffer]:
    # Importing Buffer would load the library, which the NumPy engine must do without.
    module = sys.modules.get("wgpu_native_ffi.gpu.buffer")
    return isinstance(value, getattr(module, "Buffer", ()))


def portable_choice(engine: Engine) -> str | None:
    """The ``device=`` that gives the like of ``engine`` in another process, which may have no GPU."""
    device = engine.device
    if isinstance(device, str):
        return device
    return None if device.info.is_hardware else "webgpu"


def _automatic() -> Engine:
    global _no_gpu
    try:
        from ..gpu import default

        if default.made_by_init():
            return engine_for("webgpu")
        if not _no_gpu or default.current():
            return engine_for("gpu")
    except (LibraryError, NoAdapterError, DeviceRequestError) as error:
        if not _no_gpu:
            _no_gpu = True
            message = f'Computing with NumPy on the CPU; device="cpu" does so without this warning. {error}'
            warnings.warn(message, RuntimeWarning, stacklevel=_callers_level())
    return NumpyEngine()


def _callers_level() -> int:
    frame, level = sys._getframe(1), 1
    while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    return level
