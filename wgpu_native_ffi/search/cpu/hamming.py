"""Searches packed bits exactly with NumPy, by Hamming distance: the number of bits that differ."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from ..._util.arrays import popcounts
from ..._util.blocks import split_slices
from ...compute.engine import Indices
from ...compute.metrics import Metric
from ..keys import NO_KEY, Keys, pack, unpack
from ..protocol import RowSearcher
from ..request import SearchRequest
from ..rows.version import Version
from .screen import merge_top_k
from .store import HostVectors

MAX_BATCH = 64  # The most queries that are compared with the rows in one pass
# A temporary array has about this many 64-bit words, so that it stays in the CPU's cache.
CACHED_WORDS = 2**16


class HammingSearcher(RowSearcher):
    """Compares each query with every allowed row. On bits, squared Euclidean distance is Hamming distance."""

    def __init__(self, store: HostVectors) -> None:
        super().__init__(Metric.SQEUCLIDEAN)
        self._store = store

    def _catch_up(self, old: Version | None, new: Version) -> None:
        """Do nothing, because this searcher derives nothing from the rows."""

    def rescore(self, queries: NDArray[np.uint8], candidates: Indices) -> Keys:
        request = SearchRequest(self.metric, candidates.shape[1])
        keys = [
            self._search_rows(_as_word_columns(query[None]), np.sort(rows), request)
            for query, rows in zip(queries, candidates, strict=True)
        ]
        return np.concatenate(keys)

    def search(self, queries: NDArray[np.uint8], request: SearchRequest) -> Keys:
        rows = request.mask.rows.astype(np.intp) if request.mask else np.arange(len(self._store))
        keys = [
            self._search_rows(_as_word_columns(queries[batch]), rows, request)
            for batch in split_slices(len(queries), MAX_BATCH)
        ]
        return np.concatenate(keys)

    def _search_rows(self, query_words: NDArray[np.uint64], rows: Indices, request: SearchRequest) -> Keys:
        """Return each query's sorted top k among ``rows``. ``query_words`` has the shape (words, queries)."""
        word_count, query_count = query_words.shape
        metric = request.metric
        top_keys = np.full((query_count, request.k), request.cutoff, np.int64)
        block_size = max(CACHED_WORDS // max(word_count, query_count), request.k)

        for part in split_slices(len(rows), block_size):
            block_rows = rows[part]
            row_words = _as_word_columns(self._store.gather(block_rows))  # (words, rows)

            distances = np.zeros((query_count, len(block_rows)), np.int32)
            for words in split_slices(word_count, CACHED_WORDS // distances.size or 1):
                # The shape is (words, queries, rows).
                differing = popcounts(query_words[words, :, None] ^ row_words[words, None])
                distances += differing[0] if len(differing) == 1 else differing.sum(axis=0, dtype=np.int32)

            # Only the pairs that are as near as the query's k-th hit so far become keys.
            kth_keys = top_keys.max(axis=1, keepdims=True)
            thresholds = np.where(kth_keys == NO_KEY, np.inf, unpack(kth_keys, metric)[0])
            query_numbers, positions = np.nonzero(distances <= thresholds)
            if len(query_numbers):
                scores = distances[query_numbers, positions].astype(np.float32)
                top_keys = merge_top_k(top_keys, query_numbers, pack(scores, block_rows[positions], metric))
        return np.sort(top_keys)


def _as_word_columns(packed: NDArray[np.uint8]) -> NDArray[np.uint64]:
    """Convert bytes of shape (vectors, bytes) to zero-padded 64-bit words of shape (words, vectors)."""
    vector_count, byte_count = packed.shape
    words = np.zeros((vector_count, (byte_count + 7) // 8), np.uint64)
    words.view(np.uint8)[:, :byte_count] = packed
    return np.ascontiguousarray(words.T)
