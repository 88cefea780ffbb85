"""`Index`, the base class with the calls that every kind of index has.

An index is a thin shell around a `Table`, which holds the vectors, ids and attributes behind one lock. The
index checks a user's arguments, and runs the work as a reader or a writer of that table. Ids are read before
the lock is taken, because a user's generator of ids may itself use the index.

Subclasses add the searches, and extend saving and loading through the hooks near the end of the class.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, BinaryIO, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from .._util.checks import checked_int, checked_optional_bool, require_ordered
from .._util.closing import Closing, close_on_failure
from .._util.files import FilePath, replace_file
from .._util.ids import Ids, parse_new_ids
from .._util.labels import require_same_rows
from .._util.progress import Progress
from ..compute.choice import DeviceChoice
from ..compute.metrics import Metric
from ..errors import InputError, StateError
from ..index.loading import from_bytes
from .batching import Batcher
from .engines import engine_for, portable_device_option
from .files import contents
from .files.container import Writer
from .files.loading import to_bytes
from .protocol import MAX_DIM
from .request import Neighbors, SearchRequest
from .rerank import rerank
from .rows.attribute_input import (
    as_attribute_columns,
    has_value_for_each_row,
    parse_attribute_types,
    parse_column_choice,
)
from .rows.attributes import choose_names, public_columns
from .rows.changes import Remove, SetAttributes
from .rows.editing import add_rows, apply_change
from .rows.filters import Filter
from .rows.ids import MISSING, IdTable
from .rows.kinds import public_kind
from .rows.table import Table
from .rows.where import has_no_condition, parse_where, parse_wheres
from .vectors import parse_storage_dtype

if TYPE_CHECKING:
    from ..gpu.device import Device

_NAME_OR_NONE = (str, type(None))
WARM_UP_K = 32  # `warm_up` plans searches for up to this many hits.


def new_float_table(
    dim: int, metric: str, dtype: DTypeLike, device: DeviceChoice, int8_screen: bool | None
) -> Table:
    """Check the options of an index of float vectors, and return an empty table with them."""
    parsed_metric = Metric.from_name(metric)
    int8 = checked_optional_bool("int8_screen", int8_screen)
    engine = engine_for(device)
    dim = checked_int("dim", dim, 1, MAX_DIM)

    table = Table(engine, dim, parsed_metric, parse_storage_dtype(dtype))
    table.set_int8(int8)
    return table


class Index(Closing):
    """Holds vectors under ids, which are either all integers or all strings.

    Threads may share an index. A call that fails changes nothing. The parameters below are common to many
    methods, and the API reference repeats them for each.

    :param queries: one query vector, or several as a 2-D array or as a dataframe column of vectors.
    :param ids: one id, or a collection or an array of ids.
    :param attributes: a data frame, a list with one dict for each row, or a dict of columns. A column has one
        value for each row, or is a single value for all the rows. None stands for a missing value. Nested
        dicts get dotted names, such as ``"meta.page"``.
    :param attribute_types: a dict of attributes' names and types, as the property `attribute_types` gives
        it. Filters may name these attributes before any row has them.
    :param group_by: the name of an attribute. The hits are then the best row of each of the k best groups of
        rows that share a value of it. A row without a value is a group of its own.
    :param where: a filter that a row's attributes must match, such as ``{"year": {"$gte": 2020}}``. With
        several queries, it may be a list with one filter for each query.
    :param allow: the only rows to consider, as a `Filter` from `filter` or as a collection of ids. Until a
        row has been removed or replaced, it may also be a boolean mask in the order of the index's `ids`.
    :param progress: a function that is called as ``progress(done, total)`` while the work advances. If it
        raises, the call fails.
    """

    KIND: ClassVar[str]  # The name by which a saved file identifies the class

    def __init__(self, table: Table, attribute_types: Any) -> None:
        table.ids.declare_types(parse_attribute_types(attribute_types))
        self._table = table
        self._batcher = Batcher()

    @property
    def dim(self) -> int:
        """The number of dimensions of each vector."""
        return self._table.dim

    @property
    def metric(self) -> str:
        """The metric's name: ``"euclidean"``, ``"sqeuclidean"``, ``"cosine"`` or ``"dot"``."""
        return self._table.metric.name.lower()

    @property
    def dtype(self) -> np.dtype[Any]:
        """The NumPy dtype in which the vectors are stored."""
        return self._table.dtype

    @property
    def device(self) -> Device | str:
        """The `Device` that holds the rows, or ``"cpu"`` if the index runs on NumPy."""
        return self._table.engine.device

    @property
    def int8_screen(self) -> bool | None:
        """Whether the int8 screen is forced on (True), forced off (False) or left to the index (None).

        It can be set. It never changes a result, and is not saved. It has no effect on a `BinaryIndex`.
        """
        return self._table.int8

    @int8_screen.setter
    def int8_screen(self, choice: bool | None) -> None:
        self._table.write(self._table.set_int8, checked_optional_bool("int8_screen", choice))

    @property
    def ids(self) -> Ids:
        """The rows' ids in the order they were added, as a read-only array of int64 or of ``str`` objects."""
        return self._table.read_ids(IdTable.present_ids)

    def __len__(self) -> int:
        return self._table.ids.count

    def __iter__(self) -> Iterator[int | str]:
        yield from self.ids.tolist()

    def __contains__(self, an_id: object) -> bool:
        try:
            ids, is_single = parse_new_ids(an_id, count=1)
        except InputError:  # A value that cannot be an id is simply not in the index.
            return False
        if not is_single:
            return False
        return self._table.read_ids(lambda id_table: bool(id_table.find(ids)[0] != MISSING))

    @property
    def attribute_types(self) -> dict[str, str]:
        """A dict of each attribute's name and type.

        The type is ``"integer"``, ``"float"``, ``"boolean"``, ``"string"``, ``"strings"`` for a list of
        strings, or ``"datetime"``. It is ``"undecided"`` until an undeclared attribute has had a value.
        """

        def read_types(id_table: IdTable) -> dict[str, str]:
            columns = public_columns(id_table.attributes)
            return {name: public_kind(column.kind) for name, column in columns.items()}

        return self._table.read_ids(read_types)

    def add(
        self, vectors: ArrayLike, ids: Any = None, *, attributes: Any = None, progress: Progress = None
    ) -> Ids:
        """Copy vectors into the index, as new rows.

        :param vectors: one vector, or several as a 2-D array or as a dataframe column of vectors.
        :param ids: one id for each vector, all integers or all strings. With None, the vectors are numbered
            from 0, or from above the largest id that the index has ever had.
        :returns: the vectors' ids, as an array.
        :raises InputError: if an id is already in the index, or if a vector has a value that is not finite.
            The message names the id or the row.
        :raises OutOfMemoryError: if the vectors do not fit the device's memory budget.
        """
        return add_rows(self._table, vectors, ids, replace=False, progress=progress, attributes=attributes)

    def upsert(
        self, vectors: ArrayLike, ids: Any, *, attributes: Any = None, progress: Progress = None
    ) -> Ids:
        """Like `add`, but a vector whose id is already in the index replaces that row.

        A replaced row counts as added last. It keeps the attributes that this call does not name for it.

        :param ids: one id for each vector, all integers or all strings.
        :raises InputError: if an id is given twice, or if a vector has a value that is not finite. The
            message names the id or the row.
        """
        if ids is None:
            raise InputError("upsert needs ids. To have the rows numbered, use add.")
        return add_rows(self._table, vectors, ids, replace=True, progress=progress, attributes=attributes)

    def remove(self, ids: Any = None, *, where: Any = None, missing_ok: bool = False) -> int:
        """Remove rows by id, by filter, or by both, in which case a row must satisfy both.

        :param where: a filter that a row's attributes must match, such as ``{"year": {"$lt": 2020}}``.
        :param missing_ok: whether to ignore ids that are not in the index.
        :returns: the number of rows that were removed.
        :raises KeyError: if an id is not in the index, unless ``missing_ok`` is set.
        """
        condition = parse_where(where)
        if ids is None and has_no_condition(condition):
            raise InputError(
                "remove needs ids, or a where that is not empty. To remove every row, use clear."
            )
        id_array = None if ids is None else self._table.selected_ids(ids, missing_ok)
        return apply_change(self._table, Remove(id_array, condition, missing_ok))

    def clear(self) -> None:
        """Remove every row.

        The index keeps its inverted lists if it has any, its next automatic id, and the types of its ids and
        attributes.
        """
        apply_change(self._table, Remove())

    def get(self, ids: Any) -> NDArray[Any]:
        """Return copies of the stored vectors that have these ids. float16 is widened to float32.

        :returns: an array with the shape of ``ids``, and one more axis for each vector's values.
        :raises KeyError: if an id is not in the index.
        """
        require_ordered("ids", ids)
        table = self._table
        id_array, shape = table.existing_ids(ids)

        vectors = table.read(lambda: table.store.gather(table.ids.rows_of_ids(id_array)))
        result_dtype = np.float32 if table.dtype == np.float16 else None
        return np.asarray(vectors.reshape(*shape, table.dim), result_dtype)

    def get_attributes(self, ids: Any, *, columns: Any = None) -> dict[str, Any]:
        """Return the attributes of the rows that have these ids.

        A missing value is None, and so is every value of the padding in a search's hits. An array has the
        dtype ``object`` unless it is full of numbers or booleans. Aware datetimes are returned in UTC.

        :param columns: the names of the attributes to return, or of dicts that hold them. None means all.
        :returns: a dict that maps each attribute's name to an array with the shape of ``ids``, or for a
            single id, to a plain value.
        :raises KeyError: if an id is not in the index.
        """
        require_ordered("ids", ids)
        names = parse_column_choice(columns)
        id_array, is_none, shape = self._table.padded_ids(ids)

        def read_columns(id_table: IdTable) -> dict[str, NDArray[Any]]:
            rows = id_table.rows_of_hits(id_array, is_none) if shape else id_table.rows_of_ids(id_array)
            return {
                name: id_table.find_attribute("columns", name).decode_rows(rows).reshape(shape)
                for name in choose_names(public_columns(id_table.attributes), names)
            }

        arrays = self._table.read_ids(read_columns)
        if shape == ():  # A single id was given.
            return {name: values.item() for name, values in arrays.items()}
        return arrays

    def set_attributes(self, ids: Any, attributes: Any) -> None:
        """Set attributes of the rows that have these ids.

        Attributes that are not named stay as they are. A value of None deletes the row's value.

        :raises KeyError: if an id is not in the index.
        :raises InputError: if a value's type differs from its attribute's. A float for an integer attribute
            is the exception: it converts the attribute to float.
        """
        id_array, _ = self._table.existing_ids(ids)
        columns = as_attribute_columns(attributes, len(id_array))
        # The ids may be a set only if no value has to be matched with them by position.
        if has_value_for_each_row(attributes):
            require_ordered("ids", ids)
        require_same_rows(id_array, given_ids=ids, vectors=None, attributes=attributes)
        apply_change(self._table, SetAttributes(id_array, columns))

    def select(self, where: Any, *, allow: Any = None) -> Ids:
        """Find the rows that match a filter, without searching any vectors.

        :param where: a filter that a row's attributes must match, such as ``{"year": {"$gte": 2020}}``.
        :returns: the ids of the matching rows, in the order they were added.
        """
        condition = parse_where(where)

        def read_matching_ids(id_table: IdTable) -> Ids:
            mask = self._table.mask(allow, condition)
            if mask is None:
                return id_table.present_ids().copy()
            return id_table.row_ids[mask.rows]

        return self._table.read_ids(read_matching_ids)

    def filter(self, ids: Any, *, missing_ok: bool = False) -> Filter:
        """Look up a set of ids once, so that many searches can be restricted to them cheaply.

        :param missing_ok: whether to accept ids that are not in the index. They count once they are added.
        :returns: a `Filter` to pass as ``allow``. It stays valid as rows are added and removed.
        :raises KeyError: if an id is not in the index, unless ``missing_ok`` is set.
        """
        table = self._table
        id_array = table.selected_ids(ids, missing_ok)
        return table.read_ids(lambda id_table: table.filters.make_filter(id_table, id_array, missing_ok))

    def rerank(
        self,
        queries: ArrayLike,
        ids: Any,
        k: int,
        *,
        allow: Any = None,
        where: Any = None,
        group_by: str | None = None,
        similarity: bool = False,
    ) -> Neighbors:
        """Score each query exactly against its own candidates, and return the best k of them.

        Only candidates that pass ``allow`` and ``where`` count. If some queries have fewer hits than others,
        the result is padded as that of `search` is.

        :param ids: the candidates: a list of ids for each query, or one list for a 1-D query. The lists may
            differ in length, repeat ids, and have the padding of a search's hits.
        :param k: how many hits to return for each query. If it has fewer candidates, all are returned.
        :param similarity: whether to report each distance d as the similarity 1 / (1 + d).
        :returns: a `Neighbors` with the scores and ids of each query's hits, best first.
        :raises KeyError: if an id is not in the index.
        :raises StateError: if the index is a `QuantizedIndex` that keeps no originals.
        """
        request = self._new_request(k, where, allow=allow, group_by=group_by, similarity=similarity)
        return rerank(self._table, queries, ids, request)

    def _new_request(self, k: int, where: Any = None, **fields: Any) -> SearchRequest:
        """Build the request of a public call. Subclasses add their own options."""
        parsed_where = None if where is None else parse_wheres(where)
        if not isinstance(fields.get("group_by", ""), _NAME_OR_NONE):
            raise InputError(f"group_by: an attribute's name is a string, not {fields['group_by']!r:.80}.")
        return SearchRequest(self._table.metric, k, where=parsed_where, **fields)

    def warm_up(self) -> None:
        """Prepare the index now, so that its first searches are not delayed, by up to seconds each.

        This compiles the kernels for any batch size, k, filter and number of rows, and for additions and
        removals. It also brings the rows' norms and codes up to date, and plans searches of up to 64 queries
        with k up to 32.
        """
        self._table.warm_up(self._new_request(WARM_UP_K))

    def save(self, path: FilePath, *, progress: Progress = None) -> None:
        """Write the index to one file, which `load_index` reads.

        Any existing file at ``path`` stays as it was until the new one is complete.

        :param path: the path of the file to write.
        :raises OSError: if the file cannot be written.
        """
        replace_file(path, lambda file: self._write_to_file(file, progress))

    def persist(self, folder: FilePath, *, progress: Progress = None) -> None:
        """Write the index to a folder, and from now on put each change on disk before its call returns.

        `open_index` opens the folder. This index is its only writer, until it is closed.

        :param folder: a folder that has no index yet. It is made if it does not exist.
        :raises FileExistsError: if the folder has an index already.
        :raises OSError: if the folder cannot be written.
        """
        from .files.folder_writer import persist_index  # Other uses of an index need not load sqlite3.

        persist_index(self, folder, progress)

    def refresh(self) -> bool:
        """Catch up with the writer's changes, in an index that `open_index` has opened as read-only.

        :returns: whether there were any changes.
        :raises IndexFileError: if the folder is damaged, or now holds another index.
        :raises StateError: if the index has no folder.
        """
        self._table.require_open()
        if self._table.log is None:
            raise StateError("The index has no folder to refresh from. Open one with open_index.")
        return self._table.log.refresh()

    def _write_to_file(
        self, file: BinaryIO, progress: Progress, append: Callable[[Writer], object] | None = None
    ) -> None:
        """Write the index to an open file. ``append`` is called last, and may add arrays of the caller's."""
        self._table.read(self._write_contents, file, progress, append)

    def _write_contents(
        self, file: BinaryIO, progress: Progress, append: Callable[[Writer], object] | None = None
    ) -> None:
        """Do the work of `_write_to_file`, for a caller that holds the lock of the synced table."""
        with Writer(file) as writer:
            version = self._file_version()
            header_fields = self._write_subclass_data(writer)
            contents.write_common_parts(writer, self._table, version, self.KIND, header_fields)
            self._write_rows(writer, progress)
            if append:
                append(writer)

    def _read_settings(self) -> dict[str, Any]:
        """Return the search settings that can change after the index is made, as JSON values."""
        return {}

    def _apply_settings(self, changes: dict[str, Any]) -> None:
        """Set some of the values that `_read_settings` returns."""

    def _file_version(self) -> int:
        """Return the oldest version of the file format that has this kind of index and its options."""
        return 1

    def _write_subclass_data(self, writer: Writer) -> dict[str, Any]:
        """Write the arrays that only this kind of index has, and return its fields for the file's header."""
        return {}

    def _write_rows(self, writer: Writer, progress: Progress) -> None:
        contents.write_vectors(writer, self._table, progress)

    @classmethod
    def _load(cls, saved: contents.SavedIndex, device: DeviceChoice, progress: Progress) -> Self:
        """Return a new index on ``device``, with the options and the rows of an open file."""
        arguments: dict[str, Any] = cls._read_constructor_arguments(saved)
        arguments["device"] = device
        index = cls(**arguments)
        with close_on_failure(index):
            index._read_contents(saved, progress)
        return index

    @classmethod
    def _read_constructor_arguments(cls, saved: contents.SavedIndex) -> dict[str, Any]:
        """Read and check the constructor's arguments, other than ``device``, from a file's header."""
        return saved.read_float_options()

    def _read_contents(self, saved: contents.SavedIndex, progress: Progress) -> None:
        """Read a file's rows into this index, which is new and not yet shared."""
        saved.fill(self._table, progress)

    def __reduce__(self) -> Any:
        return from_bytes, (to_bytes(self), portable_device_option(self._table.engine))

    def __deepcopy__(self, memo: object = None) -> Any:
        return from_bytes(to_bytes(self), self._table.engine)

    __copy__ = __deepcopy__

    def close(self) -> None:
        """Free the index's memory, and let another writer open its folder. It cannot be used afterwards."""
        self._table.close()

    def _repr_options(self) -> str:
        """Return a subclass's options for `__repr__`, each followed by a comma and a space."""
        return ""

    def __repr__(self) -> str:
        state = "closed" if self._table.closed else f"{len(self):,} rows"
        dtype_option = "dtype='float16', " if self.dtype == np.float16 else ""
        return (
            f"<{type(self).__name__} {state}, dim={self.dim}, metric={self.metric!r}, "
            f"{self._repr_options()}{dtype_option}device={self.device!r}>"
        )
