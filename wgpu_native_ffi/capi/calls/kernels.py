"""The C API's kernels: compile a host's WGSL, and convert the arguments and the grid of a dispatch."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ..._util.checks import checked_int
from ..._util.sizes import round_up
from ...errors import InputError
from .. import header
from ..handles import HandleTable
from ..pointers import MAX_BYTES, decode_enum, ffi, read_utf8, require_pointer
from .buffers import buffers
from .devices import require_gpu

if TYPE_CHECKING:
    from ...gpu.kernel import Kernel

# A call takes at most this many arguments or constants, so a wild count is refused before any memory is read.
MAX_COUNT = 1024

# This maps a wn_grid_kind to "threads", "groups" or "indirect". The first two are `Kernel`'s keywords.
GRID_KINDS = {value: name.lower() for name, value in header.constants("WN_GRID_").items()}

INDIRECT_GRID_BYTES = 12  # An indirect dispatch reads three uint32_t counts of workgroups.
PADDED_VALUE_BYTES = 16  # A host may pad a value to a multiple of this size.


class KernelCaller:
    """The object behind a wn_kernel. It converts arrays of wn_argument into the arguments of its `Kernel`."""

    def __init__(self, kernel: Kernel) -> None:
        from ...gpu.internal import MAX_VALUE_BYTES

        self.kernel = kernel
        self._max_value_bytes = MAX_VALUE_BYTES

        # `Kernel` would cut or pad a value of the wrong size to fit a uniform or immediate data. So the sizes
        # of those types are noted for checking, by the binding's name and by its position in group 0.
        self._declared_sizes: dict[str | int, int] = {}
        for name, (group, binding, kind, dtype) in kernel.bindings.items():
            if dtype is not None and kind in ("uniform", "immediate"):
                self._declared_sizes[name] = dtype.itemsize
                if group == 0 and binding is not None:
                    self._declared_sizes[binding] = dtype.itemsize

    def convert_arguments(self, arguments: Any, count: int, grid: Any) -> tuple[list[Any], dict[str, Any]]:
        """Return the positional and the keyword arguments for a call of the kernel.

        The keywords include the grid, unless ``grid`` is null. A positional None leaves its binding out.
        """
        # This inline test saves a valid dispatch two function calls. If it is true, one of the two raises.
        if count > MAX_COUNT or (count and not arguments):
            checked_int("count", count, 0, MAX_COUNT)
            require_pointer("arguments", arguments)

        positional: list[Any] = [None] * count
        keywords = _convert_grid(grid) if grid else {}
        for position in range(count):
            argument = arguments[position]
            if not argument.name:
                positional[position] = self._convert_argument(argument, position)
                continue

            name = read_utf8("An argument's name", argument.name)
            # "groups" and "threads" are the grid's keywords, so such a binding's keyword ends in "_".
            keyword = f"{name}_" if name in ("groups", "threads") else name
            if keyword in keywords:
                raise InputError(f"Argument {name} is given twice.")
            keywords[keyword] = self._convert_argument(argument, name)
        return positional, keywords

    def _convert_argument(self, argument: Any, label: str | int) -> Any:
        """Convert a wn_argument to a `Buffer`, to a copy of its bytes, or to None if it has neither.

        ``label`` is the argument's name, or its position if it has no name.
        """
        buffer_handle = argument.buffer
        offset = argument.offset
        data = argument.data
        size = argument.size

        if buffer_handle:
            if data:
                raise InputError(
                    f"Argument {label} has both data and a buffer. Set one, and leave the other null."
                )
            buffer = buffers[buffer_handle]
            if offset == 0 and size == 0:
                return buffer.whole
            if size == 0:
                size = buffer.size - offset
            return buffer.view(f"The buffer of argument {label}", offset, size)

        if not data:
            if size or offset:
                raise InputError(
                    f"Argument {label} has a size or an offset, but its data and buffer are null."
                )
            return None

        declared_size = self._declared_sizes.get(label, size)
        if size != declared_size and size != round_up(declared_size, PADDED_VALUE_BYTES):
            raise InputError(
                f"Argument {label} has size {size:,}, but its WGSL type takes {declared_size:,} bytes. Check "
                "the C type's members and padding."
            )
        if not 0 < size <= self._max_value_bytes or offset > MAX_BYTES:
            raise InputError(
                f"Argument {label} has {size:,} bytes of data at offset {offset:,}, but a value has 1 to "
                f"{self._max_value_bytes:,}. Put more than that in a wn_buffer."
            )
        return ffi.buffer(data, offset + size)[offset:]  # Slicing a cffi buffer copies it to bytes.


def _convert_grid(grid: Any) -> dict[str, Any]:
    """Convert a wn_grid to a kernel's keyword argument ``threads`` or ``groups``."""
    kind = decode_enum("grid.kind", grid.kind, GRID_KINDS, "wn_grid_kind")
    if kind == "indirect":
        if not grid.buffer:
            raise InputError("grid.kind is WN_GRID_INDIRECT, but grid.buffer is null.")
        if grid.offset % 4:
            raise InputError(f"grid.offset must be a multiple of 4, not {grid.offset:,}.")
        return {"groups": buffers[grid.buffer].view("grid.buffer", grid.offset, INDIRECT_GRID_BYTES)}

    if grid.buffer:
        raise InputError("grid has a buffer, so its kind must be WN_GRID_INDIRECT.")
    x, y, z = grid.counts
    if y <= 1 and z <= 1:  # The C initializer {n} leaves both at 0, which counts as 1.
        return {kind: x}
    return {kind: (x, y or 1, z or 1)}


kernels: HandleTable[KernelCaller] = HandleTable("wn_kernel")


def kernel_create(device_handle: Any, wgsl: Any, options: Any, kernel_out: Any) -> None:
    device = require_gpu(device_handle)
    source = read_utf8("wgsl", wgsl)
    require_pointer("kernel", kernel_out)

    entry_point = None
    constants = None
    is_trusted = False
    if options:
        if options.entry_point:
            entry_point = read_utf8("options.entry_point", options.entry_point)
        constants = _read_constants(options)
        is_trusted = bool(options.trusted)

    module = device.module(source, trusted=is_trusted)
    kernel = module.kernel(entry_point, constants=constants)
    kernel_out[0] = kernels.add(KernelCaller(kernel))


def _read_constants(options: Any) -> dict[str, float]:
    """Return the values that a wn_kernel_options has for the WGSL's ``override`` declarations, by name."""
    count = checked_int("options.constant_count", options.constant_count, 0, MAX_COUNT)
    if count > 0:
        require_pointer("options.constants", options.constants)

    values: dict[str, float] = {}
    for position in range(count):
        constant = options.constants[position]
        name = read_utf8(f"options.constants[{position}].name", constant.name)
        if name in values:
            raise InputError(f"The constant {name} is given twice.")
        values[name] = constant.value
    return values


def kernel_get_info(handle: Any, info_out: Any) -> None:
    workgroup_size = kernels[handle].kernel.workgroup_size
    require_pointer("info", info_out)
    info_out.workgroup_size = workgroup_size


def kernel_dispatch(handle: Any, arguments: Any, count: int, grid: Any) -> None:
    caller = kernels[handle]
    require_pointer("grid", grid)
    positional, keywords = caller.convert_arguments(arguments, count, grid)
    caller.kernel(*positional, **keywords)


def kernel_free(handle: Any) -> None:
    kernels.pop(handle)
