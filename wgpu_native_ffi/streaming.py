"""Exact search of vectors that need not fit the GPU, nor the host's memory."""

from __future__ import annotations

from numpy.typing import ArrayLike

from ._util.checks import on_off_or_none, whole_number
from ._util.labels import column_names, require_same_columns
from ._util.progress import Progress
from .engines import keys
from .engines.choice import DeviceChoice, engine_beside
from .engines.metrics import Metric
from .index.neighbors import Neighbors
from .index.streamed import streamed_top_k
from .vectors import checked_vectors, matrix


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
    chosen, engine = Metric.named(metric), engine_beside(device, vectors, queries)
    array = matrix("vectors", vectors, engine)
    require_same_columns("queries", column_names(queries), column_names(vectors))
    k = min(whole_number("k", k), len(array))
    asked, single = checked_vectors("queries", queries, array.shape[1], chosen, engine)
    int8 = on_off_or_none("int8_screen", int8_screen)
    best = streamed_top_k(engine, array, asked, chosen, k, int8, progress)
    return Neighbors(*keys.unpack(best[0] if single else best, chosen))
