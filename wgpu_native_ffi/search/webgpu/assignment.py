"""Labelling a store's rows with their nearest centroids, for k-means and for inverted lists.

Usually shaders/kmeans/assign.wgsl does that with a tiled GEMM. Rows that are too long for its error bound are
read back instead, and used as the queries of an ordinary search of the centroids.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._util.blocks import split_slices
from ...compute.engine import Indices, Vectors
from ...compute.metrics import Metric
from ...compute.shapes import FLOAT32_TILES, Teams
from ...compute.steps import Steps
from ...gpu.internal import shader_dtype, span_of
from ..keys import Keys, rows_of, unpack
from ..request import SearchRequest
from ..rows.lists import Labels
from ..screening import MAX_SCREENED_DIM
from .codes import Codes
from .launchers import kmeans
from .launchers.kmeans import RowRun
from .searcher import CentroidSearcher, copy_to_new_store
from .store import DeviceVectors

MAX_SEARCHED_VALUES = 2**24  # `label_by_search` reads this many values back to the host at a time.
# Runs start at multiples of this many rows, where a binding of codes of any width can start too.
RUN_ALIGNMENT_ROWS = 16


def max_run_rows(store: DeviceVectors) -> int:
    """Return the most rows that one dispatch of a k-means shader can take."""
    gpu = store.gpu
    # `kmeans.assign` keeps a state for each row in scratch memory, its *progress*. That must fit the
    # headroom, so that the rows of a full index can still be labelled.
    max_progress_bytes = min(store.row_capacity.headroom_bytes // 4, gpu.max_window_bytes)
    limit_by_memory = max_progress_bytes // shader_dtype("kmeans/progress", "RowState").itemsize

    # The pass of `assign` that takes differences counts as twice the work.
    widest_tile = max(FLOAT32_TILES.usual, key=lambda tile: tile.queries)
    max_tiles = max(gpu.submission_work // (2 * widest_tile.work(store.width)), 1)
    limit_by_tiles = min(max_tiles, gpu.max_groups) * widest_tile.rows
    max_rows = min(limit_by_memory, limit_by_tiles, Teams.for_width(store.width).max_vectors(gpu))
    return max_rows // RUN_ALIGNMENT_ROWS * RUN_ALIGNMENT_ROWS or max_rows


def split_into_runs(store: DeviceVectors, start: int = 0) -> list[RowRun]:
    """Return the rows from ``start`` on, in runs for one dispatch each.

    Where the cuts fall depends on the device, so no rounding may depend on them.
    """
    max_rows = max_run_rows(store)
    runs = []
    for chunk in store.chunks:
        slots = range(max(start - chunk.start, 0), chunk.used)
        for part in split_slices(len(slots), max_rows):
            run_slots = slots[part]
            runs.append(RowRun(chunk.vectors, chunk.norms, run_slots, chunk.start + run_slots[0], store.dim))
    return runs


def chunks_as_runs(store: DeviceVectors) -> list[RowRun]:
    """Return one run for each chunk, with all of its rows."""
    return [
        RowRun(chunk.vectors, chunk.norms, range(chunk.used), chunk.start, store.dim)
        for chunk in store.chunks
    ]


def progress_bytes(runs: Iterable[RowRun]) -> int:
    """Return the size of the scratch memory that `kmeans.assign` needs for the longest of the runs."""
    longest = max(len(run.slots) for run in runs)
    return shader_dtype("kmeans/progress", "Progress", longest).itemsize


def can_label_by_tiles(store: DeviceVectors) -> bool:
    """Tell whether the rows are short enough for a tile's rough sums. If not, use `label_by_search`."""
    return store.dim <= MAX_SCREENED_DIM


def label_rows(rows: Codes, start: int, centroids: CentroidSearcher, metric: Metric) -> Labels:
    """Return the nearest centroid of each row from ``start`` on. The norms in ``rows`` must be up to date."""
    store = rows.store
    runs = split_into_runs(store, start)
    if not can_label_by_tiles(store):
        return np.concatenate([label_by_search(store, run, centroids, metric) for run in runs])

    labels = np.empty(store.count - start, np.uint32)
    steps = Steps(store.gpu)
    centroids.measure_norms_from(steps, rows.centre)  # This shares the first run's submission.
    label_bytes = 4 * max(len(run.slots) for run in runs)
    with store.gpu.scratch((progress_bytes(runs), label_bytes)) as (progress, label_scratch):
        for run in runs:
            out = label_scratch.part(0, 4 * len(run.slots))
            kmeans.assign(steps, run, chunks_as_runs(centroids.store), metric, rows.centre, progress, out)
            first = run.start - start
            steps.run_and_read(out).copy_into(labels[first : first + len(run.slots)])
            steps = Steps(store.gpu)
    return labels


def label_by_search(store: DeviceVectors, run: RowRun, centroids: CentroidSearcher, metric: Metric) -> Labels:
    """Return the nearest centroid of each row of a run, by searching the centroids for it."""
    return rows_of(
        _search_nearest(store, np.arange(run.start, run.start + len(run.slots)), centroids, metric)
    )


def _search_nearest(store: DeviceVectors, rows: Indices, centroids: CentroidSearcher, metric: Metric) -> Keys:
    centroids.prepare_for(metric)
    request = SearchRequest(metric, 1)
    parts = split_slices(len(rows), MAX_SEARCHED_VALUES // store.dim)
    return np.concatenate([centroids.search(store.gather(rows[part]), request)[:, 0] for part in parts])


def find_nearest(store: DeviceVectors, rows: Indices, vectors: Vectors) -> tuple[NDArray[Any], Labels]:
    """Do the work of `Engine.find_nearest`. Call this in a job of the pool."""
    with ExitStack() as cleanup:
        if not can_label_by_tiles(store):
            searcher = CentroidSearcher(store, vectors, Metric.SQEUCLIDEAN, cleanup)
            return unpack(_search_nearest(store, rows, searcher, Metric.SQEUCLIDEAN), Metric.SQEUCLIDEAN)

        targets = chunks_as_runs(copy_to_new_store(store, vectors, cleanup))
        results = [_label_listed(store, run, listed, targets) for run, listed in _split_by_run(store, rows)]
    squared_distances, labels = zip(*results, strict=True)
    return np.concatenate(squared_distances), np.concatenate(labels)


def _split_by_run(store: DeviceVectors, rows: Indices) -> Iterator[tuple[RowRun, Indices]]:
    """Yield each run that has some of the ascending ``rows``, with their positions in that run."""
    for run in split_into_runs(store):
        start, stop = rows.searchsorted((run.start, run.start + len(run.slots)))
        if start < stop:
            yield run, rows[start:stop] - run.start


def _label_listed(
    store: DeviceVectors, run: RowRun, listed: Indices, targets: list[RowRun]
) -> tuple[Vectors, Labels]:
    """Return the squared distances and the labels of the ``listed`` rows of a run."""
    labels = np.empty(len(listed), np.uint32)
    state = np.zeros((), shader_dtype("kmeans/progress", "Progress", len(listed)))
    state["listed_count"] = len(listed)
    state["rows"]["listed"] = listed
    words = state.reshape(1).view(np.uint32)
    with (
        store.gpu.pooled_buffer(words.shape, np.uint32) as progress,
        store.gpu.scratch((labels.nbytes,)) as [out],
    ):
        progress.write(words)
        steps = Steps(store.gpu)
        kmeans.assign_listed(steps, run, targets, len(listed), span_of(progress), out, labels_by_list=True)
        steps.run_and_read(out).copy_into(labels)
        progress.read(out=words)
    return state["rows"]["best"].view(np.float32), labels
