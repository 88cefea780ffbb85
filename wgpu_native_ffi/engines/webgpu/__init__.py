"""The engine that runs on a WebGPU device."""

from __future__ import annotations

from ...gpu.device import Device
from ..metrics import Metric
from .rows import WebGpuRows
from .store import Store
from .tuning import Hardware


class WebGpuEngine:
    def __init__(self, device: Device) -> None:
        self.device = device
        self.require_usable = device.queue.context.require_usable
        self.require_usable()
        self._hardware = Hardware.of(device)

    def rows(self, dim: int, metric: Metric) -> WebGpuRows:
        return WebGpuRows(Store(self.device, self._hardware, dim, metric))
