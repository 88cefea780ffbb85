"""Builds the headers' structs from Python values, with the defaults of their ``*_INIT`` macros.

cffi frees memory once no Python object refers to it, even if a struct still points there. So each new struct
owns a list, ``keep_alive``, of everything that its members point to.

Throughout, ``ctype`` is a cffi type, and ``path`` names a value for error messages, as in
"WGPUBindGroupDescriptor.entries[1].buffer".
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache, partial
from typing import Any

from .._util.checks import checked_int
from ..errors import InputError
from . import ffi, lib
from ._defaults import DEFAULTS, FLAG_TYPES
from .constants import enum_value, flags_value

_CHAIN_POINTER = ffi.typeof("WGPUChainedStruct *")  # The type of ``nextInChain`` and ``next``.
_STRING_VIEW = ffi.typeof("WGPUStringView")
_allocate_bytes = partial(ffi.new, "char[]")


def new(struct: str, /, **members: Any) -> Any:
    """Create a struct and return a pointer to it: ``new("WGPUBufferDescriptor", size=64, label="mine")``.

    Members that are not given have the header's defaults. The pointer keeps alive whatever the members point
    to, and so does ``pointer[0]``, which is the struct by value.

    :param struct: the struct's name in the headers.
    :param members: the members' values, by name. A ``WGPUStringView`` takes a str or None. A struct, or a
        pointer to one, takes a dict, a tuple of its first members, or a result of `new`. An array takes a
        list, which also sets the member that holds its count. An enum takes a number or a name, such as
        ``"RGBA8Unorm"``. Flags take a number, or names such as ``"CopySrc|CopyDst"``.
    :returns: a pointer to the struct.
    :raises InputError: for an unknown struct, member or name, or a value that does not fit.
    """
    try:
        ctype = ffi.typeof(struct)
    except (ffi.error, TypeError):
        ctype = None
    if ctype is None or not _member_types(ctype):
        raise InputError(f"The headers have no struct {struct!r}.")
    return _build_struct(ctype, members, struct)


def string_view(text: str | None) -> Any:
    """Convert text to the form that the functions of ``lib`` take.

    :param text: the text, or None for the null string.
    :returns: a ``WGPUStringView`` to pass by value.
    """
    return _build_struct(_STRING_VIEW, text, "text")[0]


def string(view: Any) -> str:
    """Convert text that ``lib`` has given to a str.

    :param view: a ``WGPUStringView``.
    :returns: the view's text, or "" for the null string.
    """
    if not view.data:
        return ""
    is_null_terminated = view.length == lib.WGPU_STRLEN
    data = ffi.string(view.data) if is_null_terminated else ffi.unpack(view.data, view.length)
    return str(data, "utf-8", "replace")


def _build_struct(ctype: Any, value: Any, path: str) -> Any:
    """Allocate a struct, fill it from ``value``, and return a pointer that keeps its members alive."""
    keep_alive: list[Any] = []
    # cffi holds the deallocator for as long as the struct lives, so the list lives that long too. A dict's
    # `get` holds the list, and does nothing when cffi calls it with the memory. A Python function would not
    # do, because a Ctrl-C that arrived in it would be discarded.
    deallocator = {0: keep_alive}.get
    allocate = ffi.new_allocator(_allocate_bytes, deallocator)
    pointer = allocate(ffi.getctype(ctype, "*"))
    _fill_struct(pointer[0], ctype, value, keep_alive, path)
    return pointer


def _fill_struct(struct: Any, ctype: Any, value: Any, keep_alive: list[Any], path: str) -> None:
    """Give the zeroed or partly filled ``struct`` its defaults, and then the members of ``value``."""
    member_types = _member_types(ctype)
    count_members = _count_members(ctype)
    members = _as_members(ctype, value, path)

    for name, default in _default_members(ctype).items():
        setattr(struct, name, default)

    for name, member in members.items():
        if name not in member_types:
            raise InputError(f"{path} has no member {name!r}. It has: {', '.join(member_types)}.")
        member_type = member_types[name]
        member_path = f"{path}.{name}"
        try:
            if member_type.kind == "struct":
                _set_item(ffi.addressof(struct, name), 0, member, keep_alive, member_path)
            elif name in count_members:
                array = _build_array(member_type.item, member, keep_alive, member_path)
                keep_alive.append(array)
                setattr(struct, name, array)
                count_name = count_members[name]
                count = _checked_count(array, members.get(count_name), f"{path}.{count_name}")
                setattr(struct, count_name, count)
            elif member_type.kind in ("pointer", "function"):
                pointer = _as_pointer(member_type, member, member_path)
                keep_alive.append(pointer)
                if _is_chained_extension(member_type, pointer):
                    pointer = ffi.cast(_CHAIN_POINTER, pointer)
                setattr(struct, name, pointer)
            elif isinstance(member, str) and (_type_name(ctype), name) in FLAG_TYPES:
                setattr(struct, name, flags_value(FLAG_TYPES[_type_name(ctype), name], member, member_path))
            else:
                setattr(struct, name, _as_scalar(member_type, member, member_path))
        except (TypeError, OverflowError) as error:
            raise InputError(f"{member_path} cannot be {member!r:.80}: {error}") from None

    # With a count but no array, wgpu-native would read through a null pointer.
    for name, count_name in count_members.items():
        if count_name in members and getattr(struct, count_name) and not getattr(struct, name):
            raise InputError(
                f"{path}.{count_name} is {members[count_name]!r}, but there is no {name}. "
                f"Pass {name} as a list."
            )


def _as_members(ctype: Any, value: Any, path: str) -> Mapping[str, Any]:
    """Return a struct's members by name, from a mapping, a sequence of its first members, or text."""
    member_types = _member_types(ctype)
    if ctype is _STRING_VIEW and isinstance(value, str | bytes | None):
        return _string_view_members(value, path)
    if isinstance(value, tuple | list) and len(value) <= len(member_types):
        return dict(zip(member_types, value, strict=False))
    if not isinstance(value, Mapping):
        raise InputError(f"{path} is a {ctype.cname}, so it cannot be {value!r:.80}.")
    return value


def _string_view_members(text: str | bytes | None, path: str) -> dict[str, Any]:
    if text is None:
        return {"data": ffi.NULL}
    try:
        data = text.encode() if isinstance(text, str) else text
    except UnicodeEncodeError as error:
        raise InputError(f"{path} is not valid Unicode: {error}") from None
    return {"data": ffi.new("char[]", data), "length": len(data)}


def _as_scalar(ctype: Any, value: Any, path: str) -> Any:
    """Return the number that a name stands for in an enum. Any other value is returned as it is."""
    if ctype.kind == "enum" and isinstance(value, str):
        return enum_value(_type_name(ctype), value, path)
    return value


def _as_pointer(ctype: Any, value: Any, path: str) -> Any:
    """Return what to store in a pointer member. If Python values stand for a struct, build that struct."""
    if value is None:
        return ffi.NULL
    points_to_struct = ctype.kind == "pointer" and ctype is not _CHAIN_POINTER and _member_types(ctype.item)
    if points_to_struct and not isinstance(value, ffi.CData):
        return _build_struct(ctype.item, value, path)
    return value


def _is_chained_extension(member_type: Any, value: Any) -> bool:
    """Return whether ``value`` points to an extension struct, and is for ``nextInChain`` or ``next``."""
    if member_type is not _CHAIN_POINTER or not isinstance(value, ffi.CData):
        return False
    value_type = ffi.typeof(value)
    return value_type.kind == "pointer" and "chain" in _member_types(value_type.item)


def _build_array(item_type: Any, items: Any, keep_alive: list[Any], path: str) -> Any:
    """Return a C array of ``items``, or NULL if there are none. cffi data is returned as it is."""
    if isinstance(items, ffi.CData):
        return items
    if not isinstance(items, list | tuple | None):
        raise TypeError("it is an array, which takes a list")
    if not items:
        return ffi.NULL

    array = ffi.new(ffi.getctype(item_type, "[]"), len(items))
    for i, item in enumerate(items):
        _set_item(array, i, item, keep_alive, f"{path}[{i}]")
    return array


def _checked_count(array: Any, count: int | None, path: str) -> int:
    """Return the count to store with ``array``: the caller's ``count`` if given, or else its length."""
    if array and ffi.typeof(array).kind == "pointer":
        if count is None:
            raise InputError(
                f"{path} is needed, because the array is a pointer, which has no length. "
                "Pass the count, or pass the array as a list."
            )
        return count
    length = len(array) if array else 0
    return length if count is None else checked_int(path, count, 0, length)


def _set_item(array: Any, i: int, value: Any, keep_alive: list[Any], path: str) -> None:
    """Store ``value`` in ``array[i]``. ``array`` may also be a pointer to a single item."""
    item_type = ffi.typeof(array).item
    if isinstance(value, ffi.CData):
        keep_alive.append(value)
        points_to_item = ffi.typeof(value).cname == ffi.getctype(item_type, "*")
        array[i] = value[0] if points_to_item else value
    elif item_type.kind == "struct":
        _fill_struct(array[i], item_type, value, keep_alive, path)
    else:
        array[i] = _as_scalar(item_type, value, path)


def _type_name(ctype: Any) -> str:
    """Return the name of a struct or an enum, without the C keyword before it."""
    return str(ctype.cname).rpartition(" ")[2]


@cache
def _member_types(ctype: Any) -> dict[str, Any]:
    """Return the type of each member of a struct, by name. Any other type has no members."""
    # The struct behind a handle is opaque, and cffi aborts if it is asked for the fields of one.
    if ctype.kind != "struct" or ctype.cname.endswith("Impl"):
        return {}
    return {name: field.type for name, field in ctype.fields}


@cache
def _default_members(ctype: Any) -> dict[str, Any]:
    """Return those of a struct's default values that are not 0, by member name."""
    name = _type_name(ctype)
    if DEFAULTS.get(name):
        return DEFAULTS[name]

    # Most of wgpu.h's extension structs have no INIT macro, but they still need their ``sType`` tag.
    tag = getattr(lib, f"WGPUSType_{name.removeprefix('WGPU')}", None)
    return {"chain": {"sType": tag}} if tag else {}


@cache
def _count_members(ctype: Any) -> dict[str, str]:
    """Map the name of each array in a struct to the name of the member that holds its length."""
    count_members = {}
    for name in _member_types(ctype):
        count_name = _find_count_member(ctype, name)
        if count_name:
            count_members[name] = count_name
    return count_members


def _find_count_member(ctype: Any, name: str) -> str | None:
    """Return the name of the member that holds the length of member ``name``, or None if that is no array."""
    member_types = _member_types(ctype)
    if member_types[name].kind != "pointer":
        return None
    candidates = (
        f"{name.removesuffix('s')}Count",  # constants has constantCount.
        f"{name.removesuffix('ies')}yCount",  # entries has entryCount.
        f"{name}Size",  # code has codeSize.
    )
    return next((candidate for candidate in candidates if candidate in member_types), None)
