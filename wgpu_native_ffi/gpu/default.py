"""The process-wide device."""

from __future__ import annotations

import os
import threading
import warnings
from typing import Any

from .device import Device

_lock = threading.RLock()
_device: Device | None = None
_made_by_init = False


def init(**device_options: Any) -> Device:
    """Make the process-wide device, with the options of `Device`. If there is one, warn and keep it."""
    global _device, _made_by_init
    with _lock:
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
    """The process-wide device. It is made on first use, and again if it was closed."""
    global _device, _made_by_init
    with _lock:
        if (device := current()) is not None:
            return device
        _device, _made_by_init = Device(), False
        return _device


def current() -> Device | None:
    """The process-wide device, if it is open."""
    return None if _device is None or _device.closed else _device


def made_by_init() -> bool:
    return _made_by_init and current() is not None


def _after_fork() -> None:
    global _lock
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
