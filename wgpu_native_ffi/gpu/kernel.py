"""Compiled WGSL: modules, and their entry points as callable kernels."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from ..errors import ShaderError
from ..native import ffi, lib
from ..native.strings import to_view
from . import wgsl
from .queue import Queue
from .sequence import Argument, Groups, Sequence


class Binding(NamedTuple):
    """A buffer that an entry point uses."""

    number: int
    name: str
    space: str
    writable: bool


class Module:
    """A compiled WGSL source. Get one from `Device.module`."""

    def __init__(self, queue: Queue, source: str, trusted: bool) -> None:
        self._queue = queue
        self._handle = None
        self._kernels: dict[Any, Kernel] = {}
        keep: list[Any] = []
        chain = {"sType": lib.WGPUSType_ShaderSourceWGSL}
        try:
            code = ffi.new("WGPUShaderSourceWGSL *", {"chain": chain, "code": to_view(source, keep)})
        except UnicodeEncodeError as error:
            raise ShaderError(f"The WGSL is not valid Unicode: {error}") from None
        descriptor = ffi.new("WGPUShaderModuleDescriptor *", {"nextInChain": ffi.addressof(code.chain)})
        context = queue.context
        with context.lock:
            context.enter()
            if trusted:
                checks = lib.WGPUShaderRuntimeChecks_None
                handle = lib.wgpuDeviceCreateShaderModuleTrusted(context.device, descriptor, checks)
            else:
                handle = lib.wgpuDeviceCreateShaderModule(context.device, descriptor)
            self._handle = context.create(handle, lib.wgpuShaderModuleRelease, ShaderError)
        self._declarations = wgsl.parse(source)

    @property
    def entry_points(self) -> tuple[str, ...]:
        """The names of the ``@compute`` functions."""
        return tuple(name for name, each in self._declarations.items() if "compute" in each.attributes)

    def kernel(self, name: str = "main", *, constants: Mapping[str, float] | None = None) -> Kernel:
        """An entry point, with values for its ``override`` constants. It is compiled once."""
        self._queue.context.require_usable()
        values = {key: float(value) for key, value in (constants or {}).items()}
        key = (name, *sorted(values.items()))
        if key not in self._kernels:
            if name not in self.entry_points:
                known = ", ".join(self.entry_points) or "none"
                raise ShaderError(f"There is no compute entry point {name!r}. The module has: {known}.")
            bindings = _bindings(wgsl.reachable(self._declarations, name))
            self._kernels.setdefault(key, Kernel(self._queue, self._handle, name, values, bindings))
        return self._kernels[key]

    def __del__(self) -> None:
        if self._handle is not None:
            self._queue.context.defer(self._queue.context.release, self._handle)


def _bindings(used: list[wgsl.Declaration]) -> tuple[Binding, ...]:
    return tuple(
        Binding(
            int(each.attributes["binding"][0]), each.name, each.template[0], "read_write" in each.template
        )
        for each in used
        if "binding" in each.attributes
    )


class Kernel:
    """One entry point, ready to run: ``kernel(a, b, np.uint32(n), groups=13)``.

    Argument i goes to ``@group(0) @binding(i)``. The call returns once the work is submitted.
    """

    def __init__(
        self, queue: Queue, module: Any, name: str, constants: dict[str, float], bindings: tuple[Binding, ...]
    ) -> None:
        self.queue, self.name, self.bindings = queue, name, bindings
        self._handles: list[Any] = []
        queue.when_free(self._compile, module, constants)

    def _compile(self, module: Any, constants: dict[str, float]) -> None:
        context = self.queue.context
        keep: list[Any] = []
        entries = [{"key": to_view(key, keep), "value": value} for key, value in constants.items()]
        array = ffi.new("WGPUConstantEntry[]", entries)
        descriptor = ffi.new("WGPUComputePipelineDescriptor *")
        descriptor.label = descriptor.compute.entryPoint = to_view(self.name, keep)
        descriptor.compute.module = module
        descriptor.compute.constants, descriptor.compute.constantCount = array, len(array)
        pipeline = lib.wgpuDeviceCreateComputePipeline(context.device, descriptor)
        self.pipeline = context.create(pipeline, lib.wgpuComputePipelineRelease, ShaderError)
        self._handles.append(pipeline)
        layout = lib.wgpuComputePipelineGetBindGroupLayout(pipeline, 0)
        self.layout = context.create(layout, lib.wgpuBindGroupLayoutRelease, ShaderError)
        self._handles.append(layout)

    def __call__(self, *arguments: Argument, groups: Groups) -> None:
        with Sequence(self.queue) as steps:
            steps.add(self, *arguments, groups=groups)
            steps.run()

    def __del__(self) -> None:
        for handle in self._handles:
            self.queue.context.defer(self.queue.context.release, handle)

    def __repr__(self) -> str:
        return f"<Kernel {self.name}({', '.join(each.name for each in sorted(self.bindings))})>"
