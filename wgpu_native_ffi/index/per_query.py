"""Splitting a batch by filter, where each query may have its own. The caller is a table's reader."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._util.blocks import slices
from ..engines.mask import FilterLists, Mask
from ..engines.protocol import Numbers, SearchRequest
from ..errors import DimensionMismatchError
from .attributes.where import Where, Wheres
from .table import Effort, Table

MAX_LISTS = 1024  # Selective filters in one search


@dataclass
class Group:
    """Queries that are searched together, by their numbers, which ascend."""

    queries: Numbers
    request: SearchRequest

    def __len__(self) -> int:
        return len(self.queries)


def groups(
    table: Table, effort: Effort, count: int, k: int, allow: Any, where: Wheres, size: int, merges: bool
) -> Iterator[Group]:
    """All of so many queries, at most ``size`` at a time. If it ``merges``, selective filters share groups.

    A filter is evaluated only when its turn comes, so few masks are alive at once.
    """
    filters, of_query = _distinct(where, count)
    for whole in _whole_groups(table, effort, k, allow, filters, of_query, merges):
        for part in slices(len(whole), size):
            yield Group(whole.queries[part], whole.request.for_queries(part))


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
    effort: Effort,
    k: int,
    allow: Any,
    filters: list[Where | None],
    of_query: Numbers,
    merges: bool,
) -> Iterator[Group]:
    allowed = None if allow is None else table.mask(allow)
    max_each, max_rows = table.max_selective(effort.nprobe) * merges, table.searcher.max_listed_rows()
    listed: dict[int, NDArray[np.uint32]] = {}
    rows = 0
    for nth, where in enumerate(filters):
        mask: Mask | None = table.filters.matching(table.ids, where, allowed) if where else allowed
        if not (mask and mask.is_cached and 0 < (count := mask.count) <= max_each):
            yield Group((of_query == nth).nonzero()[0], table.request(k, mask, effort))
            continue
        if listed and (rows + count > max_rows or len(listed) == MAX_LISTS):
            yield _merged(table, k, listed, of_query)
            listed, rows = {}, 0
        listed[nth], rows = mask.rows, rows + count
    if listed:
        yield _merged(table, k, listed, of_query)


def _merged(table: Table, k: int, listed: dict[int, NDArray[np.uint32]], of_query: Numbers) -> Group:
    # In an order that does not depend on the queries', so that an engine may still have the lists in place
    order = sorted(listed, key=lambda nth: id(listed[nth]))
    rows, list_of = tuple(map(listed.__getitem__, order)), np.full(len(of_query), -1)
    list_of[order] = np.arange(len(order))
    queries = ((own := list_of[of_query]) >= 0).nonzero()[0]
    request = SearchRequest(table.metric, min(k, max(map(len, rows))), lists=FilterLists(rows, own[queries]))
    return Group(queries, request)
