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
from .engines import entries
from .engines.choice import DeviceChoice, engine_beside
from .engines.metrics import Metric
from .engines.protocol import Engine, Matrix, Rows
from .index.neighbors import Neighbors
from .index.vectors import checked_vectors, fitting_dtype, matrix, stored_blocks

# Fewer queries are answered while the next block is still on its way.
LEAST_FOR_INT8 = 512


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
    if int8 is None and len(asked) < LEAST_FOR_INT8:
        int8 = False
    with closing(_held_in_turn(engine, array, chosen, int8, progress)) as blocks:
        best = _best_of_all(blocks, asked, k)
    return Neighbors(*entries.unpack(best[0] if single else best, chosen))


def _best_of_all(blocks: Iterable[tuple[int, Rows]], queries: Matrix, k: int) -> entries.Entries:
    best = np.empty((len(queries), 0), np.int64)
    for first, rows in blocks:
        if k and len(queries):
            best = np.concatenate((best, rows.best(queries, min(k, len(rows))) + first), axis=1)
            best.sort(kind="stable")  # It merges the two sorted runs.
            best = best[:, :k]
    return best.reshape(len(queries), k)


def _held_in_turn(
    engine: Engine, array: Matrix, metric: Metric, int8: bool | None, progress: Progress
) -> Generator[tuple[int, Rows], None, None]:
    """Each block's first row and its rows. While the caller has one, a thread uploads the next."""
    dtype = fitting_dtype(array)

    def fill(rows: Rows, part: range) -> None:
        rows.clear()
        with (
            np.errstate(all="ignore"),
            closing(stored_blocks(array[part.start : part.stop], dtype, metric, first=part.start)) as blocks,
        ):
            rows.append(blocks, len(part))

    with ExitStack() as stack:
        current, following = (stack.enter_context(closing(engine.rows(array.shape[1], dtype))) for _ in "ab")
        for rows in (current, following):
            rows.choose_int8(int8)
        size = current.reserve(len(array))
        if size < len(array):
            size = following.reserve(size)
        fill(current, range(min(size, len(array))))
        upload: Task[None] | None = None
        stack.callback(lambda: upload.cancel() if upload else None)
        for part in reported(cut(len(array), size), len(array), progress):
            ahead = range(part.stop, min(part.stop + size, len(array)))
            if upload := Task(fill, following, ahead) if ahead else None:
                upload.start()
            with np.errstate(all="ignore"):
                current.make_ready(metric)
            yield part.start, current
            if upload:
                upload.result()
            current, following = following, current
