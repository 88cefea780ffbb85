"""What every index offers."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, BinaryIO, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from .._util.checks import on_off_or_none, require_ordered, whole_number
from .._util.closing import Closing, closed_on_failure
from .._util.files import Path, replace_file
from .._util.ids import Ids, new_ids
from .._util.labels import require_same_rows
from .._util.progress import Progress, reported
from ..compute.choice import DeviceChoice
from ..compute.metrics import Metric
from ..errors import InputError
from ..index.loading import from_bytes
from .batching import Batcher
from .engines import engine_for, portable_choice
from .files import contents
from .files.container import Writer
from .files.loading import to_bytes
from .protocol import MAX_DIM
from .request import SearchRequest
from .rows.attribute_input import checked_columns, has_value_for_each_row
from .rows.changes import Remove, SetAttributes
from .rows.filters import Filter
from .rows.ids import MISSING, IdTable
from .rows.table import Table
from .rows.where import is_empty, parsed, parsed_each
from .vectors import stored_dtype

if TYPE_CHECKING:
    from ..gpu.device import Device

WARM_K = 32  # `warm_up` plans searches for up to this many hits.


def float_table(
    dim: int, metric: str, dtype: DTypeLike, device: DeviceChoice, int8_screen: bool | None
) -> Table:
    """From a user's options."""
    chosen, int8 = Metric.named(metric), on_off_or_none("int8_screen", int8_screen)
    table = Table(engine_for(device), whole_number("dim", dim, 1, MAX_DIM), chosen, stored_dtype(dtype))
    table.set_int8(int8)
    return table


class Index(Closing):
    """Vectors under ids, which are all integers or all strings.

    Threads may share it. A failed call changes nothing.

    :param queries: one vector, or a 2-D array or a column of them.
    :param ids: one id, or a collection or an array of them.
    :param attributes: a dict of columns, each with a value or None for every row, or with one value for all.
    :param where: a filter over the rows' attributes, such as ``{"year": {"$gte": 2020}}``. With
        several queries, it may be a list with a filter for each.
    :param allow: a `filter` or a collection of ids; or booleans aligned with `ids`, until a row is removed
        or replaced.
    :param progress: called with how much is done and the total. If it raises, the call fails.
    """

    KIND: ClassVar[str]  # In files

    def __init__(self, table: Table) -> None:
        self._table, self._batcher = table, Batcher()

    @property
    def dim(self) -> int:
        """The values in a vector."""
        return self._table.dim

    @property
    def metric(self) -> str:
        """Its name."""
        return self._table.metric.name.lower()

    @property
    def dtype(self) -> np.dtype[Any]:
        """That of the stored rows."""
        return self._table.dtype

    @property
    def device(self) -> Device | str:
        """The `Device` that holds the rows, or ``"cpu"``."""
        return self._table.engine.device

    @property
    def int8_screen(self) -> bool | None:
        """True or False forces it on or off. It never changes a result, and is not saved."""
        return self._table.int8

    @int8_screen.setter
    def int8_screen(self, choice: bool | None) -> None:
        self._table.write(self._table.set_int8, on_off_or_none("int8_screen", choice))

    @property
    def ids(self) -> Ids:
        """In the order of adding, as a read-only array of int64 or of ``str`` objects."""
        return self._table.read_ids(IdTable.listed)

    def __len__(self) -> int:
        return self._table.ids.count

    def __iter__(self) -> Iterator[int | str]:
        yield from self.ids.tolist()

    def __contains__(self, an_id: object) -> bool:
        try:
            ids, single = new_ids(an_id, 1)
        except InputError:
            return False
        return single and self._table.read_ids(lambda table: bool(table.find(ids)[0] != MISSING))

    @property
    def attribute_types(self) -> dict[str, str]:
        """By name: "integer", "float", "boolean", "string", or "undecided" if it has had no value yet."""
        return self._table.read_ids(lambda ids: {name: each.kind for name, each in ids.attributes.items()})

    def add(
        self, vectors: ArrayLike, ids: Any = None, *, attributes: Any = None, progress: Progress = None
    ) -> Ids:
        """Copy vectors into the index.

        :param vectors: one, or a 2-D array or a column of them.
        :param ids: one for each. None numbers them from 0, or from above the largest id that the index has
            ever had.
        :returns: their ids.
        :raises InputError: for an id that is present, or a row that is not finite, which it names.
        :raises OutOfMemoryError: if they do not fit the device's budget.
        """
        return self._table.add(vectors, ids, False, progress, attributes)

    def upsert(
        self, vectors: ArrayLike, ids: Any, *, attributes: Any = None, progress: Progress = None
    ) -> Ids:
        """Like `add`, but a vector replaces the one that has its id, and counts as added last.

        A replaced row keeps the attributes that are not given.

        :param ids: one for each.
        :raises InputError: for an id that is given twice, or a row that is not finite, which it names.
        """
        if ids is None:
            raise InputError("upsert needs ids. To have the rows numbered, use add.")
        return self._table.add(vectors, ids, True, progress, attributes)

    def remove(self, ids: Any = None, *, where: Any = None, missing_ok: bool = False) -> int:
        """Remove the rows that have these ids and match ``where``. Give either or both.

        :param where: a filter over the rows' attributes.
        :param missing_ok: whether to ignore ids that are not there.
        :returns: how many rows have gone.
        :raises KeyError: for an id that is not there.
        """
        table, condition = self._table, parsed(where)
        if ids is None and is_empty(condition):
            raise InputError(
                "remove needs ids, or a where that is not empty. To remove every row, use clear."
            )
        wanted = None if ids is None else table.selected_ids(ids, missing_ok)
        return table.apply(Remove(wanted, condition, missing_ok))

    def clear(self) -> None:
        """Remove every row. Any lists, the numbering and the types of ids and attributes stay."""
        self._table.apply(Remove())

    def get(self, ids: Any) -> NDArray[Any]:
        """Look up vectors as they are stored, with float16 widened.

        :returns: an array with one more axis than ``ids``.
        :raises KeyError: for an id that is not there.
        """
        require_ordered("ids", ids)
        table, (wanted, shape) = self._table, self._table.existing_ids(ids)
        vectors = table.read(lambda: table.store.gather(table.ids.rows_of(wanted)))
        dtype = np.float32 if table.dtype == np.float16 else None
        return np.asarray(vectors.reshape(*shape, table.dim), dtype)

    def get_attributes(self, ids: Any) -> dict[str, Any]:
        """Look up every attribute.

        Where a row has no value it is None, and the array holds objects, as it does for strings.

        :returns: by name, an array with the shape of ``ids``, or a plain value for a single id.
        :raises KeyError: for an id that is not there.
        """
        require_ordered("ids", ids)
        wanted, shape = self._table.existing_ids(ids)

        def columns(table: IdTable) -> dict[str, NDArray[Any]]:
            rows = table.rows_of(wanted)
            return {name: each.decoded(rows).reshape(shape) for name, each in table.attributes.items()}

        return {name: each if shape else each.item() for name, each in self._table.read_ids(columns).items()}

    def set_attributes(self, ids: Any, attributes: Any) -> None:
        """Change the attributes that are given. None takes a value away.

        :raises KeyError: for an id that is not there.
        :raises InputError: for a value of another type than its attribute's.
        """
        table, wanted = self._table, self._table.existing_ids(ids)[0]
        columns = checked_columns(attributes, len(wanted))
        if any(has_value_for_each_row(attributes[name]) for name in columns):
            require_ordered("ids", ids)
        require_same_rows(wanted, ids, None, attributes)
        table.apply(SetAttributes(wanted, columns))

    def select(self, where: Any, *, allow: Any = None) -> Ids:
        """Find the rows that pass the filters.

        :param where: a filter over the rows' attributes.
        :returns: their ids, in the order of adding.
        """
        table, condition = self._table, parsed(where)

        def chosen(ids: IdTable) -> Ids:
            mask = table.mask(allow, condition)
            return ids.of_row[mask.rows] if mask else ids.listed().copy()

        return table.read_ids(chosen)

    def filter(self, ids: Any) -> Filter:
        """Look up some ids once, for many searches.

        :returns: a value for ``allow`` that follows later changes.
        :raises KeyError: for an id that is not there.
        """
        table, wanted = self._table, self._table.selected_ids(ids)
        return table.read_ids(lambda own: table.filters.of_ids(own, wanted))

    def _request(self, k: int, where: Any = None, **fields: Any) -> SearchRequest:
        """Build the request of a public call. Subclasses add their own options."""
        parsed_where = None if where is None else parsed_each(where)
        return SearchRequest(self._table.metric, k, where=parsed_where, **fields)

    def warm_up(self) -> None:
        """Do now what would otherwise delay the first searches, by up to seconds each.

        It compiles the kernels for any batch size, k, filter and count of rows, and for additions and
        removals. It also brings norms and codes up to date, and plans searches of up to 64 queries with k
        up to 32.
        """
        self._table.warm_up(self._request(WARM_K))

    def save(self, path: Path, *, progress: Progress = None) -> None:
        """Write one file for `load_index`. Until it is whole, any old file at ``path`` stays as it was.

        :param path: the file.
        :raises OSError: if it cannot be written.
        """
        replace_file(path, lambda file: self._write(file, progress))

    def _write(
        self, file: BinaryIO, progress: Progress, append: Callable[[Writer], object] | None = None
    ) -> None:
        """``append`` may add arrays of its own."""

        def write() -> None:
            with Writer(file) as writer:
                contents.write(writer, self._table, self._file_version(), self.KIND, self._write_own(writer))
                self._write_rows(writer, progress)
                if append:
                    append(writer)

        self._table.read(write)

    def _file_version(self) -> int:
        """Return the oldest file format that has this kind of index and its options."""
        return 1

    def _write_own(self, writer: Writer) -> dict[str, Any]:
        """Write the arrays that only this kind of index has, and return its options."""
        return {}

    def _write_rows(self, writer: Writer, progress: Progress) -> None:
        table, count = self._table, len(self)
        writer.blocks(
            "vectors", (count, table.dim), table.dtype, reported(table.present_blocks(), count, progress)
        )

    @classmethod
    def _load(cls, saved: contents.Saved, device: DeviceChoice, progress: Progress) -> Self:
        arguments: dict[str, Any] = cls._saved_arguments(saved)
        arguments["device"] = device
        index = cls(**arguments)
        with closed_on_failure(index):
            index._fill(saved, progress)
        return index

    @classmethod
    def _saved_arguments(cls, saved: contents.Saved) -> dict[str, Any]:
        """Read and check the constructor's arguments."""
        return saved.float_options()

    def _fill(self, saved: contents.Saved, progress: Progress) -> None:
        """Read the rows into an index that is new."""
        saved.fill(self._table, progress)

    def __reduce__(self) -> Any:
        return from_bytes, (to_bytes(self), portable_choice(self._table.engine))

    def __deepcopy__(self, memo: object = None) -> Any:
        return from_bytes(to_bytes(self), self._table.engine)

    __copy__ = __deepcopy__

    def close(self) -> None:
        """Free the rows."""
        self._table.close()

    def _details(self) -> str:
        return ""

    def __repr__(self) -> str:
        state = "closed" if self._table.closed else f"{len(self):,} rows"
        half = "dtype='float16', " if self.dtype == np.float16 else ""
        return (
            f"<{type(self).__name__} {state}, dim={self.dim}, metric={self.metric!r}, "
            f"{self._details()}{half}device={self.device!r}>"
        )
