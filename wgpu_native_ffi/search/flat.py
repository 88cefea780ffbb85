"""`FlatIndex`, which searches float vectors exactly, and the searches that it shares with `BinaryIndex`."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from .._util.progress import Progress
from ..compute.choice import DeviceChoice
from .graph import knn_graph
from .index import Index, new_float_table
from .keys import MAX_ROWS
from .pairs import MAX_PAIRS, Pairs, find_duplicates, find_pairs
from .radius import range_search
from .request import Neighbors


class ExactIndex(Index):
    """The base class of the indexes whose searches consider every row."""

    def search(
        self,
        queries: ArrayLike,
        k: int,
        *,
        allow: Any = None,
        where: Any = None,
        group_by: str | None = None,
        similarity: bool = False,
        progress: Progress = None,
    ) -> Neighbors:
        """Find each query's k nearest neighbours, among the rows that pass ``allow`` and ``where``.

        Of rows with equal scores, the one that was added first comes first.

        With one filter for each query, some queries may have fewer hits than others. Their results are padded
        with infinite scores, and with None among string ids or -1 among integer ids. If -1 is one of the
        index's ids, the padding is -2**63.

        :param k: how many neighbours to return for each query. If fewer rows qualify, all are returned.
        :param similarity: whether to report each distance d as the similarity 1 / (1 + d). It has no effect
            on cosines and dot products.
        :returns: a `Neighbors` with the scores and ids of each query's hits, best first.
        :raises KeyError: if ``allow`` has an id that is not in the index.
        """
        request = self._new_request(
            k, where, allow=allow, group_by=group_by, similarity=similarity, progress=progress
        )
        return self._batcher.search(self._table, queries, request)

    def search_radius(
        self,
        queries: ArrayLike,
        radius: float,
        *,
        allow: Any = None,
        where: Any = None,
        progress: Progress = None,
    ) -> list[Neighbors]:
        """Find all the rows within a radius of each query, among those that pass ``allow`` and ``where``.

        :param radius: the greatest distance of a hit, or for cosine and dot products its least similarity.
            The limit itself is included.
        :returns: a list with one `Neighbors` for each query, whose hits are best first.
        """
        request = self._new_request(k=MAX_ROWS, where=where, allow=allow, progress=progress)
        return self._table.read(range_search, self._table, queries, radius, request)

    def pairs(
        self,
        radius: float,
        *,
        allow: Any = None,
        where: Any = None,
        max_pairs: int = MAX_PAIRS,
        progress: Progress = None,
    ) -> Pairs:
        """Find all the pairs of rows that are within a radius of each other, such as near-duplicates.

        Each pair is returned once. Both of its rows must pass ``allow`` and ``where``.

        :param radius: the greatest distance within a pair, or for cosine and dot products the least
            similarity. The limit itself is included.
        :param where: a filter that a row's attributes must match, such as ``{"year": {"$gte": 2020}}``.
        :param max_pairs: the most pairs that the result may have, which guards against too wide a radius.
        :returns: a `Pairs` with both ids and the score of each pair, best first.
        :raises InputError: as soon as it is clear that there are more than ``max_pairs`` pairs.
        """
        request = self._new_request(k=MAX_ROWS, where=where, allow=allow, progress=progress)
        return self._table.read(find_pairs, self._table, radius, max_pairs, request)

    def duplicates(self, radius: float, *, progress: Progress = None) -> NDArray[np.int64]:
        """Group the rows that are within a radius of each other, directly or through a chain of other rows.

        The groups are the connected components of `pairs`, up to the rounding of a cosine at the radius. This
        never holds the pairs, so it takes memory in proportion to the rows, however many copies they have.

        >>> index = wn.FlatIndex(1, device="cpu")
        >>> _ = index.add([[0], [9], [1], [2], [5]])
        >>> index.duplicates(1).tolist()
        [0, 1, 0, 0, 2]

        :param radius: the greatest distance within a pair, or for cosine and dot products the least
            similarity. The limit itself is included.
        :returns: an array in which item i is the group of the index's ``ids[i]``. The groups are numbered
            from 0, in the order of their first rows.
        """
        request = self._new_request(k=MAX_ROWS, progress=progress)
        return self._table.read(find_duplicates, self._table, radius, request)

    def knn_graph(self, k: int, *, progress: Progress = None) -> Neighbors:
        """Find the k nearest neighbours of every row of the index, not counting the row itself.

        :param k: how many neighbours to return for each row.
        :returns: a `Neighbors` in which row i has the hits of the index's ``ids[i]``, best first.
        """
        request = self._new_request(k, progress=progress)
        return self._table.read(knn_graph, self._table, request)


class FlatIndex(ExactIndex):
    """An index for exact nearest-neighbour search, on a GPU or with NumPy.

    It stores the vectors rounded to ``dtype``, and finds the same hits among them as a brute-force search in
    float64 would. Threads may share an index. A call that fails changes nothing.

    >>> index = wn.FlatIndex(2, metric="euclidean", device="cpu")
    >>> index.add([[0, 0], [3, 4], [1, 0]]).tolist()
    [0, 1, 2]
    >>> scores, ids = index.search([3, 0], k=2)
    >>> scores.tolist(), ids.tolist()
    ([2.0, 3.0], [2, 0])

    :param dim: the number of dimensions of each vector.
    :param metric: how hits are scored. ``"euclidean"`` (or ``"l2"``) and ``"sqeuclidean"`` are distances,
        where the smallest is best. ``"cosine"`` and ``"dot"`` (or ``"ip"``) are similarities, where the
        largest is best.
    :param dtype: the type in which vectors are stored: ``"float32"``, or ``"float16"`` for half the memory.
        Queries and sums are float32 either way.
    :param device: where the index runs: on a `Device`, on a hardware GPU (``"gpu"``), on any WebGPU adapter
        including a software one (``"webgpu"``), or with NumPy (``"cpu"``). None takes a GPU if there is one,
        and otherwise NumPy.
    :param int8_screen: whether to also keep int8 codes of the rows, which rule most rows out of a search
        cheaply. None keeps them where they make searches faster. Results are the same either way.
    """

    KIND = "flat"

    def __init__(
        self,
        dim: int,
        *,
        metric: str = "euclidean",
        dtype: DTypeLike = "float32",
        device: DeviceChoice = None,
        int8_screen: bool | None = None,
        attribute_types: dict[str, str] | None = None,
    ) -> None:
        super().__init__(new_float_table(dim, metric, dtype, device, int8_screen), attribute_types)
