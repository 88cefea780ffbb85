"""Top-k search of a table, with one filter or with one for each query.

These are the steps between a public call and the engine: check the queries, resolve the filters, search, and
turn the packed keys into scores and ids. Every function that takes a table must run inside `Table.read`.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._util.blocks import split_ranges, split_slices
from .._util.checks import checked_int
from .._util.ids import PADDING_IDS
from .._util.progress import Progress, iterate_with_progress
from ..compute.engine import Indices
from ..errors import DimensionMismatchError, InputError
from . import keys
from .grouping import find_group_column, search_groups
from .keys import MIN_EMPTY_KEY, NO_KEY, Keys
from .protocol import Matrix
from .request import Neighbors, SearchRequest
from .rows.ids import MISSING
from .rows.mask import MAX_FILTER_LISTS, FilterLists
from .rows.table import Table
from .rows.where import Where, Wheres
from .vectors import BLOCK_VALUES

# The work between two reports of progress, in multiply-adds.
PROGRESS_STEP_WORK = 2**36
# The multiply-adds that each query-row pair is counted as, on top of one for each dimension.
PAIR_OVERHEAD_WORK = 64
# The fewest queries between two reports of progress, however large the index is.
MIN_PROGRESS_STEP = 512


def top_k(table: Table, queries: Any, request: SearchRequest) -> Neighbors:
    """Return the best k rows for each of a user's queries. ``request`` need not be resolved."""
    if type(request.k) is not int or request.k < 0:  # An ordinary k skips the slower, full check.
        request = request._replace(k=checked_int("k", request.k))
    query_matrix, is_single = table.check_queries(queries)
    if request.group_by is not None:
        find_group_column(table, request.group_by)  # This raises for a bad name, even if nothing is searched.

    if isinstance(request.where, list):
        hit_keys = _search_with_filter_per_query(table, query_matrix, request)
        return unpack_with_padding(table, hit_keys[0] if is_single else hit_keys, request.similarity)

    request = table.resolve(request)
    if request.progress is None and request.group_by is None and request.k and len(query_matrix):
        hit_keys = table.search(query_matrix, request)
    else:
        hit_keys = _search_in_steps(table, query_matrix, request)

    unpack = keys.unpack_one if len(hit_keys) == 1 else keys.unpack_in_place
    scores, rows = unpack(hit_keys[0] if is_single else hit_keys, table.metric)
    hits = Neighbors(scores, table.ids.ids_of_rows(rows))
    if request.similarity and table.metric.is_distance:
        return _distances_to_similarities(hits)
    return hits


def _search_in_steps(table: Table, queries: Matrix, request: SearchRequest) -> Keys:
    """Search some queries at a time, and report progress. There may be no queries, and k may be 0."""
    hit_keys = np.empty((len(queries), request.k), np.int64)
    steps = split_ranges(len(queries), queries_per_step(table, request.progress))
    for step in iterate_with_progress(steps, len(queries), request.progress):
        if request.k:
            hit_keys[step.start : step.stop] = _search(table, queries[step.start : step.stop], request)
    return hit_keys if request.group_by is None else drop_empty_columns(hit_keys)


def _search(table: Table, queries: Matrix, request: SearchRequest) -> Keys:
    if request.group_by is None:
        return table.search(queries, request)
    return search_groups(table, queries, request)


def drop_empty_columns(hit_keys: Keys) -> Keys:
    """Return sorted keys without the last columns in which no query has a hit."""
    return hit_keys[:, : np.count_nonzero(hit_keys.min(axis=0, initial=NO_KEY) < MIN_EMPTY_KEY)]


def _distances_to_similarities(hits: Neighbors) -> Neighbors:
    """Return the hits with each distance d replaced by 1 / (1 + d)."""
    with np.errstate(all="ignore"):
        return Neighbors(np.float32(1) / (hits.scores + np.float32(1)), hits.ids)


def _search_with_filter_per_query(table: Table, queries: Matrix, request: SearchRequest) -> Keys:
    """Return each query's best keys under its own filter. Those with fewer hits end in empty keys."""
    query_count = len(queries)
    results = []
    for group in group_queries_by_filter(table, request, query_count, merge_filters=True):
        if group.request.k:
            group_queries = queries if len(group) == query_count else queries[group.positions]
            results.append((group.positions, _search(table, group_queries, group.request)))

    most_hits = max((group_keys.shape[1] for _, group_keys in results), default=0)
    hit_keys = np.full((query_count, most_hits), NO_KEY)
    for positions, group_keys in results:
        hit_keys[positions, : group_keys.shape[1]] = group_keys
    return drop_empty_columns(hit_keys)


def unpack_with_padding(table: Table, hit_keys: Keys, similarity: bool) -> Neighbors:
    """Turn keys into scores and ids, where some of the keys may be empty.

    An empty key gets the worst possible score, which is infinite, so that no hit has it. Its id is None among
    string ids, and otherwise the `choose_padding_id`.
    """
    is_empty = hit_keys >= MIN_EMPTY_KEY
    is_distance = table.metric.is_distance
    hits = unpack_neighbors(table, np.where(is_empty, 0, hit_keys))  # Row 0 stands in for the empty keys.
    if similarity and is_distance:
        hits = _distances_to_similarities(hits)

    scores, ids = hits
    is_smaller_better = is_distance and not similarity
    scores[is_empty] = np.inf if is_smaller_better else -np.inf
    if is_empty.any():
        if ids.dtype == object:
            ids[is_empty] = None
        else:
            ids[is_empty] = choose_padding_id(table.ids.find(PADDING_IDS) != MISSING)
    return Neighbors(scores, ids)


def choose_padding_id(is_taken: NDArray[np.bool_]) -> int:
    """Return the first of `PADDING_IDS` that no row has, so that padding never names an excluded row.

    ``is_taken`` says for each of them whether it is a row's id.
    """
    if is_taken.all():
        raise InputError(
            f"Results cannot be padded, as {PADDING_IDS.tolist()} are both ids. "
            "Search for one query at a time."
        )
    return int(PADDING_IDS[is_taken.argmin()])


def queries_per_step(table: Table, progress: Progress) -> int:
    """Return how many queries to search at a time. With a ``progress`` callback, it depends on the work."""
    max_step = table.engine.tuning.max_progress_step
    if progress is None:
        return max_step
    work_per_query = max(table.ids.size * (table.dim + PAIR_OVERHEAD_WORK), 1)
    step = max(PROGRESS_STEP_WORK // work_per_query, MIN_PROGRESS_STEP)
    return min(step, max_step)


def rows_per_block(table: Table, progress: Progress) -> int:
    """Return how many of the table's own rows to use as queries at a time."""
    return min(queries_per_step(table, progress), max(BLOCK_VALUES // table.dim, 1))


def unpack_neighbors(table: Table, hit_keys: Keys) -> Neighbors:
    """Turn keys, none of them empty, into scores and ids. This may overwrite ``hit_keys``."""
    scores, rows = keys.unpack_in_place(hit_keys, table.metric)
    return Neighbors(scores, table.ids.ids_of_rows(rows))


@dataclass
class QueryGroup:
    """Some queries of a batch that are searched together, and their resolved request."""

    positions: Indices  # The queries' positions in the batch, ascending
    request: SearchRequest

    def __len__(self) -> int:
        return len(self.positions)


def group_queries_by_filter(
    table: Table, request: SearchRequest, query_count: int, merge_filters: bool
) -> Iterator[QueryGroup]:
    """Split a batch of queries into groups by filter, and report progress as the caller takes the groups.

    With ``merge_filters``, queries with different selective filters can share a group. A filter is evaluated
    only when its turn comes, so that few masks are alive at once.
    """
    filters, filter_of_query = _find_distinct_filters(request.where, query_count)
    step_size = queries_per_step(table, request.progress)

    def cut_into_steps() -> Iterator[QueryGroup]:
        for group in _group_by_filter(table, request, filters, filter_of_query, merge_filters):
            for step in split_slices(len(group), step_size):
                yield QueryGroup(group.positions[step], group.request.for_queries(step))

    return iterate_with_progress(cut_into_steps(), query_count, request.progress)


def _find_distinct_filters(where: Wheres, query_count: int) -> tuple[list[Where | None], Indices]:
    """Return the distinct filters, and for each query the position of its filter among them."""
    if not isinstance(where, list):
        return [where], np.zeros(query_count, np.intp)
    if len(where) != query_count:
        raise DimensionMismatchError(
            f"where must be one filter, or one for each of {query_count:,} queries, not {len(where):,}."
        )

    number_of_filter: dict[Where | None, int] = {}
    filter_of_query = [number_of_filter.setdefault(condition, len(number_of_filter)) for condition in where]
    return list(number_of_filter), np.array(filter_of_query, np.intp)


def _group_by_filter(
    table: Table,
    request: SearchRequest,
    filters: list[Where | None],
    filter_of_query: Indices,
    merge_filters: bool,
) -> Iterator[QueryGroup]:
    """Yield one group for each filter, except that with ``merge_filters`` the selective ones are merged.

    A filter is *selective* if it is cached, and allows few enough rows to be searched as a list of them.
    """
    allowed = table.filters.allowed_mask(table.ids, request.allow)
    max_rows_per_filter = table.max_rows_as_list(request.nprobe) if merge_filters else 0
    max_rows_per_group = table.searcher.max_listed_rows()

    # The rows of the selective filters that are waiting to be merged, by the filter's number
    pending: dict[int, NDArray[np.uint32]] = {}
    pending_row_count = 0
    for number, where in enumerate(filters):
        mask = table.filters.combined_mask(table.ids, allowed, where)
        if mask is None or not mask.is_cached or not 0 < mask.count <= max_rows_per_filter:  # Not selective
            positions = (filter_of_query == number).nonzero()[0]
            yield QueryGroup(positions, table.with_mask(request, mask))
            continue

        rows = mask.rows
        is_full = pending_row_count + len(rows) > max_rows_per_group or len(pending) == MAX_FILTER_LISTS
        if pending and is_full:
            yield _merge_filters(request, pending, filter_of_query)
            pending = {}
            pending_row_count = 0
        pending[number] = rows
        pending_row_count += len(rows)

    if pending:
        yield _merge_filters(request, pending, filter_of_query)


def _merge_filters(
    request: SearchRequest, rows_of_filter: dict[int, NDArray[np.uint32]], filter_of_query: Indices
) -> QueryGroup:
    """Return one group for the queries of several filters, with each filter's rows as an inverted list."""
    # The lists are put in an order that does not depend on the queries' order, so that an engine can reuse
    # the lists of an earlier batch. A cached mask keeps the same array of rows while they do not change.
    filter_of_list = sorted(rows_of_filter, key=lambda number: id(rows_of_filter[number]))
    row_lists = tuple([rows_of_filter[number] for number in filter_of_list])

    # -1 marks the filters of other groups. There are never more filters than queries.
    list_of_filter = np.full(len(filter_of_query), -1)
    list_of_filter[filter_of_list] = np.arange(len(filter_of_list))
    list_of_query = list_of_filter[filter_of_query]
    positions = (list_of_query >= 0).nonzero()[0]

    longest_list = max(map(len, row_lists))
    lists = FilterLists(row_lists, list_of_query[positions])
    merged = SearchRequest(
        request.metric, min(request.k, longest_list), group_by=request.group_by, lists=lists
    )
    return QueryGroup(positions, merged)
