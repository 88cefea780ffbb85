"""Reading include/wgpu_native_ffi.h, from which all other declarations of the C API are made."""

from __future__ import annotations

import re
from importlib import resources
from typing import NamedTuple

NAME = "wgpu_native_ffi.h"
_FUNCTION = re.compile(r"^wn_status wn_(\w+)\(([^)]*)\);", re.MULTILINE)


class Function(NamedTuple):
    """One that Python implements. The name lacks its prefix."""

    name: str
    parameters: str

    @property
    def arguments(self) -> str:
        return "" if self.parameters == "void" else ", ".join(re.findall(r"(\w+)(?:,|$)", self.parameters))


def text() -> str:
    return resources.files("wgpu_native_ffi.include").joinpath(NAME).read_text(encoding="utf-8")


def declarations(source: str | None = None) -> str:
    """As cffi takes them. ``source`` is another release's header."""
    unwanted = r"/\*.*?\*/|^#ifdef __cplusplus.*?^#endif|^#(?!define \w+ \d)[^\n]*"
    return re.sub(unwanted, "", source or text(), flags=re.DOTALL | re.MULTILINE)


def types() -> str:
    return _FUNCTION.sub("", declarations())


def functions() -> list[Function]:
    return [Function(name, " ".join(rest.split())) for name, rest in _FUNCTION.findall(declarations())]


def constants(prefix: str) -> dict[str, int]:
    """Those whose names start with ``prefix``, by the rest of the name."""
    return {name: int(value) for name, value in re.findall(rf"\b{prefix}(\w+) (?:= )?(\d+)", declarations())}
