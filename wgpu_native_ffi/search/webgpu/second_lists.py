"""Chooses the second inverted lists of many rows on the GPU. ../rows/second_lists.py has the method."""

from __future__ import annotations

from contextlib import ExitStack, suppress

import numpy as np

from ... import compute
from ..._util.blocks import split_slices
from ...compute.engine import Indices, Vectors
from ...compute.gpu import THREADS
from ...compute.metrics import Metric
from ...compute.shapes import LOOP_BUDGET
from ...compute.steps import Steps
from ...errors import OutOfMemoryError
from ...gpu.buffer import Buffer
from ...gpu.internal import span_of
from ..rows.lists import Labels
from ..rows.second_lists import SecondListChooser
from .chunks import gather, pad_columns
from .launchers import kmeans
from .resident import BufferRows
from .store import DeviceVectors

MIN_GPU_ROWS = 64  # For fewer rows, or a smaller batch, the host is faster.


def add_second_labels(
    store: DeviceVectors, start: int, first_labels: Labels, chooser: SecondListChooser
) -> Labels:
    """Return both labels of the rows from ``start`` on.

    The host chooses instead if the rows are few, or if the GPU is short of memory.
    """
    gpu = store.gpu
    n_list = len(chooser.centroids)
    max_bytes = min(gpu.workspace_bytes() // 2, gpu.max_binding_bytes)
    limit_by_memory = max_bytes // (4 * max(n_list, store.pitch))
    limit_by_work = gpu.submission_work // (kmeans.SECOND_LIST_COST * n_list)
    batch = min(len(first_labels), limit_by_memory, limit_by_work, gpu.max_groups)
    fits = 4 * n_list * store.pitch <= gpu.max_binding_bytes and n_list <= THREADS * LOOP_BUDGET
    if fits and batch >= MIN_GPU_ROWS:
        with suppress(OutOfMemoryError), ExitStack() as cleanup:
            return _Batches(store, chooser, batch, cleanup).add_second_labels(start, first_labels)

    rows = np.arange(start, start + len(first_labels))
    parts = split_slices(len(rows), chooser.block_rows)
    return np.concatenate([chooser.add_second_labels(store.gather(rows[p]), first_labels[p]) for p in parts])


class _Batches:
    """Holds the memory to choose the second lists of ``size`` rows at a time, until ``cleanup`` frees it."""

    def __init__(
        self, store: DeviceVectors, chooser: SecondListChooser, size: int, cleanup: ExitStack
    ) -> None:
        self._store = store
        self._size = size
        self._is_cosine = chooser.metric is Metric.COSINE
        self._host_centroids: Vectors = pad_columns(chooser.centroids, store.pitch)
        device = store.gpu.device
        n_list = len(chooser.centroids)

        def allocate(*shape: int, dtype: np.dtype | type = np.float32) -> Buffer:
            return cleanup.enter_context(device.zeros(shape, dtype))

        self._centroids = cleanup.enter_context(device.upload(self._host_centroids))
        self._stored_rows = allocate(size, store.pitch, dtype=store.dtype)
        self._vectors = allocate(size, store.pitch)
        self._from_rows = allocate(size, n_list)
        self._from_centroids = allocate(min(size, n_list), n_list)
        self._firsts = allocate(size, 2, dtype=np.uint32)
        self._labels = allocate(size, dtype=np.uint32)

    def add_second_labels(self, start: int, first_labels: Labels) -> Labels:
        labels = np.column_stack((first_labels, first_labels))
        # In the order of their first lists, the rows of a batch share few centroids.
        order = first_labels.argsort(kind="stable")
        for part in split_slices(len(order), self._size):
            positions = order[part]
            labels[positions, 1] = self._choose(start + positions, first_labels[positions])
        return labels

    def _choose(self, rows: Indices, first_labels: Labels) -> Labels:
        gpu = self._store.gpu
        count = len(rows)
        distinct, lines = np.unique(first_labels, return_inverse=True)
        self._firsts[:count] = np.column_stack((first_labels, lines)).astype(np.uint32)
        self._vectors[: len(distinct)] = self._host_centroids[distinct]
        self._measure(len(distinct), self._from_centroids)

        gpu.run_job(gather, gpu, self._store.chunks, rows, self._stored_rows)
        stored = BufferRows(self._stored_rows, gpu, range(count), is_unit=self._is_cosine)
        gpu.run_job(stored.copy_to, span_of(self._vectors), 0, False)
        self._measure(count, self._from_rows)

        steps = Steps(gpu)
        kmeans.second_list(steps, count, self._from_rows, self._from_centroids, self._firsts, self._labels)
        steps.run()
        return self._labels[:count].read()

    def _measure(self, count: int, out: Buffer) -> None:
        """Compute the squared distances from the first ``count`` vectors to all the centroids."""
        compute.pairwise_scores(self._vectors[:count], self._centroids, metric="sqeuclidean", out=out[:count])
