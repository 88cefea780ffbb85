"""The process-wide device."""

from __future__ import annotations

from typing import Any

from .._util.locks import ForkSafeLock
from ..errors import NoAdapterError, StateError
from ..native.opening import DRIVER_ADVICE
from .device import Device
from .runtime.adapter import chosen_adapter

_guard = ForkSafeLock()
_device: Device | None = None
_init_options: dict[str, Any] | None = None  # None unless `init` has made the device


def init(**device_options: Any) -> Device:
    """Make the process-wide device, with the options of `Device`. Repeating the call does no harm.

    :param device_options: as for `Device`.
    :returns: the process-wide device.
    :raises NoAdapterError: if no adapter matches.
    :raises StateError: if the device exists already, and was made with other options.
    """
    global _device, _init_options
    with _guard.lock:
        if (device := current()) is None:
            _device, _init_options = Device(**device_options), device_options
            return _device
        if device_options and device_options != _init_options:
            raise StateError(
                "The process-wide device exists already, with other options. Call init() before anything "
                "uses it, or call default_device().close() first."
            )
        return device


def default_device() -> Device:
    """The process-wide device. It is made on first use, and again if it was closed.

    :returns: an open `Device`.
    :raises NoAdapterError: if there is no adapter.
    """
    global _device, _init_options
    with _guard.lock:
        if (device := current()) is not None:
            return device
        _device, _init_options = Device(), None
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
    return _init_options is not None and current() is not None
