"""The searches that compare an index's rows with one another: close pairs, and groups of duplicates.

Both make a range search from each row. In an exact index a pair's score is the same from both ends, up to
rounding. So there a row need only meet the rows after it, and `find_pairs` reports the earlier row's score.

Every function that takes a table must run inside `Table.read`.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._util.blocks import split_slices
from .._util.checks import checked_int
from .._util.disjoint_sets import DisjointSets
from .._util.ids import Ids
from .._util.progress import iterate_with_progress
from .._util.sizes import ceil_div
from ..compute.engine import Indices
from ..errors import InputError
from . import keys
from .keys import Keys
from .radius import cutoff_for_radius, search_with_growing_k
from .request import SearchRequest
from .rows.mask import Mask
from .rows.table import Table
from .top_k import rows_per_block, unpack_neighbors

MAX_PAIRS = 10_000_000  # The default of ``max_pairs``
# The searches start with this many rows, spread over the index, to notice large groups of close rows early.
FIRST_SAMPLE_ROWS = 32
# In `find_duplicates`, a row with this many hits is *crowded*. Its group is then searched as a whole.
CROWDED_HITS = 256


class Pairs(NamedTuple):
    """The close pairs of rows in an index, best first, as three 1-D arrays with one item for each pair.

    ``first`` has the id of the row that was added earlier, and ``second`` the id of the other row.
    """

    first: Ids
    second: Ids
    scores: NDArray[np.float32]


def find_pairs(table: Table, radius: float, max_pairs: int, request: SearchRequest) -> Pairs:
    """Return each pair of allowed rows that are within ``radius`` of each other, once, best first."""
    max_pairs = checked_int("max_pairs", max_pairs)
    cutoff = cutoff_for_radius(table, radius)
    if isinstance(request.where, list):
        raise InputError('where: a filter is a dict, such as {"year": 2020}. pairs takes no list of them.')
    request = table.resolve(request._replace(cutoff=cutoff))

    with table.searcher.tune_for_range(request) as tuned_request:
        earlier_keys, later_rows = _search_from_every_row(table, tuned_request, max_pairs)

    # Sort by score and then by both rows. Of a pair that was found twice, keep the one with the better score.
    order = np.lexsort((later_rows, earlier_keys))
    if not table.is_exact(request):
        both_rows = (keys.rows_of(earlier_keys[order]) << 32) | later_rows[order]
        first_occurrences = np.unique(both_rows, return_index=True)[1]
        order = order[np.sort(first_occurrences)]
    _require_at_most(len(order), max_pairs)

    scores, earlier_ids = unpack_neighbors(table, earlier_keys[order])
    return Pairs(earlier_ids, table.ids.ids_of_rows(later_rows[order]), scores)


def _search_from_every_row(table: Table, request: SearchRequest, max_pairs: int) -> NDArray[np.int64]:
    """Run a range search with each allowed row as a query, and return the pairs as an array of shape (2, n).

    A pair's first value is a packed key of its score and its earlier row. The second is its later row. An
    approximate search may give a pair twice, once from each row.

    No pair is hit more than twice. So half the number of hits is a lower bound on the number of pairs, by
    which this raises early.
    """
    rows = request.mask.rows.astype(np.intp) if request.mask else table.ids.present_rows()
    is_exact = table.is_exact(request)
    pair_blocks = [np.empty((2, 0), np.int64)]
    hit_count = 0  # Without the hits in which a row has found itself
    kept_count = 0

    def check_pending_hits(pending_hits: int) -> None:
        """Raise if the hits so far and those still to come from the current block make too many pairs."""
        self_hits = len(block)  # Each row may find itself, which is not a pair.
        _require_at_most((hit_count + pending_hits - self_hits) // 2, max_pairs)

    for block in _iterate_blocks(table, rows, request):
        block_request = _with_first_row(table, request, block)
        answers = search_with_growing_k(
            table, table.as_queries(block), np.arange(len(block)), block_request, check_pending_hits
        )
        for positions, hit_counts, hit_keys in answers:
            query_rows = block[positions].repeat(hit_counts)
            hit_rows = keys.rows_of(hit_keys)
            is_kept = hit_rows > query_rows if is_exact else hit_rows != query_rows
            pair_blocks.append(_hits_as_pairs(query_rows[is_kept], hit_keys[is_kept]))
            hit_count += int(np.count_nonzero(hit_rows != query_rows))
            kept_count += pair_blocks[-1].shape[1]
            _require_at_most(max(hit_count // 2, kept_count if is_exact else 0), max_pairs)
    return np.concatenate(pair_blocks, axis=1)


def _hits_as_pairs(query_rows: Indices, hit_keys: Keys) -> NDArray[np.int64]:
    """Return hits in the format of `_search_from_every_row`. ``query_rows`` has each hit's query."""
    hit_rows = keys.rows_of(hit_keys)
    earlier_keys = hit_keys - hit_rows + np.minimum(query_rows, hit_rows)  # This replaces the key's row.
    return np.array([earlier_keys, np.maximum(query_rows, hit_rows)])


def _require_at_most(pair_count: int, max_pairs: int) -> None:
    if pair_count > max_pairs:
        raise InputError(
            f"There are more than max_pairs = {max_pairs:,} pairs. Raise that, or ask for closer ones."
        )


def _with_first_row(table: Table, request: SearchRequest, block: Indices) -> SearchRequest:
    """Return the request that lets an index without lists leave out the rows before an ascending block."""
    return request._replace(first_row=int(block[0])) if table.lists is None else request


def _iterate_blocks(table: Table, rows: Indices, request: SearchRequest) -> Iterator[Indices]:
    blocks = _split_sample_first(rows, rows_per_block(table, request.progress))
    return iterate_with_progress(blocks, len(rows), request.progress)


def _split_sample_first(rows: Indices, block_rows: int) -> Iterator[Indices]:
    """Yield a small, evenly spaced sample of the rows, and then the others in blocks of ``block_rows``."""
    if not len(rows):
        return
    stride = ceil_div(len(rows), min(FIRST_SAMPLE_ROWS, block_rows))
    yield rows[::stride]

    other_rows = np.delete(rows, slice(None, None, stride))
    for part in split_slices(len(other_rows), block_rows):
        yield other_rows[part]


def find_duplicates(table: Table, radius: float, request: SearchRequest) -> NDArray[np.int64]:
    """Return the number of each present row's group: its connected component in the graph of close pairs."""
    request = table.resolve(request._replace(cutoff=cutoff_for_radius(table, radius)))
    rows = table.ids.present_rows()
    with table.searcher.tune_for_range(request) as tuned_request:
        grouping = _Grouping(table, tuned_request)
        for block in _iterate_blocks(table, rows, request):
            grouping.search_from(block)
    # A group's root is its first row, so this numbers the groups in the order of their first rows.
    return np.unique(grouping.groups.find_roots(rows), return_inverse=True)[1].astype(np.int64)


class _Grouping:
    """Joins the rows into groups as their hits come, and keeps no hit.

    A row is *pending* until its search is complete. A group of n copies has n^2 hits, too many to visit. So
    once a crowded row's search is complete, the group's other rows search only outside the group.
    """

    def __init__(self, table: Table, request: SearchRequest) -> None:
        self._table = table
        self._request = request
        self.groups = DisjointSets(table.ids.size)
        self._is_present = request.mask.unpacked() if request.mask else np.ones(table.ids.size, np.bool_)
        self._is_pending = self._is_present.copy()

    def search_from(self, block: Indices) -> None:
        """Search from an ascending block of rows until none of them is pending."""
        block = block[self._is_pending[block]]
        if not len(block):
            return
        crowded_rows = self._join_hits(block, self._request, CROWDED_HITS)
        while crowded_rows:
            row = crowded_rows.pop()
            if self._is_pending[row]:
                crowded_rows += self._search_from_group(row)

    def _search_from_group(self, row: int) -> list[int]:
        """Find all of a crowded row's hits, and then its group's. Return the rows that stay crowded."""
        self._join_hits(np.array([row]), self._request, self._request.k)

        roots = self.groups.find_roots(np.arange(len(self._is_pending)))
        is_member = roots == roots[row]
        members = np.flatnonzero(is_member & self._is_pending)
        outside = Mask(self._is_present & ~is_member)
        if not outside.count:
            self._is_pending[members] = False
            return []

        request = self._request._replace(mask=outside, k=outside.count)
        crowded_rows = []
        for part in split_slices(len(members), rows_per_block(self._table, None)):
            crowded_rows += self._join_hits(members[part], request, CROWDED_HITS)
        return crowded_rows

    def _join_hits(self, block: Indices, request: SearchRequest, max_hits: int) -> list[int]:
        """Join each row with up to ``max_hits`` of its hits. Return the rows that may have more."""
        table = self._table
        limited = _with_first_row(table, request, block)._replace(k=min(request.k, max_hits))
        answers = search_with_growing_k(table, table.as_queries(block), np.arange(len(block)), limited)
        for positions, hit_counts, hit_keys in answers:
            self.groups.join(block[positions].repeat(hit_counts), keys.rows_of(hit_keys))
            self._is_pending[block[positions]] = (hit_counts == max_hits) & (max_hits < request.k)
        return list(block[self._is_pending[block]].tolist())
