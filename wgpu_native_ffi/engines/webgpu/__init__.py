"""The engine that runs on a WebGPU device."""

from __future__ import annotations

from ...gpu.device import Device
from .operations import WebGpuOperations
from .rows import WebGpuRows
from .store import Store
from .tuning import Hardware


class WebGpuEngine:
    def __init__(self, device: Device) -> None:
        self.device = device
        self.require_usable = device.queue.context.require_usable
        self.require_usable()
        self._hardware = Hardware.of(device.queue.context)
        self.operations = WebGpuOperations(device, self._hardware)

    def rows(self, dim: int) -> WebGpuRows:
        return WebGpuRows(Store(self.device, self._hardware, dim))
