"""Compute reference scores in float64, and compare results with them within the documented error."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..compute.metrics import Metric, nonzero_divisors
from ..search.request import Neighbors

# A distance may be off by this share of itself, a dot product by this share of the product of the two norms,
# and a cosine by this much.
TOLERANCE = 1e-5

# The reference's own squared distances may be off by this share of the two squared norms, as they are
# computed in float64 from a dot product.
REFERENCE_ERROR = 1e-14


class MismatchError(Exception):
    """A result differs from NumPy's."""


class ReferenceScores(NamedTuple):
    """The true score of every query with every row, and how far from it a reported score may be.

    Both arrays have a row for each query.
    """

    scores: NDArray[Any]
    tolerances: NDArray[Any]


def compute_reference(queries: NDArray[Any], rows: NDArray[Any], metric_name: str) -> ReferenceScores:
    """Score every query against every row, in float64."""
    metric = Metric.from_name(metric_name)
    queries = queries.astype(np.float64)
    rows = rows.astype(np.float64)
    if metric.is_distance:
        # Subtracting the mean changes no distance, and leaves less to cancel in the formula below.
        mean = rows.mean(axis=0)
        queries = queries - mean
        rows = rows - mean

    dots = queries @ rows.T
    query_norms = np.linalg.norm(queries, axis=1)[:, None]
    row_norms = np.linalg.norm(rows, axis=1)

    if metric.is_distance:
        squares = np.maximum(query_norms**2 - 2 * dots + row_norms**2, 0)
        distances = metric.scores_from_sums(squares)

        # A reported distance may be off by the reference's own error as well as by the tolerance.
        square_errors = REFERENCE_ERROR * (query_norms**2 + row_norms**2)
        largest_true = metric.scores_from_sums(squares + square_errors)
        largest_allowed = largest_true + TOLERANCE * distances
        return ReferenceScores(distances, tolerances=largest_allowed - distances)
    if metric is Metric.COSINE:
        return ReferenceScores(
            dots / nonzero_divisors(query_norms * row_norms), np.full(dots.shape, TOLERANCE)
        )
    return ReferenceScores(dots, TOLERANCE * query_norms * row_norms)


def require_close(label: str, actual: ArrayLike, expected: ArrayLike, tolerance: ArrayLike = 0) -> None:
    """Raise `MismatchError` unless each value is within the absolute ``tolerance`` of the expected one.

    The shapes must be equal, and infinities and NaNs must match exactly. ``label`` starts the message.
    """
    actual = np.asarray(actual)
    expected = np.asarray(expected)
    if actual.shape != expected.shape:
        raise MismatchError(f"{label}: the shape is {actual.shape}, but should be {expected.shape}")

    with np.errstate(all="ignore"):
        is_near = np.isfinite(expected) & (np.abs(actual.astype(np.float64) - expected) <= tolerance)
        is_same = (actual == expected) | (np.isnan(actual) & np.isnan(expected))
        mismatches = np.argwhere(~(is_near | is_same))
    if len(mismatches) > 0:
        first = tuple(mismatches[0].tolist())
        raise MismatchError(
            f"{label}: {len(mismatches):,} of {actual.size:,} values differ. The one at {first} is "
            f"{actual[first]}, but should be {expected[first]}"
        )


def require_top_k(
    neighbors: Neighbors, queries: NDArray[Any], rows: NDArray[Any], k: int, metric: str
) -> None:
    """Raise unless ``neighbors`` has each query's k best rows. Its ids must be row numbers."""
    require_best_scores(neighbors, compute_reference(queries, rows, metric), k, metric)


def require_best_scores(neighbors: Neighbors, reference: ReferenceScores, k: int, metric: str) -> None:
    """Check what `require_top_k` checks, against a reference that has already been computed.

    Rows that nearly tie may come in either order, so the ids are not compared with the reference's. Instead,
    the scores must be the k best, each must be the true score of its hit, and no hit may be repeated.
    """
    label = f"{len(reference.scores)} queries, {metric}, k = {k}"
    sort_keys = reference.scores if Metric.from_name(metric).is_distance else -reference.scores
    best_rows = np.argsort(sort_keys, axis=1)[:, :k]

    for description, row_numbers in (
        ("the best scores", best_rows),
        ("the scores of the hits", neighbors.ids),
    ):
        expected = np.take_along_axis(reference.scores, row_numbers, axis=1)
        tolerances = np.take_along_axis(reference.tolerances, row_numbers, axis=1)
        require_close(f"{label}, {description}", neighbors.scores, expected, tolerances)

    is_repeat = np.diff(np.sort(neighbors.ids)) == 0
    require_close(f"{label}, repeated hits", np.sum(is_repeat), 0)


def require_same(label: str, actual: Neighbors, expected: Neighbors) -> None:
    """Raise unless two searches have given exactly the same ids and scores."""
    require_close(f"{label}, ids", actual.ids, expected.ids)
    require_close(f"{label}, scores", actual.scores, expected.scores)
