"""Run more workgroups along an axis than the device allows.

The dispatch is *folded* into a grid whose three sides are all within the limit. The kernel is compiled again,
with a prologue that *unfolds* it: the prologue numbers the workgroups of the folded grid, and gives each one
its place in the grid that the caller asked for. An extra uniform tells the prologue the size of that grid.
"""

from __future__ import annotations

import math
import struct

from .._util.sizes import ceil_div
from ..errors import InputError
from .wgsl.reflection import EntryPoint
from .wgsl.rewriting import find_builtin, unused_name
from .wgsl.syntax import Edit

# The most threads along an axis, and the most workgroups in a folded grid. The ids of both are u32.
MAX_COUNT = 2**32 - 1

# The prologue's names all start with a prefix that the module does not use. It calls no built-in function,
# because the module may have hidden any of them. The uniform `grid` has the workgroup counts that the caller
# asked for as xyz, and the number of the last workgroup as w. The leading newline makes `apply_edits` put the
# prologue before any other text that is inserted at the start of the body.
#
# A workgroup's `number` is the same in both grids, and counts along x first. `row` numbers the folded grid's
# runs of workgroups along x, and `line` numbers those of the caller's grid. A spare workgroup is one whose
# number is above the last. That number may not fit a u32, so its row is tested first, and then its x.
# `corner` is the id of the workgroup's first thread, and `wrapped` is this thread's id modulo 2^32.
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

# The builtins that the prologue reads, and the builtins whose values it replaces.
_INPUT_BUILTINS = ("workgroup_id", "num_workgroups", "local_invocation_id")
_UNFOLDED_BUILTINS = ("workgroup_id", "num_workgroups", "global_invocation_id")


def fold_grid(counts: tuple[int, ...], max_groups: int) -> tuple[tuple[int, ...], bytes]:
    """Return a grid with sides of at most ``max_groups`` that holds all the workgroups, and its uniform."""
    total = math.prod(counts)
    max_total = min(MAX_COUNT, max_groups**3)
    if total > max_total:
        raise InputError(f"A dispatch this long has at most {max_total:,} workgroups in all, not {total:,}.")

    depth = ceil_div(total, max_groups**2)
    height = ceil_div(total, max_groups * depth)
    width = ceil_div(total, height * depth)
    uniform = struct.pack("<4I", *counts, total - 1)
    return (width, height, depth), uniform


def grid_uniform_binding(entry: EntryPoint) -> int:
    """Return the binding for the prologue's uniform: the lowest in group 0 that the kernel leaves free."""
    used = {variable.binding for variable in entry.variables if variable.group == 0}
    return min(set(range(len(used) + 1)) - used)


def unfolding_edits(source: str, entry: EntryPoint) -> list[Edit]:
    """Return the edits that add the prologue and its uniform to an entry point.

    The original body goes into a new block, where the unfolded ids hide the entry point's parameters.
    """
    prefix = unused_name(source, "unfolded_")
    declaration = entry.declarations[entry.name]
    uniform = f"@group(0) @binding({grid_uniform_binding(entry)}) var<uniform> {prefix}grid: vec4u;"
    edits = [Edit.insert(declaration.start, uniform)]

    # Add a parameter for each builtin that the prologue reads, unless the entry point takes it already.
    inputs = {}
    for builtin in _INPUT_BUILTINS:
        expression = find_builtin(entry.declarations, entry.name, builtin)
        if expression is None:
            expression = f"{prefix}given_{builtin}"
            parameter = f"@builtin({builtin}) {expression}: vec3u,"
            edits.append(Edit.insert(declaration.parameters_start, parameter))
        inputs[builtin] = expression

    prologue = _PROLOGUE.format(prefix=prefix, size=entry.workgroup_size, **inputs)
    opening = "\n".join([prologue, *_open_shadowing_block(entry, prefix)])
    edits.append(Edit.insert(declaration.body_start, opening))
    edits.append(Edit.insert(declaration.end, "}"))
    return edits


def _open_shadowing_block(entry: EntryPoint, prefix: str) -> list[str]:
    """Return WGSL lines that open a block in which the entry point's parameters hold the unfolded ids.

    A parameter cannot be assigned to, and may be a struct with other builtins too. So the lines copy it to a
    variable, change the copy, and declare the parameter's name again with the copy's value.
    """
    copy_names = {}
    assignments = []
    for builtin in _UNFOLDED_BUILTINS:
        expression = find_builtin(entry.declarations, entry.name, builtin)
        if expression:
            parameter = expression.partition(".")[0]
            copy_names[parameter] = f"{prefix}copy_{parameter}"
            assignments.append(f"{prefix}copy_{expression} = {prefix}{builtin};")

    copies = [f"var {copy} = {parameter};" for parameter, copy in copy_names.items()]
    redeclarations = [f"let {parameter} = {copy};" for parameter, copy in copy_names.items()]
    return [*copies, *assignments, "{", *redeclarations]
