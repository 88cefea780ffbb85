"""The process-wide device."""

from __future__ import annotations

import warnings
from typing import Any

from .._util.locks import ForkSafeLock
from ..errors import NoAdapterError
from ..native.opening import DRIVER_ADVICE
from .device import Device
from .runtime.adapter import chosen_adapter

_guard = ForkSafeLock()
_device: Device | None = None
_made_by_init = False


def init(**device_options: Any) -> Device:
    """Make the process-wide device, with the options of `Device`. If there is one, warn and keep it.

    :param device_options: as for `Device`.
    :returns: the process-wide device.
    :raises NoAdapterError: if no adapter matches.
    """
    global _device, _made_by_init
    with _guard.lock:
        if (device := current()) is not None:
            warnings.warn(
                "The process-wide device exists already, and is kept. Call init() before anything uses "
                "it, or close it first.",
                RuntimeWarning,
                stacklevel=2,
            )
            return device
        _device, _made_by_init = Device(**device_options), True
        return _device


def default_device() -> Device:
    """The process-wide device. It is made on first use, and again if it was closed.

    :returns: an open `Device`.
    :raises NoAdapterError: if there is no adapter.
    """
    global _device, _made_by_init
    with _guard.lock:
        if (device := current()) is not None:
            return device
        _device, _made_by_init = Device(), False
        return _device


def hardware_device() -> Device:
    """The process-wide device, which must be hardware. A software one is not opened just to refuse it."""
    with _guard.lock:
        if (device := current()) is not None:
            info = device.info
        else:
            with chosen_adapter(None) as (_, _, info):
                pass
        if not info.is_hardware:
            raise NoAdapterError(f"The adapter {info} is software, not a GPU. {DRIVER_ADVICE}")
        return default_device()


def current() -> Device | None:
    """The process-wide device, if it is open."""
    return None if _device is None or _device.closed else _device


def made_by_init() -> bool:
    return _made_by_init and current() is not None
