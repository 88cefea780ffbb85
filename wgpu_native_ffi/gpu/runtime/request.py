"""Asking an adapter for a device of our own."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from ...native.callbacks import Mailbox
from ...native.opening import request_device
from . import capabilities, instance
from .adapter import AdapterInfo


class Request(NamedTuple):
    """See `Device`."""

    choice: AdapterInfo | int | str | None
    limits: Mapping[str, int] | None
    features: Iterable[str] | None
    extra_features: Iterable[str]

    def send(self, adapter: Any, info: AdapterInfo, errors: Mailbox, losses: Mailbox) -> Any:
        """A new ``WGPUDevice``, which reports to those mailboxes."""
        limits = capabilities.required_limits(info.limits, self.limits)
        features = capabilities.required_features(info.features, self.features, self.extra_features)
        instance.note_device()
        return request_device(adapter, info, errors, losses, requiredLimits=limits, requiredFeatures=features)
