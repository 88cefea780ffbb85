"""Store Python and NumPy values as the bytes of a WGSL type. Kernel arguments and uploads both use this.

Values are converted by value: 3.0 fits a u32, but 1.5 and -1 do not. `store` walks a Python value and its
type together. Once it meets a NumPy array, `_scatter` takes over and writes a whole column at a time.

Messages start in lower case or with a type's name, because the caller puts the argument's name before them.
"""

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

# The size limit of a value that a kernel takes from the host. Such a value is copied at every call, so
# anything larger belongs in a Buffer.
MAX_VALUE_BYTES = 65_536

# The `struct` module's code for each dtype that WGSL has.
_STRUCT_CODES = {"f2": "e", "f4": "f", "f8": "d", "i4": "i", "i8": "q", "u4": "I", "u8": "Q"}
# The types that a dict packer passes straight to `struct`. `bytes` is here because a nested struct is packed
# to bytes first. If a caller gives bytes for a scalar, `struct` raises.
_DIRECTLY_PACKED_TYPES = {bool, int, float, bytes}
# A message does not print an integer as large as this. Python refuses to print very long ones.
_MAX_PRINTED_NUMBER = 10**400

# The memory that values are stored in: a bytearray, or an array of uint8 if the type has a fixed size.
_Output: TypeAlias = Any


class PackingError(InputError):
    """A value does not fit its type. ``path``, such as ".points[2]", leads to the part that is wrong."""

    path = ""

    def __str__(self) -> str:
        return f"at {self.path.lstrip('.')}, {self.args[0]}" if self.path else str(self.args[0])


class ShapeError(PackingError, DimensionMismatchError):
    """A value has the wrong shape or the wrong names, so it would not fit whatever its numbers were."""


def pack(wgsl_type: Type, value: object) -> bytes:
    """Return a value as the bytes of the type, with zeros as padding."""
    check_size(wgsl_type.size)
    out = bytearray(wgsl_type.size)
    store(wgsl_type, value, out, 0)
    return bytes(out)


def check_size(nbytes: int) -> None:
    """Raise `InputError` if a value of this size is empty, or too large to pass without a Buffer."""
    if not 0 < nbytes <= MAX_VALUE_BYTES:
        raise InputError(
            f"a value has 1 to {MAX_VALUE_BYTES:,} bytes, not {nbytes:,}. Upload it as a Buffer."
        )


def struct_code(dtype: Dtype) -> str:
    """Return the `struct` module's code for the dtype of a WGSL scalar."""
    return _STRUCT_CODES[dtype.str[1:]]  # The first character is the byte order.


@cache
def _scalar_writer(dtype: Dtype) -> Callable[..., None] | None:
    """Return a function ``(out, offset, number)`` that stores this dtype, or None if WGSL lacks the dtype."""
    if dtype.str[1:] not in _STRUCT_CODES:
        return None
    return struct.Struct("<" + struct_code(dtype)).pack_into


def make_dict_packer(wgsl_type: Type, size: int) -> Callable[[Any], bytes | None] | None:
    """Return a fast function that packs a dict of Python numbers into ``size`` bytes.

    The result is None unless the type is a struct whose members are scalars or more such structs. For a value
    that it cannot pack, the function returns None or raises, and the caller falls back on `pack`.
    """
    if not isinstance(wgsl_type, Struct):
        return None

    struct_format = "<"
    end = 0
    nested_packers = {}  # The key is the member's position.
    for position, (member_type, offset) in enumerate(wgsl_type.members.values()):
        if isinstance(member_type, Scalar):
            code = struct_code(member_type.dtype)
        else:
            nested_packer = make_dict_packer(member_type, member_type.size)
            if nested_packer is None:
                return None
            nested_packers[position] = nested_packer
            code = f"{member_type.size}s"
        struct_format += f"{offset - end}x{code}"  # Each "x" is a byte of padding.
        end = offset + member_type.size
    pack_values = struct.Struct(f"{struct_format}{size - end}x").pack
    names = list(wgsl_type.members)

    def pack_dict(value: Any) -> bytes | None:
        if type(value) is not dict or len(value) != len(names):
            return None
        values = [*map(value.get, names)]
        for position, pack_nested in nested_packers.items():
            values[position] = pack_nested(values[position])
        # A missing member, or a nested struct that could not be packed, is None and fails this test.
        if {*map(type, values)} <= _DIRECTLY_PACKED_TYPES:
            return pack_values(*values)
        return None

    return pack_dict


def store(wgsl_type: Type, value: Any, out: _Output, offset: int) -> None:
    """Write a value into ``out`` at a byte offset, or raise `PackingError` if it does not fit the type."""
    if isinstance(wgsl_type, Scalar) and type(value) in (float, int):
        _store_number(wgsl_type, value, out, offset)
    elif hasattr(value, "__array__"):
        _scatter(wgsl_type, as_array("it", value), out, offset, ())
    elif isinstance(wgsl_type, Struct):
        _store_struct(wgsl_type, value, out, offset)
    elif isinstance(wgsl_type, Array):
        _store_array(wgsl_type, value, out, offset)
    elif isinstance(value, numbers.Real):  # The value may be a bool, an enum's member or a fraction.
        real: Any = value
        number = int(real) if real % 1 == 0 else float(real)
        _store_number(wgsl_type, number, out, offset)
    elif isinstance(value, complex) and wgsl_type.dtype.kind == "c":
        _scatter(wgsl_type, np.asarray(value), out, offset, ())
    else:
        raise ShapeError(f"{wgsl_type.name} takes a number, not {reprlib.repr(value)}.")


def _store_number(scalar: Scalar, value: float, out: _Output, offset: int) -> None:
    if type(value) is float and scalar.dtype.kind != "f" and value.is_integer():
        value = int(value)

    write = _scalar_writer(scalar.dtype)
    if write is None:  # An upload may have a dtype that WGSL lacks, such as uint8.
        _scatter(scalar, np.asarray(value), out, offset, ())
        return
    try:
        write(out, offset, value)
    except (struct.error, OverflowError):
        is_nan = value != value
        shown = value if abs(value) < _MAX_PRINTED_NUMBER or is_nan else "the number"
        raise PackingError(f"{reprlib.repr(shown)} does not fit {scalar.name}.") from None


def _is_sequence(value: object) -> bool:
    """Return whether the value is a sequence of items. Text and bytes do not count."""
    return type(value) in (tuple, list) or (
        isinstance(value, Sequence) and not isinstance(value, str | bytes | bytearray | memoryview)
    )


def _store_array(array_type: Array, value: Any, out: _Output, offset: int) -> None:
    """Store a Python sequence as an array, a vector or a matrix."""
    if not _is_sequence(value):
        raise ShapeError(f"{array_type.name} takes a sequence, not {reprlib.repr(value)}.")

    # A matrix may be given as a flat list, column by column, as in WGSL's constructor.
    if array_type.name.startswith("mat") and isinstance(array_type.element, Array):
        rows = array_type.element.count
        if rows and array_type.count and len(value) == array_type.count * rows:
            value = [list(value)[start : start + rows] for start in range(0, len(value), rows)]

    _check_length_or_grow(array_type, len(value), out, offset)
    for i, item in enumerate(value):
        try:
            store(array_type.element, item, out, offset + i * array_type.stride)
        except PackingError as error:
            error.path = f"[{i}]{error.path}"
            raise


def _check_length_or_grow(array_type: Array, count: int, out: _Output, offset: int) -> None:
    """Check that ``count`` values suit the array. For a runtime-sized one, extend ``out`` to hold them."""
    if array_type.count is None and count:
        end = offset + count * array_type.stride
        check_size(end)
        out.extend(bytes(max(end - len(out), 0)))
    elif count != array_type.count and not (count == 3 and array_type.may_be_padded):
        expected = "one or more" if array_type.count is None else array_type.count
        raise ShapeError(f"{array_type.name} takes {expected} values, not {count:,}.")


def _store_struct(struct_type: Struct, value: Any, out: _Output, offset: int) -> None:
    values = value if type(value) is dict else _values_by_name(struct_type, value)
    if values.keys() != struct_type.members.keys():
        check_names(struct_type.name, struct_type.members, values)
    for name, (member_type, member_offset) in struct_type.members.items():
        try:
            store(member_type, values[name], out, offset + member_offset)
        except PackingError as error:
            error.path = f".{name}{error.path}"
            raise


def _values_by_name(struct_type: Struct, value: Any) -> Mapping[str, object]:
    """Return the members' values from a mapping, a named tuple, a dataclass, or a sequence in their order."""
    if isinstance(value, Mapping):
        return value
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return dict(zip(value._fields, value, strict=True))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}

    names = list(struct_type.members)
    has_item_per_member = _is_sequence(value) and len(value) == len(names)
    if len(names) == 1:
        # A struct of one member takes that member's value, either bare or as the only item of a sequence.
        is_wrapped = has_item_per_member and _has_shape_of(struct_type.last_member.type, value[0])
        if not is_wrapped:
            return {names[0]: value}
    if has_item_per_member:
        return dict(zip(names, value, strict=True))
    raise ShapeError(
        f"{struct_type.name} takes a dict or a sequence of {', '.join(names)}, not {reprlib.repr(value)}."
    )


def _has_shape_of(wgsl_type: Type, value: Any) -> bool:
    """Return whether the value has the type's structure, even if one of its numbers is out of range."""
    try:
        store(wgsl_type, value, bytearray(wgsl_type.size), 0)
    except PackingError as error:
        return not isinstance(error, ShapeError)
    return True


def check_names(struct_name: str, members: Collection[str], names: Collection[object]) -> None:
    """Raise `ShapeError` unless a value's ``names`` are exactly those of the struct's ``members``."""
    faults = [f"has no member {name!r}" for name in names if name not in members]
    faults += [f"needs a value for {name}" for name in members if name not in names]
    if faults:
        raise ShapeError(f"{struct_name} {faults[0]}. Its members are {', '.join(members)}.")


def _scatter(
    wgsl_type: Type, array: NDArray[Any], out: _Output, offset: int, strides: tuple[int, ...]
) -> None:
    """Store many values of one type from a NumPy array, with one strided assignment for each scalar member.

    The array's first ``len(strides)`` axes run over the values, which lie ``strides`` bytes apart in ``out``.
    Its remaining axes belong to one value.
    """
    outer_shape = array.shape[: len(strides)]
    value_shape = array.shape[len(strides) :]
    if isinstance(wgsl_type, Struct):
        if value_shape == (1,) and _is_record_for(wgsl_type, array.dtype):
            array = array.reshape(outer_shape)
            value_shape = ()
        for name, field in _fields_by_member(wgsl_type, array, has_axes=bool(value_shape)).items():
            try:
                member = wgsl_type.members[name]
                _scatter(member.type, field, out, offset + member.offset, strides)
            except PackingError as error:
                error.path = f".{name}{error.path}"
                raise
    elif isinstance(wgsl_type, Array) and value_shape:
        _check_length_or_grow(wgsl_type, value_shape[0], out, offset)
        includes_vec3_padding = wgsl_type.element.size < wgsl_type.stride and value_shape[1:] == (4,)
        if includes_vec3_padding:
            array = array[..., :3]
        _scatter(wgsl_type.element, array, out, offset, (*strides, wgsl_type.stride))
    elif isinstance(wgsl_type, Scalar) and value_shape in ((), (1,)) and array.dtype.names is None:
        values = convert_numbers(array, wgsl_type.dtype, wgsl_type.name)
        if values.size:
            np.ndarray(outer_shape, wgsl_type.dtype, out, offset, strides)[...] = values.reshape(outer_shape)
    else:
        raise ShapeError(f"{wgsl_type.name} cannot be made from {array.dtype} of shape {value_shape}.")


def _is_record_for(struct_type: Struct, dtype: Dtype) -> bool:
    """Return whether a record stands for the whole struct.

    If the struct's only member is an array, a record without that member's name is one of its elements.
    """
    names = dtype.names
    if not names:
        return False
    return len(struct_type.members) > 1 or struct_type.members.keys() <= set(names)


def _fields_by_member(struct_type: Struct, array: NDArray[Any], has_axes: bool) -> dict[str, NDArray[Any]]:
    """Return the part of the array that belongs to each member. Any further fields are taken as padding.

    ``has_axes`` is True if the array gives each struct several items, and not a single record or number.
    """
    members = struct_type.members
    names = array.dtype.names or ()
    if not has_axes and members.keys() <= set(names):
        return {name: array[name] for name in members}

    # A struct of one member also takes that member's value. A record of one field counts as misnamed instead.
    is_one_record = bool(names) and not has_axes
    is_misnamed = is_one_record and len(names) == 1
    if len(members) == 1 and not is_misnamed:
        return dict.fromkeys(members, array)

    if is_one_record:
        check_names(struct_type.name, members, names)  # This raises, as a member has no field.
    raise ShapeError(
        f"{struct_type.name} takes a dict or a record, not {array.dtype} of shape {array.shape}."
    )


def convert_numbers(array: NDArray[Any], dtype: Dtype, type_name: str) -> NDArray[Any]:
    """Convert numbers to ``dtype``, or raise `PackingError` if that loses more than a float's precision."""
    if array.dtype == dtype:
        return array
    if array.dtype.kind not in "biuf" + dtype.kind or dtype.kind == "V":
        raise PackingError(f"{type_name} takes real numbers, not {array.dtype}.")

    with np.errstate(all="ignore"):
        result = array.astype(dtype)
        if dtype.kind in "fc":
            fits = np.isfinite(result) | ~np.isfinite(array)
        else:
            fits = (result == array) & ((result < 0) == (array < 0))
    if not fits.all():
        raise PackingError(f"{array[~fits].flat[0]} does not fit {type_name}.")
    return result
