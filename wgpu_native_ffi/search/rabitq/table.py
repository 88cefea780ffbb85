"""The table of a `QuantizedIndex`: codes on the engine, and originals on the host."""

from __future__ import annotations

from contextlib import closing, suppress
from typing import cast

import numpy as np

from ...compute.engine import Vectors
from ...errors import OutOfMemoryError
from ..cpu import NumpyEngine
from ..keys import Keys, rows_of
from ..knn import streamed_top_k
from ..protocol import Matrix, RowSearcher, RowStore
from ..request import SearchRequest
from ..rows.table import Table
from ..vectors import StreamedRows
from .codec import Codec
from .originals import Originals
from .searcher import RescoringSearcher
from .store import QuantizedVectors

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

    def _open_store(self) -> tuple[RowStore, RowSearcher]:
        codec, originals = self._parts
        del self._parts  # The store replaces the originals as they grow.
        if not (codec and self.lists):
            return super()._open_store()
        store = QuantizedVectors(self.engine, self.lists, codec, self.dtype, originals)
        return store, RescoringSearcher(store, self.lists, self.engine.tuning)

    @property
    def quantized(self) -> QuantizedVectors:
        """The store, once there are lists."""
        return cast("QuantizedVectors", self.store)

    def warm_up(self, request: SearchRequest) -> None:
        self.write(lambda: self.quantized.encode([np.ones((1, self.dim), self.dtype)]))
        super().warm_up(request)

    def brute_force(self, queries: Matrix, request: SearchRequest) -> Keys:
        """The originals stream through the engine. The hits are then rescored, as a search's are."""
        originals, present, metric = self.quantized.require_originals(), self.ids.present_rows(), self.metric
        rows = StreamedRows(
            lambda some: originals.take(present[some]), range(len(present)), self.dim, self.dtype
        )
        engine = self.engine if self._can_stream(len(rows)) else NumpyEngine(self.engine.tuning)
        queries = np.asarray(queries)
        hits = present[rows_of(streamed_top_k(engine, rows, queries, metric, request.k, None, None))]
        return self.searcher.rescore(queries, hits)

    def _can_stream(self, count: int) -> bool:
        """Have the codes left the engine enough memory for blocks of a useful size?"""
        wanted = min(count, MIN_STREAMED_ROWS)
        with suppress(OutOfMemoryError), closing(self.engine.store(self.dim, self.dtype)) as store:
            return store.reserve(wanted) == wanted
        return False
