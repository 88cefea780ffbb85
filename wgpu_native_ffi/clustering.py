"""k-means."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._util.checks import whole_number
from ._util.progress import Progress, Report, checked_progress
from .engines.choice import DeviceChoice, engine_beside
from .engines.metrics import Metric
from .engines.protocol import Assignment, Engine, Matrix, Numbers, Vectors, VectorStore
from .errors import DimensionMismatchError, InputError, OutOfMemoryError
from .vectors import checked_vectors, fitting_dtype, matrix, stored_blocks

# The iterations end once the inertia changes by at most this fraction of itself.
TOLERANCE = 1e-6


class Clusters(NamedTuple):
    """Each row's label is its nearest centroid, and ``inertia`` is the sum of those squared distances."""

    centroids: NDArray[np.float32]
    labels: NDArray[np.int64]
    inertia: float
    iterations: int


def kmeans(
    x: ArrayLike,
    k: int,
    *,
    iterations: int = 20,
    seed: int = 0,
    initial: ArrayLike | None = None,
    device: DeviceChoice = None,
    progress: Progress = None,
) -> Clusters:
    """Cluster the rows of ``x``, from k-means++ or from ``initial`` centroids, by at most so many iterations.

    >>> found = kmeans([[0], [1], [10], [11]], 2, device="cpu")
    >>> sorted(found.centroids.tolist()), found.inertia
    ([[0.5], [10.5]], 1.0)
    """
    engine = engine_beside(device, x)
    array, k, report = matrix("x", x, engine), whole_number("k", k, 1), checked_progress(progress)
    iterations = whole_number("iterations", iterations)
    random = np.random.default_rng(whole_number("seed", seed))
    if k > len(array):
        raise InputError(f"{k:,} clusters need at least as many rows, not {len(array):,}.")
    centroids = None
    if initial is not None:
        given = checked_vectors("initial", initial, array.shape[1], Metric.EUCLIDEAN)[0]
        if len(given) != k:
            raise DimensionMismatchError(f"initial must have {k:,} centroids, as k says, not {len(given):,}.")
        with np.errstate(all="ignore"):
            centroids = np.array(given, np.float32, order="C")
    dtype = fitting_dtype(array)
    advice = "Raise the device's vram_budget, or cluster a sample of the rows."
    blocks = stored_blocks(array, dtype, Metric.EUCLIDEAN, name="x")
    with holding(engine.store(array.shape[1], dtype), blocks, len(array), advice) as store:
        if centroids is None:
            centroids = seeds(engine, store, k, iterations, random, report)
        return refined(engine, store, centroids, iterations, report)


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


def seeds(
    engine: Engine, store: VectorStore, k: int, iterations: int, random: np.random.Generator, report: Report
) -> Vectors:
    """By k-means++. Progress counts centroids: each once here, and once for each iteration of `refined`."""
    with closing(engine.seeds(store, k, random)) as chosen:
        rows = _collected(chosen, k, k * (iterations + 1), report)
    return np.asarray(store.gather(rows), np.float32)


def _collected(chosen: Iterator[Numbers], k: int, total: int, report: Report) -> Numbers:
    rows = np.empty(0, np.intp)
    for some in chosen:
        if len(rows := np.append(rows, some)) < k:
            report(len(rows), total)
    return rows


def refined(
    engine: Engine, store: VectorStore, centroids: Vectors, iterations: int, report: Report
) -> Clusters:
    """By Lloyd's iteration."""
    with closing(engine.lloyd(store, centroids)) as assignments:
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
