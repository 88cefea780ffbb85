"""Columns of vectors from Arrow, pandas and polars as 2-D arrays. None of those is imported here."""

from __future__ import annotations

import sys
from collections import Counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import DimensionMismatchError, InputError


def from_column(name: str, value: Any) -> NDArray[Any] | None:
    """None unless it is a column of lists, or a table with only that. Contiguous values are not copied."""
    library = type(value).__module__.partition(".")[0]
    if library not in ("pyarrow", "pandas", "polars"):
        return None
    # Asked of the type, because pandas also answers to the labels of rows and columns.
    if hasattr(type(value), "columns") and len(value.columns) == 1:
        if library == "pandas":
            value = value.iloc[:, 0]
        else:
            value = value.to_series() if library == "polars" else value[0]
    if library == "polars":
        return _from_polars(name, value)
    if library == "pandas":
        if getattr(value, "ndim", 1) > 1:
            return None
        if hasattr(getattr(value, "dtype", None), "pyarrow_dtype"):
            return from_arrow(name, sys.modules["pyarrow"].array(value))
        if getattr(value, "dtype", None) != np.dtype(object):
            return None
        return stacked(name, value.to_numpy()) if len(value) else np.empty(0, np.float32)
    if isinstance(value, sys.modules["pyarrow"].Scalar):  # One row of such a column
        return (
            None
            if (values := getattr(value, "values", None)) is None
            else _numbers(name, values, len(values), 0)
        )
    return from_arrow(name, value)


def has_nulls(column: Any) -> bool:
    if hasattr(column, "isna"):
        return bool(column.isna().any())
    count = getattr(column, "null_count", 0)
    return bool(count() if callable(count) else count)


def from_arrow(name: str, column: Any, first: int = 0) -> NDArray[Any] | None:
    """Errors count rows from ``first``."""
    kind = getattr(column, "type", None)
    kind = getattr(kind, "storage_type", kind)  # Such as a tensor's
    if not hasattr(kind, "value_field"):
        if kind is not None and has_nulls(column):  # NumPy would get NaN, or another row's category.
            raise _null(name, first + column.to_pylist().index(None))
        return None
    parts: list[NDArray[Any]] = []
    for chunk in filter(len, getattr(column, "chunks", [column])):
        chunk = getattr(chunk, "storage", chunk)
        if chunk.null_count:
            raise _null(name, first + _first(chunk.is_null().to_numpy(zero_copy_only=False)))
        if (dim := getattr(kind, "list_size", None)) is None:
            lengths = chunk.value_lengths().to_numpy()
            dim = _common_length(name, lengths, first, parts[0].shape[1] if parts else None)
        parts.append(_numbers(name, chunk.flatten(), dim, first).reshape(len(chunk), dim))
        first += len(chunk)
    return np.empty(0, np.float32) if not parts else parts[0] if len(parts) == 1 else np.concatenate(parts)


def _numbers(name: str, values: Any, dim: int, first: int) -> NDArray[Any]:
    if values.null_count:
        raise _null(name, *divmod(first * dim + _first(values.is_null().to_numpy(zero_copy_only=False)), dim))
    return np.asarray(values.to_numpy(zero_copy_only=False))


def _from_polars(name: str, column: Any) -> NDArray[Any] | None:
    kind = type(getattr(column, "dtype", None)).__name__
    if kind not in ("List", "Array"):
        return None
    if not len(column):
        return np.empty(0, np.float32)
    if column.null_count():
        raise _null(name, _first(column.is_null().to_numpy()))
    dim = (
        column.dtype.size if kind == "Array" else _common_length(name, column.list.len().to_numpy(), 0, None)
    )
    if not dim:
        return np.empty((len(column), 0), np.float32)
    values = (column.arr if kind == "Array" else column.list).explode()
    if values.null_count():
        raise _null(name, *divmod(_first(values.is_null().to_numpy()), dim))
    return np.asarray(values.to_numpy()).reshape(len(column), dim, *getattr(values.dtype, "shape", ()))


def stacked(name: str, rows: Any) -> NDArray[Any] | None:
    """From a list or a 1-D array of objects. None unless one of those is a vector."""
    if not any(map(_is_vector, rows)):
        return None
    for row, each in enumerate(rows):
        if not _is_vector(each):
            raise InputError(f"{name}: row {row} is {each!r:.40}, and not a vector.")
        require_unmasked(name, each, row)
    _common_length(name, np.fromiter(map(len, rows), np.intp, len(rows)), 0, None)
    try:
        return np.array(list(rows))
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"{name} cannot be read as an array: {error}") from error


def _is_vector(value: Any) -> bool:
    return isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0


def require_unmasked(name: str, value: Any, row: int | None = None) -> None:
    if hasattr(value, "mask") and isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        if row is None:
            row = int(np.argwhere(np.atleast_2d(value.mask))[0, 0])
        raise InputError(f"{name}: row {row} has masked values. Fill them or drop their rows first.")


def _common_length(name: str, lengths: NDArray[Any], first: int, known: int | None) -> int:
    """The odd one out is blamed, even if it is the first."""
    usual = Counter(lengths[:100].tolist()).most_common(1)[0][0] if known is None else known
    if (differs := lengths != usual).any():
        row = _first(differs)
        raise DimensionMismatchError(
            f"{name}: row {first + row} has {lengths[row]:,} values, but others have {usual:,}."
        )
    return int(usual)


def _first(flags: NDArray[Any]) -> int:
    return int(flags.argmax())


def _null(name: str, row: int, column: int | None = None) -> InputError:
    what = "is null" if column is None else f"has a null in column {column}"
    return InputError(f"{name}: row {row} {what}. Fill or drop such rows first.")
