"""Reading one Parquet file, whose vectors are a column of lists, or a column for each dimension."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._util.columns import from_arrow
from .._util.extras import import_optional
from .._util.ids import Ids, parse_new_ids
from ..errors import InputError
from .arrow_columns import convert_column, describe_values, flatten_columns, is_numeric
from .coordinates import choose_coordinate_columns
from .layout import Layout, format_names, is_likely_id_name

BATCH_ROWS = 4096  # The vectors are decoded in batches of this many rows, to bound the memory.
READ_BYTES = 2**22  # The size of pyarrow's read buffer.
_UNNAMED_INDEX = "__index"  # pandas stores an unnamed index as a column such as "__index_level_0__".


@contextmanager
def open_parquet(path: str) -> Iterator[Any]:
    """Open a file as pyarrow's ``ParquetFile``, and turn pyarrow's errors into `InputError`."""
    arrow = import_optional("pyarrow", "parquet")
    parquet = import_optional("pyarrow.parquet", "parquet")
    try:
        # The file is opened here, as pyarrow would take a name such as s3://... for a place on the network.
        with open(path, "rb") as source:
            yield parquet.ParquetFile(
                source,
                buffer_size=READ_BYTES,
                page_checksum_verification=True,
                # Spark's timestamps would otherwise be read as nanoseconds, which wrap around after 2262.
                coerce_int96_timestamp_unit="us",
            )
    except (arrow.ArrowException, OSError, UnicodeDecodeError) as error:
        raise InputError(f"it cannot be read as Parquet: {error}") from error


class ChosenColumns(NamedTuple):
    """The columns that hold a file's vectors and ids."""

    vectors: list[str]  # One column of lists, or a column for each dimension.
    is_list: bool
    dtype: np.dtype[Any]
    ids: str | None


class ParquetColumns:
    """The columns of an open Parquet file, including the index of a pandas data frame.

    ``constants`` are more columns, each with one value for all rows, which the names of its folders give.
    """

    def __init__(self, file: Any, constants: Mapping[str, Any]) -> None:
        self._arrow = import_optional("pyarrow", "parquet")
        self._file = file
        self._constants = constants
        self.row_count: int = file.metadata.num_rows

        schema = file.schema_arrow
        self._top_level_names: list[str] = schema.names
        # Each column's Arrow type, by name. An extension type, such as a tensor, counts as what stores it.
        self._types = {
            name: getattr(column.type, "storage_type", column.type)
            for name, column in flatten_columns(schema.empty_table()).items()
        }
        # pandas lists each level of its index as a column's name, or as a dict that describes a range.
        self._pandas_index = (schema.pandas_metadata or {}).get("index_columns", [])
        # A range exists only in the metadata. If it has a name of its own, it can be read like a column.
        self._ranges = {
            level["name"]: range(level["start"], level["stop"], level["step"])
            for level in self._pandas_index
            if isinstance(level, dict) and level["name"] is not None and level["name"] not in self._types
        }
        self.names = list(dict.fromkeys([*self._types, *self._ranges, *constants]))

    @property
    def data_names(self) -> list[str]:
        """The names without pandas' unnamed index, which it writes for some data frames and not others."""
        return [name for name in self.names if not name.startswith(_UNNAMED_INDEX)]

    def describe(self, name: str) -> dict[str, str]:
        """Say what a column and any fields within it hold, by name. Those with only nulls are left out."""
        if name in self._ranges:
            return {name: "numbers"}
        descriptions = {
            column: describe_values(self._arrow, arrow_type)
            for column, arrow_type in self._types.items()
            if _is_within(column, name)
        }
        return {column: text for column, text in descriptions.items() if text is not None}

    def choose(self, layout: Layout) -> ChosenColumns:
        """Choose the columns of the vectors and the ids, by the options or else by their types and names."""
        layout.require_columns_exist(self.names)
        list_names = [
            name
            for name, arrow_type in self._types.items()
            if hasattr(arrow_type, "value_field") and is_numeric(self._arrow, arrow_type.value_field.type)
        ]
        list_name = layout.choose_vector_column(list_names)
        id_name = self._choose_id_column(layout)

        if list_name is None:
            vector_names = self._choose_coordinates(id_name, layout)
            value_type = self._types[vector_names[0]]
        else:
            vector_names = [list_name]
            value_type = self._types[list_name].value_field.type
        # The NumPy dtype is taken from an empty array, as the Arrow type's to_pandas_dtype would need pandas.
        dtype = self._arrow.nulls(size=0, type=value_type).to_numpy().dtype
        return ChosenColumns(vector_names, list_name is not None, dtype, id_name)

    def _choose_id_column(self, layout: Layout) -> str | None:
        """Return the column of ids, or None. Failing all else, it is a pandas index named like "doc_id"."""
        id_name = layout.choose_id_column(self.names)
        if id_name is not None or layout.id_column is not None or len(self._pandas_index) != 1:
            return id_name
        for name in (*self._ranges, *self._pandas_index):
            is_named = isinstance(name, str) and not name.startswith(_UNNAMED_INDEX)
            if is_named and is_likely_id_name(name) and name not in layout.skip_columns:
                return str(name)
        return None

    def _choose_coordinates(self, id_name: str | None, layout: Layout) -> list[str]:
        """Return the columns that each hold one dimension. Raise unless they are all numbers of one type."""
        all_names = self._top_level_names
        excluded = (id_name, *layout.non_vector_columns, *self._pandas_index)
        candidates = [
            position
            for position, name in enumerate(all_names)
            if name not in excluded and not self._has_named_field(name, layout)
        ]
        names = [all_names[position] for position in choose_coordinate_columns(all_names, candidates, layout)]

        first_name_by_type = {self._types[name]: name for name in reversed(names)}
        if len(first_name_by_type) != 1 or not is_numeric(self._arrow, self._types[names[0]]):
            raise InputError(
                "it has no column of lists, and its other columns are not all numbers of one type: see "
                f"{format_names(first_name_by_type.values())}. Name those that are not part of the vectors "
                "in skip_columns= or attributes=."
            )
        return names

    def _has_named_field(self, name: str, layout: Layout) -> bool:
        """Tell whether a column is a struct with a field that the options name, such as ``meta.page``."""
        is_struct = self._arrow.types.is_struct(self._types[name])
        return bool(is_struct and any(_is_within(named, name) for named in layout.non_vector_columns))

    def read_vectors(self, chosen: ChosenColumns) -> Iterator[tuple[int, NDArray[Any]]]:
        """Yield the vectors in batches, each with the number of its first row."""
        first_row = 0
        for batch in self._file.iter_batches(BATCH_ROWS, columns=chosen.vectors):
            if len(batch) == 0:
                continue
            columns = flatten_columns(batch)
            if chosen.is_list:
                [name] = chosen.vectors
                vectors = from_arrow(name, columns[name], first_row)
                assert vectors is not None
            else:
                vectors = _stack_columns(columns, chosen.vectors, first_row)
            yield first_row, vectors
            first_row += len(vectors)
        if first_row != self.row_count:
            raise InputError(f"it declares {self.row_count:,} rows, but has {first_row:,}.")

    def read_ids(self, name: str) -> Ids:
        values = self.read_column(name)
        if isinstance(values, list) and None in values:
            raise InputError(f"row {values.index(None)} has no id in its column {name!r:.60}.")
        ids, _ = parse_new_ids(values, self.row_count)
        return ids

    def read_column(self, name: str) -> Any:
        """Read a whole column of ids or of an attribute, as a range, a list or an array."""
        if name in self._types:
            return convert_column(self._arrow, name, flatten_columns(self._file.read([name]))[name])
        if name not in self._ranges:
            return [self._constants[name]] * self.row_count

        values = self._ranges[name]
        if len(values) != self.row_count:
            raise InputError(
                f"its index {name!r:.60} has {len(values):,} values for {self.row_count:,} rows. To read it "
                "without ids, pass id_column=False."
            )
        return values


def _is_within(name: str, parent: str) -> bool:
    """Tell whether a column is ``parent`` itself, or one of its fields."""
    return name == parent or name.startswith(f"{parent}.")


def _stack_columns(columns: dict[str, Any], names: list[str], first_row: int) -> NDArray[Any]:
    """Put a batch's columns side by side in a matrix. An error for a null counts rows from ``first_row``."""
    for name in names:
        if columns[name].null_count:
            row = first_row + columns[name].to_pylist().index(None)
            raise InputError(f"row {row} has a null in its column {name!r:.60}.")
    return np.stack([columns[name].to_numpy() for name in names], axis=1)
