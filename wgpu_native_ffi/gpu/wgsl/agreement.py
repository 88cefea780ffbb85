"""Check whether the bytes of a NumPy array or a Buffer, as they are, have the layout that a shader declares.

Only the dtype and the shape are examined. The comparison works on the declared type's *unit*, which is the
part that repeats: the ``Particle`` of ``array<Particle>``, or the column of a matrix. The *stride* is the
distance in bytes from one unit to the next, or 0 if nothing repeats. A *record* is a NumPy structured value.

The functions named ``..._mismatch`` return a phrase for an error message, or None if the layouts agree.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

import numpy as np

from .layout import Array, Dtype, Scalar, Struct, Type, is_runtime_sized, unpadded_size, unwrap, walk_types

# These two limits bound the time that a comparison of scalars takes. What lies beyond them is not checked.
MAX_COMPARED_SCALARS = 4096  # In one unit.
MAX_COMPARED_UNITS = 16  # In one record, where a record holds several.


def is_filled_by(wgsl_type: Type, shape: tuple[int, ...]) -> bool:
    """Return whether an array of this shape has exactly one number for each scalar of the type.

    The result is False unless the type has only one kind of scalar, and no padding.
    """
    scalar, *other_scalars = wgsl_type.scalar_dtypes
    if other_scalars or find_mismatch(wgsl_type, scalar, shape) or _has_padding(wgsl_type):
        return False
    if len(shape) > 1 and any(_is_vector(part) for part in walk_types(wgsl_type)):
        return False  # The array's rows were meant to be the type's vectors, so they must not be flattened.

    extra_bytes = math.prod(shape) * scalar.itemsize - wgsl_type.size
    if not is_runtime_sized(wgsl_type):
        return extra_bytes == 0
    # A runtime-sized array's `size` counts one element, so the extra bytes must be further whole elements.
    tail = wgsl_type.last_member.type if isinstance(wgsl_type, Struct) else wgsl_type
    return extra_bytes >= 0 and extra_bytes % tail.size == 0


def _has_padding(wgsl_type: Type) -> bool:
    """Return whether the type has unused bytes at any depth."""
    for part in walk_types(wgsl_type):
        if (
            isinstance(part, Struct)
            and sum(member.type.size for member in part.members.values()) != part.size
        ):
            return True
        if isinstance(part, Array) and part.element.size != part.stride:
            return True
    return False


def _is_vector(wgsl_type: Type) -> bool:
    return isinstance(wgsl_type, Array) and wgsl_type.is_vector


def find_mismatch(wgsl_type: Type, dtype: Dtype, shape: tuple[int, ...]) -> str | None:
    """Describe how the layout of data differs from the type's. The total sizes are not compared."""
    field_names = set(dtype.names or ())
    unit, stride = _find_unit(wgsl_type, field_names)
    if field_names:
        return _record_mismatch(unit, stride, dtype)

    if dtype.kind == "c" and not isinstance(unit, Scalar):  # A complex number stands for a pair of floats.
        dtype = _real_dtype(dtype)
        shape = (*shape[:-1], 2 * math.prod(shape[-1:]))
    if not all(_is_compatible(scalar, dtype) for scalar in wgsl_type.scalar_dtypes):
        return f"it holds {dtype}, but the shader reads {wgsl_type.name}"

    outer = unwrap(wgsl_type)
    if len(shape) > 1 and isinstance(outer, Array):
        # Each row of a two-dimensional array stands for one column of a WGSL matrix.
        is_given_as_columns = outer.name.startswith("mat") and len(shape) == 2 and shape[0] > 1
        row_bytes = shape[1] * dtype.itemsize
        if is_given_as_columns and (shape[0] != outer.count or row_bytes != stride):
            return f"its shape is {shape}, but {outer.name} is {outer.count} columns of {stride} bytes"
        # For an array of arrays of scalars, the rows are compared with the inner arrays.
        if outer.element.name.startswith("array") and isinstance(unit, Scalar):
            unit = outer.element
            stride = outer.stride

    if stride <= dtype.itemsize:  # Nothing repeats, or each unit is one number, so any shape will do.
        return None
    return _row_mismatch(unit, stride, dtype, shape)


def _find_unit(wgsl_type: Type, field_names: set[str]) -> tuple[Type, int]:
    """Return the type's unit and its stride, by descending through arrays and structs of one member.

    The descent stops at a struct whose members are all among the data's ``field_names``.
    """
    unit = wgsl_type
    stride = 0
    while not (isinstance(unit, Struct) and unit.members.keys() <= field_names):
        if isinstance(unit, Array) and not unit.is_vector:
            stride = unit.stride
            unit = unit.element
        elif isinstance(unit, Struct) and unwrap(unit) is not unit:
            unit = unit.last_member.type
        else:
            break
    return unit, stride


def _real_dtype(complex_dtype: Dtype) -> Dtype:
    return np.empty(0, complex_dtype).real.dtype


def _is_compatible(declared: Dtype, actual: Dtype) -> bool:
    """Return whether two scalar dtypes are equal, or are the signed and unsigned integers of one size."""
    if declared == actual:
        return True
    return declared.itemsize == actual.itemsize and {declared.kind, actual.kind} == {"i", "u"}


def _row_mismatch(unit: Type, stride: int, dtype: Dtype, shape: tuple[int, ...]) -> str | None:
    """Compare an array of plain numbers with the array of vectors or structs that it stands for."""
    row_bytes = math.prod(shape[-1:]) * dtype.itemsize
    holds_whole_units = row_bytes % stride == 0
    is_dense = not _has_padding(unit)
    if len(shape) < 2:
        if is_dense or holds_whole_units or row_bytes == unpadded_size(unit):
            return None
        return _describe_stride(unit, stride, "it has", row_bytes)

    is_vector = _is_vector(unit)
    lacks_vec3_padding = shape[-1] == 3 and is_vector and stride == 4 * dtype.itemsize
    subarray_sizes = [math.prod(shape[axis:]) * dtype.itemsize for axis in range(1, len(shape))]
    rows_fit = (
        holds_whole_units
        or stride in subarray_sizes  # The last few axes together make one unit.
        or (is_dense and is_vector)  # Shaders read any matrix a vector at a time, whatever its rows' length.
        or (is_dense and stride % row_bytes == 0)  # Several rows make one unit.
    )
    if rows_fit and not lacks_vec3_padding:
        return None
    return _describe_stride(unit, stride, "its rows have", row_bytes)


def _describe_stride(unit: Type, stride: int, subject: str, nbytes: int) -> str:
    return f"{subject} {nbytes:,} bytes, but the shader's array of {unit.name} has a stride of {stride:,}"


def _record_mismatch(unit: Type, stride: int, dtype: Dtype) -> str | None:
    """Compare a record with the unit: by name if it has all the struct's names, or else scalar by scalar."""
    members = unit.members if isinstance(unit, Struct) else {}
    fields: Mapping[str, Any] = dtype.fields or {}
    has_all_names = bool(members) and members.keys() <= fields.keys()

    if stride and not isinstance(unit, Scalar):
        # A record with other names may hold several units.
        size_fits = dtype.itemsize == stride if has_all_names else dtype.itemsize % stride == 0
        if not size_fits:
            return _describe_stride(unit, stride, "its records have", dtype.itemsize)

    for name, member in members.items():
        if name not in fields:
            continue
        field_dtype, offset = fields[name][:2]
        if offset != member.offset:
            return f"its field {name} is at byte {offset:,}, but {unit.name} has it at {member.offset:,}"
        if not has_all_names:
            continue
        if field_dtype.itemsize < unpadded_size(member.type):
            return (
                f"its field {name} has {field_dtype.itemsize:,} bytes, but {member.type.name} has "
                f"{member.type.size:,}"
            )
        mismatch = find_mismatch(member.type, field_dtype.base, field_dtype.shape)
        if mismatch:
            return f"in its field {name}, {mismatch}"

    return None if has_all_names else _scalar_mismatch(unit, stride, dtype)


def _scalar_mismatch(unit: Type, stride: int, dtype: Dtype) -> str | None:
    """Check that the record has a compatible value wherever the shader reads a scalar."""
    unit_starts = range(0, min(dtype.itemsize, MAX_COMPARED_UNITS * stride), stride) if stride else [0]
    for path, scalar, offset in islice(_walk_scalars(unit, "", 0), MAX_COMPARED_SCALARS):
        for unit_start in unit_starts:
            byte = unit_start + offset
            actual = _scalar_dtype_at(dtype, byte % dtype.itemsize)
            if actual is None or not _is_compatible(scalar.dtype, actual):
                subject = path.lstrip(".") or "a value"
                contents = "no value" if actual is None else actual
                return (
                    f"the shader reads {subject} as {scalar.name} at byte {byte:,}, where the record has "
                    f"{contents}"
                )
    return None


def _walk_scalars(wgsl_type: Type, path: str, offset: int) -> Iterator[tuple[str, Scalar, int]]:
    """Yield the path, the type and the offset of each scalar. A path looks like ".position[1]"."""
    if isinstance(wgsl_type, Scalar):
        yield path, wgsl_type, offset
    elif isinstance(wgsl_type, Array):
        for i in range(wgsl_type.count or 1):
            yield from _walk_scalars(wgsl_type.element, f"{path}[{i}]", offset + i * wgsl_type.stride)
    else:
        for name, member in wgsl_type.members.items():
            yield from _walk_scalars(member.type, f"{path}.{name}", offset + member.offset)


def _scalar_dtype_at(dtype: Dtype, offset: int) -> Dtype | None:
    """Return the dtype of the number that starts at this byte of a record, or None if none starts there."""
    if dtype.fields is None:
        if dtype.kind == "c":
            dtype = _real_dtype(dtype)
        return dtype if offset % dtype.itemsize == 0 else None
    for field_dtype, start, *_ in dtype.fields.values():
        if start <= offset < start + field_dtype.itemsize:
            return _scalar_dtype_at(field_dtype.base, (offset - start) % field_dtype.base.itemsize)
    return None
