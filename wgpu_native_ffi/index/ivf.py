"""Approximate search."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from .._util.checks import whole_number
from .._util.closing import closed_on_failure
from .._util.progress import Progress, checked_progress
from .._util.sizes import ceil_div
from ..engines.choice import DeviceChoice
from ..engines.inverted_lists import InvertedLists
from ..engines.keys import MAX_ROWS
from ..engines.metrics import Metric
from ..engines.protocol import Vectors
from ..errors import InputError, StateError
from ..vectors import shaped_vectors
from .base import Index
from .id_input import Ids
from .ids import first_ids
from .io.container import Writer
from .io.contents import Saved
from .neighbors import Neighbors
from .search import knn_graph, range_search, top_k
from .table import Table
from .training import Training
from .tuning import Tuning, min_nprobe

LISTS_PER_PROBE = 16


class IvfIndex(Index):
    """Keeps the rows in ``n_list`` lists, by k-means, and searches the ``nprobe`` best lists for each query.

    It may miss rows, but the scores of its hits are exact. Where those lists have too few, it probes further.

    >>> index = IvfIndex(1, n_list=2, device="cpu")
    >>> index.build([[0], [1], [10], [11]]).tolist()
    [0, 1, 2, 3]
    >>> index.search([9], k=3).ids.tolist()
    [2, 3, 1]

    :param n_list: by default, the square root of the count of rows at `build`.
    :param nprobe: by default, a sixteenth of the lists.
    :param training_sample_size: how many random rows k-means sees; by default 256 for each list.

    The other options are those of `FlatIndex` and `kmeans`.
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
        self._training = Training.checked(n_list, training_sample_size, kmeans_iters, seed)
        self._nprobe = _checked_nprobe(nprobe, self._training.n_list)
        self._tuned: tuple[InvertedLists, int] | None = None  # It counts only for those lists.
        super().__init__(dim, metric, dtype, device, int8_screen)

    @property
    def is_trained(self) -> bool:
        return self._table.lists is not None

    @property
    def n_list(self) -> int | None:
        """None until `build`, if it follows the data."""
        lists = self._table.lists
        return self._training.n_list if lists is None else len(lists.centroids)

    @property
    def nprobe(self) -> int | None:
        """Setting it to None restores the default."""
        if (n_list := self.n_list) is None:
            return self._nprobe
        return min(self._tuned_nprobe() or self._nprobe or ceil_div(n_list, LISTS_PER_PROBE), n_list)

    @nprobe.setter
    def nprobe(self, value: int | None) -> None:
        self._nprobe, self._tuned = _checked_nprobe(value, self.n_list), None

    def _tuned_nprobe(self) -> int | None:
        tuned = self._tuned
        return tuned[1] if tuned and tuned[0] is self._table.lists else None

    @property
    def centroids(self) -> Vectors:
        return self._lists().centroids.copy()

    @property
    def list_sizes(self) -> NDArray[np.intp]:
        return self._table.read(lambda: np.bincount(self._present_labels(), minlength=self.n_list or 0))

    def build(self, vectors: ArrayLike, ids: Any = None, *, progress: Progress = None) -> Ids:
        """Train on a sample of the vectors, hold them all in place of any others, and return their ids.

        Until it has succeeded, the index answers as it did before.
        """
        table, report = self._table, checked_progress(progress)
        table.change(lambda: None)  # Refuses now what the last step would.
        array = shaped_vectors("vectors", vectors, table.dim, table.engine)[0]
        _checked_nprobe(self._nprobe, self._training.lists_for(len(array)))
        with self._table_with(None) as empty:
            empty.store.admit(len(array))
        named, count = None if ids is None else first_ids(ids, len(array)), len(array)
        # Training counts as the first half.
        centroids = self._training.centroids(
            table, array, named, lambda done, total: report(count * done // total, 2 * count)
        )
        with self._table_with(centroids) as other:
            new = other.add(array, named, progress=lambda done, _: report(count + done, 2 * count))
            other.read(table.swap, other)
        return new

    def add(self, vectors: ArrayLike, ids: Any = None, *, progress: Progress = None) -> Ids:
        """Like `FlatIndex.add`, into the lists that `build` has made."""
        self._lists()
        return super().add(vectors, ids, progress=progress)

    def upsert(self, vectors: ArrayLike, ids: Any, *, progress: Progress = None) -> Ids:
        self._lists()
        return super().upsert(vectors, ids, progress=progress)

    def search(
        self,
        queries: ArrayLike,
        k: int,
        *,
        nprobe: int | None = None,
        allow: Any = None,
        similarity: bool = False,
        progress: Progress = None,
    ) -> Neighbors:
        """Like `FlatIndex.search`. The fewer rows ``allow`` leaves, the more lists it probes."""
        table, probes = self._table, self._probes(nprobe)
        return table.read(top_k, table, probes, queries, k, allow, similarity, progress)

    def search_radius(
        self,
        queries: ArrayLike,
        radius: float,
        *,
        nprobe: int | None = None,
        allow: Any = None,
        progress: Progress = None,
    ) -> list[Neighbors]:
        """Like `FlatIndex.search_radius`, within the lists that it probes."""
        table, probes = self._table, self._probes(nprobe)
        return table.read(range_search, table, probes, queries, radius, allow, progress)

    def knn_graph(self, k: int, *, nprobe: int | None = None, progress: Progress = None) -> Neighbors:
        """Like `FlatIndex.knn_graph`."""
        return self._table.read(knn_graph, self._table, self._probes(nprobe), k, progress)

    def tune(self, recall: float = 0.95, *, queries: ArrayLike | None = None, k: int = 10) -> Tuning:
        """Set `nprobe` to the least that finds this share of the exact best ``k``, until the next `build`.

        Without ``queries``, it asks with a sample of the rows, each held out of its own answer.
        """

        def tune() -> Tuning:
            lists = self._lists()
            found = min_nprobe(self._table, len(lists.centroids), recall, queries, k, self._training.seed)
            self._tuned = lists, found.nprobe
            return found

        return self._table.read(tune)

    def _lists(self) -> InvertedLists:
        self._table.require_open()
        if (lists := self._table.lists) is None:
            raise StateError("The index has no lists yet. Call build(vectors) first.")
        return lists

    def _probes(self, nprobe: int | None) -> int:
        n_list = len(self._lists().centroids)
        return _checked_nprobe(nprobe, n_list) or self.nprobe or n_list

    def _table_with(self, centroids: Vectors | None) -> Table:
        table = self._table
        other = Table(table.engine, table.dim, table.metric, table.dtype, centroids)
        other.set_int8(table.int8)
        return other

    def _present_labels(self) -> NDArray[np.uint32]:
        return self._lists().labels[self._table.ids.present_rows()].astype(np.uint32)

    def _write_own(self, writer: Writer) -> dict[str, Any]:
        if self.is_trained:
            writer.array("centroids", self._lists().centroids)
            writer.array("lists", self._present_labels())
        tuned = {"tuned_nprobe": self._tuned_nprobe() or 0}
        options = self._training._asdict() | {"nprobe": self._nprobe}
        return {"options": options, "trained_lists": self.n_list if self.is_trained else 0} | tuned

    @classmethod
    def _load(cls, saved: Saved, device: DeviceChoice, progress: Progress) -> Self:
        reader, options = saved.reader, saved.get("options")
        n_list = saved.number("trained_lists", min(saved.count, 1), MAX_ROWS)
        try:
            if not isinstance(options, dict) or options.keys() != {*Training._fields, "nprobe"}:
                raise InputError(f"its options are {options!r:.80}")
            training = Training.checked(*(options[name] for name in Training._fields))
            _checked_nprobe(options["nprobe"], training.n_list)
        except InputError as error:
            raise reader.damaged(str(error).rstrip(".")) from error
        index = cls(saved.dim, metric=saved.metric, dtype=saved.dtype, device=device, **options)
        with closed_on_failure(index):
            if n_list:
                reader.require("centroids", np.float32, (n_list, saved.dim))
                centroids = np.concatenate([*saved.vectors("centroids", np.dtype(np.float32), Metric.DOT)])
                labels = reader.array("lists", np.uint32, (saved.count,))
                if labels.max(initial=0) >= n_list:
                    raise reader.damaged(f"a row is in list {labels.max():,} of {n_list:,}")
                with index._table_with(centroids) as other:
                    index._table.swap(other)
                saved.fill(index._table, progress)
                index._lists().extend(labels)
                index._tuned = index._lists(), saved.number("tuned_nprobe", 0, n_list)
        return index

    def _details(self) -> str:
        return f"n_list={self.n_list}, nprobe={self.nprobe}, {'' if self.is_trained else 'not built, '}"


def _checked_nprobe(nprobe: Any, n_list: int | None) -> int | None:
    if nprobe is None:
        return None
    number = whole_number("nprobe", nprobe, 1, MAX_ROWS)
    if n_list and number > n_list:
        raise InputError(f"nprobe must be from 1 to n_list, which is {n_list:,}, not {number:,}.")
    return number
