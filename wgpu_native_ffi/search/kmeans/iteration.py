"""Running k-means on an engine: holding the rows, seeding, and Lloyd's iteration.

k-means++ draws each seed by its squared distance from those before, and so now and then a second one in a
cluster that has one already. The greedy form draws several, and keeps the one that lowers the inertia most.
Each of its trials reads every row, so here it runs on candidates that stand for the rows: the engine draws
somewhat over 2 k by k-means++, and each weighs as much as the rows that are nearest to it.
"""

from __future__ import annotations

import math
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..._util.progress import Report
from ...compute.engine import Numbers, Vectors
from ...compute.metrics import Metric
from ...errors import OutOfMemoryError
from ..protocol import PLAIN, Assignment, Engine, Matrix, Objective, VectorStore
from ..vectors import prepared

# The iterations end once the inertia changes by at most this fraction of itself.
TOLERANCE = 1e-6

SPARE_CANDIDATES = 64  # Beyond 2 k
WEIGHTED_ROUNDS = 4  # Engines draw without weights, so with those the host adds k / 2 this many times.
# The host holds all the candidates' distances from each other. More clusters get plain k-means++.
MAX_GREEDY_K = 2048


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


def seeds(
    engine: Engine, store: VectorStore, k: int, iterations: int, random: np.random.Generator, report: Report
) -> Vectors:
    """By plain k-means++. Progress is as for `iteration.refined`."""
    with closing(engine.seeds(store, k, random)) as chosen:
        rows = _collected(chosen, k, k * (iterations + 1), report)
    return np.asarray(store.gather(rows), np.float32)


def _collected(chosen: Iterator[Numbers], k: int, total: int, report: Report) -> Numbers:
    rows = np.empty(0, np.intp)
    for some in chosen:
        if len(rows := np.append(rows, some)) < k:
            report(len(rows), total)
    return rows


def greedy_seeds(
    engine: Engine,
    store: VectorStore,
    k: int,
    iterations: int,
    random: np.random.Generator,
    report: Report,
    weights: NDArray[np.float64] | None,
) -> Vectors:
    if k > MAX_GREEDY_K:
        return seeds(engine, store, k, iterations, random, report)
    if 2 * k + SPARE_CANDIDATES >= len(store):
        candidates = np.asarray(store.gather(np.arange(len(store))), np.float32)
        shares = np.ones(len(store)) if weights is None else weights
    else:
        count, total = (2 * k if weights is None else k) + SPARE_CANDIDATES, k * (iterations + 1)
        candidates = seeds(engine, store, count, 0, random, lambda done, _: report(done * k // count, total))
        for _ in range(0 if weights is None else WEIGHTED_ROUNDS):
            rows = _heavy_rows(engine, store, candidates, weights, k // 2 + 1, random)
            candidates = np.concatenate([candidates, store.gather(rows)], dtype=np.float32)
        with closing(engine.lloyd(store, candidates)) as assignments:
            shares = np.bincount(next(assignments).read()[1], weights, len(candidates)).astype(np.float64)
    return candidates[_greedy(candidates, shares / shares.max(), k, random)]


def _heavy_rows(
    engine: Engine,
    store: VectorStore,
    candidates: Vectors,
    weights: Any,
    count: int,
    random: np.random.Generator,
) -> Numbers:
    """Distinct rows, each drawn by its weight times its squared distance from the candidates."""
    with closing(engine.lloyd(store, candidates)) as assignments:
        chances = weights * next(assignments).read_squares()
    return np.sort(np.argpartition(-chances / random.exponential(size=len(chances)), count)[:count])


def _greedy(points: Vectors, weights: NDArray[np.float64], k: int, random: np.random.Generator) -> list[int]:
    centred = points - np.median(points, axis=0).astype(np.float64)
    squares = centred @ centred.T
    norms = squares.diagonal().copy()
    squares *= -2
    squares += norms
    squares += norms[:, None]
    np.maximum(squares, 0, out=squares)
    # On so few points trials are cheap, so there are twice the usual 2 + ln k.
    chosen, trials = [int(_drawn(weights, 1, random)[0])], 4 + int(2 * math.log(k))
    nearest = squares[chosen[0]]
    while len(chosen) < k:
        drawn = _drawn(weights * nearest, trials, random)
        after = np.minimum(nearest, squares[drawn])
        nearest = after[best := (after @ weights).argmin()]
        chosen.append(int(drawn[best]))
    return chosen


def _drawn(chances: NDArray[np.float64], count: int, random: np.random.Generator) -> Numbers:
    """If all are 0, as with fewer distinct rows than clusters, it is the first."""
    ends = chances.cumsum()
    return np.asarray(ends.searchsorted(ends[-1] * (1 - random.random(count))))
