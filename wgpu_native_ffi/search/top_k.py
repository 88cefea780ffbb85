"""Top-k search, with one filter or one for each query, and the kNN graph. The caller is a table's reader."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._util.blocks import cut, slices
from .._util.checks import whole_number
from .._util.progress import Progress, reported
from ..compute.engine import Numbers
from ..errors import DimensionMismatchError, InputError
from . import keys
from .keys import MIN_EMPTY_KEY, NO_KEY, Keys
from .protocol import Matrix
from .request import Neighbors, SearchRequest
from .rows.ids import MISSING
from .rows.mask import MAX_FILTER_LISTS, FilterLists
from .rows.table import Table
from .rows.where import Where, Wheres

# The queries between two reports of progress take so many multiply-adds, but are at least so many.
STEP_WORK, MIN_STEP = 2**36, 512
PADDING_IDS = np.array([-1, -(2**63)])


def top_k(table: Table, queries: Any, request: SearchRequest) -> Neighbors:
    if type(request.k) is not int or request.k < 0:
        request = request._replace(k=whole_number("k", request.k))
    array, single = table.queries(queries)
    if isinstance(request.where, list):
        found = _top_k_each(table, array, request)
        return _padded(table, found[0] if single else found, request.similarity)
    request = table.resolve(request)
    if request.progress is None and request.k and len(array):
        found = table.search(array, request)
    else:
        found = np.empty((len(array), request.k), np.int64)
        parts = cut(len(array), step_size(table, request.progress))
        for part in reported(parts, len(array), request.progress):
            if request.k:
                found[part.start : part.stop] = table.search(array[part.start : part.stop], request)
    unpack = keys.unpack_one if len(found) == 1 else keys.unpack_in_place
    scores, rows = unpack(found[0] if single else found, table.metric)
    hits = Neighbors(scores, table.ids.of_rows(rows))
    return _as_similarities(hits) if request.similarity and table.metric.is_distance else hits


def _as_similarities(hits: Neighbors) -> Neighbors:
    with np.errstate(all="ignore"):
        return Neighbors(np.float32(1) / (hits.scores + np.float32(1)), hits.ids)


def _top_k_each(table: Table, queries: Matrix, request: SearchRequest) -> Keys:
    """Queries that have fewer hits than others end in empty keys."""
    count, parts = len(queries), []
    for group in query_groups(table, request, count, merges=True):
        if group.request.k:
            own = queries if len(group) == count else queries[group.queries]
            parts.append((group.queries, table.search(own, group.request)))
    found = np.full((count, max((hits.shape[1] for _, hits in parts), default=0)), NO_KEY)
    for asked, hits in parts:
        found[asked, : hits.shape[1]] = hits
    return found


def _padded(table: Table, found: Keys, similarity: bool) -> Neighbors:
    """An empty key gets the worst score, which no hit has as it is infinite, and the `padding_id`."""
    is_empty, is_distance = found >= MIN_EMPTY_KEY, table.metric.is_distance
    hits = neighbors(table, np.where(is_empty, 0, found))
    scores, ids = _as_similarities(hits) if similarity and is_distance else hits
    scores[is_empty] = np.inf if is_distance and not similarity else -np.inf
    if is_empty.any():
        ids[is_empty] = None if ids.dtype == object else padding_id(table.ids.find(PADDING_IDS) != MISSING)
    return Neighbors(scores, ids)


def padding_id(is_taken: NDArray[np.bool_]) -> int:
    """Return the first of `PADDING_IDS` that no row has, so that padding never names an excluded row."""
    if is_taken.all():
        raise InputError(f"Results cannot be padded, as {PADDING_IDS.tolist()} are both ids. Search singly.")
    return int(PADDING_IDS[is_taken.argmin()])


def knn_graph(table: Table, request: SearchRequest) -> Neighbors:
    own = table.ids.present_rows()
    k = min(whole_number("k", request.k), max(len(own) - 1, 0))
    progress = request.progress
    with_own = table.resolve(request._replace(k=k + 1))
    kept, done = np.empty((len(own), k), np.int64), 0
    for block in reported(table.present_blocks(step_size(table, progress)), len(own), progress):
        part = slice(done, done := done + len(block))
        if k:
            kept[part] = without_own(table.search(block, with_own), own[part])
    return neighbors(table, kept)


def without_own(found: Keys, rows: Numbers) -> Keys:
    """From the top k + 1 for the vectors of some ``rows``, the top k without each row itself."""
    # A row need not be its own best hit, nor among them: it may have duplicates, or a small norm.
    others = keys.rows_of(found) != rows[:, None]
    others[:, -1] &= ~others.all(axis=1)
    return np.reshape(found[others], (len(rows), -1))


def step_size(table: Table, progress: Progress) -> int:
    by_work = STEP_WORK // (table.ids.size * (table.dim + 64) or 1)
    limit = table.engine.tuning.max_progress_step
    return limit if progress is None else min(max(by_work, MIN_STEP), limit)


def neighbors(table: Table, found: Keys) -> Neighbors:
    scores, rows = keys.unpack_in_place(found, table.metric)
    return Neighbors(scores, table.ids.of_rows(rows))


@dataclass
class QueryGroup:
    """Queries that are searched together, by their numbers, which ascend."""

    queries: Numbers
    request: SearchRequest

    def __len__(self) -> int:
        return len(self.queries)


def query_groups(table: Table, request: SearchRequest, count: int, merges: bool) -> Iterator[QueryGroup]:
    """Split a batch of ``count`` queries by filter, and report progress as the groups are taken.

    If it ``merges``, selective filters share groups. A filter is evaluated only when its turn comes, so few
    masks are alive at once.
    """
    filters, of_query = _distinct(request.where, count)
    size = step_size(table, request.progress)
    groups = (
        QueryGroup(whole.queries[part], whole.request.for_queries(part))
        for whole in _whole_groups(table, request, filters, of_query, merges)
        for part in slices(len(whole), size)
    )
    return reported(groups, count, request.progress)


def _distinct(where: Wheres, count: int) -> tuple[list[Where | None], Numbers]:
    """The filters, and the number of each query's."""
    if not isinstance(where, list):
        return [where], np.zeros(count, np.intp)
    if len(where) != count:
        raise DimensionMismatchError(
            f"where must be one filter, or one for each of {count:,} queries, not {len(where):,}."
        )
    numbers: dict[Where | None, int] = {}
    of_query = np.array([numbers.setdefault(each, len(numbers)) for each in where], np.intp)
    return [*numbers], of_query


def _whole_groups(
    table: Table,
    request: SearchRequest,
    filters: list[Where | None],
    of_query: Numbers,
    merges: bool,
) -> Iterator[QueryGroup]:
    allowed = table.filters.allowed(table.ids, request.allow)
    max_each = table.max_selective(request.nprobe) if merges else 0
    max_rows = table.searcher.max_listed_rows()
    listed: dict[int, NDArray[np.uint32]] = {}
    rows = 0
    for nth, where in enumerate(filters):
        mask = table.filters.passing(table.ids, allowed, where)
        if not (mask and mask.is_cached and 0 < (count := mask.count) <= max_each):
            yield QueryGroup((of_query == nth).nonzero()[0], table.with_mask(request, mask))
            continue
        if listed and (rows + count > max_rows or len(listed) == MAX_FILTER_LISTS):
            yield _merged(table, request.k, listed, of_query)
            listed, rows = {}, 0
        listed[nth], rows = mask.rows, rows + count
    if listed:
        yield _merged(table, request.k, listed, of_query)


def _merged(table: Table, k: int, listed: dict[int, NDArray[np.uint32]], of_query: Numbers) -> QueryGroup:
    # In an order that does not depend on the queries', so that an engine may still have the lists in place
    order = sorted(listed, key=lambda nth: id(listed[nth]))
    rows, list_of = tuple(map(listed.__getitem__, order)), np.full(len(of_query), -1)
    list_of[order] = np.arange(len(order))
    queries = ((own := list_of[of_query]) >= 0).nonzero()[0]
    request = SearchRequest(table.metric, min(k, max(map(len, rows))), lists=FilterLists(rows, own[queries]))
    return QueryGroup(queries, request)
