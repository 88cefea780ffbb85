"""Running more workgroups along an axis than the device allows.

The dispatch is folded into a grid of three short sides. The kernel is compiled again, with a prologue that
numbers the workgroups of that grid and gives each its place in the grid that the caller asked for.
"""

from __future__ import annotations

import math
import struct

from .._util.sizes import ceil_div
from ..errors import InputError
from .wgsl.reflection import EntryPoint
from .wgsl.rewriting import Edit, builtin_value, unused_name

MAX_COUNT = 2**32 - 1  # Of threads along an axis, and of workgroups in a folded grid: their ids are u32.

# Its names all start with a prefix that the module does not use. It calls no built-in function, as the module
# may have hidden any. The uniform has the counts that were asked for, and the last workgroup's number as w.
_PROLOGUE = """
// The folded grid has a few spare workgroups. They leave in two steps, as their numbers may overflow.
let {prefix}row = {workgroup_id}.z * {num_workgroups}.y + {workgroup_id}.y;
if {prefix}row > {prefix}grid.w / {num_workgroups}.x {{ return; }}
let {prefix}first = {prefix}row * {num_workgroups}.x;
if {workgroup_id}.x > {prefix}grid.w - {prefix}first {{ return; }}

let {prefix}number = {prefix}first + {workgroup_id}.x;
let {prefix}line = {prefix}number / {prefix}grid.x;
let {prefix}num_workgroups = {prefix}grid.xyz;
let {prefix}workgroup_id =
    vec3u({prefix}number % {prefix}grid.x, {prefix}line % {prefix}grid.y, {prefix}line / {prefix}grid.y);

// A spare thread whose id wraps around gets the largest one, so that it fails the shader's own check.
let {prefix}corner = {prefix}workgroup_id * vec3u({size[0]}, {size[1]}, {size[2]});
let {prefix}wrapped = {prefix}corner + {local_invocation_id};
let {prefix}global_invocation_id = {prefix}wrapped | (0xffffffffu * vec3u({prefix}wrapped < {prefix}corner));
"""


def fold(counts: tuple[int, ...], max_groups: int) -> tuple[tuple[int, ...], bytes]:
    """Return a grid that holds all these workgroups, and the uniform that tells the kernel their counts."""
    total, most = math.prod(counts), min(MAX_COUNT, max_groups**3)
    if total > most:
        raise InputError(f"A dispatch this long has at most {most:,} workgroups in all, not {total:,}.")
    depth = ceil_div(total, max_groups**2)
    height = ceil_div(total, max_groups * depth)
    return (ceil_div(total, height * depth), height, depth), struct.pack("<4I", *counts, total - 1)


def spare_binding(entry: EntryPoint) -> int:
    """Return the binding of group 0 that takes that uniform."""
    used = {variable.number for variable in entry.variables if variable.group == 0}
    return min(set(range(len(used) + 1)) - used)


def unfolding(source: str, entry: EntryPoint) -> list[Edit]:
    """Add the prologue, and put the body in a block where the unfolded ids hide the entry point's own."""
    prefix = unused_name(source, "unfolded_")
    declared = entry.declarations[entry.name]
    uniform = f"@group(0) @binding({spare_binding(entry)}) var<uniform> {prefix}grid: vec4u;"
    edits = [(declared.start, declared.start, uniform)]
    folded = {}
    for builtin in ("workgroup_id", "num_workgroups", "local_invocation_id"):
        folded[builtin] = builtin_value(entry.declarations, entry.name, builtin)
        if folded[builtin] is None:
            folded[builtin] = f"{prefix}given_{builtin}"
            parameter = f"@builtin({builtin}) {folded[builtin]}: vec3u,"
            edits.append((declared.name_at + 2, declared.name_at + 2, parameter))

    copies, stores = {}, []
    for builtin in ("workgroup_id", "num_workgroups", "global_invocation_id"):
        if value := builtin_value(entry.declarations, entry.name, builtin):
            parameter = value.partition(".")[0]
            copies[parameter] = f"{prefix}copy_{parameter}"
            stores.append(f"{prefix}copy_{value} = {prefix}{builtin};")
    lines = [_PROLOGUE.format(prefix=prefix, size=entry.workgroup_size, **folded)]
    lines += [f"var {copy} = {parameter};" for parameter, copy in copies.items()]
    lines += [*stores, "{", *(f"let {parameter} = {copy};" for parameter, copy in copies.items())]
    return [*edits, (declared.body_at, declared.body_at, "\n".join(lines)), (declared.end, declared.end, "}")]
