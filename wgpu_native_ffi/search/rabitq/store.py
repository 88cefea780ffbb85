"""The rows of a quantized index: codes on the engine, and originals, if any, on the host."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._util.blocks import regrouped
from ..._util.closing import Closing, change_both
from ..._util.threads import Task, in_threads
from ...compute.engine import Numbers
from ...errors import StateError
from ..protocol import Engine, Matrix
from ..rows.lists import InvertedLists, Labels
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
        self._lists = lists
        self.searcher = engine.code_searcher(self.codes, lists, codec)

    def __len__(self) -> int:
        return len(self.codes)

    def admit(self, count: int, removed: int = 0, replaced: int = 0, is_peak: bool = True) -> bool:
        return self.codes.admit(count, removed, replaced, is_peak)

    def append(self, blocks: Iterable[Matrix], count: int) -> None:
        first = len(self)
        self.originals = self.originals and self.originals.grown(first, count)
        commit_labels: Callable[[], None]

        def encoded() -> Generator[NDArray[np.uint32], None, None]:
            nonlocal commit_labels
            labels = yield from self._encode_blocks(blocks, first)
            commit_labels = self._lists.prepare_extension(labels)

        try:
            with closing(encoded()) as codes:
                append_codes = partial(self.codes.append, codes, count)
                change_both(append_codes, lambda: len(self) > first, lambda: commit_labels())
        except Exception:
            if self.originals:
                self.originals.trim(len(self))
            raise

    def _encode_blocks(
        self, blocks: Iterable[Matrix], first: int
    ) -> Generator[NDArray[np.uint32], None, Labels]:
        """Yield the rows' codes, and return their labels. Meanwhile a thread writes their originals."""
        all_labels = []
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
            all_labels.append(labels.astype(self._lists.labels.dtype))
            first += len(labels)
            yield codes
        return np.concatenate(all_labels)

    def encode(self, arrays: list[NDArray[Any]]) -> tuple[Labels, NDArray[np.uint32]]:
        return self.searcher.encode(
            arrays if self.codec.keeps_rows else [*in_threads(self.codec.rows, arrays)]
        )

    def compact(self, rows: Numbers) -> None:
        originals = self.originals and self.originals.keeping(rows)

        def commit() -> None:
            self.originals = originals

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
