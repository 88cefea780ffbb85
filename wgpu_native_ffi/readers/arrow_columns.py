"""Converting Arrow columns of ids and attributes to the values that an index takes.

pyarrow is optional and is imported on first use, so functions take the module as their ``arrow`` argument.
"""

from __future__ import annotations

from datetime import UTC
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import InputError

NANOSECONDS_PER_MICROSECOND = 1000


def flatten_columns(table: Any) -> dict[str, Any]:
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


def is_numeric(arrow: Any, arrow_type: Any) -> bool:
    return bool(arrow.types.is_floating(arrow_type) or arrow.types.is_integer(arrow_type))


def describe_values(arrow: Any, arrow_type: Any) -> str | None:
    """Say what a type holds, in words that are the same for all types whose columns can be joined.

    Return None for a type that holds only nulls or empty lists, as it can be joined with others.
    """
    if arrow.types.is_dictionary(arrow_type):
        return describe_values(arrow, arrow_type.value_type)
    if arrow.types.is_null(arrow_type):
        return None
    if hasattr(arrow_type, "value_field"):
        members = describe_values(arrow, arrow_type.value_field.type)
        return None if members is None else f"lists of {members}"
    if is_numeric(arrow, arrow_type):
        return "numbers"  # pandas writes a column of integers as floats wherever a value is missing.
    if arrow_type in (arrow.string(), arrow.large_string(), arrow.string_view()):
        return "strings"
    if arrow.types.is_timestamp(arrow_type):
        return "datetimes with a time zone" if arrow_type.tz else "datetimes without a time zone"
    if arrow.types.is_struct(arrow_type):
        return "structs"
    return f"{arrow_type} values"


def convert_column(arrow: Any, name: str, column: Any) -> Any:
    """Convert a column to a list or an array. A struct becomes a dict, and a timestamp a datetime."""
    if arrow.types.is_struct(column.type):
        return _convert_structs(arrow, name, column)
    # An index compares a narrow float attribute at its own precision, so it must not become a Python float.
    if column.type in (arrow.float32(), arrow.float16()):
        return column.to_numpy()
    if arrow.types.is_timestamp(column.type):
        return _convert_timestamps(arrow, name, column)
    return _to_list(name, column)


def _convert_structs(arrow: Any, name: str, column: Any) -> list[dict[str, Any] | None]:
    fields = {
        field.name: convert_column(arrow, f"{name}.{field.name}", field_column)
        for field, field_column in zip(column.type, column.flatten(), strict=True)
    }
    return [
        {key: values[row] for key, values in fields.items()} if is_valid else None
        for row, is_valid in enumerate(column.is_valid().to_pylist())
    ]


def _convert_timestamps(arrow: Any, name: str, column: Any) -> list[Any]:
    """Convert timestamps to datetimes. Those with a time zone are given in UTC."""
    unit = column.type.unit
    if unit == "ns":
        _require_whole_microseconds(name, column.cast(arrow.int64()).fill_null(0).to_numpy())
        unit = "us"
    # Arrow stores UTC. Dropping the zone spares a look-up in a database of zones, which Windows may lack.
    datetimes = _to_list(name, column.cast(arrow.timestamp(unit)))
    if column.type.tz is None:
        return datetimes
    return [None if value is None else value.replace(tzinfo=UTC) for value in datetimes]


def _require_whole_microseconds(name: str, nanoseconds: NDArray[np.int64]) -> None:
    finer_rows = np.flatnonzero(nanoseconds % NANOSECONDS_PER_MICROSECOND)
    if len(finer_rows):
        raise InputError(
            f"row {finer_rows[0]} has a time with nanoseconds in its column {name!r:.60}, but attributes "
            "hold whole microseconds. Round the column first."
        )


def _to_list(name: str, column: Any) -> list[Any]:
    """Convert a column to Python values. Name the row of one that Python lacks, such as the year 10000."""
    try:
        return list(column.to_pylist())
    except (OverflowError, ValueError):
        for row, scalar in enumerate(column):
            try:
                scalar.as_py()
            except (OverflowError, ValueError) as error:
                raise InputError(
                    f"row {row} has a value in its column {name!r:.60} that cannot be read: {error}."
                ) from None
        raise


def join_columns(parts: list[Any]) -> Any:
    """Join the converted parts of a column, one from each shard, and keep each value's type."""
    if len(parts) == 1:
        return parts[0]
    are_arrays = all(isinstance(part, np.ndarray) for part in parts)
    if are_arrays and len({part.dtype for part in parts}) == 1:
        return np.concatenate(parts)
    return list(chain.from_iterable(parts))
