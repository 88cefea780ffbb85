"""Right answers in float64, and the comparisons that the promises allow."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..compute.metrics import Metric, divisors
from ..search.request import Neighbors

TOLERANCE = 1e-5


class MismatchError(Exception):
    """A result differs from NumPy's."""


def scores(queries: NDArray[Any], rows: NDArray[Any], name: str) -> tuple[NDArray[Any], NDArray[Any]]:
    """Every pair's score, and how far from it a reported one may be."""
    metric, q, x = Metric.named(name), queries.astype(np.float64), rows.astype(np.float64)
    if metric.is_distance:  # From the mean, so that little cancels
        mean = x.mean(axis=0)
        q, x = q - mean, x - mean
    dots, q_norms, x_norms = q @ x.T, np.linalg.norm(q, axis=1)[:, None], np.linalg.norm(x, axis=1)
    if metric.is_distance:
        squares = np.maximum(q_norms**2 - 2 * dots + x_norms**2, 0)
        true, own_error = metric.finished(squares), 1e-14 * (q_norms**2 + x_norms**2)
        return true, TOLERANCE * true + metric.finished(squares + own_error) - true
    if metric is Metric.COSINE:
        return dots / divisors(q_norms * x_norms), np.full(dots.shape, TOLERANCE)
    return dots, TOLERANCE * q_norms * x_norms


def require_close(what: str, got: ArrayLike, right: ArrayLike, allowed: ArrayLike = 0) -> None:
    """Infinity and NaN must be where they are in ``right``."""
    got, right = np.asarray(got), np.asarray(right)
    if got.shape != right.shape:
        raise MismatchError(f"{what}: shape {got.shape}, not {right.shape}")
    with np.errstate(all="ignore"):
        is_near = np.isfinite(right) & (np.abs(got.astype(np.float64) - right) <= allowed)
        wrong = np.argwhere(~(is_near | (got == right) | (np.isnan(got) & np.isnan(right))))
    if len(wrong):
        at = tuple(wrong[0].tolist())
        raise MismatchError(
            f"{what}: {len(wrong):,} of {got.size:,} differ; at {at}, {got[at]} for {right[at]}"
        )


def require_top_k(found: Neighbors, queries: NDArray[Any], rows: NDArray[Any], k: int, metric: str) -> None:
    """``found`` has row numbers for ids."""
    require_best_of(found, *scores(queries, rows, metric), k, metric)


def require_best_of(found: Neighbors, true: NDArray[Any], allowed: NDArray[Any], k: int, metric: str) -> None:
    """`require_top_k`, given the result of `scores`."""
    best = np.argsort(true if Metric.named(metric).is_distance else -true, axis=1)[:, :k]
    what = f"{len(true)} queries, {metric}, k = {k}"
    for name, ids in (("the best scores", best), ("the scores of the hits", found.ids)):
        right, error = (np.take_along_axis(each, ids, 1) for each in (true, allowed))
        require_close(f"{what}, {name}", found.scores, right, error)
    require_close(f"{what}, repeated hits", np.sum(np.diff(np.sort(found.ids)) == 0), 0)


def require_same(what: str, found: Neighbors, other: Neighbors) -> None:
    require_close(f"{what}, ids", found.ids, other.ids)
    require_close(f"{what}, scores", found.scores, other.scores)
