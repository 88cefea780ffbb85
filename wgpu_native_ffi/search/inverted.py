"""What the indexes that keep their rows in inverted lists have in common."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._util.checks import whole_number
from .._util.ids import Ids
from .._util.labels import column_names, require_same_rows
from .._util.progress import Progress, Report, checked_progress
from .._util.sizes import ceil_div
from ..compute.engine import Vectors
from ..compute.metrics import Metric
from ..errors import DimensionMismatchError, InputError, StateError
from .files.container import Writer
from .files.contents import Saved
from .index import Index
from .keys import MAX_ROWS
from .kmeans.training import Training
from .protocol import Matrix
from .request import SearchRequest
from .rows.attribute_input import checked_columns
from .rows.changes import Append
from .rows.ids import first_ids
from .rows.lists import LISTS_PER_PROBE, InvertedLists
from .rows.table import Table
from .vectors import checked_vectors, shaped_vectors, stored_blocks


class InvertedIndex(Index):
    """An index that keeps its rows in inverted lists.

    :param nprobe: how many lists this call probes. None takes the index's.
    """

    def _set_options(self, training: Training, nprobe: int | None) -> None:
        self._training, self._nprobe = training, _checked_nprobe(nprobe, training.n_list)

    @property
    def is_trained(self) -> bool:
        """Has `build` or `train` made its lists?"""
        return self._table.lists is not None

    @property
    def n_list(self) -> int | None:
        """How many lists there are. None until `build` or `train`, if it follows the data."""
        lists = self._table.lists
        return self._training.n_list if lists is None else len(lists.centroids)

    @property
    def nprobe(self) -> int | None:
        """How many lists a search probes. Setting it to None restores the default."""
        n_list = self.n_list
        return self._nprobe if n_list is None else self._usual_nprobe(n_list)

    @nprobe.setter
    def nprobe(self, value: int | None) -> None:
        self._nprobe = _checked_nprobe(value, self.n_list)
        if self._table.lists:
            self._table.lists.tuned_nprobe = 0

    @property
    def centroids(self) -> Vectors:
        """A copy of each list's."""
        return self._lists().centroids.copy()

    @property
    def list_sizes(self) -> NDArray[np.intp]:
        """How many rows each list has."""
        return self._table.read(lambda: np.bincount(self._present_labels(), minlength=self.n_list or 0))

    def build(
        self, vectors: ArrayLike, ids: Any = None, *, attributes: Any = None, progress: Progress = None
    ) -> Ids:
        """Like `FlatIndex.add`, but it first trains on a sample of the vectors, and they replace all others.

        Until it has succeeded, the index answers as it did before.
        """
        table, report = self._table, checked_progress(progress)
        table.write(lambda: None)  # Refuses now what the last step would.
        array = table.as_matrix(vectors)
        self._admit(self._lists_for(array), len(array))
        named, count = None if ids is None else first_ids(ids, len(array)), len(array)
        columns = checked_columns(attributes, count)
        require_same_rows(named, ids, vectors, attributes)

        def first_half(done: int, total: int) -> None:
            report(count * done // total, 2 * count)

        def second_half(done: int, total: int) -> None:
            report(count + done, 2 * count)

        with self._trained_on(array, named, first_half, count) as other:
            new = other.apply(Append(array, named, False, columns, column_names(vectors)), second_half)
            other.read(table.swap, other, lambda: other.ids.succeed(table.ids, has_default_ids=ids is None))
        return new

    def train(
        self,
        sample: ArrayLike | None = None,
        *,
        centroids: ArrayLike | None = None,
        progress: Progress = None,
    ) -> None:
        """Make the lists of an empty index. It adds no rows, so `add` can then take them in batches.

        :param sample: rows for k-means. Without ``n_list``, the count of lists follows its size.
        :param centroids: the lists' own, instead.
        :raises StateError: if the index has rows.
        """
        if (sample is None) == (centroids is None):
            raise InputError("train takes either a sample or centroids=.")
        table, report = self._table, checked_progress(progress)

        def require_empty() -> None:
            if len(self):
                raise StateError(
                    f"The index has {len(self):,} rows, which train would lose. Train a new index, or call "
                    "build to replace them."
                )

        def keep_numbering(other: Table) -> None:
            require_empty()
            other.ids = table.ids.emptied()
            names = column_names(centroids if sample is None else sample)
            other.ids.column_names = names or table.ids.column_names

        table.write(require_empty)
        if sample is None:
            trained = self._table_with(self._given_centroids(centroids))
        else:
            array = shaped_vectors("sample", sample, self.dim, table.engine)[0]
            self._admit(self._lists_for(array), 0)
            trained = self._trained_on(array, None, report, 0)
        with trained:
            table.swap(trained, partial(keep_numbering, trained))

    def _given_centroids(self, centroids: Any) -> Vectors:
        given, n_list = (
            checked_vectors("centroids", centroids, self.dim, self._table.metric)[0],
            self._training.n_list,
        )
        if len(given) != (n_list or len(given) or 1):
            wanted = f"{n_list:,} rows, as n_list says" if n_list else "at least one row"
            raise DimensionMismatchError(f"centroids must have {wanted}, not {len(given):,}.")
        _checked_nprobe(self._nprobe, len(given))
        with np.errstate(all="ignore"):
            return np.array(given, np.float32, order="C")

    def _trained_on(self, array: Matrix, ids: Ids | None, report: Report, admitted: int) -> Table:
        centroids = self._training.centroids(self._table, array, ids, report, self._max_sample(admitted))
        return self._table_with(centroids, array, ids)

    def _lists_for(self, array: Matrix) -> int:
        _checked_nprobe(self._nprobe, n_list := self._training.lists_for(len(array)))
        return n_list

    def _max_sample(self, admitted: int) -> int:
        """The most rows that training takes by default, when so many are known to fit the index."""
        return MAX_ROWS

    def _admit(self, n_list: int, count: int) -> None:
        """Before the training: raise if so many rows would not fit beside the present ones."""
        with self._table_with(None) as empty:
            empty.store.admit(count)

    def _table_with(self, centroids: Vectors | None, rows: Matrix = (), ids: Ids | None = None) -> Table:
        """An empty one. ``rows`` are those that the centroids came from, if any, and have those ``ids``."""
        table = self._table
        other = Table(table.engine, table.dim, table.metric, table.dtype, centroids)
        other.set_int8(table.int8)
        return other

    def add(
        self, vectors: ArrayLike, ids: Any = None, *, attributes: Any = None, progress: Progress = None
    ) -> Ids:
        """Like `FlatIndex.add`, into the lists that `build` or `train` has made."""
        self._lists()
        return super().add(vectors, ids, attributes=attributes, progress=progress)

    def upsert(
        self, vectors: ArrayLike, ids: Any, *, attributes: Any = None, progress: Progress = None
    ) -> Ids:
        """Like `FlatIndex.upsert`, into the lists that `build` or `train` has made."""
        self._lists()
        return super().upsert(vectors, ids, attributes=attributes, progress=progress)

    def _lists(self) -> InvertedLists:
        self._table.require_open()
        if (lists := self._table.lists) is None:
            raise StateError("The index has no lists yet. Call build(vectors) first, or train(sample).")
        return lists

    def _request(self, k: int, where: Any = None, nprobe: int | None = None, **fields: Any) -> SearchRequest:
        n_list = len(self._lists().centroids)
        nprobe = self._usual_nprobe(n_list) if nprobe is None else _checked_nprobe(nprobe, n_list)
        return super()._request(k, where, nprobe=nprobe, **fields)

    def _usual_nprobe(self, n_list: int) -> int:
        lists = self._table.lists
        tuned = lists.tuned_nprobe if lists else 0
        return min(tuned or self._nprobe or ceil_div(n_list, LISTS_PER_PROBE), n_list)

    def _present_labels(self) -> NDArray[np.uint32]:
        return self._lists().labels[self._table.ids.present_rows()].astype(np.uint32)

    def _write_own(self, writer: Writer) -> dict[str, Any]:
        if self.is_trained:
            writer.array("centroids", self._lists().centroids)
            writer.array("lists", self._present_labels())
        tuned = {"tuned_nprobe": self._lists().tuned_nprobe if self.is_trained else 0}
        options = self._training._asdict() | {"nprobe": self._nprobe}
        return {"options": options, "trained_lists": self.n_list if self.is_trained else 0} | tuned

    @staticmethod
    def _saved_options(saved: Saved, *own: str) -> dict[str, Any]:
        """Those of this class are checked. The file must have a subclass's ``own`` too, and no others."""
        options = saved.get("options")
        with saved.blamed():
            if not isinstance(options, dict) or options.keys() != {*Training._fields, "nprobe", *own}:
                raise InputError(f"its options are {options!r:.80}")
            training = Training.checked(*(options[name] for name in Training._fields))
            _checked_nprobe(options["nprobe"], training.n_list)
        return options

    def _fill(self, saved: Saved, progress: Progress) -> None:
        reader = saved.reader
        n_list = saved.number("trained_lists", min(saved.count, 1), MAX_ROWS)
        if not n_list:
            self._table.ids = saved.no_rows()
            return
        reader.require("centroids", np.float32, (n_list, saved.dim))
        check = partial(stored_blocks, dtype=np.dtype(np.float32), metric=Metric.DOT)
        centroids = np.concatenate([*saved.checked("centroids", np.float32, check)])
        labels = reader.array("lists", np.uint32, (saved.count,))
        if labels.max(initial=0) >= n_list:
            raise reader.damaged(f"a row is in list {labels.max():,} of {n_list:,}")
        tuned_nprobe = saved.number("tuned_nprobe", 0, n_list)
        self._fill_trained(saved, centroids, progress)
        self._lists().extend(labels)
        self._lists().tuned_nprobe = tuned_nprobe

    def _fill_trained(self, saved: Saved, centroids: Vectors, progress: Progress) -> None:
        """Make a table with these centroids, and read its rows."""
        with self._table_with(centroids) as trained:
            self._table.swap(trained)
        saved.fill(self._table, progress)

    def _details(self) -> str:
        return f"n_list={self.n_list}, nprobe={self.nprobe}, {'' if self.is_trained else 'not built, '}"


def _checked_nprobe(nprobe: Any, n_list: int | None) -> int | None:
    if nprobe is None:
        return None
    number = whole_number("nprobe", nprobe, 1, MAX_ROWS)
    if n_list and number > n_list:
        raise InputError(f"nprobe must be from 1 to n_list, which is {n_list:,}, not {number:,}.")
    return number
