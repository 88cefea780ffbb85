"""The one ``WGPUInstance`` of the process.

There is only one because the library silently confuses the objects of different instances.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ...errors import StateError
from ...native import backends, callbacks
from ...native.opening import create_instance, quiet_mesa

FORKED = (
    "This process was forked from one that had opened a GPU device, and the driver does not survive that. "
    'Start workers with "spawn": multiprocessing.get_context("spawn").'
)

_instance: Any = None
_dxc: str | None = None
_had_device = False
_forked = False


@contextmanager
def instance() -> Iterator[Any]:
    """The instance, for as long as it takes to ask it for adapters."""
    global _instance, _dxc
    if _forked:
        raise StateError(FORKED)
    with quiet_mesa():
        callbacks.forward_log()
        if _instance is None:
            chosen = backends.from_environment()
            _dxc, _instance = chosen.dxc, create_instance(chosen)
        yield _instance


def dxc_of(handle: Any) -> str | None:
    """The DXC that an instance is known to compile with. What a host's instance uses is not known."""
    return _dxc if is_ours(handle) else None


def is_ours(handle: Any) -> bool:
    return bool(handle == _instance)


def note_device() -> None:
    """From now on, forked children must keep away from the driver."""
    global _had_device
    if _forked:
        raise StateError(FORKED)
    _had_device = True


def had_device() -> bool:
    return _had_device


def _after_fork() -> None:
    global _instance, _forked
    _instance, _forked = None, _had_device


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
