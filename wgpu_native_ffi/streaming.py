"""Exact search of vectors that need not fit the GPU, nor the host's memory."""

from __future__ import annotations

from collections.abc import Generator, Iterable
from contextlib import ExitStack, closing

import numpy as np
from numpy.typing import ArrayLike

from ._util.blocks import cut
from ._util.checks import on_off_or_none, whole_number
from ._util.progress import Progress, reported
from ._util.threads import Task
from .engines import keys
from .engines.choice import DeviceChoice, engine_beside
from .engines.metrics import Metric
from .engines.protocol import Engine, Matrix, Searcher, SearchRequest, VectorStore
from .index.neighbors import Neighbors
from .vectors import checked_vectors, fitting_dtype, matrix, stored_blocks

# Fewer queries are answered while the next block is still on its way.
MIN_FOR_INT8 = 512


def knn(
    queries: ArrayLike,
    vectors: ArrayLike,
    k: int,
    *,
    metric: str = "euclidean",
    device: DeviceChoice = None,
    int8_screen: bool | None = None,
    progress: Progress = None,
) -> Neighbors:
    """What a `FlatIndex` of ``vectors`` would find. They go through the device a block at a time.

    >>> knn([3, 0], [[0, 0], [3, 4], [1, 0]], k=2, device="cpu").ids.tolist()
    [2, 0]
    """
    chosen, engine = Metric.named(metric), engine_beside(device, vectors, queries)
    array = matrix("vectors", vectors, engine)
    k = min(whole_number("k", k), len(array))
    asked, single = checked_vectors("queries", queries, array.shape[1], chosen, engine)
    int8 = on_off_or_none("int8_screen", int8_screen)
    if int8 is None and len(asked) < MIN_FOR_INT8:
        int8 = False
    with closing(_double_buffered(engine, array, chosen, int8, progress)) as blocks:
        best = _merged_top_k(blocks, asked, chosen, k)
    return Neighbors(*keys.unpack(best[0] if single else best, chosen))


def _merged_top_k(
    blocks: Iterable[tuple[range, Searcher]], queries: Matrix, metric: Metric, k: int
) -> keys.Keys:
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
            if upload := Task(fill, following, coming) if coming else None:
                upload.start()
            yield part, searchers[current]
            if upload:
                upload.result()
            current, following = following, current
