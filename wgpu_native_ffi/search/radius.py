"""Range search and close pairs, both from top-k searches with a growing k. They run as a table's readers."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._util.blocks import slices
from .._util.checks import whole_number
from .._util.ids import Ids
from .._util.progress import reported
from .._util.sizes import ceil_div
from ..compute.engine import Numbers
from ..compute.metrics import Metric
from ..errors import InputError
from . import keys
from .keys import Keys
from .protocol import Matrix
from .request import Neighbors, SearchRequest
from .rows.table import Table
from .top_k import neighbors, query_groups, step_size
from .vectors import BLOCK_VALUES

# A range search asks for so many hits, and then for so many times more wherever all were within the radius.
FIRST_HITS, MORE_HITS = 32, 8
MAX_KEYS = 2**23  # At a time, which bounds the host memory that it takes beyond its result
MAX_PAIRS = 10_000_000  # By default
FIRST_PAIRED_ROWS = 32  # `pairs` starts with this many rows, spread over the index.
MAX_COSINE_RADIUS = 1 - 1e-6  # After rounding, a row's cosine with its copy is at least this.


class Pairs(NamedTuple):
    """Close pairs of rows, best first. Of each pair, ``first`` has the id that was added first."""

    first: Ids
    second: Ids
    scores: NDArray[np.float32]


def range_search(table: Table, queries: Any, radius: float, request: SearchRequest) -> list[Neighbors]:
    cutoff, array = _cutoff(table, radius), table.queries(queries)[0]
    results = [neighbors(table, np.empty(0, np.int64))] * len(array)
    for group in query_groups(table, request._replace(cutoff=cutoff), len(array), merges=False):
        for asked, counts, found in _range_hits(table, array, group.queries, group.request):
            (scores, ids), ends = neighbors(table, found), counts.cumsum().tolist()
            for query, start, stop in zip(asked.tolist(), [0, *ends], ends, strict=False):
                results[query] = Neighbors(scores[start:stop], ids[start:stop])
    return results


def _range_hits(
    table: Table,
    queries: Matrix,
    asked: Numbers,
    every: SearchRequest,
    expect: Callable[[int], object] = bool,
) -> Iterator[tuple[Numbers, Numbers, Keys]]:
    """Some of the ``asked`` queries at a time: which, how many hits each has, and those hits in a row.

    Before k grows, ``expect`` is told how many hits are known to be still to come.
    """
    k = min(FIRST_HITS, every.k)
    while k and len(asked):
        full = np.empty(len(asked), np.bool_)
        for some in slices(len(asked), MAX_KEYS // k or 1):
            found = table.search(queries[asked[some]], every._replace(k=k))
            full[some] = (found[:, -1] < every.cutoff) & (k < every.k)
            hits = (found := found[~full[some]]) < every.cutoff
            yield asked[some][~full[some]], np.count_nonzero(hits, axis=1), found[hits]
        expect(k * len(asked := asked[full]))
        k = min(k * MORE_HITS, every.k)


def pairs(table: Table, radius: float, max_pairs: int, request: SearchRequest) -> Pairs:
    """Each row searches for the others. An approximate search may find a pair from only one of its rows."""
    limit, cutoff = whole_number("max_pairs", max_pairs), _cutoff(table, radius)
    if isinstance(request.where, list):
        raise InputError('where: a filter is a dict, such as {"year": 2020}. pairs takes no list of them.')
    every = table.resolve(request._replace(cutoff=cutoff))
    progress = request.progress
    rows = every.mask.rows.astype(np.intp) if every.mask else table.ids.present_rows()
    parts, total = [np.empty((2, 0), np.int64)], 0

    def require_at_most(count: int) -> None:
        if count > limit:
            raise InputError(
                f"There are more than max_pairs = {limit:,} pairs. Raise that, or ask for closer ones."
            )

    size = min(step_size(table, progress), BLOCK_VALUES // table.dim or 1)
    for own in reported(_sample_first(rows, size), len(rows), progress):

        def expect(hits: int, own_hits: int = len(own)) -> None:
            require_at_most((total + hits - own_hits) // 2)

        for asked, counts, found in _range_hits(
            table, table.store.gather(own), np.arange(len(own)), every, expect
        ):
            query, hit = own[asked].repeat(counts), keys.rows_of(found)
            # The score with the earlier row, which is a packed key, and the later row
            pair = np.array([found - hit + np.minimum(query, hit), np.maximum(query, hit)])[:, query != hit]
            parts.append(pair)
            require_at_most((total := total + pair.shape[1]) // 2)
    best, later = np.concatenate(parts, axis=1)
    order = np.lexsort((later, best))
    ends = keys.rows_of(best[order]) << 32 | later[order]
    order = order[np.sort(np.unique(ends, return_index=True)[1])]  # Each pair once, with its better score
    require_at_most(len(order))
    scores, first = neighbors(table, best[order])
    return Pairs(first, table.ids.of_rows(later[order]), scores)


def _sample_first(rows: Numbers, size: int) -> Iterator[Numbers]:
    """Yield a small sample of the rows, and then the others. Too many pairs mostly show in the sample."""
    if not len(rows):
        return
    step = ceil_div(len(rows), min(FIRST_PAIRED_ROWS, size))
    yield rows[::step]
    others = np.delete(rows, slice(None, None, step))
    yield from (others[part] for part in slices(len(others), size))


def _cutoff(table: Table, radius: Any) -> int:
    number = _checked_radius(radius, table.metric.is_distance)
    if table.metric is Metric.COSINE and number <= 1:
        number = min(number, MAX_COSINE_RADIUS)
    return keys.cutoff_at(number, table.metric)


def _checked_radius(radius: Any, is_distance: bool) -> float:
    value = radius.item() if isinstance(radius, np.ndarray) and not radius.ndim else radius
    if isinstance(value, numbers.Real) and not isinstance(value, bool):
        try:
            number = float(value)
        except OverflowError:
            number = -math.inf if value < 0 else math.inf
        if number >= (0 if is_distance else -math.inf):
            return number
    raise InputError(f"radius must be a number{', 0 or more' if is_distance else ''}, not {radius!r}.")
