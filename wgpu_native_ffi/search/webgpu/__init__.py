"""The search engine that runs on a WebGPU device.

A *store* (store.py) holds the rows on the GPU. A *searcher* (searcher.py) keeps what is derived from them,
such as norms and int8 codes. For each search, its *planner* (planner.py) picks a *strategy* (strategies/),
and an *executor* (executor.py) runs the dispatches that the strategy records through the launchers/.

Three things are named after the *screen*, the cheap arithmetic that rules rows out before they are scored:

- `ScreenChoice` says which codes one search screens with, and whether it estimates its thresholds.
- `ScreenChooser` keeps a store's codes, and makes that choice for each search.
- `Screened` is the strategy that screens a batch of queries with a tiled GEMM.
"""

from __future__ import annotations

from collections.abc import Generator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...compute.engine import Indices, Vectors
from ...compute.metrics import Metric
from ...compute.webgpu import WebGpuComputeEngine
from ...gpu.buffer import Buffer
from ...gpu.device import Device
from ..protocol import PLAIN_OBJECTIVE, Assignment, Engine, Matrix, Objective, RowSearcher
from ..rabitq.codec import Codec
from ..rows.lists import InvertedLists, Labels
from ..tuning import DEFAULT_TUNING, EngineTuning
from .assignment import find_nearest
from .codes import Codes
from .ivf_searcher import WebGpuIvfSearcher
from .kmeans import run_lloyd
from .quantizers import Hamming
from .rabitq import RabitqSearcher
from .resident import BufferRows
from .screens import ScreenChooser
from .searcher import PlannedRowSearcher, WebGpuSearcher
from .store import DeviceVectors


class WebGpuEngine(WebGpuComputeEngine, Engine):
    """Holds, searches and clusters rows on one WebGPU device. `Engine` documents the methods."""

    def __init__(self, device: Device, tuning: EngineTuning = DEFAULT_TUNING) -> None:
        super().__init__(device, tuning)
        self.tuning = tuning

    def as_resident(self, value: object) -> BufferRows | None:
        if not isinstance(value, Buffer) or value.device is not self.device or not value.nbytes:
            return None
        if value.dtype not in (np.float32, np.float16) or len(value.shape) not in (1, 2):
            return None
        matrix = value.reshape(value.shape if len(value.shape) == 2 else (1, len(value)))
        return BufferRows(matrix, self.gpu, range(len(matrix)))

    def view_rows(self, store: DeviceVectors, rows: Indices) -> Matrix:
        # Only float rows of one chunk, in order, can be read as queries where they are.
        chunk = next(chunk for chunk in store.chunks if rows[0] < chunk.stop)
        if store.is_bits or chunk.slots is not None or rows[-1] >= chunk.stop:
            return store.gather(rows)
        return BufferRows(chunk.vectors, self.gpu, rows - chunk.start)

    def new_store(
        self, dim: int, dtype: np.dtype[Any], n_list: int = 0, words: int = 0, lists_per_row: int = 1
    ) -> DeviceVectors:
        return DeviceVectors(self.gpu, self.tuning, dim, dtype, n_list, words, lists_per_row)

    def new_searcher(
        self, store: DeviceVectors, metric: Metric, lists: InvertedLists | None = None
    ) -> RowSearcher:
        if store.is_bits:
            return PlannedRowSearcher(metric, ScreenChooser(Codes(store, Hamming(store.dim))))
        if lists is None:
            return WebGpuSearcher(store, metric)
        return WebGpuIvfSearcher(store, metric, lists)

    def new_code_searcher(self, store: DeviceVectors, lists: InvertedLists, codec: Codec) -> RabitqSearcher:
        return RabitqSearcher(store, lists, codec)

    def find_nearest(
        self, store: DeviceVectors, rows: Indices, vectors: Vectors
    ) -> tuple[NDArray[Any], Labels]:
        return self.gpu.run_job(find_nearest, store, rows, vectors)

    def iterate_lloyd(
        self, store: DeviceVectors, centroids: Vectors, objective: Objective = PLAIN_OBJECTIVE
    ) -> Generator[Assignment, None, None]:
        return run_lloyd(store, centroids, objective)
