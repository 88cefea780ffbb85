"""Parse include/wgpu_native_ffi.h, from which all other declarations of the C API are generated.

The parser is a few regular expressions, so the header must keep to their forms: it has only ``/* */``
comments, each function that Python implements starts a line with ``wn_status wn_``, and each constant is a
decimal number.
"""

from __future__ import annotations

import re
from importlib import resources
from typing import NamedTuple

NAME = "wgpu_native_ffi.h"

_FUNCTION = re.compile(r"^wn_status wn_(\w+)\(([^)]*)\);", re.MULTILINE)

_NOT_FOR_CFFI = re.compile(
    r"/\*.*?\*/"  # Comments
    r"|^#ifdef __cplusplus.*?^#endif"  # The braces of extern "C"
    r"|^#(?!define \w+ \d)[^\n]*",  # Every directive but the #define of a number
    re.DOTALL | re.MULTILINE,
)


class Function(NamedTuple):
    """A function of the header that Python implements.

    ``name`` lacks the prefix ``wn_``. ``parameters`` is the C text between the parentheses.
    """

    name: str
    parameters: str

    @property
    def arguments(self) -> str:
        """The parameters' names, separated by commas, as a C call would pass them on."""
        if self.parameters == "void":
            return ""
        names = re.findall(r"(\w+)(?:,|$)", self.parameters)
        return ", ".join(names)


def read_source() -> str:
    """Return the header's text."""
    return resources.files("wgpu_native_ffi.include").joinpath(NAME).read_text(encoding="utf-8")


def declarations(source: str | None = None) -> str:
    """Return the header in the form that cffi's ``cdef`` takes. Pass ``source`` for another release's."""
    return _NOT_FOR_CFFI.sub("", source or read_source())


def type_declarations() -> str:
    """Return `declarations` without the functions that Python implements."""
    return _FUNCTION.sub("", declarations())


def functions() -> list[Function]:
    """Return the functions that Python implements, which are those that return a wn_status."""
    matches = _FUNCTION.findall(declarations())
    return [Function(name, " ".join(parameters.split())) for name, parameters in matches]


def constants(prefix: str) -> dict[str, int]:
    """Return the enum members and macros whose names start with ``prefix``, keyed by the rest of the name."""
    matches = re.findall(rf"\b{prefix}(\w+) (?:= )?(\d+)", declarations())
    return {name: int(value) for name, value in matches}
