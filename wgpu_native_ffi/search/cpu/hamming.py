"""Exact Hamming search of packed bits with NumPy."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from ..._util.arrays import popcounts
from ..._util.blocks import slices
from ...compute.engine import Numbers
from ...compute.metrics import Metric
from ..keys import NO_KEY, Keys, pack, unpack
from ..protocol import RowSearcher
from ..request import SearchRequest
from ..rows.version import Version
from .screen import merged
from .store import HostVectors

MAX_BATCH, CACHED_WORDS = 64, 2**16


class HammingSearcher(RowSearcher):
    def __init__(self, store: HostVectors) -> None:
        super().__init__(Metric.SQEUCLIDEAN)
        self._store = store

    def _catch_up(self, old: Version | None, new: Version) -> None:
        """It derives nothing from the rows."""

    def rescore(self, queries: NDArray[np.uint8], candidates: Numbers) -> Keys:
        request = SearchRequest(self.metric, candidates.shape[1])
        pairs = zip(queries, candidates, strict=True)
        return np.concatenate(
            [self._search(_words(query[None]), np.sort(rows), request) for query, rows in pairs]
        )

    def search(self, queries: NDArray[np.uint8], request: SearchRequest) -> Keys:
        rows = request.mask.rows.astype(np.intp) if request.mask else np.arange(len(self._store))
        parts = slices(len(queries), MAX_BATCH)
        return np.concatenate([self._search(_words(queries[part]), rows, request) for part in parts])

    def _search(self, queries: NDArray[np.uint64], rows: Numbers, request: SearchRequest) -> Keys:
        best, metric = np.full((queries.shape[1], request.k), request.cutoff, np.int64), request.metric
        for part in slices(len(rows), max(CACHED_WORDS // max(queries.shape), request.k)):
            block = _words(self._store.gather(rows[part]))
            counts = np.zeros((len(best), block.shape[1]), np.int32)
            for some in slices(len(block), CACHED_WORDS // counts.size or 1):
                differing = popcounts(queries[some, :, None] ^ block[some, None])
                counts += differing[0] if len(differing) == 1 else differing.sum(axis=0, dtype=np.int32)
            worst = best.max(axis=1, keepdims=True)
            which, place = np.nonzero(counts <= np.where(worst == NO_KEY, np.inf, unpack(worst, metric)[0]))
            if len(which):
                found = pack(counts[which, place].astype(np.float32), rows[part][place], metric)
                best = merged(best, which, found)
        return np.sort(best)


def _words(packed: NDArray[np.uint8]) -> NDArray[np.uint64]:
    """A row for each word, and a column for each vector."""
    whole = np.zeros((len(packed), -(-packed.shape[1] // 8)), np.uint64)
    whole.view(np.uint8)[:, : packed.shape[1]] = packed
    return np.ascontiguousarray(whole.T)
