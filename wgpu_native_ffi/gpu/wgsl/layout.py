"""WGSL's types, with their sizes and offsets in memory."""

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
from .syntax import Declaration, Declarations, split, unaliased

Dtype: TypeAlias = np.dtype[Any]

_SCALARS = {"f16": "f2", "f32": "f4", "f64": "f8", "i32": "i4", "i64": "i8", "u32": "u4", "u64": "u8"}
_SUFFIXES = {"f": "f32", "h": "f16", "i": "i32", "u": "u32"}
_VECTOR_OR_MATRIX = re.compile(r"(?:vec|mat([234])x)([234])([fhiu]?)")


@dataclass(frozen=True, eq=False)
class Scalar:
    name: str
    dtype: Dtype
    is_atomic: bool = False

    @property
    def size(self) -> int:
        return self.dtype.itemsize

    alignment = size

    @property
    def scalars(self) -> frozenset[Dtype]:
        return frozenset([self.dtype])


@dataclass(frozen=True, eq=False)
class Array:
    """Also a vector, or a matrix as its columns. A runtime-sized array has no ``count``."""

    name: str
    element: Type
    count: int | None
    alignment: int
    may_be_padded: bool = False  # A dtype's axis of 4 may stand for a vec3, so it takes three values too.

    @cached_property
    def stride(self) -> int:
        return round_up(self.element.size, self.element.alignment)

    @cached_property
    def size(self) -> int:
        """A runtime-sized array counts as one element, which is the least that can be bound."""
        return self.stride * (1 if self.count is None else self.count)

    @property
    def scalars(self) -> frozenset[Dtype]:
        return self.element.scalars

    @cached_property
    def is_vector(self) -> bool:
        return self.name.startswith("vec")


class Member(NamedTuple):
    type: Type
    offset: int


@dataclass(frozen=True, eq=False)
class Struct:
    name: str
    members: dict[str, Member]
    size: int
    alignment: int

    @cached_property
    def scalars(self) -> frozenset[Dtype]:
        return frozenset().union(*(member.type.scalars for member in self.members.values()))

    @cached_property
    def last(self) -> Member:
        return [*self.members.values()][-1]


Type: TypeAlias = Scalar | Array | Struct


class Types:
    """The types of one module."""

    def __init__(self, declarations: Declarations, constants: Constants) -> None:
        self._declarations, self._constants = declarations, constants
        self._structs: dict[str, Struct] = {}

    def of(self, tokens: list[str]) -> Type:
        """A `LookupError` if the tokens name no type that has a layout."""
        tokens = unaliased(self._declarations, tokens)
        name, inner = tokens[0], split(tokens[2:-1])
        if tokens[1:] and (tokens[1], tokens[-1]) != ("<", ">"):
            raise LookupError(name)
        if (declared := self._declarations.get(name)) and declared.kind == "struct":
            if name not in self._structs:
                self._structs[name] = self._struct(declared)
            return self._structs[name]
        if name == "array":
            element = self.of(inner[0])
            length = tokens[3 + len(inner[0]) : -1]  # Only the first comma counts: it may hold anything.
            count = self._constants.integer(length) if length else None
            name = f"array<{element.name}{'' if count is None else f', {count}'}>"
            return Array(name, element, count, element.alignment)
        if shape := _VECTOR_OR_MATRIX.fullmatch(name):
            scalar = _scalar(self.of(inner[0]).name if inner else _SUFFIXES[shape[3]])
            rows = int(shape[2])
            vector = Array(f"vec{rows}<{scalar.name}>", scalar, rows, scalar.size * (2 if rows == 2 else 4))
            if not shape[1]:
                return vector
            return Array(f"mat{shape[1]}x{rows}<{scalar.name}>", vector, int(shape[1]), vector.alignment)
        if name == "atomic":
            scalar = _scalar(self.of(inner[0]).name)
            return Scalar(f"atomic<{scalar.name}>", scalar.dtype, is_atomic=True)
        return _scalar(name)

    def _struct(self, declared: Declaration) -> Struct:
        """Unlike the specification, the compiler does not pass a member's ``@align`` on to its struct.

        It only rounds the size up to it (gfx-rs/wgpu issue 4377). The offsets here are the compiler's.
        """
        members, end, widest = {}, 0, 1
        for attributes, name, tokens in declared.fields:
            kind = self.of(tokens)
            given = {key: self._constants.integer(attributes[key]) for key in attributes.keys() & _LAYOUT}
            alignment = given.get("align", kind.alignment)
            members[name] = Member(kind, round_up(end, alignment))
            end, widest = members[name].offset + given.get("size", kind.size), max(widest, alignment)
        alignment = max(member.type.alignment for member in members.values())
        return Struct(declared.name, members, round_up(end, max(widest, alignment)), alignment)


_LAYOUT = {"align", "size"}


def _scalar(name: str) -> Scalar:
    return Scalar(name, np.dtype("u4" if name == "bool" else _SCALARS[name]))


def unwrapped(kind: Type) -> Type:
    """A struct of one member and no padding, as that member."""
    while isinstance(kind, Struct) and len(kind.members) == 1 and kind.last.type.size == kind.size:
        kind = kind.last.type
    return kind


def is_runtime_sized(kind: Type) -> bool:
    tail = kind.last.type if isinstance(kind, Struct) else kind
    return isinstance(tail, Array) and tail.count is None


def extent(kind: Type) -> int:
    """The size without the padding at the end."""
    if isinstance(kind, Struct):
        return kind.last.offset + extent(kind.last.type)
    return kind.size - kind.stride + extent(kind.element) if isinstance(kind, Array) else kind.size


def parts(kind: Type) -> Iterator[Type]:
    """The type, and those within it."""
    yield kind
    if isinstance(kind, Array):
        yield from parts(kind.element)
    elif isinstance(kind, Struct):
        for member in kind.members.values():
            yield from parts(member.type)


def element_dtype(kind: Array) -> Dtype:
    """With the array's stride as its itemsize, so a vec3 has a fourth component, which is padding."""
    element = kind.element
    if isinstance(element, Array) and element.size < kind.stride:
        return np.dtype((dtype_of(element.element), (4,)))
    return dtype_of(element)


def dtype_of(kind: Type, length: int = 0) -> Dtype:
    """``length`` is that of a runtime-sized array."""
    if isinstance(kind, Scalar):
        return kind.dtype
    try:
        if isinstance(kind, Array):
            element = element_dtype(kind)
            return np.dtype((element.base, (length if kind.count is None else kind.count, *element.shape)))
        formats = [dtype_of(member.type, length) for member in kind.members.values()]
        offsets = [member.offset for member in kind.members.values()]
        size = max(kind.size, offsets[-1] + formats[-1].itemsize)
        return np.dtype({"names": [*kind.members], "formats": formats, "offsets": offsets, "itemsize": size})
    except (ValueError, OverflowError) as error:
        raise InputError(f"{kind.name} is too large for a NumPy dtype. {error}") from None
