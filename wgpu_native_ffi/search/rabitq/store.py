"""Stores the rows of a quantized index: their codes on the engine, and any originals on the host."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._util.blocks import regroup_rows
from ..._util.closing import Closing, change_then_commit
from ..._util.threads import Task, map_in_threads
from ...compute.engine import Indices
from ...errors import StateError
from ..protocol import Engine, Matrix
from ..rows.lists import InvertedLists, Labels
from .codec import Codec
from .originals import Originals


class QuantizedVectors(Closing):
    """A `RowStore` that encodes rows as they are added. That protocol describes most of the methods.

    A row has three parts: its codes, its label in the ``lists``, and its original unless ``originals`` is
    None. The length of ``codes`` is the count of rows. So a change takes effect at the moment when ``codes``
    changes, and the other parts are prepared before that and committed with it.
    """

    def __init__(
        self,
        engine: Engine,
        lists: InvertedLists,
        codec: Codec,
        dtype: np.dtype[Any],
        originals: Originals | None,
    ) -> None:
        self.codec = codec
        self.originals = originals
        self._dtype = dtype
        self._tuning = engine.tuning
        self._dim = lists.centroids.shape[1]
        self._lists = lists
        self.codes = engine.new_store(
            self._dim, np.dtype(np.uint32), len(lists.centroids), codec.words_per_row
        )
        self.searcher = engine.new_code_searcher(self.codes, lists, codec)  # It also encodes the rows.

    def __len__(self) -> int:
        return len(self.codes)

    def admit(self, count: int, removed: int = 0, replaced: int = 0, is_peak: bool = True) -> bool:
        return self.codes.admit(count, removed, replaced, is_peak)

    def append(self, blocks: Iterable[Matrix], count: int) -> None:
        old_count = len(self)
        if self.originals is not None:
            self.originals = self.originals.make_room(old_count, count)

        # The labels are known only once the last block is encoded. `generate_codes` sets this then, which is
        # before the store of codes commits the rows.
        commit_labels: Callable[[], None]

        def generate_codes() -> Generator[NDArray[np.uint32], None, None]:
            nonlocal commit_labels
            labels = yield from self._encode_blocks(blocks, old_count)
            commit_labels = self._lists.prepare_extension(labels)

        def store_has_grown() -> bool:
            return len(self) > old_count

        def commit() -> None:
            commit_labels()  # It cannot be passed directly, because it has no value until the codes are made.

        try:
            with closing(generate_codes()) as code_blocks:
                append_codes = partial(self.codes.append, code_blocks, count)
                change_then_commit(append_codes, store_has_grown, commit)
        except Exception:
            if self.originals is not None:
                self.originals.trim(len(self))
            raise

    def _encode_blocks(
        self, blocks: Iterable[Matrix], first_row: int
    ) -> Generator[NDArray[np.uint32], None, Labels]:
        """Yield the rows' codes in blocks, and finally return all their labels.

        Meanwhile the rows' originals are written, from ``first_row`` on.
        """
        label_blocks = []
        group_rows = max(self._tuning.encoded_values // self._dim, 1)
        for group in regroup_rows(blocks, group_rows):
            arrays = [np.asarray(block).astype(self._dtype, copy=False) for block in group]
            write_task = None
            if self.originals is not None:
                write_task = Task(self.originals.write, first_row, arrays)

            try:
                # Several arrays are written by another thread during the encoding. For a single array the
                # task is not started, so `result` runs it in this thread.
                if write_task is not None and len(arrays) > 1:
                    write_task.start()
                labels, codes = self.encode(arrays)
                if write_task is not None:
                    write_task.result()
            finally:
                if write_task is not None:
                    write_task.cancel()  # After an error, this waits for a write that is still running.

            label_blocks.append(labels.astype(self._lists.labels.dtype))
            first_row += len(labels)
            yield codes
        return np.concatenate(label_blocks)

    def encode(self, arrays: list[NDArray[Any]]) -> tuple[Labels, NDArray[np.uint32]]:
        """Return the labels and the stored form of the rows of all the arrays. Nothing is stored."""
        if self.codec.must_prepare_rows:
            arrays = list(map_in_threads(self.codec.prepare_rows, arrays))
        return self.searcher.encode(arrays)

    def compact(self, rows: Indices) -> None:
        kept_originals = None if self.originals is None else self.originals.select(rows)

        def store_has_shrunk() -> bool:
            return len(self) == len(rows)

        def commit() -> None:
            self.originals = kept_originals

        change_then_commit(partial(self.codes.compact, rows), store_has_shrunk, commit)

    def require_originals(self) -> Originals:
        """Return the originals. Raise if the index keeps none, or if their file has been changed."""
        if self.originals is None:
            raise StateError(
                "This call needs the rows' originals, and the index was made with originals=None. It can "
                'only search with rescore=0. Build it with originals="memory", or with a folder for them.'
            )
        self.originals.require_unchanged()
        return self.originals

    def gather(self, rows: Indices) -> NDArray[Any]:
        """Return a copy of the originals of some rows."""
        return self.require_originals().take(rows)

    def close(self) -> None:
        self.originals = None
        self.codes.close()
