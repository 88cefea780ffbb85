"""Searches quantized rows: the engine finds candidates by their estimated scores, and the host rescores them.

To *rescore* a candidate is to compute its exact score from its original. With *adaptive* rescoring, a query
doubles its rescored candidates for as long as a later candidate could still be a hit. The candidates that it
has rescored so far show how far off its estimates are. Only a query's own candidates decide this, so the
other queries in its batch never change its result.

Exact scores are summed in float32, and distances are summed from differences. NumPy adds each contiguous row
pairwise and in one fixed order. So a term goes through fewer roundings than on the GPU, and a pair of a query
and a row gets the same bits in any batch.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._util.blocks import split_slices
from ..._util.sizes import ceil_div
from ..._util.threads import map_in_threads
from ...compute.engine import Indices, Vectors
from ...compute.metrics import Metric, nonzero_divisors
from ..keys import MIN_EMPTY_KEY, NO_KEY, Keys, pack, unpack
from ..protocol import Matrix, RowSearcher
from ..request import SearchRequest
from ..rows.lists import InvertedLists
from ..rows.version import Version
from ..tuning import EngineTuning
from ..vectors import prepare_vectors
from .originals import Originals
from .store import QuantizedVectors

# A batch is sized so that this many of its queries probe an average list, which fills the GPU's tiles.
QUERIES_PER_LIST = 128
MAX_BATCH = 8192  # The most queries that the engine gets at a time
MAX_BATCH_CANDIDATES = 2**22  # The most candidates of all the queries in a batch, which bounds their memory

# Threads that rescore lose time waiting for the GIL. So a batch gets few, each with several blocks of rows.
MIN_THREADS = 3
MAX_THREADS = 12
BLOCKS_PER_THREAD = 5

MIN_ADAPTIVE_CANDIDATES = 8  # Fewer rescored candidates say too little about the estimates' error.
MIN_ERROR_MARGIN = 2  # The smallest allowance for a score that beats its estimate, in RMS errors
REFETCH_FACTOR = 8  # A query that runs out of candidates asks the engine again, for this many times as many.

# A smaller float32 sum of squares may have lost terms to underflow, and is computed again in float64.
MIN_FLOAT32_SQUARE = 1e-25


class RescoringSearcher(RowSearcher):
    """Wraps an engine's searcher of codes, and turns its estimates into the hits that a user gets."""

    def __init__(self, store: QuantizedVectors, lists: InvertedLists, tuning: EngineTuning) -> None:
        super().__init__(store.codec.metric)
        self._store = store
        self._lists = lists
        self._code_searcher = store.searcher
        self._codec = store.codec
        self._min_batch = tuning.min_rescored_batch
        self._block_values = tuning.rescored_values

    def set_int8(self, choice: bool | None) -> None:
        self._code_searcher.set_int8(choice)

    def is_current(self, version: Version) -> bool:
        return self._code_searcher.is_current(version)

    def _catch_up(self, old: Version | None, new: Version) -> None:
        self._code_searcher.sync(new)

    def rescore(self, queries: Matrix, candidates: Indices) -> Keys:
        rescorer = Rescorer(self._store.require_originals(), self.metric, self._block_values)
        scores = rescorer.compute_scores(prepare_vectors(np.asarray(queries), self.metric), candidates)
        return np.sort(pack(scores, candidates, self.metric))

    def warm_up(self, request: SearchRequest) -> None:
        _, fetch_count = _initial_counts(request)
        self._code_searcher.warm_up(self._make_code_request(request, fetch_count))

    def _make_code_request(self, request: SearchRequest, fetch_count: int) -> SearchRequest:
        """Return the request that asks the engine for up to ``fetch_count`` candidates for each query.

        It has no cutoff, because an estimate beyond the cutoff may belong to a row within it.
        """
        allowed_count = request.mask.count if request.mask else len(self._store)
        # A searcher of codes always needs an nprobe, so 0 becomes all the lists.
        nprobe = request.nprobe if request.nprobe else len(self._lists.centroids)
        return SearchRequest(
            self._codec.list_metric, min(fetch_count, allowed_count), nprobe, mask=request.mask
        )

    def search(self, queries: Matrix, request: SearchRequest) -> Keys:
        rescorer = None
        if request.rescore:
            rescorer = Rescorer(self._store.require_originals(), request.metric, self._block_values)
        rescore_count, fetch_count = _initial_counts(request)
        return self._fetch_and_rescore(queries, request, rescorer, rescore_count, fetch_count)

    def _fetch_and_rescore(
        self,
        queries: Matrix,
        request: SearchRequest,
        rescorer: Rescorer | None,
        rescore_count: int,
        fetch_count: int,
    ) -> Keys:
        """Fetch ``fetch_count`` candidates for each query, rescore at least ``rescore_count``, and keep k.

        Without a ``rescorer``, the estimates serve as the scores. The engine gets the queries in batches.
        Each batch is cut into *shares*, which threads rescore while the engine searches the next batch.
        """
        code_request = self._make_code_request(request, fetch_count)
        keys = np.empty((len(queries), request.k), np.int64)
        needs_more = np.zeros(len(queries), np.bool_)

        # Choose the size of a batch. Rescoring starts sooner if it is no larger than fills the GPU's tiles.
        batch_size = MAX_BATCH
        if rescorer:
            queries_to_fill_tiles = QUERIES_PER_LIST * len(self._lists.centroids) // code_request.nprobe
            batch_size = min(max(queries_to_fill_tiles, self._min_batch), MAX_BATCH)
        batch_size = min(batch_size, MAX_BATCH_CANDIDATES // code_request.k or 1)
        batch_count = ceil_div(len(queries), batch_size)
        batch_size = ceil_div(len(queries), batch_count)  # This makes the batches about equal.

        # Choose the size of a share. It has at least as many queries as fill one of the rescorer's blocks.
        share_size = batch_size
        if rescorer:
            queries_per_block = self._block_values // (rescore_count * queries.shape[1]) or 1
            thread_count = batch_size // (BLOCKS_PER_THREAD * queries_per_block)
            thread_count = min(max(thread_count, MIN_THREADS), MAX_THREADS)
            share_size = max(ceil_div(batch_size, thread_count), queries_per_block)

        def fetch_shares() -> Iterator[tuple[int, Vectors, Keys]]:
            """Yield, for each share, the number of its first query, its queries and their candidates."""
            for batch in split_slices(len(queries), batch_size):
                # With this metric, the queries are only converted to float32, and keep their norms.
                vectors = prepare_vectors(np.asarray(queries[batch]), Metric.DOT)
                candidates = self._code_searcher.search(self._codec.prepare_queries(vectors), code_request)
                for part in split_slices(len(vectors), share_size):
                    yield batch.start + part.start, vectors[part], candidates[part]

        def finish_share(share: tuple[int, Vectors, Keys]) -> None:
            first_query, vectors, candidates = share
            part = slice(first_query, first_query + len(vectors))
            if rescorer:
                keys[part], needs_more[part] = self._rescore_candidates(
                    rescorer, vectors, candidates, request, rescore_count
                )
            else:
                keys[part] = self._keys_from_estimates(vectors, candidates)

        # Given a list of one share, `map_in_threads` starts no thread.
        is_one_share = len(queries) <= min(batch_size, share_size)
        shares = list(fetch_shares()) if is_one_share else fetch_shares()
        list(map_in_threads(finish_share, shares, MAX_THREADS))

        # Queries that need more candidates go round again, unless they have had all the allowed rows.
        if code_request.k == fetch_count and needs_more.any():
            unfinished = needs_more.nonzero()[0]
            keys[unfinished] = self._fetch_and_rescore(
                queries[unfinished], request, rescorer, 2 * fetch_count, REFETCH_FACTOR * fetch_count
            )
        return keys

    def _rescore_candidates(
        self, rescorer: Rescorer, queries: Vectors, candidates: Keys, request: SearchRequest, count: int
    ) -> tuple[Keys, NDArray[np.bool_]]:
        """Rescore each query's first ``count`` candidates, or more of them if the request is adaptive.

        ``candidates`` has the shape (queries, fetched), with the best estimates first. Return each query's
        top k, and whether the query needs more candidates than were fetched.
        """
        estimates, rows = unpack(candidates, Metric.DOT)
        is_kept = candidates < MIN_EMPTY_KEY  # Whether each candidate competes for the top k
        rows[~is_kept] = 0  # An empty key has no row. Row 0 is read in its place, and that score is dropped.

        prepared_queries = prepare_vectors(queries, request.metric)
        scores = np.zeros(rows.shape, np.float32)
        scores[:, :count] = rescorer.compute_scores(prepared_queries, rows[:, :count])
        needs_more = np.zeros(len(queries), np.bool_)

        if request.is_adaptive:
            with np.errstate(all="ignore"):  # An empty key's estimate is NaN, which stops its query's growth.
                estimates = self._codec.convert_estimates(estimates, queries)
            needs_more = _may_have_more_hits(estimates[:, :count], scores[:, :count], request)
            while count < rows.shape[1]:
                growing = needs_more.nonzero()[0]
                is_kept[~needs_more, count:] = False  # The other queries rescore no further candidates.
                if not len(growing):
                    break
                scores[growing, count : 2 * count] = rescorer.compute_scores(
                    prepared_queries[growing], rows[growing, count : 2 * count]
                )
                count *= 2
                needs_more[growing] = _may_have_more_hits(
                    estimates[growing, :count], scores[growing, :count], request
                )

        keys = np.where(is_kept, pack(scores, rows, request.metric), NO_KEY)
        keys.sort()
        return keys[:, : request.k], needs_more

    def _keys_from_estimates(self, queries: Vectors, candidates: Keys) -> Keys:
        """Return the candidates as hits, whose scores are the estimates converted to the index's metric."""
        estimates, rows = unpack(candidates, Metric.DOT)
        with np.errstate(all="ignore"):
            keys = pack(self._codec.convert_estimates(estimates, queries), rows, self._codec.metric)
        keys[candidates >= MIN_EMPTY_KEY] = NO_KEY
        keys.sort()  # Rounding may have made new ties, which must be in the order of their rows.
        return keys

    def close(self) -> None:
        self._code_searcher.close()


def _may_have_more_hits(estimates: Vectors, scores: Vectors, request: SearchRequest) -> NDArray[np.bool_]:
    """Return, for each query, whether a row with the estimate of its last candidate could still be a hit.

    ``estimates`` and ``scores`` have the shape (queries, rescored candidates), with the best estimates first.
    """
    count = scores.shape[1]
    sign = 1 if request.metric.is_distance else -1  # A *cost* is a score times this, so smaller is better.
    cost_to_beat = np.partition(sign * scores, request.k - 1)[:, request.k - 1]
    if request.cutoff != NO_KEY:
        cutoff_score = unpack(np.array([request.cutoff]), request.metric)[0]
        cost_to_beat = np.minimum(cost_to_beat, sign * cutoff_score)

    # The more candidates there are for each hit, the further out the largest of their errors lies. For n
    # Gaussian errors, it is about sqrt(2 ln n) times their RMS value.
    margin = max(math.sqrt(2 * math.log(count / request.k)), MIN_ERROR_MARGIN)
    with np.errstate(all="ignore"):
        squared_errors = np.square(np.subtract(estimates, scores, dtype=np.float64))
        rms_error = np.sqrt(np.add.reduce(squared_errors, axis=1) / count)
        lowest_likely_cost = sign * estimates[:, -1] - margin * rms_error
        return np.asarray(lowest_likely_cost < cost_to_beat)


def _initial_counts(request: SearchRequest) -> tuple[int, int]:
    """Return how many candidates every query rescores, and how many the engine fetches for it at first."""
    rescore_count = request.k * max(request.rescore, 1)
    if not request.is_adaptive:
        return rescore_count, rescore_count
    rescore_count = max(rescore_count, 2 * request.k, MIN_ADAPTIVE_CANDIDATES)
    return rescore_count, 2 * rescore_count  # A query can then double once without asking the engine again.


class Rescorer:
    """Computes exact scores from the originals, for one search. Several threads may use it at once.

    It gathers ``block_values`` values at a time into a scratch array. Those arrays are reused, which saves
    page faults.
    """

    def __init__(self, originals: Originals, metric: Metric, block_values: int) -> None:
        self._originals = originals
        self._metric = metric
        self._block_rows = block_values // originals.dim or 1
        self._free_scratch: list[NDArray[Any]] = []

    def compute_scores(self, queries: Vectors, rows: NDArray[np.int64]) -> Vectors:
        """Return each query's exact scores with its own rows.

        ``rows`` and the result have the shape (queries, candidates). For cosine, the queries must have norm
        1 or 0.
        """
        rows = np.ascontiguousarray(rows)
        query_count, candidate_count = rows.shape
        sums = np.empty((2, query_count, candidate_count), np.float32)  # See `_sum_pairs`.
        scratch = self._take_scratch(min(rows.size, self._block_rows))

        with np.errstate(all="ignore"):
            # Each NumPy call hands the GIL to another thread, so a block takes as few calls as it can. It has
            # all the candidates of several queries, or if they are too many, some candidates of one query.
            for query_part in split_slices(query_count, self._block_rows // candidate_count or 1):
                for candidate_part in split_slices(candidate_count, self._block_rows):
                    block = rows[query_part, candidate_part]
                    gathered = scratch[: block.size]
                    self._originals.gather(block.ravel(), gathered)
                    # The shape is (queries, candidates, dim).
                    vectors = gathered.astype(np.float32, copy=False).reshape(*block.shape, -1)
                    block_sums = sums[:, query_part, candidate_part]
                    _sum_pairs(queries[query_part, None], vectors, self._metric, block_sums)
            self._free_scratch.append(scratch)
            return self._scores_from_sums(queries, rows, sums).astype(np.float32)

    def _take_scratch(self, row_count: int) -> NDArray[Any]:
        """Return an array with room for at least ``row_count`` originals, which no other thread is using."""
        # The list is not tested for being empty first, because another thread may take its last array.
        with suppress(IndexError):
            scratch = self._free_scratch.pop()
            if len(scratch) >= row_count:
                return scratch
        return np.empty((row_count, self._originals.dim), self._originals.dtype)

    def _scores_from_sums(
        self, queries: Vectors, rows: NDArray[np.int64], float32_sums: Vectors
    ) -> NDArray[np.float64]:
        """Turn the results of `_sum_pairs` into scores, after redoing in float64 those that are too small."""
        metric = self._metric
        sums_per_pair = 2 if metric is Metric.COSINE else 1
        sums = float32_sums[:sums_per_pair].astype(np.float64)

        squares = sums[-1]  # Squared distances, or for cosine the rows' squared norms
        if metric is not Metric.DOT and squares.min() < MIN_FLOAT32_SQUARE:
            tiny_pairs = np.argwhere(squares < MIN_FLOAT32_SQUARE)
            for part in split_slices(len(tiny_pairs), self._block_rows):
                query_numbers, ranks = tiny_pairs[part].T
                vectors = self._originals.take(rows[query_numbers, ranks]).astype(np.float64)
                redone_sums = np.empty((sums_per_pair, len(query_numbers)))
                _sum_pairs(queries[query_numbers], vectors, metric, redone_sums)
                sums[:, query_numbers, ranks] = redone_sums

        if metric is Metric.COSINE:
            return metric.scores_from_sums(sums[0] / nonzero_divisors(np.sqrt(sums[1])))
        return metric.scores_from_sums(sums[0])


def _sum_pairs(queries: Vectors, vectors: NDArray[Any], metric: Metric, out: NDArray[Any]) -> None:
    """Put squared distances or dot products in ``out[0]``, and for cosine the squared norms in ``out[1]``.

    The sums are over the last axis, and ``queries`` is broadcast against ``vectors``, which is overwritten.
    """
    if metric is Metric.COSINE:
        np.add.reduce(np.square(vectors), axis=-1, out=out[1])
    if metric.is_distance:
        vectors -= queries
        vectors *= vectors
    else:
        vectors *= queries
    np.add.reduce(vectors, axis=-1, out=out[0])
