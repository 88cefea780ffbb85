"""Parquet, through pyarrow: a column of lists, or else a column for each dimension."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._util.columns import from_arrow
from .._util.extras import optional
from .._util.ids import new_ids
from ..errors import DimensionMismatchError, InputError
from .coordinates import chosen_coordinates, require_no_ids
from .layout import FileRows, Layout, listed, names_ids
from .spool import Spool

PARQUET_START = b"PAR1"
BATCH_ROWS, READ_BYTES = 4096, 2**22


def read(path: str, layout: Layout) -> FileRows:
    arrow, parquet = optional("pyarrow", "parquet"), optional("pyarrow.parquet", "parquet")
    try:
        # Opened here, as pyarrow would take a name such as s3://... for a place on the network.
        with open(path, "rb") as source:
            return _read(arrow, parquet.ParquetFile(source, buffer_size=READ_BYTES), layout)
    except (arrow.ArrowException, OSError) as error:
        raise InputError(f"it cannot be read as Parquet: {error}") from error


def _read(arrow: Any, file: Any, layout: Layout) -> FileRows:
    def is_number(kind: Any) -> bool:
        return bool(arrow.types.is_floating(kind) or arrow.types.is_integer(kind))

    fields = _flattened(file.schema_arrow.empty_table())
    types = {name: getattr(column.type, "storage_type", column.type) for name, column in fields.items()}
    # pandas stores its index as columns, or a range in the metadata alone.
    of_pandas = (file.schema_arrow.pandas_metadata or {}).get("index_columns", [])
    ranges = {
        each["name"]: each
        for each in of_pandas
        if isinstance(each, dict) and each["name"] not in (None, *types)
    }
    layout.require_names([*types, *ranges])
    lists = [
        name
        for name, kind in types.items()
        if hasattr(kind, "value_field") and is_number(kind.value_field.type)
    ]
    column, id_name = layout.vector_column(lists), layout.ids_among([*types, *ranges])
    if id_name is None and layout.id_column is None and len(of_pandas) == 1:
        named = [
            each for each in (*ranges, *of_pandas) if isinstance(each, str) and not each.startswith("__index")
        ]
        id_name = next((each for each in named if names_ids(each) and each not in layout.skip_columns), None)
    names = [column] if column is not None else []
    if column is None:
        top = file.schema_arrow.names
        free = [
            place for place, name in enumerate(top) if name not in (id_name, *layout.set_aside, *of_pandas)
        ]
        names = [top[place] for place in chosen_coordinates(top, free, layout)]
    if column is None and not (len(kinds := {types[each] for each in names}) == 1 and is_number(*kinds)):
        odd = {types[each]: each for each in reversed(names)}.values()
        raise InputError(
            "it has no column of lists, and its other columns are not all numbers of one type: see "
            f"{listed(odd)}. Name those that are no values in skip_columns= or attributes=."
        )
    kind = types[names[0]] if column is None else types[column].value_field.type
    with Spool(arrow.nulls(0, kind).to_numpy().dtype) as spool:  # to_pandas_dtype would need pandas.
        values = spool.rows(_copy_rows(file, names, column is not None, spool))

    def whole(name: str) -> Any:
        if own := ranges.get(name):
            return range(own["start"], own["stop"], own["step"])
        column = _flattened(file.read([name]))[name]
        # An index compares a float32 attribute as such, so it must not become a Python float.
        return column.to_numpy() if column.type in (arrow.float32(), arrow.float16()) else column.to_pylist()

    ids = None if id_name is None else new_ids(whole(id_name), len(values))[0].tolist()
    if ids is not None and len(ids) != len(values):
        raise InputError(f"its index has {len(ids):,} ids for {len(values):,} rows. Pass id_column=False.")
    attributes = {each: whole(each) for each in layout.attributes}
    found = FileRows(values, ids, (), names if column is None else None, attributes)
    if column is None:
        require_no_ids(found, ids is not None, layout)
    return found


def _flattened(table: Any) -> dict[str, Any]:
    """Return the columns, and those in structs under names such as ``doc.embedding``."""
    columns = {name: table.column(place) for place, name in enumerate(table.schema.names)}
    pending = list(columns.items())
    for name, column in pending:
        if str(column.type).startswith("struct<"):
            for field, inner in zip(column.type, column.flatten(), strict=True):
                columns.setdefault(f"{name}.{field.name}", inner)
                pending.append((f"{name}.{field.name}", inner))
    return columns


def _copy_rows(file: Any, names: list[str], is_lists: bool, spool: Spool) -> int:
    """Returns the dimension."""
    done = dim = 0
    for batch in filter(len, file.iter_batches(BATCH_ROWS, columns=names)):
        columns = _flattened(batch)
        rows = (
            from_arrow(names[0], columns[names[0]], done) if is_lists else _side_by_side(columns, names, done)
        )
        assert rows is not None
        if done and rows.shape[1] != dim:
            raise DimensionMismatchError(
                f"{names[0]}: row {done} has {rows.shape[1]:,} values, but others have {dim:,}."
            )
        spool.append(rows)
        done, dim = done + len(rows), rows.shape[1]
    return dim


def _side_by_side(columns: dict[str, Any], names: list[str], first: int) -> NDArray[Any]:
    for name in names:
        if columns[name].null_count:
            row = first + columns[name].to_pylist().index(None)
            raise InputError(f"row {row} has a null in its column {name!r:.60}.")
    return np.stack([columns[name].to_numpy() for name in names], axis=1)
