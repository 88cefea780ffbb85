"""The rows of a quantized index: codes on the engine, and originals, if any, on the host."""

from __future__ import annotations

from collections.abc import Generator, Iterable
from contextlib import closing
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._util.blocks import regrouped
from ..._util.closing import Closing
from ..._util.interrupts import change_both
from ..._util.threads import Task, in_threads
from ...errors import StateError
from ..inverted_lists import InvertedLists, Labels
from ..protocol import Engine, Matrix, Numbers
from .codec import Codec
from .originals import Originals


class QuantizedVectors(Closing):
    """A `RowStore` that encodes rows as they come. Only ``codes`` counts them, so a change ends there."""

    def __init__(
        self,
        engine: Engine,
        lists: InvertedLists,
        codec: Codec,
        dtype: np.dtype[Any],
        originals: Originals | None,
    ) -> None:
        self.codec, self.originals, self._dtype, self._tuning = codec, originals, dtype, engine.tuning
        self._dim = lists.centroids.shape[1]
        self.codes = engine.store(self._dim, np.dtype(np.uint32), len(lists.centroids), codec.words)
        self.labels: Labels = lists.labels.copy()  # It has spare capacity.
        self.searcher = engine.code_searcher(self.codes, lists, codec)

    def __len__(self) -> int:
        return len(self.codes)

    def admit(self, count: int, removed: int = 0, replaced: int = 0, is_peak: bool = True) -> bool:
        return self.codes.admit(count, removed, replaced, is_peak)

    def append(self, blocks: Iterable[Matrix], count: int) -> None:
        first = len(self)
        self.originals = self.originals and self.originals.grown(first, count)
        if first + count > len(self.labels):
            self.labels = np.resize(self.labels, max(first + count, first * 3 // 2))
        try:
            with closing(self._encoded(blocks, first)) as encoded:
                self.codes.append(encoded, count)
        except Exception:
            if self.originals:
                self.originals.trim(len(self))
            raise

    def _encoded(self, blocks: Iterable[Matrix], first: int) -> Generator[NDArray[np.uint32], None, None]:
        """The rows' codes. Meanwhile a thread writes their originals."""
        for group in regrouped(blocks, self._tuning.encoded_values // self._dim or 1):
            arrays = [np.asarray(block).astype(self._dtype, copy=False) for block in group]
            writing = Task(self.originals.write, first, arrays) if self.originals else None
            try:
                if writing and len(arrays) > 1:
                    writing.start()
                labels, codes = self.encode(arrays)
                if writing:
                    writing.result()
            finally:
                if writing:
                    writing.cancel()
            self.labels[first : (first := first + len(labels))] = labels
            yield codes

    def encode(self, arrays: list[NDArray[Any]]) -> tuple[Labels, NDArray[np.uint32]]:
        return self.searcher.encode(
            arrays if self.codec.keeps_rows else [*in_threads(self.codec.rows, arrays)]
        )

    def compact(self, rows: Numbers) -> None:
        originals, labels = self.originals and self.originals.keeping(rows), self.labels[rows]

        def commit() -> None:
            self.originals, self.labels = originals, labels

        change_both(lambda: self.codes.compact(rows), lambda: len(self) == len(rows), commit)

    def require_originals(self) -> Originals:
        if self.originals is None:
            raise StateError(
                "This call needs the rows' originals, and the index was made with originals=None. It can "
                'only search with rescore=0. Build it with originals="memory", or with a folder for them.'
            )
        self.originals.check()
        return self.originals

    def gather(self, rows: Numbers) -> NDArray[Any]:
        return self.require_originals().take(rows)

    def close(self) -> None:
        self.originals = None
        self.codes.close()
