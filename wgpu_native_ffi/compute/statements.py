"""The public `elementwise`, which applies a user's WGSL statements to each element of some Buffers.

This module checks a call's arguments and binds them. statement_kernel.py generates the kernel. Buffers that
share a native buffer share one binding, so a call may read and write the same memory.
"""

from __future__ import annotations

import math
import re
from numbers import Integral, Real
from typing import Any

import numpy as np

from .._util.closing import Uncopyable
from .._util.sizes import ceil_div
from ..errors import DimensionMismatchError, InputError, ShaderError, ValidationError
from ..gpu.buffer import Buffer
from ..gpu.device import Device
from ..gpu.internal import (
    WORD_BYTES,
    Block,
    Span,
    append_to_sequence,
    new_shipped_dispatch,
    span_of,
    tokenize,
)
from ..gpu.sequence import Sequence
from .gpu import MAX_BINDING_BYTES
from .operands import common_device, overlaps, require_buffer, result_buffer
from .statement_kernel import PER_GROUP, StatementVariable, compile_statements

WGSL_TYPES = {np.dtype(np.float32): "f32", np.dtype(np.int32): "i32", np.dtype(np.uint32): "u32"}

# Matches the tokens that follow a variable when it is assigned, such as "=", "+ =", "< < =" or "+ +".
_ASSIGNMENT = re.compile(r"=(?! =)|[-+*/%&|^] =|< < =|> > =|\+ \+|- - [;)]")
# After one of these tokens, a name is being declared or is a member, so it is none of the arguments.
_NOT_BEFORE_ARGUMENTS = ("let", "var", "const", ".")


def elementwise(statements: str) -> Elementwise:
    """Make an operation that applies WGSL statements to each element of some Buffers.

    >>> relu = wn.compute.elementwise("out = max(a + b, 0.0)")
    >>> relu(a=wn.default_device().upload([-3, 1], "float32"), b=1.0).read().tolist()
    [0.0, 2.0]

    :param statements: WGSL in which each argument is a variable that holds one element. ``i`` is the
        element's flat index, as a ``u32``, unless an argument has that name.
    :returns: the operation. It is compiled at its first call with each combination of types.
    """
    return Elementwise(statements)


class Elementwise(Uncopyable):
    """WGSL statements that run once for each element. `compute.elementwise` returns this."""

    def __init__(self, statements: str) -> None:
        if not isinstance(statements, str):
            raise InputError(f"statements must be a str of WGSL, not {type(statements).__name__}.")
        tokens = tokenize(statements)
        if "return" in tokens:
            raise ShaderError("The statements cannot use `return`. Assign the result to a variable instead.")
        self._statements = statements
        self._mentioned_names = set(tokens)
        self._assigned_names = _find_assigned_names(tokens)

    @property
    def assigns_out(self) -> bool:
        """Whether the statements assign the variable ``out``, so that a call returns a Buffer."""
        return "out" in self._assigned_names

    def __call__(self, /, *, sequence: Sequence | None = None, **arguments: Any) -> Buffer | None:
        """Submit the operation, and return without waiting.

        :param sequence: a `Sequence` to add the operation to, instead of submitting it.
        :param arguments: the variables, by name: Buffers of float32, int32 or uint32 that have one size, and
            numbers. A Python float is an ``f32``, an int an ``i32``, and ``np.uint32`` a ``u32``. A Buffer of
            shape () serves every element. The Buffers that the statements assign are written.
        :returns: the Buffer ``out`` if the statements assign it, and otherwise None. If that argument is left
            out, it is a new Buffer with the shape and dtype of the others.
        :raises ShaderError: if the statements do not compile with these types.
        """
        if arguments.get("out") is None:
            arguments.pop("out", None)
        buffers = self._check_arguments(arguments)
        shape = _common_shape(buffers, self._assigned_names)
        common_device(buffers, sequence)

        if "out" in arguments or not self.assigns_out:
            self._launch(arguments, shape, sequence, has_new_out=False)
            return buffers["out"] if self.assigns_out else None

        dtypes = {buffer.dtype for buffer in buffers.values()}
        if len(dtypes) > 1:
            raise InputError(
                "The Buffers have different dtypes, so that of the result is unknown. Pass out=."
            )
        with result_buffer(buffers, shape, dtypes.pop(), None, sequence) as out:
            self._launch(dict(arguments, out=out), shape, sequence, has_new_out=True)
        return out

    def _check_arguments(self, arguments: dict[str, Any]) -> dict[str, Buffer]:
        """Raise for an argument that the statements cannot use. Return those that are Buffers."""
        buffers = {}
        for name, value in arguments.items():
            if name not in self._mentioned_names or not name.isidentifier():
                raise InputError(f"The statements have no variable {name!r}.")
            if name in self._assigned_names or not isinstance(value, Real | np.bool_):
                require_buffer(name, value, WGSL_TYPES)
                buffers[name] = value
        if not buffers:
            raise InputError("At least one argument must be a Buffer.")
        if not self._assigned_names & {*buffers, "out"}:
            raise InputError("The statements assign to none of the Buffers, as `out = a + b` does to out.")

        for name in self._assigned_names & buffers.keys():
            for other_name, other in buffers.items():
                is_in_place = (
                    span_of(other) == span_of(buffers[name]) and other_name not in self._assigned_names
                )
                if other_name != name and overlaps(buffers[name], other) and not is_in_place:
                    raise InputError(f"{name} is written, and overlaps {other_name}.")
        return buffers

    def _launch(
        self, arguments: dict[str, Any], shape: tuple[int, ...], sequence: Sequence | None, has_new_out: bool
    ) -> None:
        buffers = [value for value in arguments.values() if isinstance(value, Buffer)]
        device = buffers[0].device
        count = math.prod(shape)
        windows = _choose_windows(device, buffers) if count else {}
        blocks = list(dict.fromkeys(span_of(buffer).block for buffer in buffers))

        variables = []
        params: dict[str, Any] = {"count": count}
        for name, value in arguments.items():
            if isinstance(value, Buffer):
                block, offset, _ = span_of(value)
                variable = StatementVariable(
                    name,
                    WGSL_TYPES[value.dtype],
                    blocks.index(block),
                    is_scalar=not value.shape,
                    is_read=not (has_new_out and name == "out"),
                    is_written=name in self._assigned_names,
                )
                value = (offset - windows[block].offset) // WORD_BYTES if count else 0
            else:
                variable = StatementVariable(name, _type_of_number(name, value))
            variables.append(variable)
            params[f"{name}_"] = value

        kernel = compile_statements(device, self._statements, tuple(variables))
        bindings: dict[str, Any] = {
            f"wn_buffer{number}": window for number, window in enumerate(windows.values())
        }
        groups = ceil_div(count, PER_GROUP)
        if sequence is not None:
            steps = (
                [new_shipped_dispatch(kernel, dict(bindings, wn_params=params), (groups,))] if count else []
            )
            append_to_sequence(sequence, steps, buffers)
        elif count:
            kernel(wn_params=params, groups=groups, **bindings)

    def __repr__(self) -> str:
        return f"<Elementwise {self._statements!r:.60}>"


def _find_assigned_names(tokens: list[str]) -> set[str]:
    """Return the names that the statements assign to."""
    padded = ["", *tokens, ";", ""]
    names = set()
    for position, token in enumerate(tokens, 1):
        following = " ".join(padded[position + 1 : position + 4])
        if padded[position - 1] not in _NOT_BEFORE_ARGUMENTS and _ASSIGNMENT.match(following):
            names.add(token)
    return names


def _common_shape(buffers: dict[str, Buffer], assigned_names: set[str]) -> tuple[int, ...]:
    """Return the shape of the first Buffer that has an element for each thread. All must have its size."""
    arrays = {name: buffer for name, buffer in buffers.items() if buffer.shape or name in assigned_names}
    if not arrays:
        return ()
    first_name, first = next(iter(arrays.items()))
    for name, buffer in arrays.items():
        if buffer.size != first.size:
            raise DimensionMismatchError(
                f"{name} has {buffer.size:,} elements, but {first_name} has {first.size:,}."
            )
    return first.shape


def _type_of_number(name: str, value: Any) -> str:
    """Return the WGSL type of the argument ``name``. Raise if the number does not fit that type."""
    if isinstance(value, bool | np.bool_):
        return "bool"
    if not isinstance(value, Integral):
        return "f32"
    dtype = np.dtype(np.uint32 if isinstance(value, np.unsignedinteger) else np.int32)
    if not np.iinfo(dtype).min <= int(value) <= np.iinfo(dtype).max:
        raise InputError(f"{name} is {value:,}, which does not fit {WGSL_TYPES[dtype]}.")
    return WGSL_TYPES[dtype]


def _choose_windows(device: Device, buffers: list[Buffer]) -> dict[Block, Span]:
    """Return for each native buffer one span that can be bound, and that covers all the ``buffers`` in it."""
    alignment = device.limits["min_storage_buffer_offset_alignment"]
    windows: dict[Block, Span] = {}
    for buffer in buffers:
        block, offset, nbytes = span_of(buffer)
        if offset % WORD_BYTES:
            raise ValidationError(f"{buffer!r} must start at a multiple of 4 bytes.")
        start = offset // alignment * alignment
        stop = offset + nbytes
        if block in windows:
            start = min(start, windows[block].offset)
            stop = max(stop, windows[block].offset + windows[block].nbytes)
        if stop - start > MAX_BINDING_BYTES:
            raise ValidationError(f"{buffer!r} needs a binding of over {MAX_BINDING_BYTES:,} bytes.")
        windows[block] = Span(block, start, stop - start)
    return windows
