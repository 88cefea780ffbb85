"""Float64 sums over float32 vectors.

NumPy sums each contiguous row in one fixed order, which BLAS does not promise. So a vector or a pair gets
the same bits whatever others it comes with.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._util.blocks import leading_blocks, slices
from ..keys import Keys, pack
from ..metrics import Metric, divisors
from ..protocol import Numbers, Vectors
from .vectors import HostVectors

CACHED_VALUES = 2**16


def norms(vectors: NDArray[Any], centre: Vectors | None = None) -> NDArray[np.float64]:
    """Along the last axis, of the values rounded to float32."""
    squares = np.zeros(vectors.shape[:-1])
    for index in leading_blocks(vectors, CACHED_VALUES, whole_rows=True):
        for columns in slices(vectors.shape[-1], CACHED_VALUES):
            block = np.ascontiguousarray(vectors[index][..., columns], np.float32)
            block = block if centre is None else block - centre[columns]
            squares[index] += np.add.reduce(np.square(block, dtype=np.float64), axis=-1)
    return np.sqrt(squares, out=squares)


def rescore(
    queries: Vectors,
    which: Numbers,
    store: HostVectors,
    rows: NDArray[Any],
    slot_norms: Vectors,
    metric: Metric,
) -> Keys:
    """The exact keys of ``queries[which[i]]`` and row ``rows[i]``."""
    slots: Any = store.slots_of(rows)
    sums = pair_sums(queries, which, store.array, slots, metric.is_distance)
    if metric is Metric.COSINE:
        sums /= divisors(slot_norms[slots])
    return pack(metric.finished(sums).astype(np.float32), rows, metric)


def pair_sums(
    queries: Vectors, which: Numbers, vectors: Vectors, rows: NDArray[Any], differences: bool
) -> NDArray[np.float64]:
    """Each squared distance or dot product of ``queries[which[i]]`` and ``vectors[rows[i]]``."""
    sums, size = np.empty(len(rows)), CACHED_VALUES // queries.shape[1] or 1
    for start in range(0, len(rows), size):
        part = slice(start, start + size)
        x = vectors[rows[part]].astype(np.float64)
        q = queries.astype(np.float64) if len(queries) == 1 else queries[which[part]]
        if differences:
            x -= q
        x *= x if differences else q
        np.add.reduce(x, axis=1, out=sums[part])
    return sums
