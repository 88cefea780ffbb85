"""Holding the rows in an engine, and Lloyd's iteration on them."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._util.progress import Report
from ..engines.metrics import Metric
from ..engines.protocol import PLAIN, Assignment, Engine, Matrix, Objective, Vectors, VectorStore
from ..engines.queries import prepared
from ..errors import OutOfMemoryError

# The iterations end once the inertia changes by at most this fraction of itself.
TOLERANCE = 1e-6


class Clusters(NamedTuple):
    """Each row's label is its nearest centroid, and ``inertia`` sums those squared distances."""

    centroids: NDArray[np.float32]
    labels: NDArray[np.int64]
    inertia: float
    iterations: int


@contextmanager
def holding(
    store: VectorStore, blocks: Generator[Matrix, None, None], count: int, advice: str
) -> Iterator[VectorStore]:
    """``store`` with its rows. It is closed afterwards. A lack of memory meanwhile gets the ``advice``."""
    try:
        with closing(store), np.errstate(all="ignore"):
            with closing(blocks):
                store.admit(count)
                store.append(blocks, count)
            yield store
    except OutOfMemoryError as error:
        raise OutOfMemoryError(
            f"Too little GPU memory to cluster {count:,} rows: one step needs {error.needed:,} bytes, "
            f"and {error.available:,} are left. {advice}",
            error.needed,
            error.available,
        ) from None


def directions(blocks: Generator[Matrix, None, None], dtype: np.dtype[Any]) -> Generator[Matrix, None, None]:
    with closing(blocks):
        for block in blocks:
            is_array = isinstance(block, np.ndarray)
            yield prepared(block, Metric.COSINE).astype(dtype, copy=False) if is_array else block.normalized()


def refined(
    engine: Engine,
    store: VectorStore,
    centroids: Vectors,
    iterations: int,
    report: Report,
    objective: Objective = PLAIN,
) -> Clusters:
    """Progress counts centroids: each once for the seeding before this, and once for each iteration."""
    with closing(engine.lloyd(store, centroids, objective)) as assignments:
        return _settled(assignments, len(centroids), iterations, report)


def _settled(assignments: Iterator[Assignment], k: int, iterations: int, report: Report) -> Clusters:
    last, total, done, is_settled = next(assignments), k * (iterations + 1), 0, False
    while done < iterations and last.inertia and not is_settled:
        report(k * (done := done + 1), total)
        before, last = last.inertia, next(assignments)
        is_settled = abs(before - last.inertia) <= TOLERANCE * last.inertia and not last.empty_clusters
    found = Clusters(*last.read(), last.inertia, done)
    report(total, total)
    return found
