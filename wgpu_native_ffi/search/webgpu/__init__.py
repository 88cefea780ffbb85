"""The engine that runs on a WebGPU device."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...compute.metrics import Metric
from ...compute.webgpu import WebGpuComputeEngine
from ...gpu.buffer import Buffer
from ...gpu.device import Device
from ..protocol import Engine, RowSearcher
from ..rabitq.codec import Codec
from ..rows.lists import InvertedLists
from ..tuning import DEFAULT_TUNING, EngineTuning
from .codes import Codes
from .ivf_searcher import WebGpuIvfSearcher
from .kmeans import lloyd, seeds
from .quantizers import Hamming
from .rabitq import RabitqSearcher
from .resident import BufferRows
from .screens import ScreenChooser
from .searcher import PlannedRowSearcher, WebGpuSearcher
from .store import DeviceVectors


class WebGpuEngine(WebGpuComputeEngine, Engine):
    seeds, lloyd = staticmethod(seeds), staticmethod(lloyd)

    def __init__(self, device: Device, tuning: EngineTuning = DEFAULT_TUNING) -> None:
        super().__init__(device, tuning)
        self.tuning = tuning

    def resident(self, value: object) -> BufferRows | None:
        if not isinstance(value, Buffer) or value.device is not self.device or not value.nbytes:
            return None
        if value.dtype not in (np.float32, np.float16) or len(value.shape) not in (1, 2):
            return None
        matrix = value.reshape(value.shape if len(value.shape) == 2 else (1, len(value)))
        return BufferRows(matrix, self.gpu, range(len(matrix)))

    def store(self, dim: int, dtype: np.dtype[Any], n_list: int = 0, words: int = 0) -> DeviceVectors:
        return DeviceVectors(self.gpu, self.tuning, dim, dtype, n_list, words)

    def searcher(
        self, store: DeviceVectors, metric: Metric, lists: InvertedLists | None = None
    ) -> RowSearcher:
        if store.is_bits:
            return PlannedRowSearcher(metric, ScreenChooser(Codes(store, Hamming(store.dim))))
        return WebGpuSearcher(store, metric) if lists is None else WebGpuIvfSearcher(store, metric, lists)

    def code_searcher(self, store: DeviceVectors, lists: InvertedLists, codec: Codec) -> RabitqSearcher:
        return RabitqSearcher(store, lists, codec)
