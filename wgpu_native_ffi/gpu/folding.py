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

# It leaves the last workgroup's spare threads at the largest id, where their ids would wrap around.
_PROLOGUE = """
let {own}_row = {workgroup_id}.z * {num_workgroups}.y + {workgroup_id}.y;
if {own}_row > {own}.w / {num_workgroups}.x {{ return; }}
let {own}_first = {own}_row * {num_workgroups}.x;
if {workgroup_id}.x > {own}.w - {own}_first {{ return; }}
let {own}_number = {own}_first + {workgroup_id}.x;
let {own}_num_workgroups = {own}.xyz;
let {own}_workgroup_id =
    vec3({own}_number % {own}.x, {own}_number / {own}.x % {own}.y, {own}_number / {own}.x / {own}.y);
let {own}_corner = {own}_workgroup_id * vec3({size[0]}u, {size[1]}u, {size[2]}u);
let {own}_global_invocation_id = {own}_corner + min({local_invocation_id}, ~{own}_corner);
"""


def fold(counts: tuple[int, ...], max_groups: int) -> tuple[tuple[int, ...], bytes]:
    """Return a grid with at least so many workgroups, and the uniform that tells the kernel the counts."""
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
    own, declared = unused_name(source, "unfolded"), entry.declarations[entry.name]
    uniform = f"@group(0) @binding({spare_binding(entry)}) var<uniform> {own}: vec4<u32>;"
    edits = [(declared.start, declared.start, uniform)]
    folded = {}
    for builtin in ("workgroup_id", "num_workgroups", "local_invocation_id"):
        folded[builtin] = builtin_value(entry.declarations, entry.name, builtin)
        if folded[builtin] is None:
            folded[builtin] = f"{own}_given_{builtin}"
            parameter = f"@builtin({builtin}) {folded[builtin]}: vec3<u32>,"
            edits.append((declared.name_at + 2, declared.name_at + 2, parameter))

    copies, stores = {}, []
    for builtin in ("workgroup_id", "num_workgroups", "global_invocation_id"):
        if value := builtin_value(entry.declarations, entry.name, builtin):
            parameter = value.partition(".")[0]
            copies[parameter] = f"{own}_copy_{parameter}"
            stores.append(f"{own}_copy_{value} = {own}_{builtin};")
    lines = [_PROLOGUE.format(own=own, size=entry.workgroup_size, **folded)]
    lines += [f"var {copy} = {parameter};" for parameter, copy in copies.items()]
    lines += [*stores, "{", *(f"let {parameter} = {copy};" for parameter, copy in copies.items())]
    return [*edits, (declared.body_at, declared.body_at, "\n".join(lines)), (declared.end, declared.end, "}")]
