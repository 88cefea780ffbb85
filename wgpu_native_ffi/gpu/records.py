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
    if isinstance(data, bytes):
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
    if dtype.base.names and (columns := _as_columns(data, dtype.base)) is not None:
        data = _from_columns(columns, dtype.base)
    elif not isinstance(data, list | tuple | int | float):
        data = as_array(name, data)
    elif isinstance(data, list) and data:
        data = _as_exact_array(data, dtype.base)
    if dtype.names and isinstance(data, np.ndarray) and _is_laid_out_as(data.dtype, dtype):
        return data.view(dtype)
    shape = _leading_shape(data, dtype)
    array = np.zeros(shape, dtype)
    if array.size or isinstance(data, list | tuple):  # An empty array need not have the fields.
        kind = _repeated(_type_of(dtype, is_element), shape)
        try:
            packing.store(kind, data, array.reshape(-1).view(np.uint8), 0)
        except packing.PackingError as error:
            raise type(error)(f"{name}: {error}") from None
    return array


def _as_columns(data: Any, dtype: Dtype) -> Mapping[str, Any] | None:
    """Return the fields of a dict or named tuple, or of a list of simple records. They pack faster so."""
    if isinstance(data, Mapping):
        return data
    if hasattr(data, "_asdict"):
        return dict(data._asdict())
    names = dtype.names or ()
    if not isinstance(data, list) or _nesting(dtype) > 1:
        return None
    kinds = {*map(type, data)}
    if kinds == {dict} and all(row.keys() == {*names} for row in data):
        return {name: [row[name] for row in data] for name in names}
    if kinds == {tuple} and {*map(len, data)} == {len(names)} and _is_one_record(data[0], dtype):
        return {name: [row[i] for row in data] for i, name in enumerate(names)}
    return None


def _as_exact_array(items: list[Any], dtype: Dtype) -> Any:
    """Return a list as an array, which packs faster, unless NumPy would lose or misread some of it."""
    if dtype.names and {*map(type, items)} != {np.void}:
        return items
    array = as_array("The list", items)
    is_rounded = dtype.kind in "iu" and array.dtype.kind == "f"  # A large integer beside a float would be.
    return items if array.dtype.kind not in "biufcV" or is_rounded else array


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
    if given.fields is None or dtype.fields is None:
        return given == dtype
    if given.itemsize != dtype.itemsize or len(given.fields) != len(dtype.fields):
        return False
    for (name, field), (own_name, own) in zip(given.fields.items(), dtype.fields.items(), strict=True):
        is_moved = name != own_name and name in dtype.fields
        is_in_place = field[1] == own[1] and field[0].shape == own[0].shape
        if is_moved or not (is_in_place and _is_laid_out_as(field[0].base, own[0].base)):
            return False
    return True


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
