"""Labelling a store's rows with their nearest centroids, for k-means and for inverted lists.

Usually shaders/kmeans/assign.wgsl does that with a tiled GEMM. Rows that are too long for its error bound are
read back instead, and used as the queries of an ordinary search of the centroids.
"""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from ..._util.blocks import split_evenly, split_slices
from ...compute.metrics import Metric
from ...compute.shapes import FLOAT32_TILES, Teams
from ...compute.steps import Steps
from ...gpu.internal import shader_dtype
from ..keys import rows_of
from ..request import SearchRequest
from ..rows.lists import Labels
from ..screening import MAX_SCREENED_DIM
from .codes import Codes
from .launchers import kmeans
from .launchers.kmeans import RowRun
from .searcher import CentroidSearcher
from .store import DeviceVectors

MAX_SEARCHED_VALUES = 2**24  # `label_by_search` reads this many values back to the host at a time.


def max_run_rows(store: DeviceVectors) -> int:
    """Return the most rows that one dispatch of a k-means shader can take."""
    gpu = store.gpu
    # `kmeans.assign` keeps a state for each row in scratch memory, its *progress*. That must fit the
    # headroom, so that the rows of a full index can still be labelled.
    max_progress_bytes = min(store.row_capacity.headroom_bytes // 4, gpu.max_window_bytes)
    limit_by_memory = max_progress_bytes // shader_dtype("kmeans/assign", "RowState").itemsize

    # The pass of `assign` that takes differences counts as twice the work.
    widest_tile = max(FLOAT32_TILES.usual, key=lambda tile: tile.queries)
    max_tiles = max(gpu.submission_work // (2 * widest_tile.work(store.width)), 1)
    limit_by_tiles = min(max_tiles, gpu.max_groups) * widest_tile.rows
    return min(limit_by_memory, limit_by_tiles, Teams.for_width(store.width).max_vectors(gpu))


def split_into_runs(store: DeviceVectors, start: int = 0) -> list[RowRun]:
    """Return the rows from ``start`` on, in runs for one dispatch each.

    Where the cuts fall depends on the device, so no rounding may depend on them.
    """
    max_rows = max_run_rows(store)
    runs = []
    for chunk in store.chunks:
        slots = range(max(start - chunk.start, 0), chunk.used)
        for first, size in split_evenly(len(slots), max_rows):
            run_slots = slots[first : first + size]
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
    return shader_dtype("kmeans/assign", "Progress", longest).itemsize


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
    centroids.prepare_for(metric)
    request = SearchRequest(metric, 1)
    rows = np.arange(run.start, run.start + len(run.slots))
    labels = []
    for part in split_slices(len(rows), MAX_SEARCHED_VALUES // store.dim):
        nearest = centroids.search(store.gather(rows[part]), request)
        labels.append(rows_of(nearest[:, 0]))
    return np.concatenate(labels)
