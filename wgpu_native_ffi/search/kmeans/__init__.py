"""The public `kmeans`, which checks its arguments and picks the best of several runs.

`seeding.py` and `iteration.py` have the algorithm, and `training.py` uses them to train an IVF index.

A row is *active* if it takes part in the clustering. Rows of weight 0 are not, nor for cosine are rows of
zeros, which have no direction. Such rows are only labelled, once the centroids are known.
"""

from __future__ import annotations

from contextlib import AbstractContextManager
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..._util.arrays import as_real_array
from ..._util.blocks import split_slices
from ..._util.checks import checked_int
from ..._util.labels import column_names, require_same_columns, require_same_rows
from ..._util.progress import Progress, checked_progress
from ...compute.choice import DeviceChoice
from ...compute.engine import Indices, Vectors
from ...compute.metrics import Metric
from ...errors import DimensionMismatchError, InputError
from ..engines import engine_for
from ..protocol import Engine, Matrix, Objective, VectorStore
from ..vectors import (
    BLOCK_VALUES,
    as_matrix_of_any_dim,
    as_scorable_matrix,
    default_dtype,
    prepare_vectors,
    validate_in_blocks,
)
from .iteration import Clusters, hold_rows, ignore_progress, normalize_blocks, run_lloyd, seed_and_run_lloyd
from .seeding import Seeder

__all__ = ["Clusters", "kmeans"]

MAX_WEIGHT = 1e200  # The largest weight of a row, so that no inertia overflows float64


def kmeans(
    x: ArrayLike,
    k: int,
    *,
    n_init: int = 1,
    metric: str = "euclidean",
    weights: ArrayLike | None = None,
    iterations: int = 20,
    seed: int = 0,
    initial: ArrayLike | None = None,
    device: DeviceChoice = None,
    progress: Progress = None,
) -> Clusters:
    """Group vectors into k clusters by Lloyd's algorithm, with greedy k-means++ for the first centroids.

    >>> clusters = wn.kmeans([[0], [1], [10], [11]], 2, device="cpu")
    >>> sorted(clusters.centroids.tolist()), clusters.inertia
    ([[0.5], [10.5]], 1.0)

    :param x: the vectors to cluster, as a 2-D array with one in each row.
    :param k: the number of clusters.
    :param n_init: how many times to run from different first centroids. The run with the least inertia is
        returned.
    :param metric: ``"euclidean"``, or ``"cosine"`` to cluster the rows' directions, with centroids of norm 1.
    :param weights: one weight of 0 or more for each row. A row of weight 0 moves no centroid, but still gets
        a label.
    :param iterations: the maximum number of iterations in each run. A run ends sooner once it has converged.
    :param seed: the random seed. On one device, the same seed gives bit-identical results.
    :param initial: k centroids to start from, in place of those from k-means++.
    :param device: where to run, as for `FlatIndex`.
    :param progress: a function that is called as ``progress(done, total)`` while the work advances.
    :returns: a `Clusters` with the centroids, each row's label, the inertia and the number of iterations.
    :raises InputError: if there are fewer rows than clusters, or if a row has a value that is not finite. The
        message names such a row.
    :raises OutOfMemoryError: if the rows do not fit the device's memory budget.
    """
    engine = engine_for(device, x)
    parsed_metric = Metric.from_name(metric)
    matrix = as_matrix_of_any_dim("x", x, engine)
    k = checked_int("k", k, 1)
    report = checked_progress(progress)
    iterations = checked_int("iterations", iterations)
    run_count = checked_int("n_init", n_init, 1)
    random = np.random.default_rng(checked_int("seed", seed))
    if parsed_metric is Metric.DOT:
        raise InputError('k-means needs a distance or "cosine" as its metric. Dot products have no mean.')
    if initial is not None and run_count > 1:
        raise InputError("With initial centroids every run would be the same, so n_init must be 1.")
    require_same_columns("initial", column_names(initial), column_names(x))
    require_same_rows(ids=None, given_ids=None, vectors=x, attributes=weights)

    objective = Objective(_check_weights(weights, len(matrix)), is_spherical=parsed_metric is Metric.COSINE)
    is_active = _flag_active_rows(matrix, objective)
    _require_enough_rows(k, is_active)
    initial_centroids = None if initial is None else _check_initial(initial, k, matrix.shape[1], objective)

    active_rows = None if is_active.all() else is_active.nonzero()[0]
    if active_rows is not None and objective.weights is not None:
        objective = objective._replace(weights=objective.weights[active_rows])

    def run_once(store: VectorStore, run_number: int) -> Clusters:
        def report_run(done: int, total: int) -> None:
            report(run_number * total + done, run_count * total)

        if initial_centroids is not None:
            return run_lloyd(engine, store, initial_centroids, iterations, report_run, objective)
        seeder = Seeder(engine, store, k, objective.weights, is_greedy=True, random=random)
        return seed_and_run_lloyd(engine, store, seeder, iterations, report_run, objective)

    with _hold_for_clustering(engine, matrix, active_rows, objective) as store:
        runs = (run_once(store, run_number) for run_number in range(run_count))
        best = min(runs, key=lambda clusters: clusters.inertia)
    if active_rows is None:
        return best

    # A run of no iterations labels the other rows, without moving the centroids.
    labels = np.empty(len(matrix), np.int64)
    labels[active_rows] = best.labels
    inactive_rows = (~is_active).nonzero()[0]
    with _hold_for_clustering(engine, matrix, inactive_rows, objective) as store:
        labelled = run_lloyd(engine, store, best.centroids, iterations=0, report=ignore_progress)
        labels[inactive_rows] = labelled.labels
    return best._replace(labels=labels)


def _check_weights(weights: Any, row_count: int) -> NDArray[np.float64] | None:
    """Return a user's weights as float64, or None if there are none."""
    if weights is None:
        return None
    array = as_real_array("weights", weights)
    if array.shape != (row_count,):
        raise DimensionMismatchError(
            f"weights must have shape ({row_count},), one for each row, not {array.shape}."
        )

    widened = array.astype(np.float64)
    bad_rows = np.flatnonzero(~((widened >= 0) & (widened <= MAX_WEIGHT)))
    if len(bad_rows):
        row = bad_rows[0]
        raise InputError(f"weights: row {row} has {array[row]}, but a weight is from 0 to {MAX_WEIGHT:g}.")
    return widened


def _flag_active_rows(matrix: Matrix, objective: Objective) -> NDArray[np.bool_]:
    """Return for each row whether it has a weight above 0 and, for cosine, a direction."""
    is_active = np.ones(len(matrix), np.bool_) if objective.weights is None else objective.weights > 0
    if not objective.is_spherical:
        return is_active
    if hasattr(matrix, "norms"):  # The rows are on the device (`protocol.Resident`), and are tested there.
        return np.asarray(is_active & (matrix.norms() != 0))

    block_rows = max(BLOCK_VALUES // matrix.shape[1], 1)
    for part in split_slices(len(matrix), block_rows):
        with np.errstate(all="ignore"):
            is_active[part] &= np.asarray(matrix[part], np.float32).any(axis=1)
    return is_active


def _require_enough_rows(k: int, is_active: NDArray[np.bool_]) -> None:
    """Raise if there are fewer active rows than clusters."""
    active_count = int(is_active.sum())
    if k > active_count:
        note = "" if is_active.all() else ", without those that have no weight or no direction"
        raise InputError(f"{k:,} clusters need at least as many rows, not {active_count:,}{note}.")


def _check_initial(initial: Any, k: int, dim: int, objective: Objective) -> Vectors:
    """Return a float32 copy of a user's first centroids, which for cosine are scaled to norm 1."""
    metric = Metric.COSINE if objective.is_spherical else Metric.EUCLIDEAN
    matrix, _ = as_scorable_matrix("initial", initial, dim, metric)
    if len(matrix) != k:
        raise DimensionMismatchError(f"initial must have {k:,} centroids, as k says, not {len(matrix):,}.")

    centroids = prepare_vectors(matrix, metric).copy()
    if objective.is_spherical:
        has_direction = centroids.any(axis=1)
        if not has_direction.all():
            raise InputError(f"initial: row {has_direction.argmin()} is zero, and has no direction.")
    return centroids


def _hold_for_clustering(
    engine: Engine, matrix: Matrix, rows: Indices | None, objective: Objective
) -> AbstractContextManager[VectorStore]:
    """Return a context manager for a store with these ``rows`` of the matrix, or with None all of them."""
    if objective.is_spherical:
        dtype: np.dtype[Any] = np.dtype(np.float32)  # float16 would round the normalised rows' directions.
        blocks = validate_in_blocks(matrix, dtype, Metric.COSINE, only_rows=rows, name="x")
        blocks = normalize_blocks(blocks, dtype)
    else:
        dtype = default_dtype(matrix)
        blocks = validate_in_blocks(matrix, dtype, Metric.EUCLIDEAN, only_rows=rows, name="x")

    row_count = len(matrix) if rows is None else len(rows)
    advice = "Raise the device's vram_budget, or cluster a sample of the rows."
    return hold_rows(engine.new_store(matrix.shape[1], dtype), blocks, row_count, advice)
