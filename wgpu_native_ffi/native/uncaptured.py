"""Keeps the errors that no scope has caught, for each device that `raw.request_device` has made."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from .callbacks import Mailbox

mailboxes: dict[Any, Mailbox] = {}  # The key is the device's handle.
_watchers: dict[object, list[Mailbox]] = {}  # The list of each `watch_new_devices` block that is open.


def register(device: Any, errors: Mailbox) -> None:
    """Note that a new device posts its uncaptured errors to ``errors``."""
    mailboxes[device] = errors
    for watched in list(_watchers.values()):
        watched.append(errors)


@contextmanager
def watch_new_devices() -> Iterator[list[Mailbox]]:
    """Give a list that collects the mailboxes of the devices made during the block, even released ones."""
    key = object()
    _watchers[key] = []
    try:
        yield _watchers[key]
    finally:
        del _watchers[key]
