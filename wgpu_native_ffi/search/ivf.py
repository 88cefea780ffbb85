"""`IvfIndex`: approximate search with an inverted file (IVF), which visits only some lists of the rows.

`build`, `train` and the lists' options come from the base class, in `inverted.py`.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from .._util.checks import checked_int
from .._util.ids import Ids
from .._util.progress import Progress
from ..compute.choice import DeviceChoice
from ..compute.engine import Vectors
from .files.container import Writer
from .files.contents import SECOND_LISTS_VERSION, SavedIndex
from .graph import knn_graph
from .index import new_float_table
from .inverted import InvertedIndex
from .keys import MAX_ROWS
from .kmeans.training import TrainingOptions
from .pairs import MAX_PAIRS, Pairs, find_duplicates, find_pairs
from .radius import range_search
from .recall import RecallTest, Tuning
from .request import Neighbors
from .rows.lists import Labels

MAX_LISTS_PER_ROW = 2


class IvfIndex(InvertedIndex):
    """Like `FlatIndex`, but approximate: it sorts the rows into lists by k-means, and searches only a few.

    A search probes the ``nprobe`` lists whose centroids are nearest to the query. So it may miss rows, but
    the scores of its hits are exact. Call `build`, or `train` and then `add`, before searching.

    >>> index = wn.IvfIndex(1, n_list=2, device="cpu")
    >>> index.build([[0], [1], [10], [11]]).tolist()
    [0, 1, 2, 3]
    >>> index.search([9], k=3).ids.tolist()
    [2, 3, 1]

    :param n_list: the number of inverted lists. By default it is the square root of the number of vectors
        given to `build` or `train`.
    :param nprobe: how many lists a search probes for each query. More lists find more of the true neighbours,
        and take longer. By default it is a sixteenth of the lists.
    :param lists_per_row: how many lists each row is in: 1 or 2. With 2, a search reaches the same recall by
        visiting about half as many rows, and the default ``nprobe`` is halved. Vectors are stored once.
    :param training_sample_size: how many randomly chosen vectors k-means trains on. By default it is 256 for
        each list.
    :param kmeans_iters: the maximum number of k-means iterations.
    :param seed: the random seed for the training sample and for k-means.
    """

    KIND = "ivf"

    def __init__(
        self,
        dim: int,
        *,
        metric: str = "euclidean",
        n_list: int | None = None,
        nprobe: int | None = None,
        lists_per_row: int = 1,
        training_sample_size: int | None = None,
        kmeans_iters: int = 20,
        seed: int = 0,
        dtype: DTypeLike = "float32",
        device: DeviceChoice = None,
        int8_screen: bool | None = None,
        attribute_types: dict[str, str] | None = None,
    ) -> None:
        training = TrainingOptions.from_arguments(n_list, training_sample_size, kmeans_iters, seed)
        self._set_list_options(training, nprobe)
        self._lists_per_row = checked_int("lists_per_row", lists_per_row, 1, MAX_LISTS_PER_ROW)
        super().__init__(new_float_table(dim, metric, dtype, device, int8_screen), attribute_types)

    @property
    def lists_per_row(self) -> int:
        """How many inverted lists each row is in: 1 or 2."""
        return self._lists_per_row

    def search(
        self,
        queries: ArrayLike,
        k: int,
        *,
        nprobe: int | None = None,
        allow: Any = None,
        where: Any = None,
        group_by: str | None = None,
        similarity: bool = False,
        progress: Progress = None,
    ) -> Neighbors:
        """Like `FlatIndex.search`: find each query's k nearest neighbours, but only in its nearest lists.

        If those lists have fewer than k rows that qualify, more lists are probed. A filter also raises the
        number of lists: one that allows a third of the rows triples it.
        """
        request = self._new_request(
            k, where, nprobe=nprobe, allow=allow, group_by=group_by, similarity=similarity, progress=progress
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
        """Like `FlatIndex.search_radius`: find the rows within a radius of each query, in its nearest lists.

        Rows in the lists that are not probed are missed, even if they are within the radius.
        """
        request = self._new_request(k=MAX_ROWS, where=where, nprobe=nprobe, allow=allow, progress=progress)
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
        """Like `FlatIndex.pairs`: find the pairs of rows within a radius of each other, but approximately.

        A pair is found if `search_radius` with either of its rows as the query finds the other.
        """
        request = self._new_request(k=MAX_ROWS, where=where, nprobe=nprobe, allow=allow, progress=progress)
        return self._table.read(find_pairs, self._table, radius, max_pairs, request)

    def duplicates(
        self, radius: float, *, nprobe: int | None = None, progress: Progress = None
    ) -> NDArray[np.int64]:
        """Like `FlatIndex.duplicates`: group the rows that are within a radius of each other, approximately.

        A group may come in several parts, if `pairs` misses all the pairs that connect those.
        """
        request = self._new_request(k=MAX_ROWS, nprobe=nprobe, progress=progress)
        return self._table.read(find_duplicates, self._table, radius, request)

    def knn_graph(self, k: int, *, nprobe: int | None = None, progress: Progress = None) -> Neighbors:
        """Like `FlatIndex.knn_graph`: find every row's k nearest other rows, within its nearest lists."""
        request = self._new_request(k, nprobe=nprobe, progress=progress)
        return self._table.read(knn_graph, self._table, request)

    def tune(self, recall: float = 0.95, *, queries: ArrayLike | None = None, k: int = 10) -> Tuning:
        """Set `nprobe` to the smallest value that reaches a target recall on some test queries.

        The setting lasts until the next `build` or `train`, or until `nprobe` is set.

        :param recall: the share of the exact k nearest neighbours that a search should find, above 0 and at
            most 1.
        :param queries: the test queries, as a 2-D array. None uses up to 1,000 of the index's rows, each of
            which is left out of its own result.
        :param k: the number of neighbours for each query on which the recall is measured.
        :returns: a `Tuning` with the value that was set, and the recalls that were measured.
        """

        def measure_and_set() -> Tuning:
            self._require_lists()
            tuning = RecallTest(self._table, recall, queries, k, self._training.seed).find_min_nprobe()
            self._change_settings(tuned_nprobe=tuning.nprobe)
            return tuning

        return self._table.read(measure_and_set)

    def _add_to_lists(self, vectors: Vectors, ids: Ids, labels: Labels) -> None:
        """Add rows, and put each in the list that its label names, whether or not that is its nearest.

        The index must be trained, empty and not yet shared. This serves to import a FAISS index.
        """
        self.add(vectors, ids)
        self._require_lists().extend(labels)

    @classmethod
    def _read_constructor_arguments(cls, saved: SavedIndex) -> dict[str, Any]:
        arguments = saved.read_float_options() | cls._read_options(saved)
        if saved.header_entry("lists_per_row") is not None:
            arguments["lists_per_row"] = saved.header_integer("lists_per_row", 1, MAX_LISTS_PER_ROW)
        return arguments

    def _file_version(self) -> int:
        return SECOND_LISTS_VERSION if self._lists_per_row > 1 else 1

    def _write_subclass_data(self, writer: Writer) -> dict[str, Any]:
        fields = super()._write_subclass_data(writer)
        if self._lists_per_row > 1:
            fields["lists_per_row"] = self._lists_per_row
        return fields

    def _repr_options(self) -> str:
        own_option = f"lists_per_row={self._lists_per_row}, " if self._lists_per_row > 1 else ""
        return own_option + super()._repr_options()
