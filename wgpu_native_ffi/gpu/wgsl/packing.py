"""The one packer: it stores Python and NumPy values as the bytes of a type, for arguments and for uploads."""

from __future__ import annotations

import dataclasses
import numbers
import reprlib
import struct
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..._util.arrays import as_array
from ...errors import DimensionMismatchError, InputError
from .layout import Array, Dtype, Scalar, Struct, Type

# A small value is copied at every call. Anything larger belongs in a Buffer.
MAX_VALUE_BYTES = 65_536

_FORMATS = {"f2": "e", "f4": "f", "f8": "d", "i4": "i", "i8": "q", "u4": "I", "u8": "Q"}
_PACKED_AT_ONCE = {bool, int, float, bytes}  # Bytes are a nested struct's. For a scalar they raise.
_Out: TypeAlias = Any  # A bytearray, or an array of uint8 if the type has a fixed size


class PackingError(InputError):
    """``path`` leads from the whole value to the part that is wrong."""

    path = ""

    def __str__(self) -> str:
        return f"at {self.path.lstrip('.')}, {self.args[0]}" if self.path else str(self.args[0])


class ShapeError(PackingError, DimensionMismatchError):
    """The shape or the names are wrong, whatever the numbers."""


def pack(kind: Type, value: object) -> bytes:
    check_size(kind.size)
    out = bytearray(kind.size)
    store(kind, value, out, 0)
    return bytes(out)


def check_size(nbytes: int) -> None:
    if not 0 < nbytes <= MAX_VALUE_BYTES:
        raise InputError(
            f"a value has 1 to {MAX_VALUE_BYTES:,} bytes, not {nbytes:,}. Upload it as a Buffer."
        )


def struct_format(dtype: Dtype) -> str:
    return _FORMATS[dtype.str[1:]]


@cache
def _pack_into(dtype: Dtype) -> Callable[..., None] | None:
    return struct.Struct("<" + struct_format(dtype)).pack_into if dtype.str[1:] in _FORMATS else None


def dict_packer(kind: Type, size: int) -> Callable[[Any], bytes | None] | None:
    """For a struct of scalars, or of such structs: packs a dict of Python numbers into ``size`` bytes."""
    if not isinstance(kind, Struct):
        return None
    formats, end, nested = "<", 0, {}
    for i, (member, offset) in enumerate(kind.members.values()):
        if isinstance(member, Scalar):
            code = struct_format(member.dtype)
        elif inner := dict_packer(member, member.size):
            code, nested[i] = f"{member.size}s", inner
        else:
            return None
        formats, end = f"{formats}{offset - end}x{code}", offset + member.size
    pack_all, names = struct.Struct(f"{formats}{size - end}x").pack, [*kind.members]

    def pack_dict(named: Any) -> bytes | None:
        if type(named) is not dict or len(named) != len(names):
            return None
        values = [*map(named.get, names)]
        for i, pack_member in nested.items():
            values[i] = pack_member(values[i])
        return pack_all(*values) if {*map(type, values)} <= _PACKED_AT_ONCE else None

    return pack_dict


def store(kind: Type, value: Any, out: _Out, offset: int) -> None:
    """Write a value at that offset of ``out``, or raise `PackingError` if it does not fit the type."""
    if isinstance(kind, Scalar) and type(value) in (float, int):
        _store_number(kind, value, out, offset)
    elif hasattr(value, "__array__"):
        _scatter(kind, as_array("it", value), out, offset, ())
    elif isinstance(kind, Struct):
        _store_struct(kind, value, out, offset)
    elif isinstance(kind, Array):
        _store_array(kind, value, out, offset)
    elif isinstance(value, numbers.Real):
        number: Any = value  # Such as a bool, an enum's member or a fraction
        _store_number(kind, int(number) if number % 1 == 0 else float(number), out, offset)
    elif isinstance(value, complex) and kind.dtype.kind == "c":
        _scatter(kind, np.asarray(value), out, offset, ())
    else:
        raise ShapeError(f"{kind.name} takes a number, not {reprlib.repr(value)}.")


def _store_number(kind: Scalar, value: float, out: _Out, offset: int) -> None:
    if type(value) is float and kind.dtype.kind != "f" and value.is_integer():
        value = int(value)
    if (pack_into := _pack_into(kind.dtype)) is None:  # A dtype that WGSL lacks
        return _scatter(kind, np.asarray(value), out, offset, ())
    try:
        pack_into(out, offset, value)
    except (struct.error, OverflowError):
        shown = value if abs(value) < 10**400 or value != value else "the number"
        raise PackingError(f"{reprlib.repr(shown)} does not fit {kind.name}.") from None


def _is_sequence(value: object) -> bool:
    return type(value) in (tuple, list) or (
        isinstance(value, Sequence) and not isinstance(value, str | bytes | bytearray | memoryview)
    )


def _store_array(kind: Array, value: Any, out: _Out, offset: int) -> None:
    if not _is_sequence(value):
        raise ShapeError(f"{kind.name} takes a sequence, not {reprlib.repr(value)}.")
    rows = kind.element.count if kind.name.startswith("mat") and isinstance(kind.element, Array) else None
    if rows and kind.count and len(value) == kind.count * rows:  # As in WGSL's constructor, column by column
        value = [list(value)[start : start + rows] for start in range(0, len(value), rows)]
    _fit(kind, len(value), out, offset)
    for i, item in enumerate(value):
        try:
            store(kind.element, item, out, offset + i * kind.stride)
        except PackingError as error:
            error.path = f"[{i}]{error.path}"
            raise


def _fit(kind: Array, count: int, out: _Out, offset: int) -> None:
    """Check an array's length, or make ``out`` long enough for a runtime-sized one."""
    if kind.count is None and count:
        check_size(end := offset + count * kind.stride)
        out.extend(bytes(max(end - len(out), 0)))
    elif count != kind.count and not (count == 3 and kind.may_be_padded):
        raise ShapeError(
            f"{kind.name} takes {'one or more' if kind.count is None else kind.count} values, not {count:,}."
        )


def _store_struct(kind: Struct, value: Any, out: _Out, offset: int) -> None:
    named = value if type(value) is dict else _by_name(kind, value)
    if named.keys() != kind.members.keys():
        check_names(kind.name, kind.members, named)
    for name, (member, start) in kind.members.items():
        try:
            store(member, named[name], out, offset + start)
        except PackingError as error:
            error.path = f".{name}{error.path}"
            raise


def _by_name(kind: Struct, value: Any) -> Mapping[str, object]:
    if isinstance(value, Mapping):
        return value
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return dict(zip(value._fields, value, strict=True))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    names = [*kind.members]
    is_complete = _is_sequence(value) and len(value) == len(names)
    if len(names) == 1 and not (is_complete and _has_shape_of(kind.last.type, value[0])):
        return {names[0]: value}  # A struct of one member takes that member's value too.
    if is_complete:
        return dict(zip(names, value, strict=True))
    raise ShapeError(
        f"{kind.name} takes a dict or a sequence of {', '.join(names)}, not {reprlib.repr(value)}."
    )


def _has_shape_of(kind: Type, value: Any) -> bool:
    try:
        store(kind, value, bytearray(kind.size), 0)
    except PackingError as error:
        return not isinstance(error, ShapeError)
    return True


def check_names(struct_name: str, members: Collection[str], given: Collection[object]) -> None:
    faults = [f"has no member {name!r}" for name in given if name not in members]
    faults += [f"needs a value for {name}" for name in members if name not in given]
    if faults:
        raise ShapeError(f"{struct_name} {faults[0]}. Its members are {', '.join(members)}.")


def _scatter(kind: Type, array: NDArray[Any], out: _Out, offset: int, strides: tuple[int, ...]) -> None:
    """The array's first axes run over values of this type, which lie ``strides`` apart in ``out``."""
    outer, shape = array.shape[: len(strides)], array.shape[len(strides) :]
    if isinstance(kind, Struct):
        if shape == (1,) and _is_record_for(kind, array.dtype):
            array, shape = array.reshape(outer), ()
        for name, field in _fields(kind, array, bool(shape)).items():
            try:
                member = kind.members[name]
                _scatter(member.type, field, out, offset + member.offset, strides)
            except PackingError as error:
                error.path = f".{name}{error.path}"
                raise
    elif isinstance(kind, Array) and shape:
        _fit(kind, shape[0], out, offset)
        if kind.element.size < kind.stride and shape[1:] == (4,):  # A vec3 with its padding
            array = array[..., :3]
        _scatter(kind.element, array, out, offset, (*strides, kind.stride))
    elif isinstance(kind, Scalar) and shape in ((), (1,)) and array.dtype.names is None:
        values = converted(array, kind.dtype, kind.name)
        if values.size:
            np.ndarray(outer, kind.dtype, out, offset, strides)[...] = values.reshape(outer)
    else:
        raise ShapeError(f"{kind.name} cannot be made from {array.dtype} of shape {shape}.")


def _is_record_for(kind: Struct, dtype: Dtype) -> bool:
    """Rather than an element for the array that is the struct's only member"""
    names = dtype.names or ()
    return bool(names) and (len(kind.members) > 1 or kind.members.keys() <= {*names})


def _fields(kind: Struct, array: NDArray[Any], has_axes: bool) -> dict[str, NDArray[Any]]:
    """Return the record's field for each member, by name. Further fields are padding."""
    names = array.dtype.names or ()
    if has_axes or not kind.members.keys() <= {*names}:
        if len(kind.members) == 1 and (has_axes or len(names) != 1):
            return dict.fromkeys(kind.members, array)
        if has_axes or not names:
            raise ShapeError(
                f"{kind.name} takes a dict or a record, not {array.dtype} of shape {array.shape}."
            )
        check_names(kind.name, kind.members, names)
    return {name: array[name] for name in kind.members}


def converted(array: NDArray[Any], dtype: Dtype, name: str) -> NDArray[Any]:
    """Real numbers as another dtype, losing nothing but a float's precision."""
    if array.dtype == dtype:
        return array
    if array.dtype.kind not in "biuf" + dtype.kind or dtype.kind == "V":
        raise PackingError(f"{name} takes real numbers, not {array.dtype}.")
    with np.errstate(all="ignore"):
        result = array.astype(dtype)
        if dtype.kind in "fc":
            fits = np.isfinite(result) | ~np.isfinite(array)
        else:
            fits = (result == array) & ((result < 0) == (array < 0))
    if not fits.all():
        raise PackingError(f"{array[~fits].flat[0]} does not fit {name}.")
    return result
