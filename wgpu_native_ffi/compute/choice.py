"""Resolves the ``device=`` argument of the public calls.

wgpu-native is loaded only once a choice needs it, so the NumPy engine works where it cannot be loaded.
"""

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

# "gpu" is a hardware adapter, "webgpu" is any adapter, even a software one, and "cpu" is NumPy.
DEVICE_NAMES = ("gpu", "webgpu", "cpu")
_PACKAGE_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep

# True once the search for a GPU has failed and the user has been warned. Neither is then repeated.
_has_warned_of_no_gpu = False


def checked_choice(device: DeviceChoice) -> DeviceChoice:
    """Return ``device``, or WGPU_NATIVE_FFI_DEVICE in place of None. Refuse a name that is unknown."""
    origin = "device"
    if device is None:
        origin = "WGPU_NATIVE_FFI_DEVICE"
        device = os.environ.get(origin) or None
    if isinstance(device, str) and device not in DEVICE_NAMES:
        raise InputError(f'{origin} must be "gpu", "webgpu" or "cpu", not {device!r}.')
    return device


def choose_device(choice: DeviceChoice, *operands: object) -> Device | str | ComputeEngine:
    """Return an open `Device` or "cpu". An engine that was passed as ``device=`` is returned as it is.

    Without a choice, the work runs on the device of the first Buffer among the ``operands``.
    """
    buffers = [operand for operand in operands if is_buffer(operand)]
    choice = buffers[0].device if buffers and choice is None else checked_choice(choice)
    if choice is None:
        return _choose_automatically()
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
    """Return whether ``value`` is a `Buffer`, without loading wgpu-native as importing that class would."""
    # Until its module has been imported, no Buffer can exist. Nothing is an instance of the empty tuple.
    module = sys.modules.get("wgpu_native_ffi.gpu.buffer")
    return isinstance(value, getattr(module, "Buffer", ()))


def _choose_automatically() -> Device | str:
    """Return the device from `init` if there is one, or else a hardware GPU, or else "cpu" with a warning."""
    global _has_warned_of_no_gpu
    try:
        from ..gpu import default

        if default.is_made_by_init():
            return default.default_device()
        # After a failed search, try again only if a default device has been opened since.
        if not _has_warned_of_no_gpu or default.current_device():
            return default.hardware_device()
    except (LibraryError, NoAdapterError, DeviceRequestError) as error:
        if not _has_warned_of_no_gpu:
            _has_warned_of_no_gpu = True
            message = f'Computing with NumPy on the CPU; device="cpu" does so without this warning. {error}'
            warnings.warn(message, RuntimeWarning, stacklevel=_user_stack_level())
    return "cpu"


def _user_stack_level() -> int:
    """Return the ``stacklevel`` at which the caller's warning names the first frame outside this package."""
    frame = sys._getframe(1)
    level = 1
    while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE_FOLDER):
        frame = frame.f_back
        level += 1
    return level
