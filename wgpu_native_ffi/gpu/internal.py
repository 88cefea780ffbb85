"""All that the layers above may use of this one, beside its public classes. None of it is for users."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from operator import attrgetter
from typing import Any, TypeAlias

from .buffer import Buffer, pooled_buffer
from .device import Device, adopt, cached_module
from .kernel import Kernel, new_dispatch
from .parameter import bindable_span
from .runtime.adapter import PREFERENCE, adapters, chosen_adapter
from .runtime.commands import CommandList, Dispatch
from .runtime.free_memory import free_bytes
from .runtime.lifetime import finish_work
from .runtime.origins import HostHandles, require_same_copy
from .runtime.pool import Pool, Scratch
from .runtime.queue import Queue
from .runtime.resources import BUFFER_USAGES, Block, Span
from .runtime.speculation import Speculation
from .runtime.transfers import SLICE_BYTES, Readback, start_readback, write
from .wgsl.packing import MAX_VALUE_BYTES
from .wgsl.preprocessing import preprocess, shader_constant, shader_dtype

__all__ = [
    "BUFFER_USAGES",
    "MAX_VALUE_BYTES",
    "PREFERENCE",
    "SLICE_BYTES",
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
    "adopt",
    "chosen_adapter",
    "dispatch_of",
    "finish_work",
    "free_bytes",
    "pooled_buffer",
    "preprocess",
    "queue_of",
    "require_same_copy",
    "shader_constant",
    "shader_dtype",
    "shipped_kernel",
    "span_of",
    "start_readback",
    "write",
]

Argument: TypeAlias = Buffer | Span | bytes | None

queue_of: Callable[[Device], Queue] = attrgetter("_queue")
span_of: Callable[[Buffer], Span] = attrgetter("_span")


def shipped_kernel(device: Device, wgsl: str, name: str, trusted: bool) -> Kernel:
    """It is compiled as it is written, so its workgroup memory is not zeroed."""
    return cached_module(device, wgsl, trusted, is_shipped=True).kernel(name)


def dispatch_of(kernel: Kernel, arguments: Mapping[str, Any], groups: tuple[int, ...]) -> Dispatch:
    """A step for a `CommandList`. Buffers are bound as bytes, and the caller keeps them alive."""
    spans = {name: bindable_span(each) if type(each) is Buffer else each for name, each in arguments.items()}
    resources, grid, _ = kernel._signature.resolve((), spans, groups, None)
    return new_dispatch(kernel, resources, grid)


class ValueEditor:
    """Changes u32 members of the struct that one step of a `CommandList` has for the binding ``name``."""

    def __init__(self, commands: CommandList, step: Dispatch, kernel: Kernel, name: str) -> None:
        self._commands, self._step, self._kernel, self._name = commands, step, kernel, name
        self._found: tuple[int, dict[str, int]] | None = None
        step.may_change = lambda: True

    def set(self, members: Mapping[str, int]) -> None:
        """The caller holds the device's lock."""
        resources: list[Any] = self._step.resources[:]
        if self._found is None:
            position = list(bindings := self._kernel.bindings).index(self._name)
            struct: Any = bindings[self._name].dtype
            self._found = position, {name: field[1] // 4 for name, field in struct.fields.items()}
        position, places = self._found
        words = memoryview(bytearray(resources[position])).cast("I")
        for member, number in members.items():
            words[places[member]] = number
        resources[position] = words.tobytes()
        self._commands.set_values(self._step, resources, self._step.grid)
