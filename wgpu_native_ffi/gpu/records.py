"""Laying out a caller's data for a buffer. This finds its shape, and packing.py stores the values."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._util.arrays import as_array
from ..errors import DimensionMismatchError
from .wgsl import packing
from .wgsl.layout import Array, Dtype, Member, Scalar, Struct, Type

MAX_AXES = 16  # Of nested lists, which may hold themselves


def arranged(data: Any, dtype: Dtype) -> NDArray[Any]:
    """Return the data as an array that ends in the dtype's own axes. Plain numbers are not cast yet."""
    if isinstance(data, bytes | bytearray):
        if len(data) % dtype.itemsize:
            raise DimensionMismatchError(f"{len(data):,} bytes are no whole number of {dtype} values.")
        return np.frombuffer(data, dtype)
    if dtype.base.names:
        return packed(data, dtype, "The records")
    array = as_array("The array", data)
    if array.shape[array.ndim - dtype.ndim :] == dtype.shape:
        return array
    return packed(array, dtype, "The array", is_element=True)


def packed(data: Any, dtype: Dtype, name: str, is_element: bool = False) -> NDArray[Any]:
    """Convert any number of values to ``dtype``. A list is an axis, and a dict may hold columns."""
    if isinstance(data, Mapping) and dtype.names:
        return _from_columns(data, dtype)
    if not isinstance(data, list | tuple | int | float):
        data = as_array(name, data)
        if dtype.names and _is_laid_out_as(data.dtype, dtype):
            return np.asarray(data).view(dtype)
    shape = _leading_shape(data, dtype)
    array = np.zeros(shape, dtype)
    if array.size or isinstance(data, list | tuple):  # An empty array need not have the fields.
        kind = _repeated(_type_of(dtype, is_element), shape)
        try:
            packing.store(kind, data, array.reshape(-1).view(np.uint8), 0)
        except packing.PackingError as error:
            raise type(error)(f"{name}: {error}") from None
    return array


def _from_columns(columns: Mapping[str, Any], dtype: Dtype) -> NDArray[Any]:
    """Join the fields of many records. A field with a single value has it in each record."""
    packing.check_names("The record", dtype.names or (), columns)
    fields = {name: packed(column, dtype[name], f"The field {name}") for name, column in columns.items()}
    shapes = {name: field.shape[: field.ndim - dtype[name].ndim] for name, field in fields.items()}
    if len({*shapes.values()} - {()}) > 1:
        raise DimensionMismatchError(f"The fields are for different numbers of records: {shapes}.")
    records = np.zeros(max(shapes.values()), dtype)
    for name, field in fields.items():
        records[name] = field
    return records


def _is_laid_out_as(given: Dtype, dtype: Dtype) -> bool:
    """Tell whether the records have the same fields in the same places, some perhaps under other names."""
    if not (given.names and dtype.names) or given.itemsize != dtype.itemsize:
        return False
    is_moved = any(
        name != own and name in dtype.names for name, own in zip(given.names, dtype.names, strict=False)
    )
    return not is_moved and [*(given.fields or {}).values()] == [*(dtype.fields or {}).values()]


def _leading_shape(data: Any, dtype: Dtype) -> tuple[int, ...]:
    """Return the axes of the data that come before those of one value, judging by its first items."""
    shape: list[int] = []
    while len(shape) < MAX_AXES and isinstance(data, list | tuple):
        if not data:
            return *shape, 0
        if isinstance(data, tuple) and len(shape) >= dtype.ndim and _is_one_record(data, dtype.base):
            break
        shape.append(len(data))
        data = data[0]
    shape += getattr(data, "shape", ())
    return tuple(shape[: max(len(shape) - dtype.ndim, 0)])


def _is_one_record(data: tuple[Any, ...], dtype: Dtype) -> bool:
    """Tell whether a tuple holds the fields of a record, and not whole NumPy records.

    A field may be a record too, but one that nests less deeply than ``dtype``.
    """
    first: Any = data
    for _ in range(MAX_AXES):
        if isinstance(first, tuple | list):
            first = first[0] if first else np.zeros(0, dtype)
    return (_nesting(first.dtype) if isinstance(first, np.void | np.ndarray) else 0) < _nesting(dtype)


def _nesting(dtype: Dtype) -> int:
    """Return 0 for numbers, 1 for records of numbers, and so on."""
    return max((1 + _nesting(dtype[name].base) for name in dtype.names or ()), default=0)


def _type_of(dtype: Dtype, is_element: bool = False) -> Type:
    """Describe a dtype as the packer's types. In an array, an axis of 4 may be a vec3 with its padding."""
    if dtype.shape:
        element, count = _type_of(dtype.base), dtype.shape[-1]
        may_be_padded = count == 4 and isinstance(element, Scalar) and (is_element or dtype.ndim > 1)
        row = Array(f"an axis of {count}", element, count, 1, may_be_padded)
        return _repeated(row, dtype.shape[:-1])
    if dtype.fields is None:
        return Scalar(str(dtype), dtype)
    members = {name: Member(_type_of(dtype[name]), dtype.fields[name][1]) for name in dtype.names or ()}
    return Struct("the record", members, dtype.itemsize, 1)


def _repeated(kind: Type, shape: tuple[int, ...]) -> Type:
    for count in reversed(shape):
        kind = Array(f"an axis of {count}", kind, count, 1)
    return kind
