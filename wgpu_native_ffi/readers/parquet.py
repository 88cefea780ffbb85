"""The reader for Parquet, through pyarrow. The vectors are a column of lists, or a column for each dimension.

pyarrow is optional and is imported on first use, so functions take the module as their ``arrow`` argument.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._util.columns import from_arrow
from .._util.extras import import_optional
from .._util.ids import parse_new_ids
from ..errors import DimensionMismatchError, InputError
from .coordinates import choose_coordinate_columns, require_no_id_like_column
from .layout import FileRows, Layout, format_names, is_likely_id_name
from .spool import Spool

# Parquet's signature and the first byte of a page header. The signature alone could also start a text file.
PARQUET_START = b"PAR1\x15"
BATCH_ROWS = 4096  # The vectors are decoded in batches of this many rows, to bound the memory.
READ_BYTES = 2**22  # The size of pyarrow's read buffer.


def read(path: str, layout: Layout) -> FileRows:
    arrow = import_optional("pyarrow", "parquet")
    parquet = import_optional("pyarrow.parquet", "parquet")
    try:
        # The file is opened here, as pyarrow would take a name such as s3://... for a place on the network.
        with open(path, "rb") as source:
            return _read_file(arrow, parquet.ParquetFile(source, buffer_size=READ_BYTES), layout)
    except (arrow.ArrowException, OSError) as error:
        raise InputError(f"it cannot be read as Parquet: {error}") from error


class _Schema:
    """The columns that a Parquet file offers, including the index of a pandas data frame."""

    def __init__(self, arrow_schema: Any) -> None:
        self.top_level_names: list[str] = arrow_schema.names
        # Each column's Arrow type, by name. An extension type, such as a tensor, counts as what stores it.
        self.types = {
            name: getattr(column.type, "storage_type", column.type)
            for name, column in _flatten_columns(arrow_schema.empty_table()).items()
        }
        # pandas lists each level of its index as a column's name, or as a dict that describes a range.
        self.pandas_index = (arrow_schema.pandas_metadata or {}).get("index_columns", [])
        # A range exists only in the metadata. If it has a name of its own, it can be read like a column.
        self.ranges = {
            level["name"]: level
            for level in self.pandas_index
            if isinstance(level, dict) and level["name"] is not None and level["name"] not in self.types
        }
        self.names = [*self.types, *self.ranges]


def _read_file(arrow: Any, file: Any, layout: Layout) -> FileRows:
    schema = _Schema(file.schema_arrow)
    layout.require_columns_exist(schema.names)
    list_names = [name for name, arrow_type in schema.types.items() if _is_numeric_list(arrow, arrow_type)]
    list_name = layout.choose_vector_column(list_names)
    id_name = _choose_id_column(schema, layout)

    if list_name is None:
        vector_names = _choose_coordinates(arrow, schema, id_name, layout)
        value_type = schema.types[vector_names[0]]
    else:
        vector_names = [list_name]
        value_type = schema.types[list_name].value_field.type
    is_list_column = list_name is not None
    # The NumPy dtype is taken from an empty array, as the Arrow type's to_pandas_dtype would need pandas.
    dtype = arrow.nulls(size=0, type=value_type).to_numpy().dtype
    with Spool(dtype) as spool:
        dim = _copy_vectors(file, vector_names, is_list_column, spool)
        values = spool.to_matrix(dim)

    ids = None
    if id_name is not None:
        id_array, _ = parse_new_ids(_read_column(arrow, file, schema, id_name), len(values))
        ids = id_array.tolist()
        if len(ids) != len(values):
            raise InputError(
                f"its index has {len(ids):,} ids for {len(values):,} rows. Pass id_column=False."
            )
    attributes = {name: _read_column(arrow, file, schema, name) for name in layout.attributes}

    if is_list_column:
        return FileRows(values, ids, attributes=attributes)
    rows = FileRows(values, ids, columns=vector_names, attributes=attributes)
    require_no_id_like_column(rows, ids is not None, layout)
    return rows


def _is_numeric(arrow: Any, arrow_type: Any) -> bool:
    return bool(arrow.types.is_floating(arrow_type) or arrow.types.is_integer(arrow_type))


def _is_numeric_list(arrow: Any, arrow_type: Any) -> bool:
    return hasattr(arrow_type, "value_field") and _is_numeric(arrow, arrow_type.value_field.type)


def _choose_id_column(schema: _Schema, layout: Layout) -> str | None:
    """Return the column of ids, or None. Failing all else, it is a pandas index with a name like "doc_id"."""
    id_name = layout.choose_id_column(schema.names)
    if id_name is not None or layout.id_column is not None or len(schema.pandas_index) != 1:
        return id_name
    for name in (*schema.ranges, *schema.pandas_index):
        # pandas stores an unnamed index as the column "__index_level_0__".
        is_named = isinstance(name, str) and not name.startswith("__index")
        if is_named and is_likely_id_name(name) and name not in layout.skip_columns:
            return str(name)
    return None


def _choose_coordinates(arrow: Any, schema: _Schema, id_name: str | None, layout: Layout) -> list[str]:
    """Return the columns that each hold one dimension. Raise unless they are all numbers of one type."""
    all_names = schema.top_level_names
    excluded = (id_name, *layout.non_vector_columns, *schema.pandas_index)
    candidates = [position for position, name in enumerate(all_names) if name not in excluded]
    names = [all_names[position] for position in choose_coordinate_columns(all_names, candidates, layout)]

    first_name_by_type = {schema.types[name]: name for name in reversed(names)}
    if len(first_name_by_type) != 1 or not _is_numeric(arrow, schema.types[names[0]]):
        raise InputError(
            "it has no column of lists, and its other columns are not all numbers of one type: see "
            f"{format_names(first_name_by_type.values())}. Name those that are not part of the vectors in "
            "skip_columns= or attributes=."
        )
    return names


def _read_column(arrow: Any, file: Any, schema: _Schema, name: str) -> Any:
    """Read a whole column of ids or of an attribute, as a range, a list or an array."""
    if name in schema.ranges:
        level = schema.ranges[name]
        return range(level["start"], level["stop"], level["step"])
    column = _flatten_columns(file.read([name]))[name]
    # An index compares a narrow float attribute at its own precision, so it must not become a Python float.
    if column.type in (arrow.float32(), arrow.float16()):
        return column.to_numpy()
    return column.to_pylist()


def _flatten_columns(table: Any) -> dict[str, Any]:
    """Return a table's columns by name, and the fields of structs under names such as ``doc.embedding``."""
    columns = {name: table.column(position) for position, name in enumerate(table.schema.names)}
    pending = list(columns.items())
    for name, column in pending:  # The list grows during the loop, so that nested structs are visited too.
        if str(column.type).startswith("struct<"):
            for field, field_column in zip(column.type, column.flatten(), strict=True):
                dotted_name = f"{name}.{field.name}"
                columns.setdefault(dotted_name, field_column)
                pending.append((dotted_name, field_column))
    return columns


def _copy_vectors(file: Any, names: list[str], is_list_column: bool, spool: Spool) -> int:
    """Append the vectors to ``spool``, and return their dimension.

    ``names`` has either one column of lists, or a column for each dimension.
    """
    rows_done = 0
    dim = 0
    for batch in file.iter_batches(BATCH_ROWS, columns=names):
        if len(batch) == 0:
            continue
        columns = _flatten_columns(batch)
        if is_list_column:
            vectors = from_arrow(names[0], columns[names[0]], rows_done)
        else:
            vectors = _stack_columns(columns, names, rows_done)
        assert vectors is not None
        if rows_done > 0 and vectors.shape[1] != dim:
            raise DimensionMismatchError(
                f"{names[0]}: row {rows_done} has {vectors.shape[1]:,} values, but others have {dim:,}."
            )
        spool.append(vectors)
        rows_done += len(vectors)
        dim = vectors.shape[1]
    return dim


def _stack_columns(columns: dict[str, Any], names: list[str], first_row: int) -> NDArray[Any]:
    """Put a batch's columns side by side in a matrix. An error for a null counts rows from ``first_row``."""
    for name in names:
        if columns[name].null_count:
            row = first_row + columns[name].to_pylist().index(None)
            raise InputError(f"row {row} has a null in its column {name!r:.60}.")
    return np.stack([columns[name].to_numpy() for name in names], axis=1)
