"""The engine that runs on a WebGPU device."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...errors import InputError
from ...gpu.default import default_device, hardware_device
from ...gpu.device import Device
from ..protocol import Vectors
from .kmeans import WebGpuClustering
from .lists import WebGpuLists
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

    def rows(self, dim: int, dtype: np.dtype[Any]) -> WebGpuRows:
        return WebGpuRows(Store(self.device, self._hardware, dim, dtype))

    def lists(self, centroids: Vectors, dtype: np.dtype[Any]) -> WebGpuLists:
        return WebGpuLists(self.device, self._hardware, centroids, dtype)

    def clustering(self, dim: int, dtype: np.dtype[Any]) -> WebGpuClustering:
        return WebGpuClustering(self.rows(dim, dtype))


def engine_on(device: object) -> WebGpuEngine:
    """For a `Device`, ``"gpu"`` or ``"webgpu"``."""
    if isinstance(device, str):
        device = hardware_device() if device == "gpu" else default_device()
    if not isinstance(device, Device):
        raise InputError(f'device must be a Device, "gpu", "webgpu", "cpu" or None, not {device!r}.')
    return WebGpuEngine(device)
