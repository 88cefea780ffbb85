"""Labelling rows with their nearest centroids."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from ..._util.blocks import pieces, slices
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

SEARCHED_VALUES = 2**24


def max_piece_rows(store: DeviceVectors) -> int:
    gpu, widest = store.gpu, max(FLOAT32_TILES.usual, key=lambda tile: tile.queries)
    return min(
        min(store.capacity.headroom // 4, gpu.window_bytes)
        // shader_dtype("kmeans/assign", "RowState").itemsize,
        min(gpu.submission_work // (2 * widest.work(store.width)) or 1, gpu.max_groups) * widest.rows,
        Teams.of(store.width).max_vectors(gpu),
    )


def pieces_from(store: DeviceVectors, start: int = 0) -> list[RowRun]:
    """The rows from ``start`` on, in runs for one dispatch each. No rounding may depend on the cuts."""
    max_rows = max_piece_rows(store)
    left = [(chunk, range(chunk.used)[max(start - chunk.start, 0) :]) for chunk in store.chunks]
    return [
        RowRun(chunk.vectors, chunk.norms, slots[first : first + size], chunk.start + slots[first], store.dim)
        for chunk, slots in left
        for first, size in pieces(len(slots), max_rows)
    ]


def whole_chunks(store: DeviceVectors) -> list[RowRun]:
    return [
        RowRun(each.vectors, each.norms, range(each.used), each.start, store.dim) for each in store.chunks
    ]


def progress_bytes(some: Iterable[RowRun]) -> int:
    return shader_dtype("kmeans/assign", "Progress", max(len(piece.slots) for piece in some)).itemsize


def can_tile(store: DeviceVectors) -> bool:
    """A tile's sums are too rough for longer rows. Those are labelled by `searched_labels`."""
    return store.dim <= MAX_SCREENED_DIM


def labels_from(rows: Codes, start: int, centroids: CentroidSearcher, metric: Metric) -> Labels:
    """Those of the rows from ``start`` on."""
    store, some = rows.store, pieces_from(rows.store, start)
    if not can_tile(store):
        return np.concatenate([searched_labels(store, piece, centroids, metric) for piece in some])
    labels, steps = np.empty(store.count - start, np.uint32), Steps(store.gpu)
    centroids.take_norms_from(steps, rows.centre)
    sizes = progress_bytes(some), 4 * max(len(piece.slots) for piece in some)
    with store.gpu.scratch(sizes) as spans:
        for piece in some:
            out = spans[1].part(0, 4 * len(piece.slots))
            kmeans.assign(steps, piece, whole_chunks(centroids.store), metric, rows.centre, spans[0], out)
            steps.run_and_read(out).copy_into(labels[piece.start - start :][: len(piece.slots)])
            steps = Steps(store.gpu)
    return labels


def searched_labels(
    store: DeviceVectors, piece: RowRun, centroids: CentroidSearcher, metric: Metric
) -> Labels:
    centroids.prepare_for(metric)
    numbers, request = np.arange(piece.start, piece.start + len(piece.slots)), SearchRequest(metric, 1)
    blocks = (store.gather(numbers[part]) for part in slices(len(numbers), SEARCHED_VALUES // store.dim))
    return np.concatenate([rows_of(centroids.search(block, request)[:, 0]) for block in blocks])
