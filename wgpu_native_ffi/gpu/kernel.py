"""Compiled WGSL: modules, and their entry points as callable kernels."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ..closing import Unique
from ..errors import InputError, ShaderError
from ..recent import Recent
from .binding import Argument, Binding, Groups, Pipeline, call_key, grid_of, layouts, resolve
from .runtime.pipelines import create_module, create_pipeline
from .runtime.queue import Queue
from .sequence import Sequence
from .wgsl import Declarations, interface, syntax

CACHED_KERNELS = 256
CACHED_CALLS = 8


class Module(Unique):
    """A compiled WGSL source. Get one from `Device.module`."""

    def __init__(self, queue: Queue, source: str, trusted: bool) -> None:
        self._queue = queue
        self._kernels: Recent[Any, Kernel] = Recent(CACHED_KERNELS)
        tokens = syntax.tokenize(source)
        syntax.check_depth(tokens)
        context = queue.context
        with context.lock:
            context.enter()
            self._handle = create_module(context, source, trusted)
            context.watch(self, context.release, self._handle)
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
        self.pipeline = queue.when_ready(_compile, queue, module, name, constants, bindings)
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
    group_layout, layout = layouts(queue, bindings)
    handle = create_pipeline(queue.context, module, name, constants, layout)
    return Pipeline(name, bindings, group_layout, handle)
