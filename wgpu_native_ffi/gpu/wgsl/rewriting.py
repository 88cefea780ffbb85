"""Make the changes to a module's text that one entry point needs before it is compiled.

Most functions return edits, which `syntax.apply_edits` then makes all at once.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

from .layout import Scalar, Struct, Type
from .reflection import EntryPoint, Variable
from .syntax import Declarations, Edit, resolve_alias


def unused_name(source: str, name: str) -> str:
    """Lengthen ``name`` until it occurs nowhere in the source, so that it is also safe as a prefix."""
    while name in source:
        name += "0"
    return name


def add_expression_kernel(source: str, expression: str) -> tuple[str, str]:
    """Append an entry point that stores the expression's value as an i32 in binding 0.

    Return the new source and the entry point's name.
    """
    name = unused_name(source, "evaluated")
    output = f"@group(0) @binding(0) var<storage, read_write> {name}_out: i32;"
    function = f"@compute @workgroup_size(1) fn {name}() {{ {name}_out = i32({expression}); }}"
    return f"{source}\n{output}\n{function}", name


def change_address_space(declarations: Declarations, variable: Variable, space: str) -> Edit:
    """Return the edit that moves a uniform to the address space "storage" or "immediate"."""
    declaration = declarations[variable.name]
    attributes = "" if space == "immediate" else f"@group({variable.group}) @binding({variable.binding})"
    return Edit(declaration.start, declaration.name_position, f"{attributes} var<{space}>")


def zero_workgroup_memory(source: str, entry: EntryPoint) -> list[Edit]:
    """Return the edits that make an entry point start by zeroing its workgroup memory.

    wgpu-native does not zero that memory. The threads share the work, and do it in a new function, where no
    parameter of the entry point can hide a workgroup variable.
    """
    function = unused_name(source, "zero_workgroup")
    counter = f"{function}_i"
    threads = math.prod(entry.workgroup_size)

    lines = [f"fn {function}({counter}_first: u32) {{"]
    for name, wgsl_type in entry.workgroup_variables.items():
        for statement, count in _zeroing_statements(wgsl_type, name, counter, 1):
            loop = f"for (var {counter} = {counter}_first; {counter} < {count}u; {counter} += {threads}u)"
            lines.append(f"{loop} {{ {statement}; }}")
    lines.append("workgroupBarrier(); }")

    declaration = entry.declarations[entry.name]
    edits = [Edit.insert(declaration.start, "\n".join(lines))]
    # An entry point may declare each builtin only once, so use the existing parameter if there is one.
    thread_index = find_builtin(entry.declarations, entry.name, "local_invocation_index")
    if thread_index is None:
        thread_index = counter
        parameter = f"@builtin(local_invocation_index) {thread_index}: u32,"
        edits.append(Edit.insert(declaration.parameters_start, parameter))
    edits.append(Edit.insert(declaration.body_start, f"{function}({thread_index});"))
    return edits


def _zeroing_statements(wgsl_type: Type, target: str, counter: str, copies: int) -> Iterator[tuple[str, int]]:
    """Yield the statements that zero the WGSL expression ``target``, each with its number of iterations.

    ``target`` may lie inside arrays, and ``copies`` is the product of their lengths. A statement zeroes one
    copy for each value of the WGSL variable named ``counter``. Each array takes its index from one digit of
    that variable, as in ``a[i / 1u % 4u][i / 4u % 8u] = 0`` with 32 iterations.
    """
    if isinstance(wgsl_type, Struct):
        for name, member in wgsl_type.members.items():
            yield from _zeroing_statements(member.type, f"{target}.{name}", counter, copies)
    elif isinstance(wgsl_type, Scalar):
        if wgsl_type.is_atomic:
            yield f"atomicStore(&{target}, 0)", copies
        else:
            zero = "false" if wgsl_type.name == "bool" else "0"
            yield f"{target} = {zero}", copies
    elif wgsl_type.is_vector:
        # The zero is spelled out. If a module has both `vec4f()` and the zero value of an alias of that type,
        # the HLSL that naga generates does not compile.
        zero = "false" if "bool" in wgsl_type.name else "0"
        yield f"{target} = {wgsl_type.name}({zero})", copies
    else:
        length = wgsl_type.count or 1
        element = f"{target}[{counter} / {copies}u % {length}u]"
        yield from _zeroing_statements(wgsl_type.element, element, counter, copies * length)


def find_builtin(declarations: Declarations, name: str, builtin: str) -> str | None:
    """Return the expression by which the function ``name`` reads a builtin, or None if it does not take it.

    The result is a parameter, such as "id", or a member of a struct parameter, such as "ids.local".
    """
    for attributes, field_name, type_tokens in declarations[name].fields:
        if attributes.get("builtin", [""])[0] == builtin:
            return field_name
        type_name = resolve_alias(declarations, type_tokens)[0]
        if type_name in declarations:
            member = find_builtin(declarations, type_name, builtin)
            if member:
                return f"{field_name}.{member}"
    return None
