"""The table of a `QuantizedIndex`, which keeps codes on the engine and the rows' originals on the host."""

from __future__ import annotations

from contextlib import closing, suppress
from typing import cast

import numpy as np

from ...compute.engine import Indices, Vectors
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

# `brute_force` falls back on NumPy if the engine has no memory for blocks of this many rows.
MIN_STREAMED_ROWS = 1024


class QuantizedTable(Table):
    """A `Table` whose store is a `QuantizedVectors`. It copies its engine and settings from ``like``.

    An untrained index has a table without ``centroids`` and a ``codec``. That table has no lists and no rows.
    Training swaps its contents with those of a table that has both.
    """

    MAY_THIN_COPIES = False

    def __init__(
        self,
        like: Table,
        centroids: Vectors | None = None,
        codec: Codec | None = None,
        originals: Originals | None = None,
    ) -> None:
        self._store_arguments = (codec, originals)  # `Table.__init__` calls `_open_store`, which needs these.
        super().__init__(like.engine, like.dim, like.metric, like.dtype, centroids)
        self.set_int8(like.int8)

    def _open_store(self) -> tuple[RowStore, RowSearcher]:
        codec, originals = self._store_arguments
        # The store replaces the originals as they grow, and the table must not keep the first ones alive.
        del self._store_arguments
        if codec is None or self.lists is None:
            return super()._open_store()
        store = QuantizedVectors(self.engine, self.lists, codec, self.dtype, originals)
        return store, RescoringSearcher(store, self.lists, self.engine.tuning)

    @property
    def quantized_store(self) -> QuantizedVectors:
        """The store, with the type that it has once the table is trained."""
        return cast("QuantizedVectors", self.store)

    def truncate_store(self, size: int) -> None:
        # A compaction would copy the originals, perhaps on disk. Rows at their end need no removing.
        if len(self.store) > size and self.lists:
            codes = self.quantized_store.codes
            self.lists.compact(codes, codes.compact, np.arange(size))

    def is_exact(self, request: SearchRequest) -> bool:
        return False

    def as_queries(self, rows: Indices) -> Matrix:
        return self.store.gather(rows)

    def warm_up(self, request: SearchRequest) -> None:
        """Warm up the encoder too, by encoding one row that is not stored."""
        self.write(lambda: self.quantized_store.encode([np.ones((1, self.dim), self.dtype)]))
        super().warm_up(request)

    def brute_force(self, queries: Matrix, request: SearchRequest) -> Keys:
        """Return the exact top k of the present rows, by streaming their originals through an engine.

        The hits are then rescored, so that their scores have the same bits as those of a search.
        """
        originals = self.quantized_store.require_originals()
        present_rows = self.ids.present_rows()
        streamed_rows = StreamedRows(
            lambda positions: originals.take(present_rows[positions]),
            range(len(present_rows)),
            self.dim,
            self.dtype,
        )
        engine = self.engine if self._can_stream(len(streamed_rows)) else NumpyEngine(self.engine.tuning)

        queries = np.asarray(queries)
        keys = streamed_top_k(
            engine, streamed_rows, queries, self.metric, request.k, int8=None, progress=None
        )
        hit_rows = present_rows[rows_of(keys)]
        return self.searcher.rescore(queries, hit_rows)

    def _can_stream(self, row_count: int) -> bool:
        """Return whether the codes have left the engine enough memory for blocks of a useful size."""
        block_rows = min(row_count, MIN_STREAMED_ROWS)
        with suppress(OutOfMemoryError), closing(self.engine.new_store(self.dim, self.dtype)) as store:
            return store.reserve(block_rows) == block_rows
        return False
