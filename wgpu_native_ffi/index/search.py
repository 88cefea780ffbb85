"""Top-k search, with one filter or one for each query, and the kNN graph. They run as a table's readers."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._util.blocks import cut
from .._util.checks import whole_number
from .._util.progress import Progress, reported
from ..engines import keys
from ..engines.keys import MIN_EMPTY_KEY, NO_KEY, Keys
from ..engines.protocol import Matrix, Numbers
from ..errors import InputError
from .attributes.where import Wheres
from .lookup import MISSING
from .neighbors import Neighbors
from .per_query import groups
from .table import Effort, Table

# The queries between two reports of progress take so many multiply-adds, but are at least so many.
STEP_WORK, MIN_STEP = 2**36, 512
PADDING_IDS = np.array([-1, -(2**63)])


def top_k(
    table: Table,
    effort: Effort,
    queries: Any,
    k: int,
    allow: Any,
    where: Wheres,
    similarity: bool,
    progress: Progress,
) -> Neighbors:
    k = whole_number("k", k)
    array, single = table.queries(queries)
    if isinstance(where, list):
        found = _top_k_each(table, effort, array, k, allow, where, progress)
        return _padded(table, found[0] if single else found, similarity)
    request = table.request(k, None if allow is None and where is None else table.mask(allow, where), effort)
    if progress is None and request.k and len(array):
        found = table.search(array, request)
    else:
        found = np.empty((len(array), request.k), np.int64)
        for part in reported(cut(len(array), step_size(table, progress)), len(array), progress):
            if request.k:
                found[part.start : part.stop] = table.search(array[part.start : part.stop], request)
    unpack = keys.unpack_one if len(found) == 1 else keys.unpack_in_place
    scores, rows = unpack(found[0] if single else found, table.metric)
    hits = Neighbors(scores, table.ids.of_rows(rows))
    return _as_similarities(hits) if similarity and table.metric.is_distance else hits


def _as_similarities(hits: Neighbors) -> Neighbors:
    with np.errstate(all="ignore"):
        return Neighbors(np.float32(1) / (hits.scores + np.float32(1)), hits.ids)


def _top_k_each(
    table: Table, effort: Effort, queries: Matrix, k: int, allow: Any, where: Wheres, progress: Progress
) -> Keys:
    """Queries that have fewer hits than others end in empty keys."""
    count, parts = len(queries), []
    each = groups(table, effort, count, k, allow, where, step_size(table, progress), merges=True)
    for group in reported(each, count, progress):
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


def knn_graph(table: Table, effort: Effort, k: int, progress: Progress) -> Neighbors:
    own = table.ids.present_rows()
    k = min(whole_number("k", k), max(len(own) - 1, 0))
    kept, done = np.empty((len(own), k), np.int64), 0
    for block in reported(table.present_blocks(step_size(table, progress)), len(own), progress):
        part = slice(done, done := done + len(block))
        if k:
            kept[part] = without_own(table.search(block, table.request(k + 1, None, effort)), own[part])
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
