"""Keeps the one ``WGPUInstance`` of the process, and knows whether a fork has made the driver unusable.

There is only one instance, because wgpu-native silently confuses the objects of different instances. It is
created on first use, under the lock that `quiet_mesa` holds, and is never released.

A forked child forgets its parent's instance. It may create its own only if the parent had never opened a
device, because otherwise the driver hangs in the child.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ...errors import StateError
from ...native import backends, callbacks
from ...native.opening import create_instance, quiet_mesa

FORKED_MESSAGE = (
    "This process was forked from one that had opened a GPU device, and the driver does not survive that. "
    'Start workers with "spawn": multiprocessing.get_context("spawn").'
)

_instance: Any = None
_dxc_path: str | None = None  # The DXC library that the instance compiles with on Direct3D 12, if any.
_has_opened_device = False  # True once this process, or one that it was forked from, has opened a device.
_was_forked_after_device = False


@contextmanager
def instance() -> Iterator[Any]:
    """Yield the process's instance, and create it on first use.

    Ask the instance for adapters inside the ``with`` block, which keeps Mesa from writing to stderr.
    """
    global _instance, _dxc_path
    if _was_forked_after_device:
        raise StateError(FORKED_MESSAGE)
    with quiet_mesa():
        callbacks.forward_log()
        if _instance is None:
            settings = backends.from_environment()
            _instance = create_instance(settings)
            _dxc_path = settings.dxc_path
        yield _instance


def dxc_path_of(handle: Any) -> str | None:
    """Return the DXC library that an instance compiles with. For a host's instance that is unknown: None."""
    return _dxc_path if is_ours(handle) else None


def is_ours(handle: Any) -> bool:
    """Return True if this ``WGPUInstance`` is the one that this module has created."""
    return bool(handle == _instance)


def note_device_opened() -> None:
    """Record that a device is being opened, after which forked children must keep away from the driver.

    Raise `StateError` if this process is such a child.
    """
    global _has_opened_device
    if _was_forked_after_device:
        raise StateError(FORKED_MESSAGE)
    _has_opened_device = True


def has_opened_device() -> bool:
    return _has_opened_device


def _forget_instance_after_fork() -> None:
    global _instance, _was_forked_after_device
    _instance = None
    _was_forked_after_device = _has_opened_device


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_instance_after_fork)
