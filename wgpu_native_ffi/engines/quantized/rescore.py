"""Exact scores of candidates, from originals on the host, on several cores.

Sums are float32, from differences. NumPy adds each contiguous row pairwise and in one fixed order, so a term
goes through fewer roundings than on the GPU, and a pair gets the same bits in any batch.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._util.blocks import slices
from ..._util.sizes import ceil_div
from ..._util.threads import CORES, in_threads
from ..keys import MIN_EMPTY_KEY, NO_KEY, Keys, pack, rows_of
from ..metrics import Metric, divisors
from ..protocol import Vectors
from .originals import Originals

# A smaller sum of squares may have lost terms to underflow, and is redone in float64.
MIN_FLOAT32_SQUARE = 1e-25
MAX_THREADS = 12  # More lose their time waiting for the GIL.


def rescore(
    originals: Originals, queries: Vectors, candidates: Keys, metric: Metric, out: Keys, block_values: int
) -> None:
    """Fill ``out`` with each query's best candidates, sorted. For cosine the queries have norm 1 or 0."""
    block_rows, each = block_values // originals.dim or 1, candidates.shape[1]
    per_block = min(block_rows // each or 1, len(queries))

    def work(part: slice) -> None:
        is_empty = candidates[part] >= MIN_EMPTY_KEY
        rows = np.where(is_empty, 0, rows_of(candidates[part]))
        own, scores = queries[part], np.empty(rows.shape, np.float32)
        gathered = np.empty((per_block * min(each, block_rows), originals.dim), originals.dtype)
        with np.errstate(all="ignore"):
            for some in slices(len(rows), per_block):
                for columns in slices(each, block_rows):
                    scores[some, columns] = _scores(
                        originals, own[some], rows[some, columns], metric, gathered
                    )
            keys = pack(scores, rows, metric)
        keys[is_empty] = NO_KEY
        keys.sort()
        out[part] = keys[:, : out.shape[1]]

    per_thread = max(ceil_div(len(queries), min(MAX_THREADS, CORES)), per_block)
    list(in_threads(work, list(slices(len(queries), per_thread)), MAX_THREADS))


def _scores(
    originals: Originals, queries: Vectors, rows: NDArray[np.int64], metric: Metric, scratch: NDArray[Any]
) -> NDArray[np.float64]:
    originals.gather(rows.ravel(), gathered := scratch[: rows.size])
    sums, squares = _sums(
        queries[:, None], gathered.astype(np.float32, copy=False).reshape(*rows.shape, -1), metric
    )
    if squares is not None and squares.min() < MIN_FLOAT32_SQUARE:
        tiny = np.nonzero(squares < MIN_FLOAT32_SQUARE)
        sums[tiny] = _sums(queries[tiny[0]], originals.take(rows[tiny]).astype(np.float64), metric)[0]
    return metric.finished(sums)


def _sums(
    queries: Vectors, x: NDArray[Any], metric: Metric
) -> tuple[NDArray[np.float64], NDArray[Any] | None]:
    """What `Metric.finished` takes, and any sums of squares that went into it. It overwrites ``x``."""
    squares = np.add.reduce(np.square(x), axis=-1) if metric is Metric.COSINE else None
    if metric.is_distance:
        x -= queries
    x *= x if metric.is_distance else queries
    sums = np.add.reduce(x, axis=-1).astype(np.float64)
    if squares is None:
        return sums, sums if metric.is_distance else None
    return sums / divisors(np.sqrt(squares, dtype=np.float64)), squares
