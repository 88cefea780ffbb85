"""Labelling rows with their nearest centroids."""

from __future__ import annotations

import numpy as np

from ...._util.blocks import pieces, slices
from ...._util.sizes import ceil_div
from ....gpu.buffer import Buffer
from ....gpu.internal import Scratch, Span, queue_of, span_of
from ...centre import MOST_SCREENED_DIM
from ...entries import rows_of
from ...labels import Labels
from ...metrics import Metric, screen_slack, screen_underflow
from .. import shaders
from ..lengths import add_lengths
from ..rows import WebGpuRows
from ..steps import Steps, words
from ..store import Store
from .pieces import NOTE_BYTES, Piece, pieces_from

SEARCHED_VALUES = 2**24


def notes_bytes(some: list[Piece]) -> int:
    return 4 + NOTE_BYTES * max(piece.size for piece in some)


def can_tile(store: Store) -> bool:
    """A tile's sums are too rough for longer rows. Those are labelled by `searched_labels`."""
    return store.dim <= MOST_SCREENED_DIM


def labels_from(store: Store, start: int, centroids: WebGpuRows, metric: Metric) -> Labels:
    """Those of the rows from ``start`` on, whose lengths are up to date."""
    some, device = pieces_from(store, start), store.device
    if not can_tile(store):
        return np.concatenate([searched_labels(store, piece, centroids, metric) for piece in some])
    labels, steps = np.empty(store.count - start, np.uint32), Steps(device, store.hardware)
    measure_centroids(steps, store, centroids.store)
    with Scratch(queue_of(device).pool, (notes_bytes(some), 4 * max(piece.size for piece in some))) as spans:
        for piece in some:
            out = spans[1].part(0, 4 * piece.size)
            add_assignment(steps, store, piece, centroids.store, metric, spans[0], out)
            steps.run_and_read(out).copy_into(labels[piece.start - start :][: piece.size])
            steps = Steps(device, store.hardware)
    return labels


def searched_labels(store: Store, piece: Piece, centroids: WebGpuRows, metric: Metric) -> Labels:
    centroids.make_ready(metric)
    blocks = (store.read(piece.rows[part]) for part in slices(piece.size, SEARCHED_VALUES // store.dim))
    return np.concatenate([rows_of(centroids.best(block, 1)[:, 0]) for block in blocks])


def measure_centroids(steps: Steps, store: Store, centroids: Store) -> None:
    """From the rows' centre, in place of their own lengths."""
    centroids.forget_lengths()
    for chunk in centroids.chunks:
        vectors, lengths = span_of(chunk.vectors.view(0, chunk.used)), span_of(chunk.lengths)
        add_lengths(steps, vectors, 4 * store.width, lengths, centre=store.centre_span)


def add_assignment(
    steps: Steps,
    store: Store,
    piece: Piece,
    centroids: Store,
    metric: Metric,
    notes: Span,
    out: Buffer | Span,
) -> None:
    tile, is_cosine = store.hardware.tile(centroids.count), metric is Metric.COSINE
    groups, scored = ceil_div(piece.size, tile.rows), metric if is_cosine else Metric.SQEUCLIDEAN
    steps.clear(notes.part(0, 4))
    for differences in (False,) if is_cosine else (False, True):
        centre = None if differences else store.centre_span
        settings = {"CENTRED": centre is not None, "DIFFERENCES": differences, "HALF": store.half}
        kernel = shaders.kernel(
            store.device, "assign", METRIC=scored, **settings, **tile.settings(store.width)
        )
        each = groups * tile.work(store.width) * (1 + differences)
        most = min(store.hardware.submission_work // each, tile.most_in_turn(store.width))
        for chunk in centroids.chunks:
            for first_tile, tiles in pieces(ceil_div(chunk.used, tile.queries), most):
                first = first_tile * tile.queries
                count = min(tiles * tile.queries, chunk.used - first)
                is_last = chunk.start + first + count == centroids.count
                params = words(
                    piece.first, piece.size, first, count, chunk.start + first, store.width, is_last
                )
                steps.add(
                    kernel,
                    params + words(screen_slack(store.dim), screen_underflow(store.dim)),
                    *(chunk.vectors, chunk.lengths, piece.chunk.vectors, piece.chunk.lengths),
                    *(store.origin, notes, out),
                    groups=(groups,),
                    work=tiles * each,
                )
