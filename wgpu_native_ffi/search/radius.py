"""Range search, which finds all the rows within a radius of each query.

It is made of top-k searches. The radius becomes a *cutoff*: the packed key below which a hit is within the
radius. A query whose k hits are all below the cutoff may have more, so it is searched again with a larger k.

Every function that takes a table must run inside `Table.read`.
"""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from .._util.blocks import split_slices
from ..compute.engine import Indices
from ..compute.metrics import Metric
from ..errors import InputError
from . import keys
from .keys import Keys
from .protocol import Matrix
from .request import Neighbors, SearchRequest
from .rows.table import Table
from .top_k import group_queries_by_filter, unpack_neighbors

# The k of a range search's first try.
FIRST_K = 32
# The factor by which k grows for the queries whose hits were all within the radius.
K_GROWTH = 8
# The most keys in one top-k search. This bounds the host memory that a range search takes beyond its result.
MAX_KEYS_PER_SEARCH = 2**23
# After rounding, a row's cosine with its copy is at least this. A radius between this and 1 is lowered to it,
# so that a radius of 1 finds every copy.
MAX_COSINE_RADIUS = 1 - 1e-6


def range_search(table: Table, queries: Any, radius: float, request: SearchRequest) -> list[Neighbors]:
    """Return the rows within ``radius`` of each of a user's queries, best first."""
    request = request._replace(cutoff=cutoff_for_radius(table, radius))
    query_matrix, _ = table.check_queries(queries)

    no_hits = unpack_neighbors(table, np.empty(0, np.int64))
    results = [no_hits] * len(query_matrix)
    for group in group_queries_by_filter(table, request, len(query_matrix), merge_filters=False):
        answers = search_with_growing_k(table, query_matrix, group.positions, group.request)
        for positions, hit_counts, hit_keys in answers:
            scores, ids = unpack_neighbors(table, hit_keys)
            start = 0
            for position, stop in zip(positions.tolist(), hit_counts.cumsum().tolist(), strict=True):
                results[position] = Neighbors(scores[start:stop], ids[start:stop])
                start = stop
    return results


def search_with_growing_k(
    table: Table,
    queries: Matrix,
    positions: Indices,
    request: SearchRequest,
    on_pending_hits: Callable[[int], object] | None = None,
) -> Iterator[tuple[Indices, Indices, Keys]]:
    """Find all the hits below the request's cutoff, for the queries at ``positions``.

    Each item covers some queries that are finished. It has their positions, how many hits each has, and all
    those hits' keys in one 1-D array, query after query.

    ``request`` is resolved, and its k is the most hits that a query can have. Each time before k grows,
    ``on_pending_hits`` is called with the number of hits that the unfinished queries are known to have.
    """
    k = min(FIRST_K, request.k)
    while k and len(positions):
        may_have_more = np.empty(len(positions), np.bool_)
        for part in split_slices(len(positions), max(MAX_KEYS_PER_SEARCH // k, 1)):
            hit_keys = table.search(queries[positions[part]], request._replace(k=k))
            may_have_more[part] = (hit_keys[:, -1] < request.cutoff) & (k < request.k)

            is_finished = ~may_have_more[part]
            hit_keys = hit_keys[is_finished]
            is_within = hit_keys < request.cutoff
            yield positions[part][is_finished], np.count_nonzero(is_within, axis=1), hit_keys[is_within]

        positions = positions[may_have_more]
        if on_pending_hits:
            on_pending_hits(k * len(positions))
        k = min(k * K_GROWTH, request.k)


def cutoff_for_radius(table: Table, radius: Any) -> int:
    """Check a user's radius, and return the key below which a hit is within it."""
    score = _check_radius(radius, table.metric.is_distance)
    if table.metric is Metric.COSINE and score <= 1:
        score = min(score, MAX_COSINE_RADIUS)
    return keys.cutoff_for_score(score, table.metric)


def _check_radius(radius: Any, is_distance: bool) -> float:
    """Return a user's radius as a float. It may be infinite but not NaN, and a distance not negative."""
    is_scalar_array = isinstance(radius, np.ndarray) and radius.ndim == 0
    value = radius.item() if is_scalar_array else radius
    if isinstance(value, numbers.Real) and not isinstance(value, bool):
        try:
            number = float(value)
        except OverflowError:
            number = -math.inf if value < 0 else math.inf
        minimum = 0 if is_distance else -math.inf
        if number >= minimum:
            return number

    expected = "a number, 0 or more" if is_distance else "a number"
    raise InputError(f"radius must be {expected}, not {radius!r}.")
