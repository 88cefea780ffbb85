"""The table of a `QuantizedIndex`: codes on the engine, and originals on the host."""

from __future__ import annotations

from contextlib import closing, suppress
from typing import cast

import numpy as np

from ..engines.cpu import NumpyEngine
from ..engines.keys import Keys, pack, rows_of
from ..engines.protocol import Matrix, RowStore, Searcher, SearchRequest, Vectors
from ..engines.quantized.codec import Codec
from ..engines.quantized.originals import Originals
from ..engines.quantized.rescore import Rescorer
from ..engines.quantized.searcher import RescoringSearcher
from ..engines.quantized.store import QuantizedVectors
from ..engines.queries import prepared
from ..errors import OutOfMemoryError
from ..vectors import StreamedRows
from .streamed import streamed_top_k
from .table import Effort, Table

MIN_STREAMED_ROWS = 1024


class QuantizedTable(Table):
    """Without a ``codec`` it has no lists and no rows, and waits to be swapped with one that has."""

    def __init__(
        self,
        like: Table,
        centroids: Vectors | None = None,
        codec: Codec | None = None,
        originals: Originals | None = None,
    ) -> None:
        self._parts = codec, originals
        super().__init__(like.engine, like.dim, like.metric, like.dtype, centroids)
        self.set_int8(like.int8)

    def _opened(self) -> tuple[RowStore, Searcher]:
        (codec, originals), tuning = self._parts, self.engine.tuning
        del self._parts  # The store replaces the originals as they grow.
        if not (codec and self.lists):
            return super()._opened()
        store = QuantizedVectors(self.engine, self.lists, codec, self.dtype, originals)
        return store, RescoringSearcher(store, self.lists, tuning.min_rescored_batch, tuning.rescored_values)

    @property
    def quantized(self) -> QuantizedVectors:
        """The store, once there are lists."""
        return cast("QuantizedVectors", self.store)

    def warm_up(self, effort: Effort) -> None:
        self.change(lambda: self.quantized.encode([np.ones((1, self.dim), self.dtype)]))
        super().warm_up(effort)

    def brute_force(self, queries: Matrix, request: SearchRequest) -> Keys:
        """The originals stream through the engine. The hits are then rescored, as a search's are."""
        originals, present, metric = self.quantized.require_originals(), self.ids.present_rows(), self.metric
        rows = StreamedRows(
            lambda some: originals.take(present[some]), range(len(present)), self.dim, self.dtype
        )
        engine = self.engine if self._can_stream(len(rows)) else NumpyEngine(self.engine.tuning)
        queries = np.asarray(queries)
        hits = present[rows_of(streamed_top_k(engine, rows, queries, metric, request.k, None, None))]
        rescorer = Rescorer(originals, metric, self.engine.tuning.rescored_values)
        return np.sort(pack(rescorer.scores(prepared(queries, metric), hits), hits, metric))

    def _can_stream(self, count: int) -> bool:
        """Have the codes left the engine enough memory for blocks of a useful size?"""
        wanted = min(count, MIN_STREAMED_ROWS)
        with suppress(OutOfMemoryError), closing(self.engine.store(self.dim, self.dtype)) as store:
            return store.reserve(wanted) == wanted
        return False
