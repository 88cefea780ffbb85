"""The engine that runs on a WebGPU device."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...errors import InputError
from ...gpu.buffer import Buffer
from ...gpu.default import default_device, hardware_device
from ...gpu.device import Device
from ...gpu.internal import queue_of
from ..protocol import Vectors
from .kmeans import WebGpuClustering
from .lists import WebGpuLists
from .operations import WebGpuOperations
from .resident import BufferRows
from .rows import WebGpuRows
from .store import Store
from .tuning import Hardware


class WebGpuEngine:
    def __init__(self, device: Device) -> None:
        self.device = device
        self.require_usable = queue_of(device).context.require_usable
        self.require_usable()
        self._hardware = Hardware.of(queue_of(device).context)
        self.operations = WebGpuOperations(device, self._hardware)

    def resident(self, value: object) -> BufferRows | None:
        if not isinstance(value, Buffer) or value.device is not self.device or not value.nbytes:
            return None
        if value.dtype not in (np.float32, np.float16) or len(value.shape) not in (1, 2):
            return None
        matrix = value.reshape(value.shape if len(value.shape) == 2 else (1, len(value)))
        return BufferRows(matrix, self._hardware, range(len(matrix)))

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
