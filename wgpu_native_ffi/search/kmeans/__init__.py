"""k-means."""

from __future__ import annotations

from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..._util.arrays import real_array
from ..._util.blocks import slices
from ..._util.checks import whole_number
from ..._util.labels import column_names, require_same_columns, require_same_rows
from ..._util.progress import Progress, Report, checked_progress
from ...compute.choice import DeviceChoice
from ...compute.engine import Numbers, Vectors
from ...compute.metrics import Metric
from ...errors import DimensionMismatchError, InputError
from ..engines import engine_for
from ..protocol import Engine, Matrix, Objective, VectorStore
from ..vectors import BLOCK_VALUES, checked_vectors, fitting_dtype, matrix, prepared, stored_blocks
from .iteration import Clusters, directions, greedy_seeds, holding, refined

__all__ = ["Clusters", "kmeans"]

MAX_WEIGHT = 1e200  # So that no inertia overflows float64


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
    """Cluster rows by Lloyd's iteration, from greedy k-means++.

    >>> clusters = wn.kmeans([[0], [1], [10], [11]], 2, device="cpu")
    >>> sorted(clusters.centroids.tolist()), clusters.inertia
    ([[0.5], [10.5]], 1.0)

    :param x: the rows.
    :param k: how many clusters.
    :param n_init: how many runs from different seeds. The one with the least inertia is returned.
    :param metric: ``"euclidean"``, or ``"cosine"`` to cluster directions, with centroids of norm 1.
    :param weights: one for each row, 0 or more. A row of weight 0 moves no centroid, and still gets a label.
    :param iterations: at most so many in each run.
    :param seed: on one device, it decides every bit of the result.
    :param initial: centroids to start from instead.
    :param device: as for `FlatIndex`.
    :param progress: called with how much is done and the total.
    :returns: the centroids, each row's label, the inertia and the count of iterations.
    :raises InputError: for a row that is not finite, which it names, or fewer rows than clusters.
    :raises OutOfMemoryError: if the rows do not fit the device's budget.
    """
    engine, chosen = engine_for(device, x), Metric.named(metric)
    array, k, report = matrix("x", x, engine), whole_number("k", k, 1), checked_progress(progress)
    iterations, runs = whole_number("iterations", iterations), whole_number("n_init", n_init, 1)
    random = np.random.default_rng(whole_number("seed", seed))
    if chosen is Metric.DOT:
        raise InputError('k-means needs a distance or "cosine" as its metric. Dot products have no mean.')
    if initial is not None and runs > 1:
        raise InputError("With initial centroids every run would be the same, so n_init must be 1.")
    require_same_columns("initial", column_names(initial), column_names(x))
    require_same_rows(None, None, x, weights)
    objective = Objective(_checked_weights(weights, len(array)), chosen is Metric.COSINE)
    counts = _counting_rows(array, objective)
    if k > (count := int(counts.sum())):
        which = "" if count == len(array) else ", without those that have no weight or no direction"
        raise InputError(f"{k:,} clusters need at least as many rows, not {count:,}{which}.")
    start = None if initial is None else _checked_initial(initial, k, array.shape[1], objective)
    rows = None if count == len(array) else counts.nonzero()[0]
    if rows is not None and objective.weights is not None:
        objective = objective._replace(weights=objective.weights[rows])

    def run(store: VectorStore, nth: int) -> Clusters:
        own = partial(_report_run, report, nth, runs)
        first = (
            greedy_seeds(engine, store, k, iterations, random, own, objective.weights)
            if start is None
            else start
        )
        return refined(engine, store, first, iterations, own, objective)

    with _holding(engine, array, rows, objective) as store:
        best = min(map(partial(run, store), range(runs)), key=lambda each: each.inertia)
    if rows is None:
        return best
    labels = np.empty(len(array), np.int64)
    with _holding(engine, array, others := (~counts).nonzero()[0], objective) as store:
        labels[rows], labels[others] = (
            best.labels,
            refined(engine, store, best.centroids, 0, checked_progress(None)).labels,
        )
    return best._replace(labels=labels)


def _report_run(report: Report, nth: int, runs: int, done: int, total: int) -> None:
    report(nth * total + done, runs * total)


def _checked_weights(weights: Any, count: int) -> NDArray[np.float64] | None:
    if weights is None:
        return None
    if (given := real_array("weights", weights)).shape != (count,):
        raise DimensionMismatchError(
            f"weights must have shape ({count},), one for each row, not {given.shape}."
        )
    wide = given.astype(np.float64)
    if len(bad := np.flatnonzero(~((wide >= 0) & (wide <= MAX_WEIGHT)))):
        raise InputError(
            f"weights: row {bad[0]} has {given[bad[0]]}, but a weight is from 0 to {MAX_WEIGHT:g}."
        )
    return wide


def _counting_rows(array: Matrix, objective: Objective) -> NDArray[np.bool_]:
    """Flags those that have a weight and, for cosine, a direction."""
    counts = np.ones(len(array), np.bool_) if objective.weights is None else objective.weights > 0
    if objective.is_spherical and hasattr(array, "norms"):
        return np.asarray(counts & (array.norms() != 0))
    for part in slices(len(array), BLOCK_VALUES // array.shape[1] or 1) if objective.is_spherical else ():
        with np.errstate(all="ignore"):
            counts[part] &= np.asarray(array[part], np.float32).any(axis=1)
    return counts


def _checked_initial(initial: Any, k: int, dim: int, objective: Objective) -> Vectors:
    metric = Metric.COSINE if objective.is_spherical else Metric.EUCLIDEAN
    given = checked_vectors("initial", initial, dim, metric)[0]
    if len(given) != k:
        raise DimensionMismatchError(f"initial must have {k:,} centroids, as k says, not {len(given):,}.")
    centroids = prepared(given, metric).copy()
    if objective.is_spherical and not (has_direction := centroids.any(axis=1)).all():
        raise InputError(f"initial: row {has_direction.argmin()} is zero, and has no direction.")
    return centroids


def _holding(
    engine: Engine, array: Matrix, rows: Numbers | None, objective: Objective
) -> AbstractContextManager[VectorStore]:
    """Some rows, or all. For cosine they are float32, as float16 would round their directions."""
    dtype = np.dtype(np.float32) if objective.is_spherical else fitting_dtype(array)
    metric = Metric.COSINE if objective.is_spherical else Metric.EUCLIDEAN
    blocks = stored_blocks(array, dtype, metric, chosen=rows, name="x")
    blocks = directions(blocks, dtype) if objective.is_spherical else blocks
    advice = "Raise the device's vram_budget, or cluster a sample of the rows."
    return holding(engine.store(array.shape[1], dtype), blocks, len(array if rows is None else rows), advice)
