"""The engine that runs on a WebGPU device."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...errors import InputError
from ...gpu.buffer import Buffer
from ...gpu.default import default_device, hardware_device
from ...gpu.device import Device
from ..inverted_lists import InvertedLists
from ..protocol import Engine, Searcher
from ..quantized.codec import Codec
from ..tuning import DEFAULT_TUNING, EngineTuning
from .hardware import Gpu
from .ivf_searcher import WebGpuIvfSearcher
from .kmeans.lloyd import lloyd
from .kmeans.seeding import seeds
from .operations import WebGpuOperations
from .quantizers.hamming import Hamming
from .rabitq_searcher import RabitqSearcher
from .search.screens import Screens
from .searcher import CodesSearcher, WebGpuSearcher
from .storage.resident import BufferRows
from .storage.stored_codes import StoredCodes
from .storage.vectors import DeviceVectors


class WebGpuEngine(Engine):
    seeds, lloyd = staticmethod(seeds), staticmethod(lloyd)

    def __init__(self, device: Device, tuning: EngineTuning = DEFAULT_TUNING) -> None:
        self.device, self.tuning, self.gpu = device, tuning, Gpu(device, tuning)
        self.operations = WebGpuOperations(self.gpu)

    def require_usable(self) -> None:
        self.gpu.queue.context.require_usable()

    def resident(self, value: object) -> BufferRows | None:
        if not isinstance(value, Buffer) or value.device is not self.device or not value.nbytes:
            return None
        if value.dtype not in (np.float32, np.float16) or len(value.shape) not in (1, 2):
            return None
        matrix = value.reshape(value.shape if len(value.shape) == 2 else (1, len(value)))
        return BufferRows(matrix, self.gpu, range(len(matrix)))

    def store(self, dim: int, dtype: np.dtype[Any], n_list: int = 0, words: int = 0) -> DeviceVectors:
        return DeviceVectors(self.gpu, dim, dtype, n_list, words)

    def searcher(self, store: DeviceVectors, lists: InvertedLists | None = None) -> Searcher:
        if store.is_bits:
            bits = StoredCodes(store, Hamming(store.dim))
            return CodesSearcher(Screens(bits, bits))
        return WebGpuSearcher(store) if lists is None else WebGpuIvfSearcher(store, lists)

    def code_searcher(self, store: DeviceVectors, lists: InvertedLists, codec: Codec) -> RabitqSearcher:
        return RabitqSearcher(store, lists, codec)


def engine_on(device: object) -> WebGpuEngine:
    """For a `Device`, ``"gpu"`` or ``"webgpu"``."""
    if isinstance(device, str):
        device = hardware_device() if device == "gpu" else default_device()
    if not isinstance(device, Device):
        raise InputError(f'device must be a Device, "gpu", "webgpu", "cpu" or None, not {device!r}.')
    return WebGpuEngine(device)
