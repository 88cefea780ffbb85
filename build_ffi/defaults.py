"""The values of the headers' ``*_INIT`` macros, as a Python module."""

from __future__ import annotations

import ast
import math
import re
from collections.abc import Mapping
from typing import Any

_MACRO = re.compile(r"^#define (WGPU_\w+_INIT) (_wgpu_MAKE_INIT_STRUCT\((\w+),.*)", re.MULTILINE)
# These turn a macro's body into a Python call with a keyword for each member.
_TO_PYTHON = {
    r"_wgpu_MAKE_INIT_STRUCT\(\w+, \{": "struct(",
    r"\}\)": ")",
    r"/\*\.(\w+)=\*/": r"\1=",
    r"_wgpu_COMMA": ",",
    r"_wgpu_ENUM_ZERO_INIT\(\w+\)|_wgpu_STRUCT_ZERO_INIT|\bNULL\b": "0",
    r"\(WGPUSType\)": "",
    r"(\d\.)f\b": r"\1",
}


def module(text: str, constants: Mapping[str, int]) -> str:
    macros = _MACRO.findall(text.replace("\\\n", ""))
    bodies = {macro: _parsed(body) for macro, body, _ in macros}
    known = {**constants, **dict.fromkeys(re.findall(r"#define (\w+) \(NAN\)", text), math.nan)}

    def value(node: ast.expr) -> Any:
        match node:
            case ast.Constant(number):
                return number
            case ast.Name(name) if name in known:
                return known[name]
            case ast.Name(name) if name in bodies:
                return value(bodies[name])
            case ast.Call(_, [], members):
                return {each.arg: found for each in members if (found := value(each.value))}
        raise SystemExit(f"Cannot evaluate {ast.unparse(node)} in an INIT macro of wgpu-native's headers.")

    lines = "".join(f"    {struct!r}: {value(bodies[macro])!r},\n" for macro, _, struct in macros)
    return (
        '"""Generated from the INIT macros of webgpu.h and wgpu.h: the members that are not 0."""\n'
        "from math import nan\nfrom typing import Any\n\n"
        f"DEFAULTS: dict[str, dict[str, Any]] = {{\n{lines}}}\n"
    )


def _parsed(body: str) -> ast.expr:
    for pattern, replacement in _TO_PYTHON.items():
        body = re.sub(pattern, replacement, body)
    return ast.parse(body, mode="eval").body
