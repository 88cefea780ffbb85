"""Laying out a caller's data for a buffer: records (structs) are repacked by field, and vec3s padded."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._util.arrays import as_array
from ..errors import DimensionMismatchError, InputError
from .dtypes import check_cast

MAX_AXES = 32


def arranged(data: Any, dtype: np.dtype[Any]) -> NDArray[Any]:
    """The data as an array that can be cast to ``dtype.base``, and ends in that dtype's own axes.

    Records are repacked by field name. They may also come as a dict of columns, or a list of dicts or tuples.
    """
    if isinstance(data, bytes | bytearray):
        if len(data) % dtype.itemsize:
            raise DimensionMismatchError(f"{len(data):,} bytes are no whole number of {dtype} values.")
        return np.frombuffer(data, dtype)
    if dtype.base.names is not None:
        return _records(data, dtype.base, "The array")
    array = as_array("The array", data)
    return _padded(array, dtype.shape, "The array") if dtype.shape else array


def _padded(array: NDArray[Any], shape: tuple[int, ...], name: str) -> NDArray[Any]:
    """In an array or a matrix, a vec3 is padded to four values."""
    ending = array.shape[max(array.ndim - len(shape), 0) :]
    if shape[-1:] == (4,) and ending == (*shape[:-1], 3):
        return np.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, 1)])
    if ending != shape:
        raise DimensionMismatchError(f"{name} has the shape {array.shape}, which does not end in {shape}.")
    return array


def _records(data: Any, dtype: np.dtype[Any], name: str) -> NDArray[Any]:
    if isinstance(data, np.ndarray) and data.dtype == dtype:
        return data
    columns = _columns(data, dtype, name)
    fields = {key: _field(column, dtype[key], f"The field {key}") for key, column in columns.items()}
    shapes = {key: field.shape[: field.ndim - dtype[key].ndim] for key, field in fields.items()}
    if len({*shapes.values()} - {()}) > 1:
        raise DimensionMismatchError(f"The fields are for different numbers of records: {shapes}.")
    if type(data) is tuple and max(shapes.values()) and not _holds_records(data, dtype):
        raise InputError(
            f"{name} is a tuple, which means one record. Pass a list of records, or a dict of columns."
        )
    records = np.zeros(max(shapes.values()), dtype)
    for key, field in fields.items():
        records[key] = field
    return records


def _field(column: Any, dtype: np.dtype[Any], name: str) -> NDArray[Any]:
    array = _records(column, dtype.base, name) if dtype.base.names else as_array(name, column)
    check_cast(array, dtype.base, name.replace("The", "the", 1))
    if dtype.shape == (4,) and array.shape[-1:] == (3,):  # A vec4, not a vec3 with padding
        raise DimensionMismatchError(f"{name} has the shape {array.shape}, which does not end in (4,).")
    return _padded(array, dtype.shape, name)


def _columns(data: Any, dtype: np.dtype[Any], name: str, depth: int = 0) -> Mapping[str, Any]:
    names = dtype.names or ()
    if isinstance(data, list) and not any(isinstance(row, np.generic | np.ndarray) for row in data[:1]):
        if depth == MAX_AXES:
            raise InputError(f"The records lie in lists that nest more than {MAX_AXES} deep.")
        rows = [_columns(row, dtype, f"Record {i}", depth + 1) for i, row in enumerate(data)]
        return {key: [row[key] for row in rows] or np.zeros(0, dtype[key]) for key in names}
    if isinstance(data, tuple) and len(data) == len(names) and not _holds_records(data, dtype):
        data = dict(zip(getattr(data, "_fields", names), data, strict=True))
    if isinstance(data, Mapping):
        if data.keys() != {*names}:
            raise _wrong_fields(name, [*data], names)
        return data
    array = as_array(name, data)
    if not array.size and not array.dtype.names:
        array = np.zeros(array.shape, dtype)
    given = array.dtype.names or ()
    if {*names} <= {*given}:
        return {key: array[key] for key in names}
    is_renamed = len(given) == len(names) and all(
        a == b or a not in names for a, b in zip(given, names, strict=True)
    )
    if not (is_renamed and _layout(array.dtype) == _layout(dtype)):
        raise _wrong_fields(name, given, names)
    return {key: array[own] for key, own in zip(names, given, strict=True)}


def _layout(dtype: np.dtype[Any]) -> list[Any]:
    return [field[:2] for field in (dtype.fields or {}).values()]


def _holds_records(data: tuple[Any, ...], dtype: np.dtype[Any]) -> bool:
    """Is the tuple empty or made of whole NumPy records, as opposed to the fields of one record?

    A field may be a record too, but one that nests less deeply than ``dtype``.
    """
    first: Any = data
    for _ in range(MAX_AXES):
        if not isinstance(first, tuple | list):
            break
        if not first:
            return True
        first = first[0]
    return isinstance(first, np.void | np.ndarray) and _nesting(first.dtype) >= _nesting(dtype)


def _nesting(dtype: np.dtype[Any]) -> int:
    """0 for numbers, 1 for records of numbers, and so on."""
    return max((1 + _nesting(dtype[key].base) for key in dtype.names or ()), default=0)


def _wrong_fields(name: str, given: Iterable[object], names: Iterable[str]) -> InputError:
    has = ", ".join(map(str, given))
    return InputError(
        f"{name} has {f'the fields {has}' if has else 'no fields'}, but needs {', '.join(names)}."
    )
