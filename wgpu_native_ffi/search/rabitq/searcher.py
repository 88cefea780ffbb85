"""Searching quantized rows: the engine finds candidates by their estimates, and the host rescores them.

Adaptive rescoring doubles a query's candidates for as long as a later one could still be a hit. Those
rescored so far show how far its estimates are off. Only its own decide, so its batch changes no result.

Exact sums are float32, from differences. NumPy adds each contiguous row pairwise and in one fixed order, so a
term goes through fewer roundings than on the GPU, and a pair gets the same bits in any batch.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._util.blocks import slices
from ..._util.sizes import ceil_div
from ..._util.threads import in_threads
from ...compute.engine import Numbers, Vectors
from ...compute.metrics import Metric, divisors
from ..keys import MIN_EMPTY_KEY, NO_KEY, Keys, pack, unpack
from ..protocol import Matrix, RowSearcher
from ..request import SearchRequest
from ..rows.lists import InvertedLists
from ..rows.version import Version
from ..tuning import EngineTuning
from ..vectors import prepared
from .originals import Originals
from .store import QuantizedVectors

# A batch is made large enough that so many of its queries share an average list, which fills the tiles.
QUERIES_PER_LIST, MAX_BATCH = 128, 8192
MAX_CANDIDATES = 2**22  # Of one batch
# Threads that rescore lose time waiting for the GIL. So a batch gets few, each with several blocks of rows.
MIN_THREADS = 3
MAX_THREADS = 12
BLOCKS_PER_THREAD = 5
MIN_ADAPTIVE_CANDIDATES = 8  # Fewer say too little about the estimates' error.
MIN_ERROR_MARGIN = 2  # A row may be at least this many RMS errors better than its estimate.

# A smaller sum of squares may have lost terms to underflow, and is redone in float64.
MIN_FLOAT32_SQUARE = 1e-25


class RescoringSearcher(RowSearcher):
    def __init__(self, store: QuantizedVectors, lists: InvertedLists, tuning: EngineTuning) -> None:
        super().__init__(store.codec.metric)
        self._store = store
        self._lists = lists
        self._codes = store.searcher
        self._codec = store.codec
        self._min_batch = tuning.min_rescored_batch
        self._block_values = tuning.rescored_values

    def set_int8(self, choice: bool | None) -> None:
        self._codes.set_int8(choice)

    def is_current(self, version: Version) -> bool:
        return self._codes.is_current(version)

    def _catch_up(self, old: Version | None, new: Version) -> None:
        self._codes.sync(new)

    def rescore(self, queries: Matrix, candidates: Numbers) -> Keys:
        rescorer = Rescorer(self._store.require_originals(), self.metric, self._block_values)
        scores = rescorer.scores(prepared(np.asarray(queries), self.metric), candidates)
        return np.sort(pack(scores, candidates, self.metric))

    def warm_up(self, request: SearchRequest) -> None:
        self._codes.warm_up(self._by_codes(request, _first_counts(request)[1]))

    def _by_codes(self, request: SearchRequest, fetched: int) -> SearchRequest:
        wanted = min(fetched, request.mask.count if request.mask else len(self._store))
        nprobe = request.nprobe or len(self._lists.centroids)
        return SearchRequest(self._codec.list_metric, wanted, nprobe, mask=request.mask)

    def search(self, queries: Matrix, request: SearchRequest) -> Keys:
        """The engine gets no cutoff: an estimate beyond it may belong to a row within it."""
        rescorer = None
        if request.rescore:
            rescorer = Rescorer(self._store.require_originals(), request.metric, self._block_values)
        return self._search(queries, request, rescorer, *_first_counts(request))

    def _search(
        self, queries: Matrix, request: SearchRequest, rescorer: Rescorer | None, rescored: int, fetched: int
    ) -> Keys:
        """Fetch candidates from the engine, and rescore at least the first ``rescored`` of each query's."""
        by_codes = self._by_codes(request, fetched)
        found = np.empty((len(queries), request.k), np.int64)
        needs_more = np.zeros(len(queries), np.bool_)
        batch = QUERIES_PER_LIST * len(self._lists.centroids) // by_codes.nprobe
        batch = min(max(batch, self._min_batch), MAX_BATCH)
        batch = min(batch if rescorer else MAX_BATCH, MAX_CANDIDATES // by_codes.k or 1)
        batch = ceil_div(len(queries), ceil_div(len(queries), batch))
        per_thread = batch
        if rescorer:
            per_block = self._block_values // (rescored * queries.shape[1]) or 1
            threads = min(max(batch // (BLOCKS_PER_THREAD * per_block), MIN_THREADS), MAX_THREADS)
            per_thread = max(ceil_div(batch, threads), per_block)

        def pieces() -> Iterator[tuple[int, Vectors, Keys]]:
            """Yield each thread's first query, queries and candidates. The engine goes on meanwhile."""
            for part in slices(len(queries), batch):
                own = prepared(np.asarray(queries[part]), Metric.DOT)
                candidates = self._codes.search(self._codec.queries(own), by_codes)
                for some in slices(len(own), per_thread):
                    yield part.start + some.start, own[some], candidates[some]

        def finish(piece: tuple[int, Vectors, Keys]) -> None:
            start, own, candidates = piece
            part = slice(start, start + len(own))
            if rescorer:
                found[part], needs_more[part] = self._rescored(rescorer, own, candidates, request, rescored)
            else:
                found[part] = self._estimated(own, candidates)

        is_single = len(queries) <= min(batch, per_thread)
        list(in_threads(finish, list(pieces()) if is_single else pieces(), MAX_THREADS))
        if by_codes.k == fetched and needs_more.any():
            unfinished = needs_more.nonzero()[0]
            found[unfinished] = self._search(queries[unfinished], request, rescorer, 2 * fetched, 8 * fetched)
        return found

    def _rescored(
        self, rescorer: Rescorer, queries: Vectors, candidates: Keys, request: SearchRequest, count: int
    ) -> tuple[Keys, NDArray[np.bool_]]:
        """Rescore ``count`` candidates or more. Return each query's hits, and whether it needs others."""
        estimates, rows = unpack(candidates, Metric.DOT)
        is_scored = candidates < MIN_EMPTY_KEY
        rows[~is_scored] = 0
        units = prepared(queries, request.metric)
        scores = np.zeros(rows.shape, np.float32)
        scores[:, :count] = rescorer.scores(units, rows[:, :count])
        needs_more = np.zeros(len(queries), np.bool_)
        if request.is_adaptive:
            with np.errstate(all="ignore"):  # An empty key's estimate is NaN, which ends its query's growth.
                estimates = self._codec.scores(estimates, queries)
            needs_more = _may_hide_hits(estimates[:, :count], scores[:, :count], request)
            while count < rows.shape[1]:
                asked = needs_more.nonzero()[0]
                is_scored[~needs_more, count:] = False
                if not len(asked):
                    break
                scores[asked, count : 2 * count] = rescorer.scores(
                    units[asked], rows[asked, count : 2 * count]
                )
                count *= 2
                needs_more[asked] = _may_hide_hits(estimates[asked, :count], scores[asked, :count], request)
        keys = np.where(is_scored, pack(scores, rows, request.metric), NO_KEY)
        keys.sort()
        return keys[:, : request.k], needs_more

    def _estimated(self, queries: Vectors, candidates: Keys) -> Keys:
        estimates, rows = unpack(candidates, Metric.DOT)
        with np.errstate(all="ignore"):
            keys = pack(self._codec.scores(estimates, queries), rows, self._codec.metric)
        keys[candidates >= MIN_EMPTY_KEY] = NO_KEY
        keys.sort()  # Rounding may have made new ties.
        return keys

    def close(self) -> None:
        self._codes.close()


def _may_hide_hits(estimates: Vectors, scores: Vectors, request: SearchRequest) -> NDArray[np.bool_]:
    """Tell for each query whether a row with its last candidate's estimate could still be a hit."""
    count = scores.shape[1]
    sign = 1 if request.metric.is_distance else -1  # It makes smaller better.
    worst_hit = np.partition(sign * scores, request.k - 1)[:, request.k - 1]
    if request.cutoff != NO_KEY:
        worst_hit = np.minimum(worst_hit, sign * unpack(np.array([request.cutoff]), request.metric)[0])
    # The more candidates there are for each hit, the further out the largest of their errors lies.
    margin = max(math.sqrt(2 * math.log(count / request.k)), MIN_ERROR_MARGIN)
    with np.errstate(all="ignore"):
        squared_errors = np.square(np.subtract(estimates, scores, dtype=np.float64))
        error = np.sqrt(np.add.reduce(squared_errors, axis=1) / count)
        return np.asarray(sign * estimates[:, -1] - margin * error < worst_hit)


def _first_counts(request: SearchRequest) -> tuple[int, int]:
    """Return how many candidates every query rescores, and how many the engine fetches for it at first."""
    rescored = request.k * max(request.rescore, 1)
    if not request.is_adaptive:
        return rescored, rescored
    rescored = max(rescored, 2 * request.k, MIN_ADAPTIVE_CANDIDATES)
    return rescored, 2 * rescored


class Rescorer:
    """Scores rows for one search. Threads share it, and reuse its scratch arrays to save page faults."""

    def __init__(self, originals: Originals, metric: Metric, block_values: int) -> None:
        self._originals = originals
        self._metric = metric
        self._block_rows = block_values // originals.dim or 1
        self._spare: list[NDArray[Any]] = []

    def scores(self, queries: Vectors, rows: NDArray[np.int64]) -> Vectors:
        """Return each query's exact scores with its own ``rows``. For cosine, queries have norm 1 or 0."""
        rows = np.ascontiguousarray(rows)
        sums = np.empty((2, *rows.shape), np.float32)
        scratch = self._scratch(min(rows.size, self._block_rows))
        with np.errstate(all="ignore"):
            # Each NumPy call hands the GIL to another thread, so a block takes as few as it can.
            for some in slices(len(rows), self._block_rows // rows.shape[1] or 1):
                for columns in slices(rows.shape[1], self._block_rows):
                    block = rows[some, columns]
                    gathered = scratch[: block.size]
                    self._originals.gather(block.ravel(), gathered)
                    vectors = gathered.astype(np.float32, copy=False).reshape(*block.shape, -1)
                    _add_up(queries[some, None], vectors, self._metric, sums[:, some, columns])
            self._spare.append(scratch)
            return self._finished(queries, rows, sums).astype(np.float32)

    def _scratch(self, rows: int) -> NDArray[Any]:
        with suppress(IndexError):  # Another thread may take the last one.
            if len(spare := self._spare.pop()) >= rows:
                return spare
        return np.empty((rows, self._originals.dim), self._originals.dtype)

    def _finished(self, queries: Vectors, rows: NDArray[np.int64], sums: Vectors) -> NDArray[np.float64]:
        metric = self._metric
        wide = sums[: 2 if metric is Metric.COSINE else 1].astype(np.float64)
        if metric is not Metric.DOT and wide[-1].min() < MIN_FLOAT32_SQUARE:
            tiny = np.argwhere(wide[-1] < MIN_FLOAT32_SQUARE)
            for part in slices(len(tiny), self._block_rows):
                query, rank = tiny[part].T
                vectors = self._originals.take(rows[query, rank]).astype(np.float64)
                redone = np.empty((len(wide), len(query)))
                _add_up(queries[query], vectors, metric, redone)
                wide[:, query, rank] = redone
        return metric.finished(wide[0] / divisors(np.sqrt(wide[1])) if metric is Metric.COSINE else wide[0])


def _add_up(queries: Vectors, vectors: NDArray[Any], metric: Metric, out: NDArray[Any]) -> None:
    """Put squared distances or dot products in ``out[0]``, and for cosine the squared norms in ``out[1]``.

    It overwrites ``vectors``.
    """
    if metric is Metric.COSINE:
        np.add.reduce(np.square(vectors), axis=-1, out=out[1])
    if metric.is_distance:
        vectors -= queries
    vectors *= vectors if metric.is_distance else queries
    np.add.reduce(vectors, axis=-1, out=out[0])
