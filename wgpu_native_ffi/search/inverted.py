"""`InvertedIndex`, the base class of `IvfIndex` and `QuantizedIndex`.

These indexes partition their rows by k-means. An *inverted list* is the set of rows that are nearest to one
centroid, and a search *probes* only the ``nprobe`` lists nearest to its query. An index is *trained* once it
has centroids, and only then takes rows.

Training never changes the index's table in place. It makes a second table, and swaps the contents of the two
as its last step. So a failure leaves the index as it was, and other threads can search it meanwhile.
"""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._util.checks import checked_int
from .._util.closing import run_to_completion
from .._util.ids import Ids
from .._util.labels import column_names, require_same_rows
from .._util.progress import Progress, ProgressCallback, checked_progress
from .._util.sizes import ceil_div
from ..compute.engine import Vectors
from ..compute.metrics import Metric
from ..errors import DimensionMismatchError, InputError, StateError
from .files.container import Writer
from .files.contents import SavedIndex
from .index import Index
from .keys import MAX_ROWS
from .kmeans.training import TrainingOptions
from .protocol import Matrix
from .request import SearchRequest
from .rows.attribute_input import as_attribute_columns
from .rows.changes import Append
from .rows.editing import apply_change, replace_contents
from .rows.ids import check_first_ids
from .rows.lists import LISTS_PER_PROBE, InvertedLists
from .rows.table import Table
from .vectors import as_matrix_of_dim, as_scorable_matrix, validate_in_blocks

LABEL_ARRAYS = ("lists", "second_lists")  # A file's arrays with each row's first list, and its second


class InvertedIndex(Index):
    """An index that keeps its rows in inverted lists.

    The parameter below is common to the subclasses' searches, and the API reference repeats it for each.

    :param nprobe: how many of the nearest lists this call searches for each query. None uses the index's
        `nprobe`.
    """

    _lists_per_row = 1

    def _set_list_options(self, training: TrainingOptions, nprobe: int | None) -> None:
        """Store the constructor's options for the lists. Subclasses call this before they make a table."""
        self._training = training
        self._nprobe = _check_nprobe(nprobe, training.n_list)  # The user's choice, or None for the default

    @property
    def is_trained(self) -> bool:
        """Whether `build` or `train` has made the inverted lists, so that the index can take rows."""
        return self._table.lists is not None

    @property
    def n_list(self) -> int | None:
        """The number of inverted lists. If it was not given, it is None until `build` or `train`."""
        lists = self._table.lists
        return self._training.n_list if lists is None else len(lists.centroids)

    @property
    def nprobe(self) -> int | None:
        """How many lists a search probes for each query. It can be set, and None restores the default."""
        n_list = self.n_list
        return self._nprobe if n_list is None else self._current_nprobe(n_list)

    @nprobe.setter
    def nprobe(self, value: int | None) -> None:
        # A tuned value would take precedence over the new one.
        self._change_settings(nprobe=_check_nprobe(value, self.n_list), tuned_nprobe=0)

    def _change_settings(self, **changes: Any) -> None:
        """Change some search settings together, and durably if the index is persisted."""

        def change_as_reader(_: object) -> None:
            if self._table.log:
                self._table.log.change_settings(changes)
            else:
                run_to_completion(partial(self._apply_settings, changes))

        self._table.read_ids(change_as_reader)

    def _read_settings(self) -> dict[str, Any]:
        lists = self._table.lists
        return {"nprobe": self._nprobe, "tuned_nprobe": lists.tuned_nprobe if lists else 0}

    def _apply_settings(self, changes: dict[str, Any]) -> None:
        self._nprobe = changes.get("nprobe", self._nprobe)
        lists = self._table.lists
        if lists:
            lists.tuned_nprobe = changes.get("tuned_nprobe", lists.tuned_nprobe)

    @property
    def centroids(self) -> Vectors:
        """A copy of the lists' centroids, as an array of shape ``(n_list, dim)``."""
        return self._require_lists().centroids.copy()

    @property
    def list_sizes(self) -> NDArray[np.intp]:
        """The number of rows in each inverted list, as an array. A row in two lists counts in both."""

        def count_rows() -> NDArray[np.intp]:
            return np.bincount(self._present_labels().ravel(), minlength=self.n_list or 0)

        return self._table.read(count_rows)

    def build(
        self, vectors: ArrayLike, ids: Any = None, *, attributes: Any = None, progress: Progress = None
    ) -> Ids:
        """Like `FlatIndex.add`, but it first trains the lists on the vectors, and replaces all existing rows.

        The training runs k-means on a sample of the vectors. Until the call has succeeded, the index answers
        as it did before.

        :param ids: one id for each vector, all integers or all strings. With None, the vectors are numbered
            from 0.
        :raises InputError: if there are fewer vectors than lists, if an id is given twice, or if a vector has
            a value that is not finite.
        """
        table = self._table
        report = checked_progress(progress)

        # Check all that can be checked before the long training. The write raises if the final swap
        # would be refused, as it is on a closed index.
        table.write(table.require_writable)
        matrix = table.as_matrix(vectors)
        row_count = len(matrix)
        self._require_memory(self._choose_n_list(matrix), row_count)
        id_array = None if ids is None else check_first_ids(ids, row_count)
        columns = as_attribute_columns(attributes, row_count)
        require_same_rows(id_array, ids, vectors, attributes)

        # Training counts as the first half of the progress, and adding the rows as the second.
        def report_training(done: int, total: int) -> None:
            report(row_count * done // total, 2 * row_count)

        def report_adding(done: int, total: int) -> None:
            report(row_count + done, 2 * row_count)

        # After the swap, ``new_table`` holds the old rows, which the ``with`` then frees.
        with self._train_new_table(matrix, id_array, report_training, row_count) as new_table:

            def inherit_id_history() -> None:
                new_table.ids.inherit_history(table.ids, has_default_ids=ids is None)

            change = Append(matrix, id_array, attributes=columns, column_names=column_names(vectors))
            new_table.ids.declare_types(table.ids.declared_types)
            added_ids = apply_change(new_table, change, report_adding)
            # `read` syncs the new searcher before the swap, so the rows are in their lists by then.
            new_table.read(replace_contents, table, new_table, inherit_id_history)
        return added_ids

    def train(
        self,
        sample: ArrayLike | None = None,
        *,
        centroids: ArrayLike | None = None,
        progress: Progress = None,
    ) -> None:
        """Make the inverted lists of an empty index, from either a sample or given centroids.

        This adds no rows. Use it in place of `build` when the vectors are to come in batches, through `add`.

        :param sample: the vectors to run k-means on, as a 2-D array. If the index was made without
            ``n_list``, the number of lists is the square root of the sample's size.
        :param centroids: the lists' centroids, as a 2-D array, to use in place of k-means.
        :raises StateError: if the index has rows.
        """
        if (sample is None) == (centroids is None):
            raise InputError("train takes either a sample or centroids=.")
        table = self._table
        report = checked_progress(progress)
        table.write(self._require_empty)

        if sample is None:
            new_table = self._new_table(self._check_centroids(centroids))
        else:
            matrix, _ = as_matrix_of_dim("sample", sample, self.dim, table.engine)
            self._require_memory(self._choose_n_list(matrix), row_count=0)
            new_table = self._train_new_table(matrix, None, report, rows_to_add=0)

        def carry_over_ids() -> None:
            self._require_empty()  # Another thread may have added rows during the training.
            new_table.ids = table.ids.copy_without_rows()
            names = column_names(centroids if sample is None else sample)
            new_table.ids.column_names = names or table.ids.column_names

        with new_table:
            replace_contents(table, new_table, before_swap=carry_over_ids)

    def _require_empty(self) -> None:
        self._table.require_writable()
        if len(self):
            raise StateError(
                f"The index has {len(self):,} rows, which train would lose. Train a new index, or call "
                "build to replace them."
            )

    def _check_centroids(self, centroids: Any) -> Vectors:
        """Check a user's centroids against the index's options, and return a float32 copy."""
        matrix, _ = as_scorable_matrix("centroids", centroids, self.dim, self._table.metric)
        n_list = self._training.n_list
        if n_list and len(matrix) != n_list:
            raise DimensionMismatchError(
                f"centroids must have {n_list:,} rows, as n_list says, not {len(matrix):,}."
            )
        if not len(matrix):
            raise DimensionMismatchError("centroids must have at least one row, not 0.")
        _check_nprobe(self._nprobe, len(matrix))
        with np.errstate(all="ignore"):
            return np.array(matrix, np.float32, order="C")

    def _train_new_table(
        self, vectors: Matrix, ids: Ids | None, report: ProgressCallback, rows_to_add: int
    ) -> Table:
        """Run k-means on a sample of ``vectors``, and return an empty table with the resulting centroids.

        ``ids`` only serve to name a bad row. ``rows_to_add`` is how many rows are to follow the training.
        `_require_memory` must have found that they fit.
        """
        max_sample = self._max_default_sample(rows_to_add)
        centroids = self._training.find_centroids(self._table, vectors, ids, report, max_sample)
        return self._new_table(centroids, vectors, ids)

    def _choose_n_list(self, vectors: Matrix) -> int:
        """Return the number of lists for training on ``vectors``. Raise if the index's nprobe exceeds it."""
        n_list = self._training.n_list_for(len(vectors))
        _check_nprobe(self._nprobe, n_list)
        return n_list

    def _max_default_sample(self, rows_to_add: int) -> int:
        """Return the most rows that training samples by default, if ``rows_to_add`` rows are to follow."""
        return MAX_ROWS

    def _require_memory(self, n_list: int, row_count: int) -> None:
        """Raise unless a new table of ``n_list`` lists and ``row_count`` rows fits beside the present one."""
        with self._new_table(None) as trial_table:
            trial_table.store.admit(row_count)

    def _new_table(
        self, centroids: Vectors | None, training_rows: Matrix = (), ids: Ids | None = None
    ) -> Table:
        """Return an empty table with this index's options, and with one list for each of the ``centroids``.

        ``training_rows`` are the vectors that the centroids came from, if any, and ``ids`` are their ids.
        Only a quantized index uses them.
        """
        table = self._table
        new_table = Table(table.engine, table.dim, table.metric, table.dtype, centroids, self._lists_per_row)
        new_table.set_int8(table.int8)
        return new_table

    def add(
        self, vectors: ArrayLike, ids: Any = None, *, attributes: Any = None, progress: Progress = None
    ) -> Ids:
        """Like `FlatIndex.add`: copy vectors into the index, each into the list of its nearest centroid.

        :raises StateError: if neither `build` nor `train` has made the lists yet.
        """
        self._require_lists()
        return super().add(vectors, ids, attributes=attributes, progress=progress)

    def upsert(
        self, vectors: ArrayLike, ids: Any, *, attributes: Any = None, progress: Progress = None
    ) -> Ids:
        """Like `FlatIndex.upsert`: add or replace vectors by id, each in the list of its nearest centroid.

        :raises StateError: if neither `build` nor `train` has made the lists yet.
        """
        self._require_lists()
        return super().upsert(vectors, ids, attributes=attributes, progress=progress)

    def _require_lists(self) -> InvertedLists:
        """Return the inverted lists, or raise if the index is closed or not trained."""
        self._table.require_open()
        lists = self._table.lists
        if lists is None:
            raise StateError("The index has no lists yet. Call build(vectors) first, or train(sample).")
        return lists

    def _new_request(
        self, k: int, where: Any = None, nprobe: int | None = None, **fields: Any
    ) -> SearchRequest:
        n_list = len(self._require_lists().centroids)
        nprobe = self._current_nprobe(n_list) if nprobe is None else _check_nprobe(nprobe, n_list)
        return super()._new_request(k, where, nprobe=nprobe, **fields)

    def _current_nprobe(self, n_list: int) -> int:
        """Return the nprobe of a call that gives none: the tuned one, else the user's, else the default."""
        lists = self._table.lists
        nprobe = lists.tuned_nprobe if lists else None
        if not nprobe:
            nprobe = self._nprobe
        if not nprobe:
            nprobe = ceil_div(n_list, LISTS_PER_PROBE * self._lists_per_row)
        return min(nprobe, n_list)

    def _present_labels(self) -> NDArray[np.uint32]:
        """Return `all_labels` of the rows that have not been removed. Call this inside `Table.read`."""
        return self._require_lists().all_labels[self._table.ids.present_rows()].astype(np.uint32)

    def _write_subclass_data(self, writer: Writer) -> dict[str, Any]:
        trained_lists = 0
        tuned_nprobe = 0
        if self.is_trained:
            lists = self._require_lists()
            writer.write_array("centroids", lists.centroids)
            for name, labels in zip(LABEL_ARRAYS, self._present_labels().T, strict=False):
                writer.write_array(name, np.ascontiguousarray(labels))
            trained_lists = len(lists.centroids)
            tuned_nprobe = lists.tuned_nprobe

        options = self._training._asdict() | {"nprobe": self._nprobe}
        return {"options": options, "trained_lists": trained_lists, "tuned_nprobe": tuned_nprobe}

    @staticmethod
    def _read_options(saved: SavedIndex, *subclass_options: str) -> dict[str, Any]:
        """Return the options in a file's header, after checking the training options and nprobe.

        The header must also have the ``subclass_options``, whose values the caller checks, and no others.
        """
        options = saved.header_entry("options")
        expected_names = {*TrainingOptions._fields, "nprobe", *subclass_options}
        with saved.report_as_damage():
            if not isinstance(options, dict) or options.keys() != expected_names:
                raise InputError(f"its options are {options!r:.80}")
            training = TrainingOptions.from_arguments(*(options[name] for name in TrainingOptions._fields))
            _check_nprobe(options["nprobe"], training.n_list)
        return options

    def _read_contents(self, saved: SavedIndex, progress: Progress) -> None:
        reader = saved.reader
        min_lists = 1 if saved.count else 0  # Only an empty index can be untrained.
        n_list = saved.header_integer("trained_lists", min_lists, MAX_ROWS)
        if not n_list:
            self._table.ids = saved.make_empty_id_table()
            return

        # The centroids are checked as for dot products, which set no minimum norm.
        reader.require_array("centroids", np.float32, (n_list, saved.dim))
        check_block = partial(validate_in_blocks, dtype=np.dtype(np.float32), metric=Metric.DOT)
        centroids = np.concatenate(list(saved.read_checked_blocks("centroids", np.float32, check_block)))

        names = LABEL_ARRAYS[: min(self._lists_per_row, n_list)]
        labels = np.column_stack([reader.read_array(name, np.uint32, (saved.count,)) for name in names])
        if len(names) > 1 and (labels[:, 0] == labels[:, 1]).any():
            raise reader.make_damage_error("a row is in one list twice")
        if labels.max(initial=0) >= n_list:
            raise reader.make_damage_error(f"a row is in list {labels.max():,} of {n_list:,}")
        tuned_nprobe = saved.header_integer("tuned_nprobe", 0, n_list)

        self._read_trained_table(saved, centroids, progress)
        lists = self._require_lists()
        lists.extend(labels)
        lists.tuned_nprobe = tuned_nprobe

    def _read_trained_table(self, saved: SavedIndex, centroids: Vectors, progress: Progress) -> None:
        """Give the index a table with these centroids, and read the file's rows into it."""
        with self._new_table(centroids) as new_table:
            replace_contents(self._table, new_table)
        saved.fill(self._table, progress)

    def _repr_options(self) -> str:
        state = "" if self.is_trained else "not built, "
        return f"n_list={self.n_list}, nprobe={self.nprobe}, {state}"


def _check_nprobe(nprobe: Any, n_list: int | None) -> int | None:
    """Return a user's nprobe as an int, or None for the default. ``n_list`` is None if not yet known."""
    if nprobe is None:
        return None
    number = checked_int("nprobe", nprobe, 1, MAX_ROWS)
    if n_list and number > n_list:
        raise InputError(f"nprobe must be from 1 to n_list, which is {n_list:,}, not {number:,}.")
    return number
