"""Asking an adapter for a device of our own."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from ...errors import DeviceRequestError
from ...native import callbacks, ffi, lib
from ...native.callbacks import Mailbox
from . import capabilities, instance
from .adapter import AdapterInfo


class Request(NamedTuple):
    """See `Device`."""

    choice: AdapterInfo | int | str | None
    limits: Mapping[str, int] | None
    features: Iterable[str] | None

    def send(self, adapter: Any, info: AdapterInfo, errors: Mailbox, losses: Mailbox) -> Any:
        """A new ``WGPUDevice``, which reports to those mailboxes."""
        limits = capabilities.required_limits(info.limits, self.limits)
        features = capabilities.required_features(info.features, self.features)
        descriptor = ffi.new("WGPUDeviceDescriptor *")
        descriptor.requiredLimits = limits
        descriptor.requiredFeatures, descriptor.requiredFeatureCount = features, len(features)
        descriptor.deviceLostCallbackInfo = losses.info(callbacks.on_lost)
        # Without this callback, any error aborts the process.
        descriptor.uncapturedErrorCallbackInfo = (ffi.NULL, callbacks.on_error, errors.token, ffi.NULL)

        mailbox = Mailbox()
        instance.note_device()
        lib.wgpuAdapterRequestDevice(adapter, descriptor, mailbox.info(callbacks.on_device))
        _, message, device = mailbox.reply()
        if not device:
            callbacks.deliver()
            raise DeviceRequestError(f"{info} refused to make a device: {message}")
        return device
