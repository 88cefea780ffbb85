"""Exact search of vectors that go through an engine a block at a time, and so need not fit any memory."""

from __future__ import annotations

from collections.abc import Generator, Iterable
from contextlib import ExitStack, closing

import numpy as np
from numpy.typing import ArrayLike

from .._util.blocks import cut
from .._util.checks import on_off_or_none, whole_number
from .._util.labels import column_names, require_same_columns
from .._util.progress import Progress, reported
from .._util.threads import Task
from ..compute.choice import DeviceChoice
from ..compute.metrics import Metric
from . import keys
from .engines import engine_for
from .keys import Keys
from .protocol import Engine, Matrix, Searcher, VectorStore
from .request import Neighbors, SearchRequest
from .rows.version import Version
from .vectors import StreamedRows, checked_vectors, fitting_dtype, matrix, stored_blocks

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

    >>> wn.knn([3, 0], [[0, 0], [3, 4], [1, 0]], k=2, device="cpu").ids.tolist()
    [2, 0]

    :param queries: one vector, or a 2-D array of them.
    :param vectors: of any size, such as a memory map or an h5py dataset.
    :param k: how many hits each query gets, at most.
    :param metric: as for `FlatIndex`.
    :param device: as for `FlatIndex`.
    :param int8_screen: as for `FlatIndex`.
    :param progress: called with how much is done and the total.
    :returns: the hits, with row numbers as ids.
    :raises InputError: for a row that is not finite, which it names.
    """
    chosen, engine = Metric.named(metric), engine_for(device, vectors, queries)
    array = matrix("vectors", vectors, engine)
    require_same_columns("queries", column_names(queries), column_names(vectors))
    k = min(whole_number("k", k), len(array))
    asked, single = checked_vectors("queries", queries, array.shape[1], chosen, engine)
    int8 = on_off_or_none("int8_screen", int8_screen)
    best = streamed_top_k(engine, array, asked, chosen, k, int8, progress)
    return Neighbors(*keys.unpack(best[0] if single else best, chosen))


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
            each: stack.enter_context(closing(engine.searcher(each, metric))) for each in (current, following)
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
                searchers[current].sync(Version.start_epoch(len(part)))
            coming = range(part.stop, min(part.stop + size, len(array)))
            upload = Task(fill, following, coming) if coming else None
            if upload and not isinstance(array, StreamedRows):
                upload.start()
            yield part, searchers[current]
            if upload:
                upload.result()
            current, following = following, current
