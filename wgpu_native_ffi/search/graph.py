"""The k-nearest-neighbour graph: each row's best other rows. Call `knn_graph` inside `Table.read`."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from .._util.blocks import split_slices
from .._util.checks import checked_int
from .._util.progress import checked_progress
from ..compute.engine import Indices
from . import keys
from .keys import OVERFLOWED, Keys
from .request import Neighbors, SearchRequest
from .rows.table import Table
from .top_k import rows_per_block, unpack_neighbors


def knn_graph(table: Table, request: SearchRequest) -> Neighbors:
    """Return the best k other rows for each row of the table."""
    rows = table.ids.present_rows()
    k = min(checked_int("k", request.k), max(len(rows) - 1, 0))
    report = checked_progress(request.progress)
    request = table.resolve(request._replace(k=k + 1))  # One of the hits is usually the row itself.
    reported = 0

    def report_at_least(done: float) -> None:
        """Report progress that never goes back, even if the searcher gives up on `search_among`."""
        nonlocal reported
        reported = max(reported, int(done))
        report(reported, len(rows))

    hit_keys = np.empty((len(rows), k), np.int64)
    block_rows = rows_per_block(table, request.progress)
    is_pending = np.ones(len(rows), np.bool_)
    if k:
        found = table.searcher.search_among(rows, request, lambda share: report_at_least(share * len(rows)))
        if found is not None:
            is_pending = found[:, 0] == OVERFLOWED
            for positions in _split_positions(~is_pending, block_rows):
                hit_keys[positions] = drop_self_hits(found[positions], rows[positions])

    done = len(rows) - int(np.count_nonzero(is_pending))
    for positions in _split_positions(is_pending, block_rows):
        if k:
            block = rows[positions]
            hit_keys[positions] = drop_self_hits(table.search(table.as_queries(block), request), block)
        done += len(positions)
        report_at_least(done)
    if reported < len(rows):
        report_at_least(len(rows))
    return unpack_neighbors(table, hit_keys)


def _split_positions(flags: NDArray[np.bool_], size: int) -> Iterator[Indices]:
    """Yield the positions of the true flags, ``size`` at a time."""
    positions = np.flatnonzero(flags)
    return (positions[part] for part in split_slices(len(positions), size))


def drop_self_hits(hit_keys: Keys, query_rows: Indices) -> Keys:
    """Reduce the top k + 1 of queries that are rows of the table to the top k other rows.

    ``query_rows`` has the row that each query was taken from.
    """
    is_kept = keys.rows_of(hit_keys) != query_rows[:, None]
    # A row need not be its own best hit, or even among its hits: it may have duplicates, or for dot products
    # a small norm. Such a query drops its last hit instead.
    has_no_self_hit = is_kept.all(axis=1)
    is_kept[has_no_self_hit, -1] = False
    return np.reshape(hit_keys[is_kept], (len(query_rows), -1))
