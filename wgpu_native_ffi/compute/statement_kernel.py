"""Generates and compiles the kernel for `elementwise`.

The user's statements become the body of a function, in which each argument is a variable. The kernel loads a
few elements for each thread, calls that function for each, and stores the variables that it has assigned.
Only the last workgroup, which may have too few elements, takes them one by one and tests each index.

The kernel's bindings are ``wn_buffer0``, ``wn_buffer1`` and so on, and the struct ``wn_params``. That has the
``count`` of elements, and a member for each variable, named like it but with an underscore at the end. For a
number, the member holds its value. For a Buffer, it holds the word of its binding at which the Buffer starts.
A Buffer that is broadcast also has its size there, and how many consecutive elements each of its values
serves.
"""

from __future__ import annotations

import re
from functools import lru_cache
from string import Template
from typing import NamedTuple

from ..errors import ShaderError
from ..gpu.device import Device
from ..gpu.kernel import Kernel

THREADS = 256  # The threads in a workgroup.
PER_THREAD = 4  # A thread loads this many elements before it uses any, to hide the loads' latency.
PER_GROUP = THREADS * PER_THREAD

# Exactly one line precedes the user's statements. Every name that they can see starts with "wn_".
_KERNEL = Template("""\
fn wn_statements(wn_index: u32, wn_values: wn_Values) -> wn_Values { let i = wn_index; { $declarations
$statements
; return wn_Values($names); }}

struct wn_Values { $value_members }
struct wn_Params { count: u32, $param_members }

@group(0) @binding(0) var<uniform> wn_params: wn_Params;
$bindings

fn wn_load(index: u32) -> wn_Values {
    return wn_Values($loads);
}

fn wn_finish(index: u32, loaded: wn_Values) {
    let results = wn_statements(index, loaded);
    $stores
}

@compute @workgroup_size($threads)
fn wn_main(@builtin(local_invocation_index) thread: u32, @builtin(workgroup_id) group: vec3u) {
    let first = group.x * $per_group + thread;
    if (group.x + 1) * $per_group <= wn_params.count {
        $load_calls
        $finish_calls
    } else {
        for (var index = first; index < wn_params.count; index += $threads) {
            wn_finish(index, wn_load(index));
        }
    }
}
""")

# Matches a line of the compiler's excerpt, such as "2 │ out = c" or "  │       ^ unknown identifier".
_EXCERPT_LINE = re.compile(r" *(\d*) ([│·].*)")
# Matches the compiler's complaints about types, such as "Operation Add can't work with".
_TYPE_MISMATCH = re.compile("can't work with|cannot convert|inconsistent type")


class StatementVariable(NamedTuple):
    """How an argument appears in the generated kernel."""

    name: str
    wgsl_type: str
    binding: int | None = None  # None for a number
    is_broadcast: bool = False  # True for a Buffer that is smaller than the others
    is_read: bool = True  # False for a new result, which starts as zero
    is_written: bool = False
    shares_written_memory: bool = False  # True if any variable in the same native buffer is written

    @property
    def word(self) -> str:
        """The WGSL for the word that holds a Buffer's element number ``index``."""
        member = f"wn_params.{self.name}_"
        element = f"index / {member}repeats % {member}size" if self.is_broadcast else "index"
        return f"wn_buffer{self.binding}[{member} + {element}]"

    @property
    def loaded_value(self) -> str:
        """The WGSL for the variable's value before the statements run."""
        if self.binding is None:
            return f"{self.wgsl_type}(wn_params.{self.name}_)"
        if not self.is_read:
            return f"{self.wgsl_type}(0)"
        return f"bitcast<{self.wgsl_type}>({self.word})"

    @property
    def param_members(self) -> str:
        """The WGSL for the variable's members of ``wn_params``. A member cannot be a bool."""
        if self.is_broadcast:
            return f"{self.name}_: u32, {self.name}_repeats: u32, {self.name}_size: u32,"
        is_number = self.binding is None and self.wgsl_type != "bool"
        return f"{self.name}_: {self.wgsl_type if is_number else 'u32'},"

    @property
    def declaration(self) -> str:
        """The WGSL that declares the variable for the statements. They can change only one that is stored."""
        keyword = "var" if self.is_written else "let"
        return f"{keyword} {self.name} = wn_values.{self.name}_;"


def compile_statements(device: Device, statements: str, variables: tuple[StatementVariable, ...]) -> Kernel:
    """Return the kernel, which the device caches. An error shows the user's lines, and no generated ones."""
    try:
        return device.kernel(generate_wgsl(statements, variables), label="elementwise")
    except ShaderError as error:
        types = ", ".join(f"{variable.name}: {variable.wgsl_type}" for variable in variables)
        explanation = _restrict_to_statements(str(error), len(statements.split("\n")))
        message = f"The statements do not compile with {types}.\n{explanation}"
        if _TYPE_MISMATCH.search(explanation):
            message += "\nWGSL converts no types by itself. A Python int is an i32, and a float is an f32."
            if not all(variable.is_read for variable in variables):
                message += " For a result of another type, pass out=."
        raise ShaderError(message) from None


@lru_cache(maxsize=256)
def generate_wgsl(statements: str, variables: tuple[StatementVariable, ...]) -> str:
    written = [variable for variable in variables if variable.is_written]
    written_bindings = {variable.binding for variable in variables if variable.shares_written_memory}
    bindings = []
    for number in sorted({variable.binding for variable in variables if variable.binding is not None}):
        access = "read_write" if number in written_bindings else "read"
        bindings.append(
            f"@group(0) @binding({number + 1}) var<storage, {access}> wn_buffer{number}: array<u32>;"
        )

    stores = [f"{variable.word} = bitcast<u32>(results.{variable.name}_);" for variable in written]
    indices = [f"first + {turn * THREADS}" for turn in range(PER_THREAD)]
    load_calls = [f"let loaded{turn} = wn_load({index});" for turn, index in enumerate(indices)]
    return _KERNEL.substitute(
        statements=statements,
        declarations=" ".join(variable.declaration for variable in variables),
        names=", ".join(variable.name for variable in variables),
        value_members=" ".join(f"{variable.name}_: {variable.wgsl_type}," for variable in variables),
        param_members=" ".join(variable.param_members for variable in variables),
        bindings="\n".join(bindings),
        loads=", ".join(variable.loaded_value for variable in variables),
        stores=" ".join(stores),
        threads=THREADS,
        per_group=PER_GROUP,
        load_calls=" ".join(load_calls),
        finish_calls=" ".join(f"wn_finish({index}, loaded{turn});" for turn, index in enumerate(indices)),
    )


def _restrict_to_statements(message: str, line_count: int) -> str:
    """Drop the generated code from a compiler's message, and number the user's lines from 1."""
    lines = []
    is_in_statements = False
    for line in message.rpartition("In wgpuDeviceCreateShaderModule")[2].split("\n"):
        excerpt = _EXCERPT_LINE.fullmatch(line)
        if excerpt is None:
            is_about_generated_code = "┌─" in line or "wn_statements" in line
            if line.strip() and not is_about_generated_code:
                lines.append(line.rstrip())
            continue
        number, text = excerpt.groups()
        if number:  # A line without a number annotates the one above it.
            user_number = int(number) - 1
            is_in_statements = 1 <= user_number <= line_count
            number = str(user_number)
        if is_in_statements:
            lines.append(f"{number:>3} {text}".rstrip())
    return "\n".join(lines)
