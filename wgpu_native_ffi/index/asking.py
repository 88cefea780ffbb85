"""The three questions that an index answers, all from one search for the best k. They run as readers."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .._util.blocks import cut, slices
from .._util.checks import whole_number
from .._util.progress import Progress, reported
from .._util.sizes import ceil_div
from ..engines import entries
from ..engines.entries import LEAST_VOID, NO_ENTRY, Entries
from ..engines.mask import Mask
from ..engines.protocol import Matrix, Numbers
from ..errors import InputError
from .neighbors import Neighbors
from .table import Table
from .vectors import checked_vectors

# Like `Rows.best`, for a table's rows
Finder: TypeAlias = Callable[[Table, Matrix, int, "Mask | None", int], Entries]

# The queries between two reports of progress take so many multiply-adds, if they are within these counts.
STEP_WORK, LEAST_STEP, STEP = 2**36, 512, 8192
# A radius search asks for so many hits, and then for so many times more wherever all were within it.
FIRST_HITS, MORE_HITS = 32, 8
MOST_ENTRIES = 2**23  # At a time, which bounds the host memory that it takes beyond its result


def exactly(table: Table, queries: Matrix, k: int, mask: Mask | None, cutoff: int) -> Entries:
    return table.rows.best(queries, k, mask, cutoff)


def probing(nprobe: int) -> Finder:
    """Visits at least ``nprobe`` lists. What a query visits does not depend on the other queries."""

    def find(table: Table, queries: Matrix, k: int, mask: Mask | None, cutoff: int) -> Entries:
        # A filter that allows a third of the rows gets three times the lists, and so as many rows.
        wanted = ceil_div(nprobe * table.ids.count, mask.count) if mask else nprobe
        return _probed(table, queries, k, mask, cutoff, wanted)

    return find


def _probed(table: Table, queries: Matrix, k: int, mask: Mask | None, cutoff: int, nprobe: int) -> Entries:
    if table.lists is None or nprobe >= len(table.lists.centroids):
        return exactly(table, queries, k, mask, cutoff)
    found = table.lists.probe(queries, k, mask, cutoff, nprobe)
    if cutoff == NO_ENTRY and len(short := (found[:, -1] >= LEAST_VOID).nonzero()[0]):
        found[short] = _probed(table, queries[short], k, mask, cutoff, 2 * nprobe)
    return found


def nearest(
    table: Table, find: Finder, queries: Any, k: int, allow: Any = None, progress: Progress = None
) -> Neighbors:
    k = whole_number("k", k)
    array, single = checked_vectors("queries", queries, table.dim, table.metric, table.engine)
    mask = table.ids.mask(allow)
    k = min(k, mask.count if mask else table.ids.count)
    if progress is None and k and len(array):
        found = find(table, array, k, mask, NO_ENTRY)
    else:
        found = np.empty((len(array), k), np.int64)
        for part in reported(cut(len(array), _step(table, progress)), len(array), progress):
            if k:
                found[part.start : part.stop] = find(table, array[part.start : part.stop], k, mask, NO_ENTRY)
    return _neighbors(table, found[0] if single else found)


def within(
    table: Table, find: Finder, queries: Any, radius: float, allow: Any, progress: Progress
) -> list[Neighbors]:
    cutoff = entries.cutoff_at(_checked_radius(radius, table.metric.is_distance), table.metric)
    array = checked_vectors("queries", queries, table.dim, table.metric, table.engine)[0]
    mask = table.ids.mask(allow)
    most = mask.count if mask else table.ids.count
    results = dict.fromkeys(range(len(array)), _neighbors(table, np.empty(0, np.int64)))
    for part in reported(cut(len(array), _step(table, progress)), len(array), progress):
        unfinished, k = np.arange(part.start, part.stop), min(FIRST_HITS, most)
        while k and len(unfinished):
            full = np.empty(len(unfinished), np.bool_)
            for some in slices(len(unfinished), MOST_ENTRIES // k or 1):
                found = find(table, array[unfinished[some]], k, mask, cutoff)
                full[some] = (found[:, -1] < cutoff) & (k < most)
                done = ~full[some]
                results.update(
                    zip(unfinished[some][done].tolist(), _cut(table, found[done], cutoff), strict=True)
                )
            unfinished, k = unfinished[full], min(k * MORE_HITS, most)
    return list(results.values())


def graph(table: Table, find: Finder, k: int, progress: Progress) -> Neighbors:
    own = table.ids.present_rows()
    k = min(whole_number("k", k), max(len(own) - 1, 0))
    kept, done = np.empty((len(own), k), np.int64), 0
    for block in reported(table.present_blocks(_step(table, progress)), len(own), progress):
        part = slice(done, done := done + len(block))
        if k:
            kept[part] = best_others(table, find, block, own[part], k)
    return _neighbors(table, kept)


def best_others(table: Table, find: Finder, vectors: NDArray[Any], rows: Numbers, k: int) -> Entries:
    """For the ``vectors`` of some ``rows``, the best k but each row itself."""
    found = find(table, vectors, k + 1, table.ids.mask(None), NO_ENTRY)
    # A row need not be its own best hit, nor among them: it may have duplicates, or a small length.
    others = entries.rows_of(found) != rows[:, None]
    others[:, -1] &= ~others.all(axis=1)
    return np.reshape(found[others], (-1, k))


def _step(table: Table, progress: Progress) -> int:
    by_work = STEP_WORK // (table.ids.size * (table.dim + 64) or 1)
    return STEP if progress is None else min(max(by_work, LEAST_STEP), STEP)


def _neighbors(table: Table, found: Entries) -> Neighbors:
    scores, rows = entries.unpack_in_place(found, table.metric)
    return Neighbors(scores, table.ids.of_rows(rows))


def _cut(table: Table, found: Entries, cutoff: int) -> list[Neighbors]:
    hits = found < cutoff
    scores, ids = _neighbors(table, found[hits])
    ends = np.cumsum(np.count_nonzero(hits, axis=1)).tolist()
    return [Neighbors(scores[a:b], ids[a:b]) for a, b in zip([0, *ends], ends, strict=False)]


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
