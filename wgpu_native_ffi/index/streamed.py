"""Brute force over vectors that go through an engine a block at a time."""

from __future__ import annotations

from collections.abc import Generator, Iterable
from contextlib import ExitStack, closing

import numpy as np

from .._util.blocks import cut
from .._util.progress import Progress, reported
from .._util.threads import Task
from ..engines.keys import Keys
from ..engines.metrics import Metric
from ..engines.protocol import Engine, Matrix, Searcher, SearchRequest, VectorStore
from ..vectors import StreamedRows, fitting_dtype, stored_blocks

# Fewer queries are answered while the next block is still on its way.
MIN_FOR_INT8 = 512


def streamed_top_k(
    engine: Engine,
    array: Matrix,
    queries: Matrix,
    metric: Metric,
    k: int,
    int8: bool | None,
    progress: Progress,
) -> Keys:
    if int8 is None and len(queries) < MIN_FOR_INT8:
        int8 = False
    with closing(_double_buffered(engine, array, metric, int8, progress)) as blocks:
        return _merged_top_k(blocks, queries, metric, k)


def _merged_top_k(blocks: Iterable[tuple[range, Searcher]], queries: Matrix, metric: Metric, k: int) -> Keys:
    best = np.empty((len(queries), 0), np.int64)
    for rows, searcher in blocks:
        if k and len(queries):
            found = searcher.search(queries, SearchRequest(metric, min(k, len(rows))))
            best = np.concatenate((best, found + rows.start), axis=1)
            best.sort(kind="stable")  # It merges the two sorted runs.
            best = best[:, :k]
    return best.reshape(len(queries), k)


def _double_buffered(
    engine: Engine, array: Matrix, metric: Metric, int8: bool | None, progress: Progress
) -> Generator[tuple[range, Searcher], None, None]:
    """Each block's row numbers and its searcher. While the caller has one, a thread uploads the next."""
    dtype = fitting_dtype(array)

    def fill(store: VectorStore, part: range) -> None:
        store.clear()
        with (
            np.errstate(all="ignore"),
            closing(stored_blocks(array[part.start : part.stop], dtype, metric, first=part.start)) as blocks,
        ):
            store.append(blocks, len(part))

    with ExitStack() as stack:
        current, following = (stack.enter_context(closing(engine.store(array.shape[1], dtype))) for _ in "ab")
        searchers = {
            each: stack.enter_context(closing(engine.searcher(each))) for each in (current, following)
        }
        for searcher in searchers.values():
            searcher.set_int8(int8)
        size = current.reserve(len(array))
        if size < len(array):
            size = following.reserve(size)
        fill(current, range(min(size, len(array))))
        upload: Task[None] | None = None
        stack.callback(lambda: upload.cancel() if upload else None)
        for part in reported(cut(len(array), size), len(array), progress):
            with np.errstate(all="ignore"):  # Before the upload, which would hold up each of its calls
                searchers[current].prepare(metric)
            coming = range(part.stop, min(part.stop + size, len(array)))
            upload = Task(fill, following, coming) if coming else None
            if upload and not isinstance(array, StreamedRows):
                upload.start()
            yield part, searchers[current]
            if upload:
                upload.result()
            current, following = following, current
