"""`rerank`: the exact top k of each query's own candidates, which come from elsewhere."""

from __future__ import annotations

from collections.abc import Sized
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._util.blocks import split_slices
from .._util.checks import checked_int
from ..compute.engine import Indices
from ..errors import DimensionMismatchError
from .grouping import MAX_FETCHED_KEYS, find_group_column, keep_best_of_groups
from .keys import NO_KEY, Keys, rows_of
from .protocol import Matrix
from .request import Neighbors, SearchRequest
from .rows.ids import MISSING
from .rows.table import Table
from .top_k import drop_empty_columns, group_queries_by_filter, unpack_with_padding


def rerank(table: Table, queries: Any, ids: Any, request: SearchRequest) -> Neighbors:
    """Return the best k of each query's candidates. Call this outside the table's lock, as it reads ids."""
    request = request._replace(k=checked_int("k", request.k))
    id_array, is_none, shape = table.padded_ids(_pad_ragged_lists(ids))

    def rerank_as_reader() -> Neighbors:
        query_matrix, is_single = table.check_queries(queries)
        _require_list_for_each_query(shape, len(query_matrix), is_single)
        table.ids.require_same_id_type(id_array[~is_none])
        rows = table.ids.rows_of_hits(id_array, is_none).reshape(len(query_matrix), shape[-1])
        hit_keys = drop_empty_columns(_rank_rows(table, query_matrix, rows, request))
        return unpack_with_padding(table, hit_keys[0] if is_single else hit_keys, request.similarity)

    return table.read(rerank_as_reader)


def _pad_ragged_lists(ids: Any) -> Any:
    """Return a list of collections of ids as lists of one length, padded with None. Leave other values."""
    is_object_array = isinstance(ids, np.ndarray) and ids.dtype.hasobject and ids.ndim == 1
    if not (isinstance(ids, list | tuple) or is_object_array) or not len(ids):
        return ids
    if not all(isinstance(item, Sized) and not isinstance(item, str | bytes) for item in ids):
        return ids
    length = max(map(len, ids))
    return [[*item, *[None] * (length - len(item))] for item in ids]


def _require_list_for_each_query(shape: tuple[int, ...], query_count: int, is_single: bool) -> None:
    is_empty_batch = query_count == 0 and shape == (0,)
    if not is_empty_batch and (not shape or shape[:-1] != (() if is_single else (query_count,))):
        expected = "(n,), for a 1-D query" if is_single else f"({query_count}, n), a list for each query"
        raise DimensionMismatchError(f"ids must have the shape {expected}, not {shape}.")


def _rank_rows(table: Table, queries: Matrix, rows: Indices, request: SearchRequest) -> Keys:
    """Return each query's top k among its ``rows``, which may repeat or be `MISSING`."""
    column = None if request.group_by is None else find_group_column(table, request.group_by)
    rows = np.sort(rows)
    is_candidate = rows != MISSING
    is_candidate[:, 1:] &= rows[:, 1:] != rows[:, :-1]
    if request.where is not None or request.allow is not None:
        for group in group_queries_by_filter(table, request, len(queries), merge_filters=False):
            if group.request.mask and table.ids.size:
                # A missing row reads the last flag, which does no harm, as it is no candidate anyway.
                is_candidate[group.positions] &= group.request.mask.flags[rows[group.positions]]

    width = int(is_candidate.sum(axis=1).max(initial=0))
    hit_keys = np.empty((len(queries), min(request.k, width)), np.int64)
    if not hit_keys.size:
        return hit_keys
    for part in split_slices(len(queries), max(MAX_FETCHED_KEYS // width, 1)):
        keys = _score_candidates(table, queries[part], rows[part], is_candidate[part], width)
        hit_keys[part] = (
            keys[:, : request.k] if column is None else keep_best_of_groups(column, keys, request.k)
        )
    return hit_keys


def _score_candidates(
    table: Table, queries: Matrix, rows: Indices, is_candidate: NDArray[np.bool_], width: int
) -> Keys:
    """Return the sorted keys of each query's candidates, padded with empty keys to the ``width``.

    An engine scores the same number of distinct rows for each query. So a query that has fewer is filled up
    with other rows from the table's first ``width``, whose keys are then dropped. With a width of 3, the
    candidates [1, 9] get the *filler* 0, and the candidates [0] get 1 and 2.
    """
    query_numbers = np.arange(len(queries))[:, None]
    is_spare = np.ones((len(queries), width + 1), np.bool_)  # The last column stands for all later rows.
    is_spare[query_numbers, np.where(is_candidate, np.minimum(rows, width), width)] = False
    is_spare[:, width] = False
    missing_counts = width - is_candidate.sum(axis=1, keepdims=True)
    is_filler = is_spare & (is_spare.cumsum(axis=1) <= missing_counts)

    first_rows = np.broadcast_to(np.arange(width + 1), is_filler.shape)
    scored_rows = np.hstack([rows, first_rows])[np.hstack([is_candidate, is_filler])]
    keys = table.searcher.rescore(queries, scored_rows.reshape(len(queries), width))

    keys[is_filler[query_numbers, np.minimum(rows_of(keys), width)]] = NO_KEY
    keys.sort()
    return keys
