"""Runs k-means on an engine: holding the rows, and Lloyd's algorithm. seeding.py chooses the first centroids.

Progress is counted in centroids. Each counts once for the seeding and once for each iteration, so the total
is k * (iterations + 1).
"""

from __future__ import annotations

from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..._util.progress import ProgressCallback
from ...compute.engine import Vectors
from ...compute.metrics import Metric
from ...errors import OutOfMemoryError
from ..protocol import PLAIN_OBJECTIVE, Assignment, Engine, Matrix, Objective, VectorStore
from ..vectors import prepare_vectors
from .seeding import Seeder

# The iterations end once the inertia changes by at most this fraction of itself.
TOLERANCE = 1e-6

# The seeds are drawn at most this many times, each time from a sample with more of the rows that were missed.
MAX_SEEDINGS = 3


class Clusters(NamedTuple):
    """The result of `kmeans`.

    ``centroids`` has one row for each cluster. ``labels`` has the number of each row's nearest centroid.
    ``inertia`` is the sum of the rows' squared distances from those centroids, times any weights.
    ``iterations`` is the number of iterations that were run.
    """

    centroids: NDArray[np.float32]
    labels: NDArray[np.int64]
    inertia: float
    iterations: int


def ignore_progress(done: int, total: int) -> None:
    """Stand in for the progress callback, in a step that is not to be reported."""


@contextmanager
def hold_rows(
    store: VectorStore, blocks: Generator[Matrix, None, None], row_count: int, advice: str
) -> Iterator[VectorStore]:
    """Fill an empty store from ``blocks``, lend it to the ``with`` block, and close it afterwards.

    An `OutOfMemoryError`, here or in the ``with`` block, gets a message about clustering that ends with
    ``advice``.
    """
    try:
        with closing(store), np.errstate(all="ignore"):
            with closing(blocks):
                store.admit(row_count)
                store.append(blocks, row_count)
            yield store
    except OutOfMemoryError as error:
        raise OutOfMemoryError(
            f"Too little GPU memory to cluster {row_count:,} rows: one step needs {error.needed:,} bytes, "
            f"and {error.available:,} are left. {advice}",
            error.needed,
            error.available,
        ) from None


def normalize_blocks(
    blocks: Generator[Matrix, None, None], dtype: np.dtype[Any]
) -> Generator[Matrix, None, None]:
    """Yield the blocks with their rows scaled to norm 1. Those in host memory are rounded to ``dtype``."""
    with closing(blocks):
        for block in blocks:
            if isinstance(block, np.ndarray):
                yield prepare_vectors(block, Metric.COSINE).astype(dtype, copy=False)
            else:
                yield block.normalized()


def run_lloyd(
    engine: Engine,
    store: VectorStore,
    centroids: Vectors,
    iterations: int,
    report: ProgressCallback,
    objective: Objective = PLAIN_OBJECTIVE,
) -> Clusters:
    """Improve the centroids by Lloyd's algorithm, until they converge or ``iterations`` have run."""
    with closing(engine.iterate_lloyd(store, centroids, objective)) as assignments:
        return _iterate_until_converged(assignments, len(centroids), iterations, report)


def _iterate_until_converged(
    assignments: Iterator[Assignment], k: int, max_iterations: int, report: ProgressCallback
) -> Clusters:
    """Take assignments until the inertia is 0 or steady, or the iterations run out. Return the last."""
    progress_total = k * (max_iterations + 1)
    assignment = next(assignments)
    iterations = 0
    has_converged = False
    while iterations < max_iterations and assignment.inertia != 0 and not has_converged:
        iterations += 1
        report(k * iterations, progress_total)
        previous_inertia = assignment.inertia
        assignment = next(assignments)
        is_steady = abs(previous_inertia - assignment.inertia) <= TOLERANCE * assignment.inertia
        has_converged = is_steady and assignment.empty_clusters == 0

    centroids, labels = assignment.read_centroids_and_labels()
    report(progress_total, progress_total)
    return Clusters(centroids, labels, assignment.inertia, iterations)


def seed_and_run_lloyd(
    engine: Engine,
    store: VectorStore,
    seeder: Seeder,
    iterations: int,
    report: ProgressCallback,
    objective: Objective = PLAIN_OBJECTIVE,
) -> Clusters:
    """Like `run_lloyd`, from the seeder's seeds. The first assignment shows whether those are to be kept."""
    progress_total = seeder.k * (iterations + 1)
    seeds = seeder.draw(lambda done: report(done, progress_total))
    for _ in range(MAX_SEEDINGS - 1):
        with closing(engine.iterate_lloyd(store, seeds, objective)) as assignments:
            first = next(assignments)
            if seeder.has_sampled_all or not seeder.note_missed_rows(first.read_squared_distances()):
                return _iterate_until_converged(chain([first], assignments), seeder.k, iterations, report)
        seeds = seeder.draw(lambda _: None)  # The seeding's progress has been reported already.
    return run_lloyd(engine, store, seeds, iterations, report, objective)
