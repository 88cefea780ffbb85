"""The public `elementwise`, which applies a user's WGSL statements to each element of some Buffers.

This module checks a call's arguments and binds them. statement_kernel.py generates the kernel. Buffers that
share a native buffer are all bound as writable if one is, so a call may read and write the same memory.
"""

from __future__ import annotations

import math
import re
from functools import partial
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from .._util.closing import Uncopyable
from .._util.sizes import ceil_div
from ..errors import DimensionMismatchError, InputError, ShaderError, ValidationError
from ..gpu.buffer import Buffer
from ..gpu.device import Device
from ..gpu.internal import (
    WORD_BYTES,
    Span,
    append_to_sequence,
    call_cache_of,
    new_shipped_dispatch,
    span_of,
    tokenize,
)
from ..gpu.kernel import Kernel
from ..gpu.sequence import Sequence
from .gpu import max_binding_bytes_for, require_bindable
from .operands import common_device, overlaps, require_buffer, result_buffer
from .statement_kernel import PER_GROUP, StatementVariable, compile_statements

WGSL_TYPES = {np.dtype(np.float32): "f32", np.dtype(np.int32): "i32", np.dtype(np.uint32): "u32"}
FLOAT32_MAX = float(np.finfo(np.float32).max)

# Matches the tokens that follow a variable when it is assigned, such as "=", "+ =", "< < =" or "+ +".
_ASSIGNMENT = re.compile(r"=(?! =)|[-+*/%&|^] =|< < =|> > =|\+ \+|- - [;)]")
# After one of these tokens, a name is being declared or is a member, so it is none of the arguments.
_NOT_BEFORE_ARGUMENTS = ("let", "var", "const", ".")


class _BoundCall(NamedTuple):
    """What calls share if they have the same Buffers, and numbers of the same types. The device caches it."""

    kernel: Kernel
    bindings: dict[str, Any]
    layout: dict[str, Any]  # The members of the kernel's parameters, except for the numbers
    groups: int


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
        :param arguments: the variables, by name: Buffers of float32, int32 or uint32, and numbers. A Python
            float is an ``f32``, an int an ``i32``, and ``np.uint32`` a ``u32``. A smaller Buffer that is only
            read is broadcast, as in NumPy. The Buffers that the statements assign are written.
        :returns: the Buffer ``out`` if the statements assign it, and otherwise None. If that argument is left
            out, it is a new Buffer with the dtype of the others, and the largest one's shape.
        :raises ShaderError: if the statements do not compile with these types.
        """
        if arguments.get("out") is None:
            arguments.pop("out", None)
        buffers = self._check_arguments(arguments)
        shape = _common_shape(buffers, self._assigned_names)
        device = common_device(buffers, sequence)

        if "out" in arguments or not self.assigns_out:
            self._launch(device, arguments, shape, sequence, has_new_out=False)
            return buffers["out"] if self.assigns_out else None

        dtypes = {buffer.dtype for buffer in buffers.values()}
        if len(dtypes) > 1:
            raise InputError(
                "The Buffers have different dtypes, so that of the result is unknown. Pass out=."
            )
        with result_buffer(buffers, shape, dtypes.pop(), None, sequence) as out:
            self._launch(device, dict(arguments, out=out), shape, sequence, has_new_out=True)
        return out

    def _check_arguments(self, arguments: dict[str, Any]) -> dict[str, Buffer]:
        """Raise for an argument that the statements cannot use. Return those that are Buffers."""
        buffers = {}
        for name, value in arguments.items():
            if name not in self._mentioned_names or not name.isidentifier():
                raise InputError(f"The statements have no variable {name!r}.")
            is_number = not isinstance(value, Buffer) and isinstance(value, Real | np.bool_)
            if name in self._assigned_names or not is_number:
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
        self,
        device: Device,
        arguments: dict[str, Any],
        shape: tuple[int, ...],
        sequence: Sequence | None,
        has_new_out: bool,
    ) -> None:
        """Submit a call whose arguments are checked, or add it to the sequence."""
        numbers = {}
        key: list[object] = [self._statements, shape, has_new_out]
        for name, value in arguments.items():
            if isinstance(value, Buffer):
                key.append((name, span_of(value), value.shape, value.dtype))
            else:
                key.append((name, _type_of_number(name, value)))
                numbers[f"{name}_"] = value
        bind = partial(self._bind, device, arguments, shape, has_new_out)
        kernel, bindings, layout, groups = call_cache_of(device).get_or_create(tuple(key), bind)

        params = layout | numbers
        if sequence is not None:
            named = dict(bindings, wn_params=params)
            steps = [new_shipped_dispatch(kernel, named, (groups,))] if groups else []
            append_to_sequence(sequence, steps, arguments)
        elif groups:
            kernel(wn_params=params, groups=groups, **bindings)

    def _bind(
        self, device: Device, arguments: dict[str, Any], shape: tuple[int, ...], has_new_out: bool
    ) -> _BoundCall:
        buffers = {name: value for name, value in arguments.items() if isinstance(value, Buffer)}
        count = math.prod(shape)
        windows, binding_numbers = _choose_windows(device, buffers)
        written_blocks = {span_of(buffers[name]).block for name in self._assigned_names & buffers.keys()}

        variables = []
        params: dict[str, Any] = {"count": count}
        for name, value in arguments.items():
            if name not in buffers:
                variables.append(StatementVariable(name, _type_of_number(name, value)))
                continue

            block, offset, _ = span_of(value)
            variable = StatementVariable(
                name,
                WGSL_TYPES[value.dtype],
                binding_numbers[name],
                is_broadcast=value.size != count,
                is_read=not (has_new_out and name == "out"),
                is_written=name in self._assigned_names,
                shares_written_memory=block in written_blocks,
            )
            variables.append(variable)
            params[f"{name}_"] = (offset - windows[binding_numbers[name]].offset) // WORD_BYTES
            if variable.is_broadcast:
                params[f"{name}_repeats"] = _count_repeats(value.shape, shape)
                params[f"{name}_size"] = value.size

        kernel = compile_statements(device, self._statements, tuple(variables))
        bindings = {f"wn_buffer{number}": window for number, window in enumerate(windows)}
        return _BoundCall(kernel, bindings, params, ceil_div(count, PER_GROUP))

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
    """Return the shape whose elements the statements run on. Raise unless all the Buffers agree with it."""
    shapes = {buffer.shape for buffer in buffers.values()}
    if len(shapes) == 1:
        return shapes.pop()

    written = {name: buffer for name, buffer in buffers.items() if name in assigned_names}
    # An empty Buffer counts as the largest, since the others are broadcast to it.
    main_name = max(written or buffers, key=lambda name: (buffers[name].size == 0, buffers[name].size))
    main = buffers[main_name]
    for name, buffer in buffers.items():
        is_either_flat = buffer.ndim <= 1 or main.ndim <= 1
        if buffer.size == main.size and (buffer.shape == main.shape or is_either_flat):
            continue
        is_too_small = name in written and buffer.size != main.size
        if is_too_small or _count_repeats(buffer.shape, main.shape) is None:
            raise DimensionMismatchError(
                f"{name} has the shape {buffer.shape}, but {main_name} has {main.shape}. A Buffer that is "
                "only read can be broadcast along leading and trailing axes."
            )
    return main.shape


def _count_repeats(shape: tuple[int, ...], full_shape: tuple[int, ...]) -> int | None:
    """Return how many consecutive elements of ``full_shape`` each value of a broadcast ``shape`` serves.

    Return None if NumPy would not broadcast it to that shape, or would repeat it along a middle axis.
    """
    if len(shape) > len(full_shape):
        return None
    padded = (1,) * (len(full_shape) - len(shape)) + shape
    axes = [axis for axis, length in enumerate(padded) if length != 1]
    if not axes:
        return 1
    start = axes[0]
    stop = axes[-1] + 1
    return math.prod(full_shape[stop:]) if padded[start:stop] == full_shape[start:stop] else None


def _type_of_number(name: str, value: Any) -> str:
    """Return the WGSL type of the argument ``name``. Raise if the number does not fit that type."""
    if isinstance(value, bool | np.bool_):
        return "bool"
    if not isinstance(value, Integral):
        if math.isfinite(value) and abs(float(value)) > FLOAT32_MAX:
            raise InputError(f"{name} is {value}, which does not fit f32.")
        return "f32"
    dtype = np.dtype(np.uint32 if isinstance(value, np.unsignedinteger) else np.int32)
    if not np.iinfo(dtype).min <= int(value) <= np.iinfo(dtype).max:
        raise InputError(f"{name} is {value:,}, which does not fit {WGSL_TYPES[dtype]}.")
    return WGSL_TYPES[dtype]


def _choose_windows(device: Device, buffers: dict[str, Buffer]) -> tuple[list[Span], dict[str, int]]:
    """Return the spans to bind, and the position among them of the one that covers each named Buffer.

    A kernel has few bindings, so views of one native buffer share a span wherever that fits a binding.
    """
    alignment = device.limits["min_storage_buffer_offset_alignment"]
    max_bytes = max_binding_bytes_for(device.limits)
    windows: list[Span] = []
    numbers = {}
    for name, buffer in buffers.items():
        span = span_of(buffer)
        if span.offset % WORD_BYTES:
            raise ValidationError(f"{name} must start at a multiple of 4 bytes, not at byte {span.offset:,}.")
        padding = span.offset % alignment
        window = span.part(-padding, padding + span.nbytes)
        require_bindable(name, window, max_bytes)

        for number, other in enumerate(windows):
            merged = _cover_both(window, other)
            if other.block is window.block and merged.nbytes <= max_bytes:
                windows[number] = merged
                numbers[name] = number
                break
        else:
            numbers[name] = len(windows)
            windows.append(window)
    return windows, numbers


def _cover_both(first: Span, second: Span) -> Span:
    start = min(first.offset, second.offset)
    stop = max(first.offset + first.nbytes, second.offset + second.nbytes)
    return Span(first.block, start, stop - start)
