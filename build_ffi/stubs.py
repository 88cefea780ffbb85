"""Type stubs for ``lib``. Each kind of handle has a class; structs and other pointers are ``Any``."""

from __future__ import annotations

import keyword
import re
from collections.abc import Collection, Iterable

import cffi

_HANDLE = re.compile(r"typedef struct \w+Impl\s*\*\s*(\w+)")
_FUNCTION = re.compile(r"^\s*([\w *]+?)\s*\b(wgpu\w+)\(([^)]*)\)", re.MULTILINE)


def module(builder: cffi.FFI, declared: str, constants: Iterable[str]) -> str:
    handles = _HANDLE.findall(declared)
    lines = [
        '"""Generated from webgpu.h and wgpu.h. These classes exist only for type checkers and editors."""',
        "from typing import Any, SupportsFloat, SupportsIndex",
        *(f"class {name}: ..." for name in handles),
        "class Lib:",
        *(f"    {name}: int" for name in constants),
    ]
    for result, name, listed in _FUNCTION.findall(declared):
        parameters = re.findall(r"\s*([^,]*?[\s*])(\w+)\s*(?:,|$)", listed)
        typed = "".join(
            f"{each}{'_' * keyword.iskeyword(each)}: {_annotation(builder, kind, handles, is_input=True)}, "
            for kind, each in parameters
        )
        returned = _annotation(builder, result, handles, is_input=False)
        lines.append(f"    def {name}(self, {typed}/) -> {returned}:")
        lines.append(f'        """{result} {name}({" ".join(listed.split())})"""')
    return "\n".join([*lines, ""])


def _annotation(builder: cffi.FFI, declared: str, handles: Collection[str], is_input: bool) -> str:
    if declared.strip() in handles:
        return declared.strip()
    kind = builder.typeof(declared)
    if kind.cname in ("float", "double"):
        return "SupportsFloat" if is_input else "float"
    if kind.kind in ("primitive", "enum"):
        return "SupportsIndex" if is_input else "int"
    return "None" if kind.kind == "void" else "Any"
