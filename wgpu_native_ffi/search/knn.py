"""Exact search without an index.

The vectors stream through an engine a block at a time, so they need not fit in the device's memory or the
host's. Two stores take turns: while one block is searched, the next is uploaded to the other store.
"""

from __future__ import annotations

import math
from collections.abc import Generator, Iterable
from contextlib import ExitStack, closing

import numpy as np
from numpy.typing import ArrayLike

from .._util.blocks import split_ranges
from .._util.checks import checked_int, checked_optional_bool
from .._util.labels import column_names, require_same_columns
from .._util.progress import Progress, iterate_with_progress
from .._util.threads import Task
from ..compute.choice import DeviceChoice
from ..compute.metrics import Metric
from . import keys
from .engines import engine_for
from .keys import Keys
from .protocol import Engine, Matrix, Searcher, VectorStore
from .request import Neighbors, SearchRequest
from .rows.version import Version
from .vectors import StreamedRows, as_matrix_of_any_dim, as_scorable_matrix, default_dtype, validate_in_blocks

# The fewest queries for which the int8 screen is considered. Fewer are answered anyway before the next block
# has been uploaded, so the screen would gain nothing.
MIN_QUERIES_FOR_INT8 = 512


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
    """Find each query's k nearest neighbours among ``vectors``, exactly, without building an index.

    The result is what a `FlatIndex` of the vectors would give. They pass through the device a block at a
    time, so they need not fit in its memory.

    >>> wn.knn([3, 0], [[0, 0], [3, 4], [1, 0]], k=2, device="cpu").ids.tolist()
    [2, 0]

    :param queries: one query vector, or a 2-D array with one in each row.
    :param vectors: the vectors to search, as a 2-D array of any size. It may be a memory map or an h5py
        dataset.
    :param k: how many neighbours to return for each query. If there are fewer vectors, all are returned.
    :param metric: ``"euclidean"``, ``"sqeuclidean"``, ``"cosine"`` or ``"dot"``, as for `FlatIndex`.
    :param device: where to search, as for `FlatIndex`.
    :param int8_screen: whether to rule rows out with int8 codes first, as for `FlatIndex`. It never changes
        the result.
    :param progress: a function that is called as ``progress(done, total)``, with numbers of vectors.
    :returns: a `Neighbors` with the scores and, as ids, row numbers of ``vectors``, best first.
    :raises InputError: if a vector has a value that is not finite. The message names the row.
    """
    parsed_metric = Metric.from_name(metric)
    engine = engine_for(device, vectors, queries)
    matrix = as_matrix_of_any_dim("vectors", vectors, engine)
    require_same_columns("queries", column_names(queries), column_names(vectors))
    k = min(checked_int("k", k), len(matrix))
    query_matrix, is_single = as_scorable_matrix("queries", queries, matrix.shape[1], parsed_metric, engine)
    int8 = checked_optional_bool("int8_screen", int8_screen)

    hit_keys = streamed_top_k(engine, matrix, query_matrix, parsed_metric, k, int8, progress)
    scores, rows = keys.unpack(hit_keys[0] if is_single else hit_keys, parsed_metric)
    return Neighbors(scores, rows)


def streamed_top_k(
    engine: Engine,
    vectors: Matrix,
    queries: Matrix,
    metric: Metric,
    k: int,
    int8: bool | None,
    progress: Progress,
) -> Keys:
    """Return the packed keys of each query's top k among ``vectors``, which are checked as they stream.

    The queries must have been checked, and k must be at most the number of vectors.
    """
    if int8 is None and len(queries) < MIN_QUERIES_FOR_INT8:
        int8 = False
    is_long = len(queries) * math.prod(vectors.shape) >= engine.tuning.min_long_search_products
    with closing(_stream_blocks(engine, vectors, metric, int8, is_long, progress)) as blocks:
        return _search_blocks(blocks, queries, metric, k)


def _search_blocks(blocks: Iterable[tuple[range, Searcher]], queries: Matrix, metric: Metric, k: int) -> Keys:
    """Search every block, and merge the blocks' hits into one top k for each query."""
    best_keys = np.empty((len(queries), 0), np.int64)
    for rows, searcher in blocks:
        if k and len(queries):
            block_keys = searcher.search(queries, SearchRequest(metric, min(k, len(rows))))
            # A key's low half numbers its row within the block, so the block's first row is added to it.
            best_keys = np.concatenate((best_keys, block_keys + rows.start), axis=1)
            best_keys.sort(kind="stable")  # The stable sort merges the two runs that are already sorted.
            best_keys = best_keys[:, :k]
    return best_keys.reshape(len(queries), k)


def _stream_blocks(
    engine: Engine, vectors: Matrix, metric: Metric, int8: bool | None, is_long: bool, progress: Progress
) -> Generator[tuple[range, Searcher], None, None]:
    """Yield each block's row numbers and a searcher of that block, which is valid until the next is taken.

    While the caller searches one block, a thread uploads the next. Closing the generator frees everything.
    ``is_long`` is as for `VectorStore.reserve`.
    """
    dtype = default_dtype(vectors)
    row_count, dim = vectors.shape

    def upload_block(store: VectorStore, rows: range) -> None:
        store.clear()
        with (
            np.errstate(all="ignore"),
            closing(
                validate_in_blocks(vectors[rows.start : rows.stop], dtype, metric, first=rows.start)
            ) as blocks,
        ):
            store.append(blocks, len(rows))

    upload: Task[None] | None = None

    def cancel_upload() -> None:
        if upload:
            upload.cancel()

    with ExitStack() as stack:
        current_store = stack.enter_context(closing(engine.new_store(dim, dtype)))
        next_store = stack.enter_context(closing(engine.new_store(dim, dtype)))
        searchers = {
            store: stack.enter_context(closing(engine.new_searcher(store, metric)))
            for store in (current_store, next_store)
        }
        for searcher in searchers.values():
            searcher.set_int8(int8)

        block_rows = current_store.reserve(row_count, is_long)
        if block_rows < row_count:  # The second store needs memory only if there are several blocks.
            block_rows = next_store.reserve(block_rows, is_long)
        upload_block(current_store, range(min(block_rows, row_count)))
        stack.callback(cancel_upload)  # This runs first on exit, so no upload outlives the stores.

        for rows in iterate_with_progress(split_ranges(row_count, block_rows), row_count, progress):
            # Sync before starting the next upload, because a running upload would delay each device call.
            with np.errstate(all="ignore"):
                searchers[current_store].sync(Version.start_epoch(len(rows)))

            next_rows = range(rows.stop, min(rows.stop + block_rows, row_count))
            upload = Task(upload_block, next_store, next_rows) if next_rows else None
            # Only this thread may read `StreamedRows`. Their task is not started, and so runs in `result`.
            if upload and not isinstance(vectors, StreamedRows):
                upload.start()
            yield rows, searchers[current_store]

            if upload:
                upload.result()
            current_store, next_store = next_store, current_store
