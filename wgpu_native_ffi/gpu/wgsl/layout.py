"""Describe WGSL's types with their sizes and offsets in memory, and convert them to NumPy dtypes.

A `Type` is a tree of `Scalar`, `Array` and `Struct`. All sizes, strides, offsets and alignments are in bytes.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ..._util.sizes import round_up
from ...errors import InputError
from .constants import Constants
from .syntax import Declaration, Declarations, resolve_alias, split_list

Dtype: TypeAlias = np.dtype[Any]

_SCALAR_DTYPES = {
    "bool": "u4",
    "f16": "f2",
    "f32": "f4",
    "f64": "f8",
    "i32": "i4",
    "i64": "i8",
    "u32": "u4",
    "u64": "u8",
}
# The scalar that the last letter of a name such as "vec4f" stands for.
_SCALARS_BY_SUFFIX = {"f": "f32", "h": "f16", "i": "i32", "u": "u32"}
# Matches "vec3", "vec4f" or "mat2x3h".
_VECTOR_OR_MATRIX = re.compile(r"(?:vec|mat(?P<columns>[234])x)(?P<rows>[234])(?P<suffix>[fhiu]?)")
# The attributes of a struct's member that affect the layout.
_LAYOUT_ATTRIBUTES = {"align", "size"}


@dataclass(frozen=True, eq=False)
class Scalar:
    """A single number, such as ``f32`` or ``atomic<u32>``."""

    name: str
    dtype: Dtype
    is_atomic: bool = False

    @property
    def size(self) -> int:
        return self.dtype.itemsize

    @property
    def alignment(self) -> int:
        return self.dtype.itemsize

    @property
    def scalar_dtypes(self) -> frozenset[Dtype]:
        """The dtypes of all the scalars in the type."""
        return frozenset([self.dtype])


@dataclass(frozen=True, eq=False)
class Array:
    """An array, a vector, or a matrix, which is an array of its columns."""

    name: str
    element: Type
    count: int | None  # None for a runtime-sized array.
    alignment: int
    # records.py also describes NumPy dtypes as types. There, an axis of 4 may be a vec3 with its padding. If
    # this is True, the array therefore accepts 3 values as well as 4.
    may_be_padded: bool = False

    @cached_property
    def stride(self) -> int:
        """The distance from one element to the next."""
        return round_up(self.element.size, self.element.alignment)

    @cached_property
    def size(self) -> int:
        """The array's size. A runtime-sized array counts as one element, the least that can be bound."""
        return self.stride * (1 if self.count is None else self.count)

    @property
    def scalar_dtypes(self) -> frozenset[Dtype]:
        """The dtypes of all the scalars in the type."""
        return self.element.scalar_dtypes

    @cached_property
    def is_vector(self) -> bool:
        return self.name.startswith("vec")


class Member(NamedTuple):
    """One member of a struct, and its offset from the start of the struct."""

    type: Type
    offset: int


@dataclass(frozen=True, eq=False)
class Struct:
    """A struct, with its members by name in the order of their offsets."""

    name: str
    members: dict[str, Member]
    size: int
    alignment: int

    @cached_property
    def scalar_dtypes(self) -> frozenset[Dtype]:
        """The dtypes of all the scalars in the type."""
        return frozenset().union(*(member.type.scalar_dtypes for member in self.members.values()))

    @cached_property
    def last_member(self) -> Member:
        return list(self.members.values())[-1]


Type: TypeAlias = Scalar | Array | Struct


class TypeResolver:
    """Turns the tokens of a type in one module into a `Type`. ``constants`` gives the lengths of arrays."""

    def __init__(self, declarations: Declarations, constants: Constants) -> None:
        self._declarations = declarations
        self._constants = constants
        self._structs: dict[str, Struct] = {}

    def resolve(self, tokens: list[str]) -> Type:
        """Return the type that the tokens name. Raise `LookupError` if they name none that has a layout."""
        tokens = resolve_alias(self._declarations, tokens)
        name = tokens[0]
        arguments = split_list(tokens[2:-1])  # The items of the template list in ``name<...>``.
        if len(tokens) > 1 and (tokens[1] != "<" or tokens[-1] != ">"):
            raise LookupError(name)

        declaration = self._declarations.get(name)
        if declaration and declaration.kind == "struct":
            if name not in self._structs:
                self._structs[name] = self._lay_out_struct(declaration)
            return self._structs[name]

        if name == "array":
            element = self.resolve(arguments[0])
            # The length is all that follows "array<element,". It may hold any tokens, even commas.
            length_tokens = tokens[3 + len(arguments[0]) : -1]
            if not length_tokens:
                return Array(f"array<{element.name}>", element, None, element.alignment)
            count = self._constants.evaluate(length_tokens)
            return Array(f"array<{element.name}, {count}>", element, count, element.alignment)

        shape = _VECTOR_OR_MATRIX.fullmatch(name)
        if shape:
            scalar_name = (
                self.resolve(arguments[0]).name if arguments else _SCALARS_BY_SUFFIX[shape["suffix"]]
            )
            return _vector_or_matrix_type(shape, _scalar_type(scalar_name))

        if name == "atomic":
            scalar = _scalar_type(self.resolve(arguments[0]).name)
            return Scalar(f"atomic<{scalar.name}>", scalar.dtype, is_atomic=True)
        return _scalar_type(name)

    def _lay_out_struct(self, declaration: Declaration) -> Struct:
        """Work out a struct's offsets, size and alignment as the compiler does.

        Unlike the specification, the compiler does not pass a member's ``@align`` on to its struct. It only
        rounds the struct's size up to that alignment (gfx-rs/wgpu issue 4377).
        """
        members = {}
        end = 0
        max_member_alignment = 1  # This includes any @align.
        for attributes, name, type_tokens in declaration.fields:
            member_type = self.resolve(type_tokens)
            explicit = {
                key: self._constants.evaluate(attributes[key])
                for key in attributes.keys() & _LAYOUT_ATTRIBUTES
            }
            member_alignment = explicit.get("align", member_type.alignment)
            offset = round_up(end, member_alignment)
            members[name] = Member(member_type, offset)
            end = offset + explicit.get("size", member_type.size)
            max_member_alignment = max(max_member_alignment, member_alignment)

        struct_alignment = max(member.type.alignment for member in members.values())
        size = round_up(end, max(max_member_alignment, struct_alignment))
        return Struct(declaration.name, members, size, struct_alignment)


def _scalar_type(name: str) -> Scalar:
    return Scalar(name, np.dtype(_SCALAR_DTYPES[name]))


def _vector_or_matrix_type(shape: re.Match[str], scalar: Scalar) -> Array:
    """Return the type for a match of `_VECTOR_OR_MATRIX`."""
    rows = int(shape["rows"])
    alignment = scalar.size * (2 if rows == 2 else 4)  # A vec3 is aligned like a vec4.
    vector = Array(f"vec{rows}<{scalar.name}>", scalar, rows, alignment)
    if not shape["columns"]:
        return vector
    columns = int(shape["columns"])
    return Array(f"mat{columns}x{rows}<{scalar.name}>", vector, columns, alignment)


def unwrap(wgsl_type: Type) -> Type:
    """Strip off any structs that have one member and no padding, and return the type inside them."""
    while (
        isinstance(wgsl_type, Struct)
        and len(wgsl_type.members) == 1
        and wgsl_type.last_member.type.size == wgsl_type.size
    ):
        wgsl_type = wgsl_type.last_member.type
    return wgsl_type


def is_runtime_sized(wgsl_type: Type) -> bool:
    """Return whether the type is an array without a length, or a struct that ends in one."""
    tail = wgsl_type.last_member.type if isinstance(wgsl_type, Struct) else wgsl_type
    return isinstance(tail, Array) and tail.count is None


def unpadded_size(wgsl_type: Type) -> int:
    """Return the type's size without the padding at its end."""
    if isinstance(wgsl_type, Struct):
        return wgsl_type.last_member.offset + unpadded_size(wgsl_type.last_member.type)
    if isinstance(wgsl_type, Array):
        last_offset = wgsl_type.size - wgsl_type.stride
        return last_offset + unpadded_size(wgsl_type.element)
    return wgsl_type.size


def walk_types(wgsl_type: Type) -> Iterator[Type]:
    """Yield the type itself, and then every type within it."""
    yield wgsl_type
    if isinstance(wgsl_type, Array):
        yield from walk_types(wgsl_type.element)
    elif isinstance(wgsl_type, Struct):
        for member in wgsl_type.members.values():
            yield from walk_types(member.type)


def element_dtype(array: Array) -> Dtype:
    """Return the dtype of an array's elements. Its itemsize is the stride, so a vec3 gets a fourth value."""
    element = array.element
    if isinstance(element, Array) and element.size < array.stride:
        return np.dtype((dtype_of(element.element), (4,)))
    return dtype_of(element)


def dtype_of(wgsl_type: Type, length: int = 0) -> Dtype:
    """Return the dtype that has the type's layout. A runtime-sized array gets ``length`` elements."""
    if isinstance(wgsl_type, Scalar):
        return wgsl_type.dtype
    try:
        if isinstance(wgsl_type, Array):
            element = element_dtype(wgsl_type)
            count = length if wgsl_type.count is None else wgsl_type.count
            return np.dtype((element.base, (count, *element.shape)))

        members = wgsl_type.members
        formats = [dtype_of(member.type, length) for member in members.values()]
        offsets = [member.offset for member in members.values()]
        size = max(wgsl_type.size, offsets[-1] + formats[-1].itemsize)
        return np.dtype({"names": list(members), "formats": formats, "offsets": offsets, "itemsize": size})
    except (ValueError, OverflowError) as error:
        raise InputError(f"{wgsl_type.name} is too large for a NumPy dtype. {error}") from None
