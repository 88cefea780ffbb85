"""Searches with ``group_by``, which find the best row of each of the k best groups.

A *group* is the rows that have one value of an attribute. A row without a value is a group of its own.

A query's best hits, in order, meet its best groups in order. So a search fetches more than k hits, and keeps
the first of each group. A query that has met fewer than k groups is searched again for more.

A very large group can fill any number of hits. After the last of those searches, such groups are *set aside*:
each is searched by itself for its best row, and is then masked from the search for the other groups.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._util.blocks import split_slices
from ..errors import InputError
from .keys import MIN_EMPTY_KEY, NO_KEY, Keys, rows_of
from .protocol import Matrix
from .request import SearchRequest
from .rows.attributes import Column
from .rows.mask import Mask
from .rows.table import Table

# The hits that a query's first, second and third search fetch, as multiples of k
FETCH_FACTORS = (5, 40, 320)
MAX_FETCHED_KEYS = 2**22  # The most hits that a batch of queries fetches at once, which bounds the memory


def find_group_column(table: Table, name: str) -> Column:
    """Return the attribute that ``group_by`` names, or raise if rows cannot be grouped by it."""
    column = table.ids.find_attribute("group_by", name)
    if column.kind == "strings":
        raise InputError(f"group_by: {name!r} holds lists of strings, so a row could be in several groups.")
    return column


def keep_best_of_groups(column: Column, keys: Keys, k: int) -> Keys:
    """Return the first key of each of the first k groups in each query's sorted keys, and then empty keys."""
    rows = rows_of(keys)
    values = column.values.take(rows, mode="clip")  # An empty key's row is out of range.
    has_value = column.widths.take(rows, mode="clip") > 0

    # A stable sort brings each group's keys together, best first, after the keys that have no value.
    order = np.lexsort((values, has_value))
    order += np.arange(0, keys.size, keys.shape[1])[:, None]  # These are now positions in the flat arrays.
    values = values.take(order)
    is_repeat = (values[:, 1:] == values[:, :-1]) & has_value.take(order[:, :-1])

    best_keys = keys.take(order)
    best_keys[:, 1:][is_repeat] = NO_KEY
    best_keys.sort()
    return best_keys[:, :k]


def search_groups(table: Table, queries: Matrix, request: SearchRequest) -> Keys:
    """Like `Table.search`, for a resolved request with ``group_by``. The keys may end in empty ones."""
    assert request.group_by is not None
    column = find_group_column(table, request.group_by)
    if request.lists:
        allowed_count = max(map(len, request.lists.rows))
    else:
        allowed_count = request.mask.count if request.mask else table.ids.count

    best_keys = np.empty((len(queries), request.k), np.int64)
    is_short = np.ones(len(queries), np.bool_)  # Whether a query may have groups that it has not met yet
    for factor in FETCH_FACTORS:
        fetch_count = min(factor * request.k, allowed_count)
        for part in _split_queries(is_short, MAX_FETCHED_KEYS // fetch_count):
            part_queries = queries if len(part) == len(queries) else queries[part]
            keys = table.search(part_queries, request.for_queries(part)._replace(k=fetch_count))
            part_best = keep_best_of_groups(column, keys, request.k)
            best_keys[part] = part_best
            is_short[part] = (part_best[:, -1] >= MIN_EMPTY_KEY) & (keys[:, -1] < MIN_EMPTY_KEY)
        if fetch_count == allowed_count or not is_short.any():
            return best_keys

    # Queries share the groups that they set aside. In an approximate search, that would make each query's
    # hits depend on the others. With filter lists, each query may have its own rows.
    can_share = table.is_exact(request) and not request.lists
    fetch_count = FETCH_FACTORS[-1] * request.k
    for part in _split_queries(is_short, MAX_FETCHED_KEYS // fetch_count if can_share else 1):
        best_keys[part] = _search_with_large_groups(
            table, column, queries[part], request.for_queries(part), fetch_count
        )
    return best_keys


def _split_queries(is_chosen: NDArray[np.bool_], max_queries: int) -> list[NDArray[np.intp]]:
    """Return the positions of the chosen queries, in parts of at most ``max_queries``, or of one."""
    positions = is_chosen.nonzero()[0]
    return [positions[part] for part in split_slices(len(positions), max(max_queries, 1))]


def _search_with_large_groups(
    table: Table, column: Column, queries: Matrix, request: SearchRequest, fetch_count: int
) -> Keys:
    """Search queries that allow the same rows, setting aside large groups until each has met k groups.

    Each pass sets aside at least one of the best groups of every query that is short, so at most k follow.
    """
    k = request.k
    size = table.ids.size
    is_left = _allowed_flags(request, size)  # The allowed rows of the groups that are not set aside
    request = request._replace(lists=None)

    def search_rows(short_queries: Matrix, flags: NDArray[np.bool_], hit_count: int) -> Keys:
        # is_cached lets the engine visit just the mask's rows, if they are few.
        resolved = table.with_mask(request._replace(k=hit_count), Mask(flags, is_cached=True))
        return (
            table.search(short_queries, resolved) if resolved.k else np.full((len(short_queries), 1), NO_KEY)
        )

    best_keys = np.empty((len(queries), k), np.int64)
    short = np.arange(len(queries))
    aside_keys = np.full((len(queries), k), NO_KEY)  # Each short query's best rows of the groups set aside
    while True:
        keys = search_rows(queries[short], is_left, fetch_count)
        best_keys[short] = keep_best_of_groups(column, np.sort(np.hstack([aside_keys, keys])), k)
        # A group that has not been met may be better than any that lies beyond the last hit.
        is_short = best_keys[short, -1] > keys[:, -1]
        if keys.shape[1] < fetch_count or not is_short.any():
            return best_keys

        short = short[is_short]
        aside_keys = aside_keys[is_short]
        for value in _find_large_groups(column, keys[is_short], min_hits=fetch_count // k):
            is_member = is_left & (column.values[:size] == value) & (column.widths[:size] > 0)
            is_left &= ~is_member
            group_keys = search_rows(queries[short], is_member, 1)
            aside_keys = np.sort(np.hstack([aside_keys, group_keys]))[:, :k]


def _allowed_flags(request: SearchRequest, size: int) -> NDArray[np.bool_]:
    """Return a new array that flags the rows which a request allows for its first query."""
    if request.mask:
        return request.mask.unpacked()
    if not request.lists:
        return np.ones(size, np.bool_)
    row_lists, list_of_query = request.lists
    flags = np.zeros(size, np.bool_)
    flags[row_lists[0 if list_of_query is None else list_of_query[0]]] = True
    return flags


def _find_large_groups(column: Column, keys: Keys, min_hits: int) -> set[Any]:
    """Return the stored values of the groups that have at least ``min_hits`` among some query's keys."""
    large_groups = set()
    for rows in rows_of(keys):
        values, counts = np.unique(column.values[rows[column.widths[rows] > 0]], return_counts=True)
        large_groups.update(values[counts >= min_hits].tolist())
    return large_groups
