"""Range search, and the search for close pairs of rows.

Both are made of top-k searches. The radius becomes a *cutoff*: the packed key below which a hit is within the
radius. A query whose k hits are all below the cutoff may have more, so it is searched again with a larger k.

Every function that takes a table must run inside `Table.read`.
"""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._util.blocks import split_slices
from .._util.checks import checked_int
from .._util.ids import Ids
from .._util.progress import iterate_with_progress
from .._util.sizes import ceil_div
from ..compute.engine import Indices
from ..compute.metrics import Metric
from ..errors import InputError
from . import keys
from .keys import Keys
from .protocol import Matrix
from .request import Neighbors, SearchRequest
from .rows.table import Table
from .top_k import group_queries_by_filter, queries_per_step, unpack_neighbors
from .vectors import BLOCK_VALUES

# The k of a range search's first try.
FIRST_K = 32
# The factor by which k grows for the queries whose hits were all within the radius.
K_GROWTH = 8
# The most keys in one top-k search. This bounds the host memory that a range search takes beyond its result.
MAX_KEYS_PER_SEARCH = 2**23
# The default of ``max_pairs``.
MAX_PAIRS = 10_000_000
# The search for pairs starts with this many rows, spread over the index, to notice too many pairs early.
PAIR_SAMPLE_ROWS = 32
# After rounding, a row's cosine with its copy is at least this. A radius between this and 1 is lowered to it,
# so that a radius of 1 finds every copy.
MAX_COSINE_RADIUS = 1 - 1e-6


class Pairs(NamedTuple):
    """The close pairs of rows in an index, best first, as three 1-D arrays with one item for each pair.

    ``first`` has the id of the row that was added earlier, and ``second`` the id of the other row.
    """

    first: Ids
    second: Ids
    scores: NDArray[np.float32]


def range_search(table: Table, queries: Any, radius: float, request: SearchRequest) -> list[Neighbors]:
    """Return the rows within ``radius`` of each of a user's queries, best first."""
    request = request._replace(cutoff=_cutoff_for_radius(table, radius))
    query_matrix, _ = table.check_queries(queries)

    no_hits = unpack_neighbors(table, np.empty(0, np.int64))
    results = [no_hits] * len(query_matrix)
    for group in group_queries_by_filter(table, request, len(query_matrix), merge_filters=False):
        answers = _search_with_growing_k(table, query_matrix, group.positions, group.request)
        for positions, hit_counts, hit_keys in answers:
            scores, ids = unpack_neighbors(table, hit_keys)
            start = 0
            for position, stop in zip(positions.tolist(), hit_counts.cumsum().tolist(), strict=True):
                results[position] = Neighbors(scores[start:stop], ids[start:stop])
                start = stop
    return results


def _search_with_growing_k(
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


def find_pairs(table: Table, radius: float, max_pairs: int, request: SearchRequest) -> Pairs:
    """Return each pair of allowed rows that are within ``radius`` of each other, once, best first."""
    max_pairs = checked_int("max_pairs", max_pairs)
    cutoff = _cutoff_for_radius(table, radius)
    if isinstance(request.where, list):
        raise InputError('where: a filter is a dict, such as {"year": 2020}. pairs takes no list of them.')
    request = table.resolve(request._replace(cutoff=cutoff))

    earlier_keys, later_rows = _search_from_every_row(table, request, max_pairs)

    # Sort by score and then by both rows. Of a pair that was found twice, keep the one with the better score.
    order = np.lexsort((later_rows, earlier_keys))
    both_rows = (keys.rows_of(earlier_keys[order]) << 32) | later_rows[order]
    first_occurrences = np.unique(both_rows, return_index=True)[1]
    order = order[np.sort(first_occurrences)]
    _require_at_most(len(order), max_pairs)

    scores, earlier_ids = unpack_neighbors(table, earlier_keys[order])
    return Pairs(earlier_ids, table.ids.ids_of_rows(later_rows[order]), scores)


def _search_from_every_row(table: Table, request: SearchRequest, max_pairs: int) -> NDArray[np.int64]:
    """Run a range search with each allowed row as a query, and return the pairs as an array of shape (2, n).

    A pair's first value is a packed key of its score and its earlier row. The second is its later row.

    Most pairs occur twice, once from each row, though an approximate search may find a pair from only one. So
    half the number of hits is a lower bound on the number of pairs, by which this raises early.
    """
    progress = request.progress
    rows = request.mask.rows.astype(np.intp) if request.mask else table.ids.present_rows()
    block_rows = min(queries_per_step(table, progress), max(BLOCK_VALUES // table.dim, 1))

    pair_blocks = [np.empty((2, 0), np.int64)]
    hit_count = 0

    def check_pending_hits(pending_hits: int) -> None:
        """Raise if the hits so far and those still to come from the current block make too many pairs."""
        self_hits = len(block)  # Each row may find itself, which is not a pair.
        _require_at_most((hit_count + pending_hits - self_hits) // 2, max_pairs)

    for block in iterate_with_progress(_sample_then_rest(rows, block_rows), len(rows), progress):
        answers = _search_with_growing_k(
            table, table.store.gather(block), np.arange(len(block)), request, check_pending_hits
        )
        for positions, hit_counts, hit_keys in answers:
            pair_block = _hits_as_pairs(block[positions].repeat(hit_counts), hit_keys)
            pair_blocks.append(pair_block)
            hit_count += pair_block.shape[1]
            _require_at_most(hit_count // 2, max_pairs)
    return np.concatenate(pair_blocks, axis=1)


def _hits_as_pairs(query_rows: Indices, hit_keys: Keys) -> NDArray[np.int64]:
    """Return hits in the format of `_search_from_every_row`, without those in which a row found itself.

    ``query_rows`` has, for each hit, the row that was its query.
    """
    hit_rows = keys.rows_of(hit_keys)
    earlier_keys = hit_keys - hit_rows + np.minimum(query_rows, hit_rows)  # This replaces the key's row.
    later_rows = np.maximum(query_rows, hit_rows)
    return np.array([earlier_keys, later_rows])[:, query_rows != hit_rows]


def _require_at_most(pair_count: int, max_pairs: int) -> None:
    if pair_count > max_pairs:
        raise InputError(
            f"There are more than max_pairs = {max_pairs:,} pairs. Raise that, or ask for closer ones."
        )


def _sample_then_rest(rows: Indices, block_rows: int) -> Iterator[Indices]:
    """Yield a small, evenly spaced sample of the rows, and then the others in blocks of ``block_rows``.

    If there are too many pairs, that usually shows in the sample already.
    """
    if not len(rows):
        return
    stride = ceil_div(len(rows), min(PAIR_SAMPLE_ROWS, block_rows))
    yield rows[::stride]

    other_rows = np.delete(rows, slice(None, None, stride))
    for part in split_slices(len(other_rows), block_rows):
        yield other_rows[part]


def _cutoff_for_radius(table: Table, radius: Any) -> int:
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
