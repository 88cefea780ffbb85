"""Turn a caller's data into an array of a buffer's dtype.

The data may be an array, nested lists, or *records*: values of a structured dtype, given as dicts, tuples or
a dict of columns. This module works out the data's shape, and describes the dtype as a WGSL `Type`. Then
wgsl/packing.py stores the values, by the same rules as for a kernel's arguments.

A dtype may have *axes of its own*, as ``np.dtype(("f4", (4,)))`` has. They come last in the array's shape.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._util.arrays import as_array
from ..errors import DimensionMismatchError
from .wgsl import packing
from .wgsl.layout import Array, Dtype, Member, Scalar, Struct, Type

MAX_AXES = 16  # Nested lists are followed only this deep, because a list may contain itself.


def arrange_for_upload(data: Any, dtype: Dtype) -> NDArray[Any]:
    """Return the data as an array whose shape ends in the dtype's own axes.

    Bytes are reinterpreted and records are packed. Plain numbers of the right shape keep their dtype, and the
    caller casts them as it uploads them.
    """
    if isinstance(data, bytes):
        if len(data) % dtype.itemsize:
            raise DimensionMismatchError(f"{len(data):,} bytes are no whole number of {dtype} values.")
        return np.frombuffer(data, dtype)
    if dtype.base.names:
        return pack_values(data, dtype, "The records")

    array = as_array("The array", data)
    if array.shape[array.ndim - dtype.ndim :] == dtype.shape:
        return array
    return pack_values(array, dtype, "The array", is_element=True)


def pack_values(data: Any, dtype: Dtype, name: str, is_element: bool = False) -> NDArray[Any]:
    """Convert any number of values to an array of ``dtype``. A list is an axis, and a dict may hold columns.

    ``name`` is the data's name in error messages. ``is_element`` says that the dtype may be the element of a
    WGSL array. There a vec3 is padded to 4 values, so the dtype's last axis of 4 also accepts 3.
    """
    columns = _as_columns(data, dtype.base) if dtype.base.names else None
    if columns is not None:
        data = _join_columns(columns, dtype.base)
    elif not isinstance(data, list | tuple | int | float):
        data = as_array(name, data)
    elif isinstance(data, list) and data:
        data = _as_array_if_exact(data, dtype.base)

    if dtype.names and isinstance(data, np.ndarray) and _has_same_layout(data.dtype, dtype):
        return data.view(dtype)

    shape = _leading_shape(data, dtype)
    array = np.zeros(shape, dtype)
    # An empty NumPy array need not have the right fields. A list such as [[], [1]] must still be checked.
    if array.size or isinstance(data, list | tuple):
        wgsl_type = _nest_in_arrays(_describe_dtype(dtype, is_element), shape)
        try:
            packing.store(wgsl_type, data, array.reshape(-1).view(np.uint8), 0)
        except packing.PackingError as error:
            raise type(error)(f"{name}: {error}") from None
    return array


def _as_columns(data: Any, dtype: Dtype) -> Mapping[str, Any] | None:
    """Return the data by field if it is a dict, a named tuple or a list of flat records, and otherwise None.

    A list packs faster by columns than record by record.
    """
    if isinstance(data, Mapping):
        return data
    if hasattr(data, "_asdict"):
        return dict(data._asdict())
    if not isinstance(data, list) or _record_depth(dtype) > 1:
        return None

    names = dtype.names or ()
    row_types = {*map(type, data)}
    if row_types == {dict} and all(row.keys() == {*names} for row in data):
        return {name: [row[name] for row in data] for name in names}
    if row_types == {tuple} and {*map(len, data)} == {len(names)} and _is_one_record(data[0], dtype):
        return {name: [row[i] for row in data] for i, name in enumerate(names)}
    return None


def _as_array_if_exact(items: list[Any], dtype: Dtype) -> Any:
    """Return a list as an array, which packs faster. Return the list if NumPy would round or misread it."""
    if dtype.names and {*map(type, items)} != {np.void}:
        return items
    array = as_array("The list", items)
    if array.dtype.kind not in "biufcV":
        return items
    # One float in the list makes the whole array floats, which would round any large integer.
    may_be_rounded = dtype.kind in "iu" and array.dtype.kind == "f"
    return items if may_be_rounded else array


def _join_columns(columns: Mapping[str, Any], dtype: Dtype) -> NDArray[Any]:
    """Make records from a column for each field. A column with a single value repeats in every record."""
    packing.check_names("The record", dtype.names or (), columns)
    fields = {name: pack_values(column, dtype[name], f"The field {name}") for name, column in columns.items()}

    leading_shapes = {name: field.shape[: field.ndim - dtype[name].ndim] for name, field in fields.items()}
    column_shapes = {shape for shape in leading_shapes.values() if shape}  # A single value has the shape ().
    if len(column_shapes) > 1:
        raise DimensionMismatchError(f"The fields are for different numbers of records: {leading_shapes}.")

    shape = column_shapes.pop() if column_shapes else ()
    records = np.zeros(shape, dtype)
    for name, field in fields.items():
        records[name] = field
    return records


def _has_same_layout(source: Dtype, target: Dtype) -> bool:
    """Return whether two dtypes have the same fields in the same places.

    A field of ``source`` may have another name, unless ``target`` uses that name for a different field.
    """
    if source.fields is None or target.fields is None:
        return source == target
    if source.itemsize != target.itemsize or len(source.fields) != len(target.fields):
        return False

    for source_name, target_name in zip(source.fields, target.fields, strict=True):
        if source_name != target_name and source_name in target.fields:
            return False
        source_field, source_offset = source.fields[source_name][:2]
        target_field, target_offset = target.fields[target_name][:2]
        if source_offset != target_offset or source_field.shape != target_field.shape:
            return False
        if not _has_same_layout(source_field.base, target_field.base):
            return False
    return True


def _leading_shape(data: Any, dtype: Dtype) -> tuple[int, ...]:
    """Return the data's shape without the dtype's own axes. Only the first item at each depth is examined."""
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
    """Return whether a tuple holds the fields of one record, and not several whole NumPy records.

    The first item that is not a tuple or a list decides. If it nests as deeply as ``dtype``, it is a whole
    record. A field may be a record too, but one that nests less deeply.
    """
    first: Any = data
    for _ in range(MAX_AXES):
        if isinstance(first, tuple | list):
            first = first[0] if first else np.zeros(0, dtype)  # An empty list counts as a list of records.
    first_depth = _record_depth(first.dtype) if isinstance(first, np.void | np.ndarray) else 0
    return first_depth < _record_depth(dtype)


def _record_depth(dtype: Dtype) -> int:
    """Return 0 for numbers, 1 for records of numbers, 2 for records of such records, and so on."""
    if not dtype.names:
        return 0
    return 1 + max(_record_depth(dtype[name].base) for name in dtype.names)


def _describe_dtype(dtype: Dtype, is_element: bool = False) -> Type:
    """Return a `Type` with the dtype's layout. Its alignments are 1, so the packer adds no padding."""
    if dtype.shape:
        element = _describe_dtype(dtype.base)
        count = dtype.shape[-1]
        # As the element of an array, a vec3 has a fourth value for its padding.
        is_in_array = is_element or dtype.ndim > 1
        may_be_padded = count == 4 and isinstance(element, Scalar) and is_in_array
        last_axis = Array(f"an axis of {count}", element, count, alignment=1, may_be_padded=may_be_padded)
        return _nest_in_arrays(last_axis, dtype.shape[:-1])
    if dtype.fields is None:
        return Scalar(str(dtype), dtype)
    members = {
        name: Member(_describe_dtype(dtype[name]), dtype.fields[name][1]) for name in dtype.names or ()
    }
    return Struct("the record", members, dtype.itemsize, alignment=1)


def _nest_in_arrays(wgsl_type: Type, shape: tuple[int, ...]) -> Type:
    """Return the type of an array of this shape, whose elements have ``wgsl_type``."""
    for count in reversed(shape):
        wgsl_type = Array(f"an axis of {count}", wgsl_type, count, alignment=1)
    return wgsl_type
