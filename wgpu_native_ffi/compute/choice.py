"""What ``device=`` means. The library is loaded only if it is needed, so NumPy works where it cannot be."""

from __future__ import annotations

import os
import sys
import warnings
from typing import TYPE_CHECKING, TypeAlias, TypeGuard

from ..errors import DeviceRequestError, InputError, LibraryError, NoAdapterError
from .engine import ComputeEngine

if TYPE_CHECKING:
    from ..gpu.buffer import Buffer
    from ..gpu.device import Device

DeviceChoice: TypeAlias = "Device | str | ComputeEngine | None"

NAMES = ("gpu", "webgpu", "cpu")
_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep

# Set once it has been found out, and said, that there is no GPU.
_no_gpu = False


def checked_choice(device: DeviceChoice) -> DeviceChoice:
    """Put WGPU_NATIVE_FFI_DEVICE in place of None, and check a name."""
    label = "device"
    if device is None:
        label = "WGPU_NATIVE_FFI_DEVICE"
        device = os.environ.get(label) or None
    if isinstance(device, str) and device not in NAMES:
        raise InputError(f'{label} must be "gpu", "webgpu" or "cpu", not {device!r}.')
    return device


def choose_device(choice: DeviceChoice, *operands: object) -> Device | str | ComputeEngine:
    """Return an open `Device` or "cpu". An engine that was passed as ``device=`` is returned as it is.

    Without a choice, the work runs where the first Buffer among the ``operands`` is.
    """
    buffers = [operand for operand in operands if is_buffer(operand)]
    choice = buffers[0].device if buffers and choice is None else checked_choice(choice)
    if choice is None:
        return _gpu_or_else_cpu()
    if isinstance(choice, ComputeEngine) or (isinstance(choice, str) and choice == "cpu"):
        return choice

    from ..gpu.default import default_device, hardware_device
    from ..gpu.device import Device

    if isinstance(choice, str):
        return hardware_device() if choice == "gpu" else default_device()
    if not isinstance(choice, Device):
        raise InputError(f'device must be a Device, "gpu", "webgpu", "cpu" or None, not {choice!r}.')
    return choice


def is_buffer(value: object) -> TypeGuard[Buffer]:
    # Importing Buffer would load the library, which the NumPy engine must do without.
    module = sys.modules.get("wgpu_native_ffi.gpu.buffer")
    return isinstance(value, getattr(module, "Buffer", ()))


def _gpu_or_else_cpu() -> Device | str:
    global _no_gpu
    try:
        from ..gpu import default

        if default.made_by_init():
            return default.default_device()
        if not _no_gpu or default.current():
            return default.hardware_device()
    except (LibraryError, NoAdapterError, DeviceRequestError) as error:
        if not _no_gpu:
            _no_gpu = True
            message = f'Computing with NumPy on the CPU; device="cpu" does so without this warning. {error}'
            warnings.warn(message, RuntimeWarning, stacklevel=_callers_level())
    return "cpu"


def _callers_level() -> int:
    frame, level = sys._getframe(1), 1
    while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    return level
