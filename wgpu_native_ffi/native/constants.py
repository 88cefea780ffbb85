"""Finds the values of the headers' enums and flags by name.

A name is the part of a constant that follows its type: "RGBA8Unorm" for ``WGPUTextureFormat_RGBA8Unorm``.
Case and hyphens do not matter, so the WebGPU specification's "rgba8unorm" and "shader-f16" are names too.
"""

from __future__ import annotations

from functools import cache

from ..errors import InputError
from . import lib

MAX_LISTED_NAMES = 12  # An error lists all of a type's names up to this many, and otherwise the closest ones.


def enum_value(type_name: str, name: str, path: str) -> int:
    """Return the value that ``name`` has in the enum or flag type ``type_name``, such as "WGPULoadOp".

    ``path`` says in an error message what the name was given for.
    """
    constants = _constants_of(type_name)
    if _normalized(name) not in constants:
        raise InputError(f"{path}: {type_name} has no {name!r}. {_suggest_names(type_name, name)}")
    _, value = constants[_normalized(name)]
    return value


def flags_value(type_name: str, names: str, path: str) -> int:
    """Return the combination of flags that ``names`` joins with bars, as in "CopySrc|CopyDst"."""
    flags = 0
    for name in names.split("|"):
        flags |= enum_value(type_name, name.strip(), path)
    return flags


def _normalized(name: str) -> str:
    return name.replace("-", "").lower()


@cache
def _constants_of(type_name: str) -> dict[str, tuple[str, int]]:
    """Map each normalized name of a type to the header's spelling and the value."""
    # wgpu.h adds values to some enums: WGPUNativeQueryType to WGPUQueryType, WGPUNativeFeature to
    # WGPUFeatureName.
    extension_name = type_name.replace("WGPU", "WGPUNative").removesuffix("Name")
    constants = {}
    for constant in dir(lib):
        prefix, _, name = constant.partition("_")
        if prefix in (type_name, extension_name) and name != "Force32":  # Force32 only sets an enum's size.
            constants[_normalized(name)] = (name, getattr(lib, constant))
    return constants


def _suggest_names(type_name: str, wrong_name: str) -> str:
    """Return a sentence that offers the names that the caller may have meant."""
    import difflib  # Only an error needs this module.

    constants = _constants_of(type_name)
    if len(constants) <= MAX_LISTED_NAMES:
        return f"It has: {', '.join(name for name, _ in constants.values())}."
    closest = difflib.get_close_matches(_normalized(wrong_name), constants, cutoff=0)
    return f"The closest names are: {', '.join(constants[key][0] for key in closest)}."
