"""Keep the process-wide device, which calls use unless they are given another.

`_guard` is held while the device is looked up or replaced, so that threads that race open only one device.
"""

from __future__ import annotations

from typing import Any

from .._util.locks import ForkSafeLock
from ..errors import NoAdapterError, StateError
from ..native.opening import DRIVER_ADVICE
from .device import Device
from .runtime.adapter import choose_adapter

_guard = ForkSafeLock()
_device: Device | None = None
# The options with which `init` opened `_device`, or None if `init` did not open it.
_init_options: dict[str, Any] | None = None


def init(**device_options: Any) -> Device:
    """Open the process-wide device with the given options. Repeating the call does no harm.

    :param device_options: keyword arguments for `Device`.
    :returns: the process-wide device.
    :raises NoAdapterError: if no adapter matches.
    :raises StateError: if the device exists already, and was made with other options.
    """
    global _device, _init_options
    with _guard.lock:
        device = current_device()
        if device is None:
            # One statement, so that Ctrl-C cannot come between the two stores.
            _device, _init_options = Device(**device_options), device_options
            return _device
        if device_options and device_options != _init_options:
            raise StateError(
                "The process-wide device exists already, with other options. Call init() before anything "
                "uses it, or call default_device().close() first."
            )
        return device


def default_device() -> Device:
    """Return the process-wide device. It is opened on first use, and again if it has been closed.

    :returns: an open `Device`.
    :raises NoAdapterError: if there is no adapter.
    """
    global _device, _init_options
    with _guard.lock:
        device = current_device()
        if device is not None:
            return device
        # One statement, so that Ctrl-C cannot come between the two stores.
        _device, _init_options = Device(), None
        return _device


def hardware_device() -> Device:
    """Return the process-wide device, or raise `NoAdapterError` if its adapter is software.

    If no device is open yet, the adapter is checked first, so this never opens a software device.
    """
    with _guard.lock:
        device = current_device()
        if device is not None:
            info = device.info
        else:
            with choose_adapter(None) as (_, _, adapter_info):
                info = adapter_info
        if not info.is_hardware:
            raise NoAdapterError(f"The adapter {info} is software, not a GPU. {DRIVER_ADVICE}")
        return default_device()


def current_device() -> Device | None:
    """Return the process-wide device if it is open, and otherwise None."""
    return None if _device is None or _device.closed else _device


def is_made_by_init() -> bool:
    """Return whether the process-wide device is open, and was opened by a call of `init`."""
    return _init_options is not None and current_device() is not None
