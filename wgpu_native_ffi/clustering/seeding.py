"""The first centroids.

k-means++ draws each seed by its squared distance from those before, and so now and then a second one in a
cluster that has one already. The greedy form draws several, and keeps the one that lowers the inertia most.
Each of its trials reads every row, so here it runs on candidates that stand for the rows: the engine draws
somewhat over 2 k by k-means++, and each weighs as much as the rows that are nearest to it.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import closing
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._util.progress import Report
from ..engines.protocol import Engine, Numbers, Vectors, VectorStore

SPARE_CANDIDATES = 64  # Beyond 2 k
WEIGHTED_ROUNDS = 4  # Engines draw without weights, so with those the host adds k / 2 this many times.
# The host holds all the candidates' distances from each other. More clusters get plain k-means++.
MAX_GREEDY_K = 2048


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
