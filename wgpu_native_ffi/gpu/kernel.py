"""Compiled WGSL: modules, and their entry points as callable kernels."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ..closing import Unique
from ..errors import InputError, ShaderError
from ..native import ffi, lib
from ..native.strings import to_view
from ..recent import Recent
from .binding import Argument, Binding, Groups, Pipeline, call_key, grid_of, layouts, resolve
from .queue import Queue
from .sequence import Sequence
from .wgsl import Declarations, interface, syntax

CACHED_KERNELS = 256
CACHED_CALLS = 8


class Module(Unique):
    """A compiled WGSL source. Get one from `Device.module`."""

    def __init__(self, queue: Queue, source: str, trusted: bool) -> None:
        self._queue = queue
        self._kernels: Recent[Any, Kernel] = Recent(CACHED_KERNELS)
        keep: list[Any] = []
        chain = {"sType": lib.WGPUSType_ShaderSourceWGSL}
        try:
            code = ffi.new("WGPUShaderSourceWGSL *", {"chain": chain, "code": to_view(source, keep)})
        except UnicodeEncodeError as error:
            raise ShaderError(f"The WGSL is not valid Unicode: {error}") from None
        tokens = syntax.tokenize(source)
        syntax.check_depth(tokens)
        descriptor = ffi.new("WGPUShaderModuleDescriptor *", {"nextInChain": ffi.addressof(code.chain)})
        context = queue.context
        with context.lock:
            context.enter()
            if trusted:
                checks = lib.WGPUShaderRuntimeChecks_None
                handle = context.calls.wgpuDeviceCreateShaderModuleTrusted(context.device, descriptor, checks)
            else:
                handle = context.calls.wgpuDeviceCreateShaderModule(context.device, descriptor)
            self._handle = context.create(handle, lib.wgpuShaderModuleRelease, ShaderError)
            context.watch(self, context.release, handle)
        self._declarations: Declarations = syntax.parse(tokens)

    @property
    def entry_points(self) -> tuple[str, ...]:
        """The names of the ``@compute`` functions."""
        return tuple(name for name, each in self._declarations.items() if "compute" in each.attributes)

    def kernel(self, name: str = "main", *, constants: Mapping[str, float] | None = None) -> Kernel:
        """An entry point, with values for ``override`` constants by name. It is compiled once."""
        self._queue.context.require_usable()
        if not isinstance(name, str):
            raise InputError(f"An entry point's name is a str, not {name!r}.")
        values = {} if constants is None else interface.checked_constants(self._declarations, constants)
        return self._kernels.get((name, *sorted(values.items())), lambda: self._new_kernel(name, values))

    def _new_kernel(self, name: str, constants: dict[str, float]) -> Kernel:
        if name not in self.entry_points:
            known = ", ".join(self.entry_points) or "none"
            raise ShaderError(f"There is no compute entry point {name!r}. The module has: {known}.")
        entry = interface.EntryPoint(self._declarations, name, constants)
        entry.check_workgroup(self._queue.context.limits)
        bindings = tuple(Binding(*each) for each in entry.buffers())
        return Kernel(self._queue, self._handle, name, entry.constants_by_key(), bindings)


class Kernel(Unique):
    """One entry point, ready to run: ``kernel(a, b, np.uint32(n), groups=13)``.

    Argument i goes to ``@group(0) @binding(i)``. The call returns once the work is submitted.
    """

    def __init__(
        self, queue: Queue, module: Any, name: str, constants: dict[str, float], bindings: tuple[Binding, ...]
    ) -> None:
        self.queue = queue
        self._calls: Recent[Any, Sequence] = Recent(CACHED_CALLS)
        self.pipeline = queue.when_free(_compile, queue, module, name, constants, bindings)
        queue.context.watch(self, queue.context.release, self.pipeline.handle)

    @property
    def name(self) -> str:
        return self.pipeline.name

    def __call__(self, *arguments: Argument, groups: Groups) -> None:
        call = (call_key(arguments), groups if type(groups) is int else grid_of(self.queue, groups))
        steps = self._calls.take(call)
        if steps is None:
            # It holds neither this kernel nor the Buffers, so they are freed as soon as they are dropped.
            self.queue.context.require_usable()
            steps = Sequence(self.queue)
            resources = resolve(self.queue, self.pipeline, arguments)
            steps.add_resolved(self.pipeline, resources, grid_of(self.queue, groups))
        steps.submit()
        self._calls.put(call, steps)

    def __repr__(self) -> str:
        return f"<Kernel {self.name}({', '.join(each.name for each in self.pipeline.bindings)})>"


def _compile(
    queue: Queue, module: Any, name: str, constants: dict[str, float], bindings: tuple[Binding, ...]
) -> Pipeline:
    keep: list[Any] = []
    entries = [{"key": to_view(key, keep), "value": value} for key, value in constants.items()]
    array = ffi.new("WGPUConstantEntry[]", entries)
    descriptor = ffi.new("WGPUComputePipelineDescriptor *")
    layout, descriptor.layout = layouts(queue, bindings)
    descriptor.label = descriptor.compute.entryPoint = to_view(name, keep)
    descriptor.compute.module = module
    descriptor.compute.constants, descriptor.compute.constantCount = array, len(array)
    handle = queue.context.calls.wgpuDeviceCreateComputePipeline(queue.context.device, descriptor)
    queue.context.create(handle, lib.wgpuComputePipelineRelease, ShaderError)
    return Pipeline(name, bindings, layout, handle)
