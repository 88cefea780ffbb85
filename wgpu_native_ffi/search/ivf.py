"""Approximate search."""

from __future__ import annotations

from typing import Any

from numpy.typing import ArrayLike, DTypeLike

from .._util.ids import Ids
from .._util.progress import Progress
from ..compute.choice import DeviceChoice
from ..compute.engine import Vectors
from .files.contents import Saved
from .index import float_table
from .inverted import InvertedIndex
from .keys import MAX_ROWS
from .kmeans.training import Training
from .radius import MAX_PAIRS, Pairs, pairs, range_search
from .recall import RecallTest, Tuning
from .request import Neighbors
from .rows.lists import Labels
from .top_k import knn_graph


class IvfIndex(InvertedIndex):
    """Like `FlatIndex`, but it sorts the rows into lists by k-means, and searches only the nearest.

    It may miss rows, but the scores of its hits are exact. Where those lists have too few, it probes further.

    >>> index = wn.IvfIndex(1, n_list=2, device="cpu")
    >>> index.build([[0], [1], [10], [11]]).tolist()
    [0, 1, 2, 3]
    >>> index.search([9], k=3).ids.tolist()
    [2, 3, 1]

    :param n_list: by default, the square root of the count of rows at `build`.
    :param nprobe: how many lists a search probes; by default a sixteenth.
    :param training_sample_size: how many random rows k-means sees; by default 256 for each list.
    :param kmeans_iters: the most iterations of k-means.
    :param seed: that of the sample and of k-means.
    """

    KIND = "ivf"

    def __init__(
        self,
        dim: int,
        *,
        metric: str = "euclidean",
        n_list: int | None = None,
        nprobe: int | None = None,
        training_sample_size: int | None = None,
        kmeans_iters: int = 20,
        seed: int = 0,
        dtype: DTypeLike = "float32",
        device: DeviceChoice = None,
        int8_screen: bool | None = None,
    ) -> None:
        self._set_options(Training.checked(n_list, training_sample_size, kmeans_iters, seed), nprobe)
        super().__init__(float_table(dim, metric, dtype, device, int8_screen))

    def search(
        self,
        queries: ArrayLike,
        k: int,
        *,
        nprobe: int | None = None,
        allow: Any = None,
        where: Any = None,
        similarity: bool = False,
        progress: Progress = None,
    ) -> Neighbors:
        """Like `FlatIndex.search`. The fewer rows a filter leaves, the more lists it probes."""
        request = self._request(
            k, where, nprobe=nprobe, allow=allow, similarity=similarity, progress=progress
        )
        return self._batcher.search(self._table, queries, request)

    def search_radius(
        self,
        queries: ArrayLike,
        radius: float,
        *,
        nprobe: int | None = None,
        allow: Any = None,
        where: Any = None,
        progress: Progress = None,
    ) -> list[Neighbors]:
        """Like `FlatIndex.search_radius`, within the lists that it probes."""
        request = self._request(MAX_ROWS, where, nprobe=nprobe, allow=allow, progress=progress)
        return self._table.read(range_search, self._table, queries, radius, request)

    def pairs(
        self,
        radius: float,
        *,
        nprobe: int | None = None,
        allow: Any = None,
        where: Any = None,
        max_pairs: int = MAX_PAIRS,
        progress: Progress = None,
    ) -> Pairs:
        """Like `FlatIndex.pairs`: those that `search_radius` finds from either row."""
        request = self._request(MAX_ROWS, where, nprobe=nprobe, allow=allow, progress=progress)
        return self._table.read(pairs, self._table, radius, max_pairs, request)

    def knn_graph(self, k: int, *, nprobe: int | None = None, progress: Progress = None) -> Neighbors:
        """Like `FlatIndex.knn_graph`."""
        return self._table.read(knn_graph, self._table, self._request(k, nprobe=nprobe, progress=progress))

    def tune(self, recall: float = 0.95, *, queries: ArrayLike | None = None, k: int = 10) -> Tuning:
        """Set `nprobe` to the least that reaches a recall, until the next `build` or `train`.

        :param recall: the share of the exact hits to find.
        :param queries: None takes a sample of the rows, each held out of its own answer.
        :param k: how many hits count.
        :returns: what was set, and the recalls that were measured.
        """

        def tune() -> Tuning:
            lists = self._lists()
            found = RecallTest(self._table, recall, queries, k, self._training.seed).min_nprobe()
            lists.tuned_nprobe = found.nprobe
            return found

        return self._table.read(tune)

    def _add_to_lists(self, vectors: Vectors, ids: Ids, labels: Labels) -> None:
        """For an index that is trained, empty and not yet shared: each row goes to the list that it names."""
        self.add(vectors, ids)
        self._lists().extend(labels)

    @classmethod
    def _saved_arguments(cls, saved: Saved) -> dict[str, Any]:
        return saved.float_options() | cls._saved_options(saved)
