"""Searching quantized rows: the engine finds candidates by their estimates, and the host rescores them."""

from __future__ import annotations

import numpy as np

from ..._util.blocks import slices
from ..._util.sizes import ceil_div
from ..._util.threads import Task
from ..inverted_lists import InvertedLists
from ..keys import MIN_EMPTY_KEY, NO_KEY, Keys, pack, unpack
from ..metrics import Metric
from ..protocol import Matrix, SearchRequest, Vectors
from ..queries import prepared
from .rescore import rescore
from .store import QuantizedVectors

# A batch is made large enough that so many of its queries share an average list, which fills the tiles.
QUERIES_PER_LIST, MAX_BATCH = 128, 8192
MAX_CANDIDATES = 2**22  # Of one batch


class RescoringSearcher:
    def __init__(
        self, store: QuantizedVectors, lists: InvertedLists, min_batch: int, block_values: int
    ) -> None:
        self._store, self._lists, self._codes, self._codec = store, lists, store.searcher, store.codec
        self._min_batch, self._block_values = min_batch, block_values

    def set_int8(self, choice: bool | None) -> None:
        self._codes.set_int8(choice)

    def is_ready(self, metric: Metric) -> bool:
        return self._codes.is_ready(self._codec.list_metric)

    def prepare(self, metric: Metric) -> None:
        self._lists.extend(self._store.labels[self._lists.count : len(self._store)])
        self._codes.prepare(self._codec.list_metric)

    def max_listed_rows(self) -> int:
        return 0

    def warm_up(self, request: SearchRequest) -> None:
        self._codes.warm_up(self._by_codes(request))

    def _by_codes(self, request: SearchRequest) -> SearchRequest:
        _, k, mask, _, nprobe, factor, _ = request
        wanted = min(k * max(factor, 1), mask.count if mask else len(self._store))
        return SearchRequest(
            self._codec.list_metric, wanted, mask, NO_KEY, nprobe or len(self._lists.centroids)
        )

    def search(self, queries: Matrix, request: SearchRequest) -> Keys:
        """The cutoff plays no part: an estimate beyond it may belong to a row within it."""
        metric, by_codes, n_list = request.metric, self._by_codes(request), len(self._lists.centroids)
        originals = self._store.require_originals() if request.rescore else None
        found, running = np.empty((len(queries), request.k), np.int64), None

        def finish(own: Vectors, candidates: Keys, out: Keys) -> None:
            if originals:
                rescore(originals, prepared(own, metric), candidates, metric, out, self._block_values)
            else:
                out[:] = self._estimated(own, candidates)

        batch = min(max(QUERIES_PER_LIST * n_list // by_codes.nprobe, self._min_batch), MAX_BATCH)
        batch = min(batch if originals else MAX_BATCH, MAX_CANDIDATES // by_codes.k or 1)
        try:
            for part in slices(len(queries), ceil_div(len(queries), ceil_div(len(queries), batch))):
                own = prepared(np.asarray(queries[part]), Metric.DOT)
                candidates = self._codes.search(self._codec.queries(own), by_codes)
                if running:
                    running.result()
                running = Task(finish, own, candidates, found[part])
                if part.stop < len(queries):  # It runs beside the engine's next batch.
                    running.start()
                else:
                    running.result()
        finally:
            if running:
                running.cancel()
        return found

    def _estimated(self, queries: Vectors, candidates: Keys) -> Keys:
        estimates, rows = unpack(candidates, Metric.DOT)
        with np.errstate(all="ignore"):
            keys = pack(self._codec.scores(estimates, queries), rows, self._codec.metric)
        keys[candidates >= MIN_EMPTY_KEY] = NO_KEY
        keys.sort()  # Rounding may have made new ties.
        return keys

    def close(self) -> None:
        self._codes.close()
