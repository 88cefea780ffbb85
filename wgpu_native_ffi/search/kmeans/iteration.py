"""Runs k-means on an engine: holding the rows, choosing the first centroids (*seeds*), and Lloyd's algorithm.

Plain k-means++ draws each seed with a probability proportional to its squared distance from the earlier
seeds. So it sometimes puts a second seed in a cluster that has one already. The greedy form makes several
trial draws for each seed, and keeps the one that lowers the inertia most. Each trial would read every row, so
here the greedy form runs on *candidates* that stand for the rows. The engine draws somewhat over 2k
candidates by plain k-means++, and each weighs as much as the rows that are nearest to it.

Progress is counted in centroids. Each counts once for the seeding and once for each iteration, so the total
is k * (iterations + 1). That is why the seeding functions are told the number of iterations.
"""

from __future__ import annotations

import math
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..._util.progress import ProgressCallback
from ...compute.engine import Indices, Vectors
from ...compute.metrics import Metric
from ...errors import OutOfMemoryError
from ..protocol import PLAIN_OBJECTIVE, Assignment, Engine, Matrix, Objective, VectorStore
from ..vectors import prepare_vectors

# The iterations end once the inertia changes by at most this fraction of itself.
TOLERANCE = 1e-6

# How many candidates the greedy seeding has beyond 2k.
SPARE_CANDIDATES = 64
# Engines draw without regard to weights. So with weights, the engine draws only about k candidates, and the
# host adds about k / 2 more by weight, in each of this many rounds.
WEIGHTED_ROUNDS = 4
# The most clusters for greedy seeding, where the host holds the distances between all pairs of candidates.
# More clusters get plain k-means++.
MAX_GREEDY_K = 2048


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


def draw_plain_seeds(
    engine: Engine,
    store: VectorStore,
    k: int,
    iterations: int,
    random: np.random.Generator,
    report: ProgressCallback,
) -> Vectors:
    """Return k of the store's rows as first centroids, chosen by plain k-means++."""
    with closing(engine.draw_seeds(store, k, random)) as batches:
        rows = _collect_seed_rows(batches, k, k * (iterations + 1), report)
    return np.asarray(store.gather(rows), np.float32)


def _collect_seed_rows(
    batches: Iterator[Indices], k: int, progress_total: int, report: ProgressCallback
) -> Indices:
    """Join the batches of row numbers that an engine draws, and report progress after all but the last."""
    rows = np.empty(0, np.intp)
    for batch in batches:
        rows = np.append(rows, batch)
        if len(rows) < k:
            report(len(rows), progress_total)
    return rows


def draw_greedy_seeds(
    engine: Engine,
    store: VectorStore,
    k: int,
    iterations: int,
    random: np.random.Generator,
    report: ProgressCallback,
    weights: NDArray[np.float64] | None,
) -> Vectors:
    """Return k of the store's rows as first centroids, chosen by greedy k-means++ among candidates."""
    if k > MAX_GREEDY_K:
        return draw_plain_seeds(engine, store, k, iterations, random, report)

    if 2 * k + SPARE_CANDIDATES >= len(store):  # There are few enough rows for all to be candidates.
        candidates = np.asarray(store.gather(np.arange(len(store))), np.float32)
        candidate_weights = np.ones(len(store)) if weights is None else weights
    else:
        candidates = _draw_candidates(engine, store, k, iterations, random, report, weights)
        candidate_weights = _weigh_candidates(engine, store, candidates, weights)

    chosen = _choose_greedily(candidates, candidate_weights / candidate_weights.max(), k, random)
    return candidates[chosen]


def _draw_candidates(
    engine: Engine,
    store: VectorStore,
    k: int,
    iterations: int,
    random: np.random.Generator,
    report: ProgressCallback,
    weights: NDArray[np.float64] | None,
) -> Vectors:
    """Return the rows that are candidates for k seeds: about 2k of them, or with weights about 3k."""
    unweighted_count = (2 * k if weights is None else k) + SPARE_CANDIDATES

    def report_as_k_seeds(done: int, total: int) -> None:
        report(done * k // unweighted_count, k * (iterations + 1))

    candidates = draw_plain_seeds(
        engine, store, unweighted_count, iterations=0, random=random, report=report_as_k_seeds
    )
    if weights is not None:
        for _ in range(WEIGHTED_ROUNDS):
            rows = _draw_rows_by_weight(engine, store, candidates, weights, k // 2 + 1, random)
            candidates = np.concatenate([candidates, store.gather(rows)], dtype=np.float32)
    return candidates


def _draw_rows_by_weight(
    engine: Engine,
    store: VectorStore,
    candidates: Vectors,
    weights: NDArray[np.float64],
    count: int,
    random: np.random.Generator,
) -> Indices:
    """Draw ``count`` distinct rows, each by its weight times its squared distance from the nearest candidate.

    The row numbers are returned in ascending order.
    """
    with closing(engine.iterate_lloyd(store, candidates)) as assignments:
        chances = weights * next(assignments).read_squared_distances()
    # To draw without replacement, divide each chance by an exponential variate and take the largest.
    negated_priorities = -chances / random.exponential(size=len(chances))
    return np.sort(np.argpartition(negated_priorities, count)[:count])


def _weigh_candidates(
    engine: Engine, store: VectorStore, candidates: Vectors, weights: NDArray[np.float64] | None
) -> NDArray[np.float64]:
    """Return for each candidate the total weight, or else the number, of the rows that are nearest to it."""
    with closing(engine.iterate_lloyd(store, candidates)) as assignments:
        _, labels = next(assignments).read_centroids_and_labels()
        return np.bincount(labels, weights, len(candidates)).astype(np.float64)


def _choose_greedily(
    points: Vectors, weights: NDArray[np.float64], k: int, random: np.random.Generator
) -> list[int]:
    """Run greedy k-means++ on weighted points, on the host. Return the positions of the k that it chooses."""
    squared_distances = _pairwise_squared_distances(points)
    # On so few points trials are cheap, so there are twice the usual 2 + ln k.
    trial_count = 4 + int(2 * math.log(k))

    chosen = [int(_draw_positions(weights, 1, random)[0])]
    to_nearest_seed = squared_distances[chosen[0]]
    while len(chosen) < k:
        trials = _draw_positions(weights * to_nearest_seed, trial_count, random)
        to_nearest_after_trial = np.minimum(to_nearest_seed, squared_distances[trials])
        inertias = to_nearest_after_trial @ weights
        best_trial = inertias.argmin()
        to_nearest_seed = to_nearest_after_trial[best_trial]
        chosen.append(int(trials[best_trial]))
    return chosen


def _pairwise_squared_distances(points: Vectors) -> NDArray[np.float64]:
    """Return the squared distance between every two points, as |x|^2 - 2 x.y + |y|^2 in float64."""
    # The formula's rounding error grows with the norms, so the points are centred first.
    centred = points - np.median(points, axis=0).astype(np.float64)
    result: NDArray[Any] = centred @ centred.T
    squared_norms = result.diagonal().copy()
    result *= -2
    result += squared_norms
    result += squared_norms[:, None]
    np.maximum(result, 0, out=result)
    return result


def _draw_positions(chances: NDArray[np.float64], count: int, random: np.random.Generator) -> Indices:
    """Draw ``count`` positions with replacement, with probabilities proportional to ``chances``.

    If all chances are 0, as when there are fewer distinct rows than clusters, every draw is position 0.
    """
    cumulative = chances.cumsum()
    targets = cumulative[-1] * (1 - random.random(count))
    return np.asarray(cumulative.searchsorted(targets))
