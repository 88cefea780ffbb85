"""Kernels from the caller's WGSL, and the arguments and grid of a dispatch."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ..._util.checks import whole_number
from ..._util.sizes import round_up
from ...errors import InputError
from .. import header
from ..handles import HandleTable
from ..pointers import MAX_BYTES, chosen, ffi, given, utf8
from .buffers import buffers
from .devices import gpu

if TYPE_CHECKING:
    from ...gpu.kernel import Kernel

MAX_COUNT = 1024  # Of arguments or constants. A wild count is refused before any memory is read.
GRID_KINDS = {value: name.lower() for name, value in header.constants("WN_GRID_").items()}
INDIRECT_BYTES = 12


class Caller:
    """Turns C's arguments for one kernel into those of `Kernel.__call__`."""

    def __init__(self, kernel: Kernel) -> None:
        from ...gpu.internal import MAX_VALUE_BYTES

        self.kernel, self._max_value = kernel, MAX_VALUE_BYTES
        # By name and by position: the size of each type that would otherwise be cut or padded to fit.
        self._sizes: dict[str | int, int] = {}
        for name, (group, binding, kind, dtype) in kernel.bindings.items():
            if dtype is not None and kind in ("uniform", "immediate"):
                self._sizes[name] = dtype.itemsize
                if group == 0 and binding is not None:
                    self._sizes[binding] = dtype.itemsize

    def call(self, arguments: Any, count: int, grid: Any) -> tuple[list[Any], dict[str, Any]]:
        """The arguments by position, and those by name with the grid's."""
        if count > MAX_COUNT or (count and not arguments):
            whole_number("count", count, 0, MAX_COUNT), given("arguments", arguments)
        by_position: list[Any] = [None] * count
        by_name = _grid(grid) if grid else {}
        for i in range(count):
            each = arguments[i]
            if not each.name:
                by_position[i] = self._value(each, i)
                continue
            name = utf8("An argument's name", each.name)
            keyword = f"{name}_" if name in ("groups", "threads") else name
            if keyword in by_name:
                raise InputError(f"Argument {name} is given twice.")
            by_name[keyword] = self._value(each, name)
        return by_position, by_name

    def _value(self, argument: Any, which: str | int) -> Any:
        handle, offset, data, size = argument.buffer, argument.offset, argument.data, argument.size
        if handle:
            if data:
                raise InputError(
                    f"Argument {which} has both data and a buffer. Set one, and leave the other null."
                )
            buffer = buffers[handle]
            if not (offset or size):
                return buffer.whole
            return buffer.part(f"The buffer of argument {which}", offset, size or buffer.size - offset)
        if not data:
            if size or offset:
                raise InputError(
                    f"Argument {which} has a size or an offset, but its data and buffer are null."
                )
            return None
        declared = self._sizes.get(which, size)
        if size != declared and size != round_up(declared, 16):
            raise InputError(
                f"Argument {which} has size {size:,}, but its WGSL type takes {declared:,} bytes. Check "
                "the C type's members and padding."
            )
        if not 0 < size <= self._max_value or offset > MAX_BYTES:
            raise InputError(
                f"Argument {which} has {size:,} bytes of data at offset {offset:,}, but a value has 1 to "
                f"{self._max_value:,}. Put more than that in a wn_buffer."
            )
        return ffi.buffer(data, offset + size)[offset:]


def _grid(grid: Any) -> dict[str, Any]:
    kind = chosen("grid.kind", grid.kind, GRID_KINDS, "wn_grid_kind")
    if kind == "indirect":
        if not grid.buffer:
            raise InputError("grid.kind is WN_GRID_INDIRECT, but grid.buffer is null.")
        if grid.offset % 4:
            raise InputError(f"grid.offset must be a multiple of 4, not {grid.offset:,}.")
        return {"groups": buffers[grid.buffer].part("grid.buffer", grid.offset, INDIRECT_BYTES)}
    if grid.buffer:
        raise InputError("grid has a buffer, so its kind must be WN_GRID_INDIRECT.")
    x, y, z = grid.counts
    if y == z == 1:
        return {kind: x}
    if not (y and z):  # As `{n}` leaves them, which would run nothing without a word
        raise InputError(f"grid.counts is {{{x}, {y}, {z}}}, but y and z must be at least 1.")
    return {kind: (x, y, z)}


kernels: HandleTable[Caller] = HandleTable("wn_kernel")


def kernel_create(device: Any, wgsl: Any, options: Any, out: Any) -> None:
    owner, source = gpu(device), utf8("wgsl", wgsl)
    given("kernel", out)
    name = utf8("options.entry_point", options.entry_point) if options and options.entry_point else None
    constants = _constants(options) if options else None
    module = owner.module(source, trusted=bool(options and options.trusted))
    out[0] = kernels.add(Caller(module.kernel(name, constants=constants)))


def _constants(options: Any) -> dict[str, float]:
    values: dict[str, float] = {}
    for i in range(whole_number("options.constant_count", options.constant_count, 0, MAX_COUNT)):
        constant = given("options.constants", options.constants)[i]
        if (name := utf8(f"options.constants[{i}].name", constant.name)) in values:
            raise InputError(f"The constant {name} is given twice.")
        values[name] = constant.value
    return values


def kernel_get_info(handle: Any, out: Any) -> None:
    size = kernels[handle].kernel.workgroup_size
    given("info", out).workgroup_size = size


def kernel_dispatch(handle: Any, arguments: Any, count: int, grid: Any) -> None:
    caller = kernels[handle]
    by_position, by_name = caller.call(arguments, count, given("grid", grid))
    caller.kernel(*by_position, **by_name)


def kernel_free(handle: Any) -> None:
    kernels.pop(handle)
