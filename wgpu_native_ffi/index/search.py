"""Top-k, range search and the kNN graph, all from one top-k search. They run as a table's readers."""

from __future__ import annotations

import math
import numbers
from typing import Any

import numpy as np

from .._util.blocks import cut, slices
from .._util.checks import whole_number
from .._util.progress import Progress, reported
from ..engines import keys
from ..engines.keys import Keys
from ..engines.protocol import Numbers
from ..errors import InputError
from .neighbors import Neighbors
from .table import Effort, Table

# The queries between two reports of progress take so many multiply-adds, but are at least so many.
STEP_WORK, MIN_STEP = 2**36, 512
# A range search asks for so many hits, and then for so many times more wherever all were within the radius.
FIRST_HITS, MORE_HITS = 32, 8
MAX_KEYS = 2**23  # At a time, which bounds the host memory that it takes beyond its result


def top_k(
    table: Table, effort: Effort, queries: Any, k: int, allow: Any, similarity: bool, progress: Progress
) -> Neighbors:
    k = whole_number("k", k)
    array, single = table.queries(queries)
    request = table.request(k, allow, effort)
    if progress is None and request.k and len(array):
        found = table.search(array, request)
    else:
        found = np.empty((len(array), request.k), np.int64)
        for part in reported(cut(len(array), _step(table, progress)), len(array), progress):
            if request.k:
                found[part.start : part.stop] = table.search(array[part.start : part.stop], request)
    unpack = keys.unpack_one if len(found) == 1 else keys.unpack_in_place
    scores, rows = unpack(found[0] if single else found, table.metric)
    hits = Neighbors(scores, table.ids.of_rows(rows))
    if similarity and table.metric.is_distance:
        with np.errstate(all="ignore"):
            return Neighbors(np.float32(1) / (hits.scores + np.float32(1)), hits.ids)
    return hits


def range_search(
    table: Table, effort: Effort, queries: Any, radius: float, allow: Any, progress: Progress
) -> list[Neighbors]:
    cutoff = keys.cutoff_at(_checked_radius(radius, table.metric.is_distance), table.metric)
    array = table.queries(queries)[0]
    every = table.request(keys.MAX_ROWS, allow, effort)._replace(cutoff=cutoff)
    results = dict.fromkeys(range(len(array)), _neighbors(table, np.empty(0, np.int64)))
    for part in reported(cut(len(array), _step(table, progress)), len(array), progress):
        unfinished, k = np.arange(part.start, part.stop), min(FIRST_HITS, every.k)
        while k and len(unfinished):
            full = np.empty(len(unfinished), np.bool_)
            for some in slices(len(unfinished), MAX_KEYS // k or 1):
                found = table.search(array[unfinished[some]], every._replace(k=k))
                full[some] = (found[:, -1] < cutoff) & (k < every.k)
                done = ~full[some]
                hits = _cut(table, found[done], cutoff)
                results.update(zip(unfinished[some][done].tolist(), hits, strict=True))
            unfinished, k = unfinished[full], min(k * MORE_HITS, every.k)
    return list(results.values())


def knn_graph(table: Table, effort: Effort, k: int, progress: Progress) -> Neighbors:
    own = table.ids.present_rows()
    k = min(whole_number("k", k), max(len(own) - 1, 0))
    kept, done = np.empty((len(own), k), np.int64), 0
    for block in reported(table.present_blocks(_step(table, progress)), len(own), progress):
        part = slice(done, done := done + len(block))
        if k:
            kept[part] = without_own(table.search(block, table.request(k + 1, None, effort)), own[part])
    return _neighbors(table, kept)


def without_own(found: Keys, rows: Numbers) -> Keys:
    """From the top k + 1 for the vectors of some ``rows``, the top k without each row itself."""
    # A row need not be its own best hit, nor among them: it may have duplicates, or a small norm.
    others = keys.rows_of(found) != rows[:, None]
    others[:, -1] &= ~others.all(axis=1)
    return np.reshape(found[others], (len(rows), -1))


def _step(table: Table, progress: Progress) -> int:
    by_work = STEP_WORK // (table.ids.size * (table.dim + 64) or 1)
    limit = table.engine.tuning.max_progress_step
    return limit if progress is None else min(max(by_work, MIN_STEP), limit)


def _neighbors(table: Table, found: Keys) -> Neighbors:
    scores, rows = keys.unpack_in_place(found, table.metric)
    return Neighbors(scores, table.ids.of_rows(rows))


def _cut(table: Table, found: Keys, cutoff: int) -> list[Neighbors]:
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
