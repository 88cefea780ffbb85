"""Whether the bytes of a NumPy array or a Buffer, as they are, have the layout that a shader declares."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

import numpy as np

from .layout import Array, Dtype, Scalar, Struct, Type, extent, is_runtime_sized, parts, unwrapped

# Of a declared type with more scalars than this, only the first are compared.
MAX_COMPARED = 4096


def is_filled_by(kind: Type, shape: tuple[int, ...]) -> bool:
    """Does this shape have a number for each scalar, of a type with one kind of scalar and no padding?"""
    scalar, *others = kind.scalars
    if others or difference(kind, scalar, shape) or not all(map(_is_dense, parts(kind))):
        return False
    if len(shape) > 1 and any(isinstance(part, Array) and part.is_vector for part in parts(kind)):
        return False  # Its rows were meant to be those vectors.
    tail = kind.last.type if isinstance(kind, Struct) else kind
    more = math.prod(shape) * scalar.itemsize - kind.size
    return more >= 0 and not more % tail.size if is_runtime_sized(kind) else not more


def _is_dense(kind: Type) -> bool:
    if isinstance(kind, Struct):
        return sum(member.type.size for member in kind.members.values()) == kind.size
    return isinstance(kind, Scalar) or kind.element.size == kind.stride


def difference(kind: Type, dtype: Dtype, shape: tuple[int, ...]) -> str | None:
    """Say in words how the data's layout differs from the type's. The sizes are not compared."""
    names = {*(dtype.names or ())}
    unit, stride = kind, 0  # What is repeated, and at what distance
    while not (isinstance(unit, Struct) and unit.members.keys() <= names):
        if isinstance(unit, Array) and not unit.is_vector:
            stride, unit = unit.stride, unit.element
        elif isinstance(unit, Struct) and unwrapped(unit) is not unit:
            unit = unit.last.type
        else:
            break
    if names:
        return _record_difference(unit, stride, dtype)
    if dtype.kind == "c" and not isinstance(unit, Scalar):
        dtype, shape = _component(dtype), (*shape[:-1], 2 * math.prod(shape[-1:]))
    if not all(_same(each, dtype) for each in kind.scalars):
        return f"it holds {dtype}, but the shader reads {kind.name}"
    if len(shape) > 1 and isinstance(outer := unwrapped(kind), Array):
        columns = shape[0], shape[1] * dtype.itemsize
        if (
            outer.name.startswith("mat")
            and len(shape) == 2
            and shape[0] > 1
            and columns != (outer.count, stride)
        ):
            return f"its shape is {shape}, but {outer.name} is {outer.count} columns of {stride} bytes"
        if outer.element.name.startswith("array") and isinstance(unit, Scalar):
            unit, stride = outer.element, outer.stride
    return _row_difference(unit, stride, dtype, shape) if stride > dtype.itemsize else None


def _component(dtype: Dtype) -> Dtype:
    return np.empty(0, dtype).real.dtype


def _same(declared: Dtype, given: Dtype) -> bool:
    return declared == given or (
        declared.itemsize == given.itemsize and {declared.kind, given.kind} == {*"iu"}
    )


def _row_difference(unit: Type, stride: int, dtype: Dtype, shape: tuple[int, ...]) -> str | None:
    """For plain numbers that stand for an array of vectors or structs."""
    sizes = [math.prod(shape[axis:]) * dtype.itemsize for axis in range(len(shape))] or [dtype.itemsize]
    row, is_dense = sizes[-1], all(map(_is_dense, parts(unit)))
    if len(shape) < 2:
        is_right = is_dense or not row % stride or row == extent(unit)
        return None if is_right else _stride(unit, stride, "it has", row)
    is_vector = isinstance(unit, Array) and unit.is_vector
    lacks_padding = shape[-1] == 3 and is_vector and stride == 4 * dtype.itemsize
    # Shaders read any matrix a vector at a time, whatever its rows.
    is_right = not row % stride or stride in sizes[1:] or (is_dense and (is_vector or not stride % row))
    return None if is_right and not lacks_padding else _stride(unit, stride, "its rows have", row)


def _stride(unit: Type, stride: int, subject: str, nbytes: int) -> str:
    return f"{subject} {nbytes:,} bytes, but the shader's array of {unit.name} has a stride of {stride:,}"


def _record_difference(unit: Type, stride: int, dtype: Dtype) -> str | None:
    """By name if the record has the struct's names, and otherwise scalar by scalar."""
    members = unit.members if isinstance(unit, Struct) else {}
    fields: Mapping[str, Any] = dtype.fields or {}
    is_named = bool(members) and members.keys() <= fields.keys()
    if (
        stride
        and not isinstance(unit, Scalar)
        and (dtype.itemsize != stride if is_named else dtype.itemsize % stride)
    ):
        return _stride(unit, stride, "its records have", dtype.itemsize)
    for name in (name for name in members if name in fields):
        (member, declared), (field, offset, *_) = members[name], fields[name]
        if offset != declared:
            return f"its field {name} is at byte {offset:,}, but {unit.name} has it at {declared:,}"
        if is_named and field.itemsize < extent(member):
            return f"its field {name} has {field.itemsize:,} bytes, but {member.name} has {member.size:,}"
        if is_named and (found := difference(member, field.base, field.shape)):
            return f"in its field {name}, {found}"
    if is_named:
        return None
    for path, scalar, offset in _scalars(unit):
        for start in range(0, min(dtype.itemsize, 16 * stride), stride) if stride else [0]:
            given = _scalar_at(dtype, (start + offset) % dtype.itemsize)
            if given is None or not _same(scalar.dtype, given):
                held = "no value" if given is None else given
                where = f"{path.lstrip('.') or 'a value'} as {scalar.name} at byte {start + offset:,}"
                return f"the shader reads {where}, where the record has {held}"
    return None


def _scalars(kind: Type) -> list[tuple[str, Scalar, int]]:
    """The path, type and offset of each scalar."""

    def walk(kind: Type, path: str, offset: int) -> Iterator[tuple[str, Scalar, int]]:
        if isinstance(kind, Scalar):
            yield path, kind, offset
        elif isinstance(kind, Array):
            for i in range(kind.count or 1):
                yield from walk(kind.element, f"{path}[{i}]", offset + i * kind.stride)
        else:
            for name, member in kind.members.items():
                yield from walk(member.type, f"{path}.{name}", offset + member.offset)

    return list(islice(walk(kind, "", 0), MAX_COMPARED))


def _scalar_at(dtype: Dtype, offset: int) -> Dtype | None:
    """The dtype of the value that starts at this byte of a record."""
    if dtype.fields is None:
        dtype = _component(dtype) if dtype.kind == "c" else dtype
        return None if offset % dtype.itemsize else dtype
    for field, start, *_ in dtype.fields.values():
        if start <= offset < start + field.itemsize:
            return _scalar_at(field.base, (offset - start) % field.base.itemsize)
    return None
