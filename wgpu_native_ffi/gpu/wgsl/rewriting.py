"""Changes to a module's text, each for one entry point."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TypeAlias

from .layout import Array, Scalar, Struct, Type
from .reflection import EntryPoint, Variable
from .syntax import Declarations, unaliased

# The text that replaces the module's tokens from the first position up to the second. See `syntax.splice`.
Edit: TypeAlias = tuple[int, int, str]


def unused_name(source: str, name: str) -> str:
    while name in source:
        name += "0"
    return name


def expression_kernel(source: str, expression: str) -> tuple[str, str]:
    """The module with one more entry point, which stores the expression as an i32, and that one's name."""
    name = unused_name(source, "evaluated")
    out = f"@group(0) @binding(0) var<storage, read_write> {name}_out: i32;"
    return (
        f"{source}\n{out}\n@compute @workgroup_size(1) fn {name}() {{ {name}_out = i32({expression}); }}",
        name,
    )


def redeclared(declarations: Declarations, variable: Variable, space: str) -> Edit:
    """Move a uniform to another address space."""
    declared = declarations[variable.name]
    place = "" if space == "immediate" else f"@group({variable.group}) @binding({variable.number})"
    return declared.start, declared.name_at, f"{place} var<{space}>"


def zeroing(source: str, entry: EntryPoint) -> list[Edit]:
    """Have the entry point's threads first set its workgroup memory to zero, which wgpu-native does not.

    They do that in a function of its own, where no parameter can hide a variable.
    """
    function, declared = unused_name(source, "zero_workgroup"), entry.declarations[entry.name]
    i, threads = f"{function}_i", math.prod(entry.workgroup_size)
    lines = [f"fn {function}({i}_first: u32) {{"]
    for name, kind in entry.shared.items():
        for statement, count in _stores(kind, name, i, 1):
            lines.append(f"for (var {i} = {i}_first; {i} < {count}u; {i} += {threads}u) {{ {statement}; }}")
    edits = [(declared.start, declared.start, "\n".join([*lines, "workgroupBarrier(); }"]))]
    index = builtin_value(entry.declarations, entry.name, "local_invocation_index")
    if index is None:  # A builtin may come only once.
        index, first = i, declared.name_at + 2
        edits.append((first, first, f"@builtin(local_invocation_index) {i}: u32,"))
    return [*edits, (declared.body_at, declared.body_at, f"{function}({index});")]


def _stores(kind: Type, place: str, i: str, count: int) -> Iterator[tuple[str, int]]:
    """Statements that zero ``place``, and the ``count`` of values of ``i`` that each is to run for."""
    if isinstance(kind, Struct):
        for name, member in kind.members.items():
            yield from _stores(member.type, f"{place}.{name}", i, count)
    elif isinstance(kind, Scalar):
        zero = "false" if kind.name == "bool" else "0"
        yield f"atomicStore(&{place}, 0)" if kind.is_atomic else f"{place} = {zero}", count
    elif kind.is_vector:  # Not `vec4f()`: beside the zero of an alias, naga's HLSL would not compile.
        yield f"{place} = {kind.name}({'false' if 'bool' in kind.name else 0})", count
    else:
        yield from _array_stores(kind, place, i, count)


def _array_stores(kind: Array, place: str, i: str, count: int) -> Iterator[tuple[str, int]]:
    length = kind.count or 1
    return _stores(kind.element, f"{place}[{i} / {count}u % {length}u]", i, count * length)


def builtin_value(declarations: Declarations, name: str, builtin: str) -> str | None:
    """Return the parameter of the function ``name``, or the member of one, that is this builtin."""
    for attributes, field, kind in declarations[name].fields:
        if attributes.get("builtin", [""])[0] == builtin:
            return field
        inner = unaliased(declarations, kind)[0]
        if inner in declarations and (member := builtin_value(declarations, inner, builtin)):
            return f"{field}.{member}"
    return None
