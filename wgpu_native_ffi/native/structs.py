"""The headers' structs from Python values, with the defaults of their ``*_INIT`` macros."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache, partial
from typing import Any

from .._util.checks import whole_number
from ..errors import InputError
from . import ffi, lib
from ._defaults import DEFAULTS

_CHAIN, _STRING_VIEW = ffi.typeof("WGPUChainedStruct *"), ffi.typeof("WGPUStringView")
_allocate = partial(ffi.new, "char[]")


def new(struct: str, /, **members: Any) -> Any:
    """A pointer to a new struct, such as ``new("WGPUBufferDescriptor", size=64, label="mine")``.

    The other members have the header's defaults. It keeps alive whatever the members point to, and so does
    ``pointer[0]``, which is the struct by value.

    :param struct: its name in the headers.
    :param members: a ``WGPUStringView`` takes a str or None. A struct, or a pointer to one, takes a dict, a
        tuple of its first members, or a result of `new`. An array takes a list, which also sets its count.
    :returns: the pointer.
    :raises InputError: for an unknown struct or member, or a value that does not fit.
    """
    try:
        kind = ffi.typeof(struct)
    except (ffi.error, TypeError):
        kind = None
    if kind is None or not _fields(kind):
        raise InputError(f"The headers have no struct {struct!r}.")
    return _built(kind, members, struct)


def string_view(text: str | None) -> Any:
    """Text for a call of ``lib``.

    :param text: None is the null string.
    :returns: a ``WGPUStringView`` to pass by value.
    """
    return _built(_STRING_VIEW, text, "text")[0]


def string(view: Any) -> str:
    """The text that ``lib`` has given.

    :param view: a ``WGPUStringView``.
    :returns: its text, or "" for the null string.
    """
    if not view.data:
        return ""
    data = ffi.string(view.data) if view.length == lib.WGPU_STRLEN else ffi.unpack(view.data, view.length)
    return str(data, "utf-8", "replace")


def _built(kind: Any, value: Any, path: str) -> Any:
    kept: list[Any] = []
    # The deallocator holds the list. It is a builtin, as Python would discard a Ctrl-C in a function there.
    pointer = ffi.new_allocator(_allocate, {0: kept}.get)(ffi.getctype(kind, "*"))
    _fill(pointer[0], kind, value, kept, path)
    return pointer


def _fill(struct: Any, kind: Any, value: Any, kept: list[Any], path: str) -> None:
    """Give the zeroed or partly filled ``struct`` its defaults, and then the members of ``value``."""
    fields = _fields(kind)
    if kind is _STRING_VIEW and isinstance(value, str | bytes | None):
        value = _view(value, path)
    elif isinstance(value, tuple | list) and len(value) <= len(fields):
        value = dict(zip(fields, value, strict=False))
    if not isinstance(value, Mapping):
        raise InputError(f"{path} is a {kind.cname}, so it cannot be {value!r:.80}.")
    for name, default in _defaults(kind).items():
        setattr(struct, name, default)
    for name, member in value.items():
        if name not in fields:
            raise InputError(f"{path} has no member {name!r}. It has: {', '.join(fields)}.")
        try:
            if fields[name].kind == "struct":
                _put(ffi.addressof(struct, name), 0, member, kept, f"{path}.{name}")
            elif count := _counts(kind).get(name):
                kept.append(array := _array(fields[name].item, member, kept, f"{path}.{name}"))
                setattr(struct, name, array)
                setattr(struct, count, _checked_count(array, value.get(count), f"{path}.{count}"))
            elif fields[name].kind in ("pointer", "function"):
                kept.append(pointer := _pointer(fields[name], member, f"{path}.{name}"))
                setattr(struct, name, ffi.cast(_CHAIN, pointer) if _links(fields[name], pointer) else pointer)
            else:
                setattr(struct, name, member)
        except (TypeError, OverflowError) as error:
            raise InputError(f"{path}.{name} cannot be {member!r:.80}: {error}") from None
    for name, count in _counts(kind).items():
        if count in value and getattr(struct, count) and not getattr(struct, name):
            raise InputError(
                f"{path}.{count} is {value[count]!r}, but there is no {name}. Give that as a list."
            )


def _pointer(kind: Any, value: Any, path: str) -> Any:
    if value is None:
        return ffi.NULL
    is_struct = kind.kind == "pointer" and kind is not _CHAIN and _fields(kind.item)
    return _built(kind.item, value, path) if is_struct and not isinstance(value, ffi.CData) else value


def _links(kind: Any, value: Any) -> bool:
    """Is it an extension struct, given for ``nextInChain`` or ``next``?"""
    given = ffi.typeof(value) if kind is _CHAIN and isinstance(value, ffi.CData) else None
    return given is not None and given.kind == "pointer" and "chain" in _fields(given.item)


def _array(kind: Any, items: Any, kept: list[Any], path: str) -> Any:
    if isinstance(items, ffi.CData):
        return items
    if not isinstance(items, list | tuple | None):
        raise TypeError("it is an array, which takes a list")
    array = ffi.new(ffi.getctype(kind, "[]"), len(items)) if items else ffi.NULL
    for i, item in enumerate(items or ()):
        _put(array, i, item, kept, f"{path}[{i}]")
    return array


def _checked_count(array: Any, count: int | None, path: str) -> int:
    if array and ffi.typeof(array).kind == "pointer":
        if count is None:
            raise InputError(f"{path} is needed beside a pointer, which has no length. Or give a list.")
        return count
    length = len(array) if array else 0
    return length if count is None else whole_number(path, count, 0, length)


def _put(array: Any, i: int, value: Any, kept: list[Any], path: str) -> None:
    kind = ffi.typeof(array).item
    if isinstance(value, ffi.CData):
        kept.append(value)
        array[i] = value[0] if ffi.typeof(value).cname == ffi.getctype(kind, "*") else value
    elif kind.kind == "struct":
        _fill(array[i], kind, value, kept, path)
    else:
        array[i] = value


def _view(text: str | bytes | None, path: str) -> dict[str, Any]:
    if text is None:
        return {"data": ffi.NULL}
    try:
        data = text.encode() if isinstance(text, str) else text
    except UnicodeEncodeError as error:
        raise InputError(f"{path} is not valid Unicode: {error}") from None
    return {"data": ffi.new("char[]", data), "length": len(data)}


@cache
def _fields(kind: Any) -> dict[str, Any]:
    """Empty for any type but a struct. A handle's is opaque, and cffi aborts if asked for its fields."""
    is_opaque = kind.kind != "struct" or kind.cname.endswith("Impl")
    return {} if is_opaque else {name: field.type for name, field in kind.fields}


@cache
def _defaults(kind: Any) -> dict[str, Any]:
    """Most of wgpu.h's extensions have no macro, and still need their ``sType``."""
    name = kind.cname.removeprefix("struct ")
    tag = getattr(lib, f"WGPUSType_{name.removeprefix('WGPU')}", None)
    return DEFAULTS.get(name) or ({"chain": {"sType": tag}} if tag else {})


@cache
def _counts(kind: Any) -> dict[str, str]:
    return {name: count for name in _fields(kind) if (count := _count_of(kind, name))}


def _count_of(kind: Any, name: str) -> str | None:
    """The member that holds an array's length: ``entryCount`` for ``entries``, ``codeSize`` for ``code``."""
    names = f"{name.removesuffix('s')}Count", f"{name.removesuffix('ies')}yCount", f"{name}Size"
    is_pointer = _fields(kind)[name].kind == "pointer"
    return next((each for each in names if is_pointer and each in _fields(kind)), None)
