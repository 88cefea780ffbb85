"""Export what the layers above may use from ``gpu/`` beside its public classes. None of this is for users.

Those layers reach ``gpu/runtime/`` and the private attributes of devices, buffers and kernels only through
this module.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from operator import attrgetter
from typing import Any, TypeAlias

from .._util.recent import RecentCache
from ..errors import InputError
from ..native import lib
from .buffer import Buffer, pooled_buffer, truncate
from .device import Device, adopt_host_device, get_module
from .kernel import Kernel, new_dispatch
from .parameter import bindable_span
from .runtime.adapter import DEVICE_TYPE_PREFERENCE, adapters, choose_adapter
from .runtime.commands import CommandList, Dispatch
from .runtime.free_memory import free_bytes
from .runtime.lifetime import finish_work
from .runtime.origins import HostHandles, require_same_copy
from .runtime.pool import Pool, Scratch
from .runtime.queue import Queue
from .runtime.resources import BUFFER_USAGES, WORD_BYTES, Block, Span
from .runtime.speculation import Speculation
from .runtime.transfers import SLICE_BYTES, Readback, start_readback, write
from .sequence import Sequence, append_to_sequence
from .wgsl.packing import MAX_VALUE_BYTES
from .wgsl.preprocessing import preprocess, shader_constant, shader_dtype
from .wgsl.syntax import tokenize

__all__ = [
    "BUFFER_USAGES",
    "DEVICE_TYPE_PREFERENCE",
    "MAX_VALUE_BYTES",
    "SLICE_BYTES",
    "WORD_BYTES",
    "Argument",
    "Block",
    "CommandList",
    "HostHandles",
    "Pool",
    "Readback",
    "Scratch",
    "Span",
    "Speculation",
    "ValueEditor",
    "adapters",
    "adopt_host_device",
    "append_to_sequence",
    "call_cache_of",
    "choose_adapter",
    "compile_shipped_kernel",
    "finish_work",
    "free_bytes",
    "keep_handle",
    "new_shipped_dispatch",
    "plan_cache_of",
    "pooled_buffer",
    "preprocess",
    "queue_of",
    "require_same_copy",
    "require_sequence_of",
    "scratch_blocks_of",
    "shader_constant",
    "shader_dtype",
    "span_of",
    "start_readback",
    "tokenize",
    "truncate",
    "write",
]

# What a shipped kernel takes for one binding. None is for a binding that the shader variant does not use.
Argument: TypeAlias = Buffer | Span | bytes | None

# These return private attributes, without the cost of calling a Python function.
queue_of: Callable[[Device], Queue] = attrgetter("_queue")
span_of: Callable[[Buffer], Span] = attrgetter("_span")
plan_cache_of: Callable[[Device], RecentCache[object, Any]] = attrgetter("_plans")
call_cache_of: Callable[[Device], RecentCache[object, Any]] = attrgetter("_calls")
scratch_blocks_of: Callable[[Sequence], list[Block]] = attrgetter("_scratch_blocks")


def require_sequence_of(device: Device, sequence: object) -> None:
    """Raise unless ``sequence`` is an open `Sequence` of the device."""
    if not isinstance(sequence, Sequence) or sequence._queue is not device._queue:
        raise InputError(f"sequence must be a Sequence of the Buffers' device, not {sequence!r}.")
    sequence._commands.require_open()


def keep_handle(buffer: Buffer) -> Callable[[], None]:
    """Add a reference to a buffer's ``WGPUBuffer``, so that no other buffer can get its address.

    Closing the buffer still frees its memory. The reference lasts until the device is closed, or until the
    returned function is called.
    """
    context = queue_of(buffer.device).context
    key = object()
    with context.lock:
        handle = span_of(buffer).block.handle
        if handle is not None and not context.closed:
            lib.wgpuBufferAddRef(handle)
            context.own(key, lambda _: lib.wgpuBufferRelease(handle))

    def release() -> None:
        with context.lock:
            context.release(key)

    return release


def compile_shipped_kernel(device: Device, wgsl: str, name: str, trusted: bool) -> Kernel:
    """Compile the entry point ``name`` of one of the package's own shaders.

    Unlike a user's shader, it is compiled as it is written, so its workgroup memory is not zeroed.
    """
    return get_module(device, wgsl, trusted, is_shipped=True).kernel(name)


def new_shipped_dispatch(kernel: Kernel, arguments: Mapping[str, Any], groups: tuple[int, ...]) -> Dispatch:
    """Return a step for a `CommandList` that runs the kernel with these arguments, which are given by name.

    Buffers are bound as raw bytes, so their dtypes are not checked. The caller must keep them alive.
    """
    untyped_arguments = {
        name: bindable_span(argument) if type(argument) is Buffer else argument
        for name, argument in arguments.items()
    }
    resources, grid, _ = kernel._signature.resolve((), untyped_arguments, groups, None)
    return new_dispatch(kernel, resources, grid)


class ValueEditor:
    """Changes u32 members of the struct that one step of a `CommandList` passes to the binding ``name``."""

    def __init__(self, commands: CommandList, step: Dispatch, kernel: Kernel, name: str) -> None:
        self._commands = commands
        self._step = step
        self._kernel = kernel
        self._name = name
        self._layout: tuple[int, dict[str, int]] | None = None  # The first `set` calls `_find_layout`.
        step.may_change = lambda: True  # The step's values must not share memory with another step's.

    def set(self, members: Mapping[str, int]) -> None:
        """Give new values to some members, by name. The caller holds the device's lock."""
        resources: list[Any] = self._step.resources[:]
        if self._layout is None:
            self._layout = self._find_layout()
        position, word_indices = self._layout

        words = memoryview(bytearray(resources[position])).cast("I")
        for member, value in members.items():
            words[word_indices[member]] = value
        resources[position] = words.tobytes()
        self._commands.set_values(self._step, resources, self._step.grid)

    def _find_layout(self) -> tuple[int, dict[str, int]]:
        """Return the struct's position among the step's resources, and each member's offset in words."""
        bindings = self._kernel.bindings
        position = list(bindings).index(self._name)
        dtype: Any = bindings[self._name].dtype
        return position, {name: offset // WORD_BYTES for name, (_, offset) in dtype.fields.items()}
