"""Converts columns of vectors from Arrow, pandas and polars to 2-D arrays, and names any bad row.

None of those libraries is imported here: their objects are recognized by their modules and attributes. A
parameter called ``name`` is the name of the user's argument, and ``first_row`` is the number that error
messages give to the first row at hand.
"""

from __future__ import annotations

import sys
from collections import Counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import DimensionMismatchError, InputError

LENGTH_SAMPLE_ROWS = 100  # The most common length among this many leading rows is taken to be the right one.


def column_as_array(name: str, value: Any) -> NDArray[Any] | None:
    """Convert a column of lists, or a table with only such a column. Return None for any other value.

    Values that are contiguous already are not copied.
    """
    library = type(value).__module__.partition(".")[0]
    if library not in ("pyarrow", "pandas", "polars"):
        return None

    # Look at the class, because a pandas object has an attribute for each label of its rows or columns.
    if hasattr(type(value), "columns") and len(value.columns) == 1:
        value = _only_column(value, library)

    if library == "polars":
        return _from_polars(name, value)
    if library == "pandas":
        return _from_pandas(name, value)
    if isinstance(value, sys.modules["pyarrow"].Scalar):  # A scalar can be one row of a column of lists.
        values = getattr(value, "values", None)
        return None if values is None else _arrow_values_as_array(name, values, len(values), 0)
    return from_arrow(name, value)


def _only_column(table: Any, library: str) -> Any:
    if library == "pandas":
        return table.iloc[:, 0]
    if library == "polars":
        return table.to_series()
    return table[0]


def has_nulls(column: Any) -> bool:
    """Return whether a pandas, polars or Arrow column has missing values."""
    if hasattr(column, "isna"):
        return bool(column.isna().any())
    null_count = getattr(column, "null_count", 0)  # This is a method in polars, and a number in Arrow.
    return bool(null_count() if callable(null_count) else null_count)


def from_arrow(name: str, column: Any, first_row: int = 0) -> NDArray[Any] | None:
    """Convert an Arrow column of lists, or return None for a column of another type. Nulls always raise."""
    arrow_type = getattr(column, "type", None)
    # An extension type, such as a tensor, wraps the plain type in which it is stored.
    arrow_type = getattr(arrow_type, "storage_type", arrow_type)
    is_list_type = hasattr(arrow_type, "value_field")
    if not is_list_type:
        # NumPy would silently read a null as NaN, or in a categorical column as another row's category.
        if arrow_type is not None and has_nulls(column):
            raise _null_error(name, first_row + column.to_pylist().index(None))
        return None

    parts: list[NDArray[Any]] = []
    for chunk in filter(len, getattr(column, "chunks", [column])):
        chunk = getattr(chunk, "storage", chunk)
        if chunk.null_count:
            raise _null_error(name, first_row + _first_arrow_null(chunk))
        dim = getattr(arrow_type, "list_size", None)
        if dim is None:  # The type lets the lists differ in length.
            earlier_dim = parts[0].shape[1] if parts else None
            dim = _require_common_length(name, chunk.value_lengths().to_numpy(), first_row, earlier_dim)
        values = _arrow_values_as_array(name, chunk.flatten(), dim, first_row)
        parts.append(values.reshape(len(chunk), dim))
        first_row += len(chunk)

    if not parts:
        return np.empty(0, np.float32)
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def _arrow_values_as_array(name: str, values: Any, dim: int, first_row: int) -> NDArray[Any]:
    """Convert the flattened values of Arrow lists, each of length ``dim``, to a 1-D array."""
    if values.null_count:
        row, column = divmod(_first_arrow_null(values), dim)
        raise _null_error(name, first_row + row, column)
    return np.asarray(values.to_numpy(zero_copy_only=False))


def _from_pandas(name: str, column: Any) -> NDArray[Any] | None:
    """Convert a Series that holds Arrow lists, or vectors as objects. Return None for any other value."""
    if getattr(column, "ndim", 1) > 1:
        return None
    dtype = getattr(column, "dtype", None)
    if hasattr(dtype, "pyarrow_dtype"):
        return from_arrow(name, sys.modules["pyarrow"].array(column))
    if dtype != np.dtype(object):
        return None
    return stack_rows(name, column.to_numpy()) if len(column) else np.empty(0, np.float32)


def _from_polars(name: str, column: Any) -> NDArray[Any] | None:
    """Convert a polars Series of the type List or Array. Return None for any other value."""
    type_name = type(getattr(column, "dtype", None)).__name__
    if type_name not in ("List", "Array"):
        return None
    if not len(column):
        return np.empty(0, np.float32)
    if column.null_count():
        raise _null_error(name, _first_true(column.is_null().to_numpy()))

    has_fixed_size = type_name == "Array"
    if has_fixed_size:
        dim = column.dtype.size
    else:
        dim = _require_common_length(name, column.list.len().to_numpy(), 0, None)
    if not dim:
        return np.empty((len(column), 0), np.float32)

    values = column.arr.explode() if has_fixed_size else column.list.explode()
    if values.null_count():
        row, position = divmod(_first_true(values.is_null().to_numpy()), dim)
        raise _null_error(name, row, position)
    inner_shape = getattr(values.dtype, "shape", ())  # The items may be Arrays themselves.
    return np.asarray(values.to_numpy()).reshape(len(column), dim, *inner_shape)


def stack_rows(name: str, rows: Any) -> NDArray[Any] | None:
    """Stack the vectors in a list or a 1-D array of objects. Return None if no item is a vector.

    Raise InputError for a row that is not a vector, has masked values, or differs in length from the others.
    """
    if not any(map(_is_vector, rows)):
        return None
    for row, vector in enumerate(rows):
        if not _is_vector(vector):
            raise InputError(f"{name}: row {row} is {vector!r:.40}, and not a vector.")
        require_unmasked(name, vector, row)

    lengths = np.fromiter(map(len, rows), np.intp, len(rows))
    _require_common_length(name, lengths, 0, None)
    try:
        return np.array(list(rows))
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"{name} cannot be read as an array: {error}") from error


def _is_vector(value: Any) -> bool:
    return isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0


def require_unmasked(name: str, value: Any, row: int | None = None) -> None:
    """Refuse a NumPy masked array that has masked values. If ``value`` is a single row, pass its number."""
    if hasattr(value, "mask") and isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        if row is None:
            masked_positions = np.argwhere(np.atleast_2d(value.mask))
            row = int(masked_positions[0, 0])
        raise InputError(f"{name}: row {row} has masked values. Fill them or drop their rows first.")


def _require_common_length(name: str, lengths: NDArray[Any], first_row: int, expected: int | None) -> int:
    """Return the length that all the rows have, or raise for the first row that has another.

    If no length is ``expected``, the most common one is, so that an odd row is blamed even if it comes first.
    """
    if expected is None:
        [(expected, _)] = Counter(lengths[:LENGTH_SAMPLE_ROWS].tolist()).most_common(1)
    differs = lengths != expected
    if differs.any():
        row = _first_true(differs)
        raise DimensionMismatchError(
            f"{name}: row {first_row + row} has {lengths[row]:,} values, but others have {expected:,}."
        )
    return int(expected)


def _first_true(flags: NDArray[Any]) -> int:
    return int(flags.argmax())


def _first_arrow_null(values: Any) -> int:
    return _first_true(values.is_null().to_numpy(zero_copy_only=False))


def _null_error(name: str, row: int, column: int | None = None) -> InputError:
    problem = "is null" if column is None else f"has a null in column {column}"
    return InputError(f"{name}: row {row} {problem}. Fill or drop such rows first.")
