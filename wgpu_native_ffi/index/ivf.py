"""Approximate search."""

from __future__ import annotations

from typing import Any, Self

from numpy.typing import ArrayLike, DTypeLike

from .._util.closing import closed_on_failure
from .._util.progress import Progress
from ..engines.choice import DeviceChoice
from ..engines.inverted_lists import Labels
from ..engines.protocol import Vectors
from .base import float_table
from .id_input import Ids
from .inverted import InvertedIndex
from .io.contents import Saved
from .neighbors import Neighbors
from .radius import MAX_PAIRS, Pairs
from .search import knn_graph
from .table import Effort
from .training import Training
from .tuning import RecallTest, Tuning


class IvfIndex(InvertedIndex):
    """Like `FlatIndex`, but it sorts the rows into lists by k-means, and searches only the nearest.

    It may miss rows, but the scores of its hits are exact. Where those lists have too few, it probes further.

    >>> index = IvfIndex(1, n_list=2, device="cpu")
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
        table, effort = self._table, self._effort(nprobe)
        return self._batcher.search(table, effort, queries, k, allow, where, similarity, progress)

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
        return self._range_search(self._effort(nprobe), queries, radius, allow, where, progress)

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
        return self._pairs(self._effort(nprobe), radius, allow, where, max_pairs, progress)

    def knn_graph(self, k: int, *, nprobe: int | None = None, progress: Progress = None) -> Neighbors:
        """Like `FlatIndex.knn_graph`."""
        return self._table.read(knn_graph, self._table, self._effort(nprobe), k, progress)

    def tune(self, recall: float = 0.95, *, queries: ArrayLike | None = None, k: int = 10) -> Tuning:
        """Set `nprobe` to the least that reaches a recall, until the next `build` or `train`.

        :param recall: the share of the exact hits to find.
        :param queries: None takes a sample of the rows, each held out of its own answer.
        :param k: how many hits count.
        :returns: what was set, and the recalls that were measured.
        """

        def tune() -> Tuning:
            lists = self._lists()
            found = RecallTest(self._table, recall, queries, k, self._training.seed).min_nprobe(Effort(), 1.0)
            self._tuned = lists, found.nprobe
            return found

        return self._table.read(tune)

    def _add_to_lists(self, vectors: Vectors, ids: Ids, labels: Labels) -> None:
        """For an index that is trained, empty and not yet shared: each row goes to the list that it names."""
        self.add(vectors, ids)
        self._lists().extend(labels)

    def _effort(self, nprobe: int | None = None) -> Effort:
        return Effort(self._probes(nprobe))

    @classmethod
    def _load(cls, saved: Saved, device: DeviceChoice, progress: Progress) -> Self:
        index = cls(**saved.float_options(), **cls._saved_options(saved), device=device)
        with closed_on_failure(index):
            if trained := cls._saved_lists(saved):
                centroids, labels, nprobe = trained
                with index._table_with(centroids) as other:
                    index._table.swap(other)
                saved.fill(index._table, progress)
                index._lists().extend(labels)
                index._tuned = index._lists(), nprobe
            else:
                index._table.ids = saved.no_rows()
        return index
