"""Exact search."""

from __future__ import annotations

from typing import Any

from numpy.typing import ArrayLike, DTypeLike

from .._util.progress import Progress
from ..compute.choice import DeviceChoice
from .index import Index, float_table
from .keys import MAX_ROWS
from .radius import MAX_PAIRS, Pairs, pairs, range_search
from .request import Neighbors
from .top_k import knn_graph


class ExactIndex(Index):
    """The searches of the indexes that look at every row."""

    def search(
        self,
        queries: ArrayLike,
        k: int,
        *,
        allow: Any = None,
        where: Any = None,
        similarity: bool = False,
        progress: Progress = None,
    ) -> Neighbors:
        """Find each query's best allowed rows.

        Ties go to the row added first. With a filter for each query, those that have fewer hits than others
        are padded: with infinite scores, and as ids with None or -1. If -1 is an id, they get -2**63.

        :param k: how many, or all if there are fewer.
        :param similarity: whether to report a distance d as 1 / (1 + d).
        :returns: the scores and ids, best first.
        :raises KeyError: if ``allow`` has an id that is not there.
        """
        request = self._request(k, where, allow=allow, similarity=similarity, progress=progress)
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
        """Find all allowed rows that are close to each query.

        :param radius: the greatest distance, or the least similarity.
        :returns: a `Neighbors` for each query, best first.
        """
        request = self._request(MAX_ROWS, where, allow=allow, progress=progress)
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
        """Find each close pair of allowed rows, once.

        :param radius: the greatest distance, or the least similarity.
        :param where: a filter over the rows' attributes.
        :param max_pairs: the most that there may be.
        :returns: the pairs, best first.
        :raises InputError: as soon as there are more.
        """
        request = self._request(MAX_ROWS, where, allow=allow, progress=progress)
        return self._table.read(pairs, self._table, radius, max_pairs, request)

    def knn_graph(self, k: int, *, progress: Progress = None) -> Neighbors:
        """Find each row's best other rows.

        :param k: how many.
        :returns: the hits. Row i of them belongs to ``ids[i]``.
        """
        return self._table.read(knn_graph, self._table, self._request(k, progress=progress))


class FlatIndex(ExactIndex):
    """Finds what a float64 brute force finds among the rows, rounded to ``dtype``.

    >>> index = wn.FlatIndex(2, metric="euclidean", device="cpu")
    >>> index.add([[0, 0], [3, 4], [1, 0]]).tolist()
    [0, 1, 2]
    >>> scores, ids = index.search([3, 0], k=2)
    >>> scores.tolist(), ids.tolist()
    ([2.0, 3.0], [2, 0])

    :param dim: the values in a vector.
    :param metric: ``"euclidean"`` (or ``"l2"``) and ``"sqeuclidean"`` are distances, smallest first;
        ``"cosine"`` and ``"dot"`` (or ``"ip"``) are similarities, largest first.
    :param dtype: ``"float16"`` halves the rows' memory. Queries and sums stay float32.
    :param device: a `Device`, ``"gpu"``, ``"webgpu"`` or ``"cpu"``. None takes a GPU if there is one.
    :param int8_screen: whether to keep int8 codes that rule rows out. None keeps them where they make
        searches faster. Results are the same either way.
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
    ) -> None:
        super().__init__(float_table(dim, metric, dtype, device, int8_screen))
