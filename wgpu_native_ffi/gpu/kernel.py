"""Compile WGSL into modules, and run their entry points as kernels.

A `Kernel` has two helpers. Its `Signature` turns a call's arguments into *resources*, which are what the
bindings receive, and a grid of workgroups. Its `Variants` has the pipeline that suits those resources. The
kernel caches its latest calls with their bind groups, so a repeated call only changes values and the grid.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property, partial
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from .._util.checks import checked_int, checked_label
from .._util.closing import Uncopyable
from .._util.recent import RecentCache, remember
from ..errors import InputError, ShaderError
from .buffer import Buffer
from .runtime.commands import CommandList, Dispatch
from .runtime.passes import Grid
from .runtime.pipelines import create_module
from .runtime.probe import run_small_kernel
from .runtime.queue import Queue
from .runtime.resources import Resource
from .signature import Counts, Signature
from .variants import ShaderSource, Variants
from .wgsl import extensions, rewriting, syntax
from .wgsl.constants import Constants
from .wgsl.layout import Array, Type, TypeResolver, dtype_of, element_dtype, is_runtime_sized, unwrap
from .wgsl.reflection import EntryPoint

# These limits keep the caches from growing without bound.
CACHED_KERNELS = 256  # For each module. Every choice of entry point, label and overrides is one kernel.
CACHED_EXPRESSIONS = 256  # For each module: the values that the GPU has worked out.
CACHED_CALLS = 8  # For each kernel: the combinations of buffers and textures that stay bound.


class Binding(NamedTuple):
    """A binding describes what a kernel declares for one argument.

    ``group`` and ``binding`` are None for immediate data. ``kind`` is "uniform", "storage",
    "read-only-storage", "immediate", "texture", "storage-texture" or "sampler". ``dtype`` is None for a
    texture or sampler. For a runtime-sized array, it is the dtype of one element.
    """

    group: int | None
    binding: int | None
    kind: str
    dtype: np.dtype[Any] | None


class Module(Uncopyable):
    """A compiled WGSL source, from which kernels are made. Get one from `Device.module`."""

    def __init__(self, queue: Queue, text: str, trusted: bool, is_shipped: bool = False) -> None:
        self._queue = queue
        self._kernels: RecentCache[Any, Kernel] = RecentCache(CACHED_KERNELS)
        context = queue.context
        if "subgroup" in context.features and "subgroups" in text:
            text = extensions.remove_enable_subgroups(text)
        tokens = syntax.tokenize(text)
        syntax.check_depth(tokens)

        with context.lock:
            context.enter()
            try:
                self._source = ShaderSource(text, create_module(context, text, trusted), trusted, is_shipped)
            except ShaderError as error:
                advice = extensions.feature_advice(str(error), context.features, context.info.features)
                raise ShaderError(f"{advice}{error}") from None
            context.watch(self._source, context.release, self._source.handle)

        # The parser assumes valid syntax, so it runs only after the compiler has accepted the text.
        self._declarations = syntax.parse(tokens)
        self._evaluator = _GpuEvaluator(queue, text, self._declarations)
        self._constants = Constants(self._declarations, self._evaluator)

    @cached_property
    def entry_points(self) -> tuple[str, ...]:
        """The names of the module's ``@compute`` functions."""
        return tuple(item.name for item in self._declarations.values() if "compute" in item.attributes)

    def dtype(self, name: str, *, length: int | None = None) -> np.dtype[Any]:
        """Return the NumPy dtype of a WGSL type, with WGSL's offsets and padding.

        :param name: the name of a struct or an alias, or any other type, such as ``"array<vec3f, 4>"``.
        :param length: the number of elements in the runtime-sized array that the type ends in. Give it for
            such a type, and for no other.
        :returns: the dtype.
        :raises ShaderError: if the module has no such type.
        """
        try:
            wgsl_type = TypeResolver(self._declarations, self._constants).resolve(syntax.tokenize(name))
        except (LookupError, TypeError, RecursionError):
            names = [item.name for item in self._declarations.values() if item.kind in ("struct", "alias")]
            raise ShaderError(
                f"{name!r} is no type of data. The module declares: {', '.join(names) or 'none'}."
            ) from None

        has_length = length is not None
        if is_runtime_sized(wgsl_type) != has_length:
            article = "no" if has_length else "a"
            raise InputError(
                f"{wgsl_type.name} ends in {article} runtime-sized array, which is what length= is for."
            )
        return dtype_of(wgsl_type, checked_int("length", length, 1) if has_length else 0)

    def kernel(
        self,
        name: str | None = None,
        *,
        constants: Mapping[Any, float] | None = None,
        label: str | None = None,
    ) -> Kernel:
        """Compile one of the module's entry points. The result is cached.

        :param name: the name of a ``@compute`` function. None means the only one, or else ``main``.
        :param constants: values for ``override`` declarations, by name or ``@id``.
        :param label: the kernel's name in error messages and profiles. None means the entry point's name.
        :returns: the kernel.
        :raises ShaderError: if there is no such entry point, or it exceeds the device's limits.
        """
        self._queue.context.require_usable()
        if name is None:
            name = self.entry_points[0] if len(self.entry_points) == 1 else "main"
        if not isinstance(name, str):
            raise InputError(f"An entry point's name is a str, not {name!r}.")
        overrides = {} if constants is None else self._constants.check_overrides(constants)
        label = checked_label(label) or name

        key = (name, label, *sorted(overrides.items()))
        return self._kernels.get_or_create(key, partial(self._new_kernel, name, overrides, label))

    def _new_kernel(self, name: str, overrides: dict[str, float], label: str) -> Kernel:
        if name not in self.entry_points:
            names = ", ".join(self.entry_points) or "none"
            raise ShaderError(f"There is no compute entry point {name!r}. The module has: {names}.")

        constants = Constants(self._declarations, self._evaluator, overrides)
        entry = EntryPoint(self._declarations, name, constants, label)
        entry.check_limits(self._queue.context.limits)
        pipeline_constants = {self._constants.pipeline_key(key): value for key, value in overrides.items()}
        return Kernel(self._queue, self._source, entry, pipeline_constants)


class _GpuEvaluator:
    """Evaluates the expressions that `Constants` cannot, by adding a kernel to the module and running it."""

    def __init__(self, queue: Queue, text: str, declarations: syntax.Declarations) -> None:
        self._queue = queue
        self._text = text
        self._declarations = declarations
        self._values: RecentCache[Any, int] = RecentCache(CACHED_EXPRESSIONS)

    def __call__(self, expression: str, overrides: Mapping[str, float]) -> int:
        key = (expression, *overrides.items())
        return self._values.get_or_create(key, partial(self._run, expression, overrides))

    def _run(self, expression: str, overrides: Mapping[str, float]) -> int:
        constants = Constants(self._declarations, self)
        pipeline_constants = {constants.pipeline_key(name): value for name, value in overrides.items()}
        text, entry_name = rewriting.add_expression_kernel(self._text, expression)
        syntax.check_depth(syntax.tokenize(expression))

        result = np.zeros(1, np.int32)
        try:
            with run_small_kernel(self._queue, text, entry_name, pipeline_constants, result):
                return int(result[0])
        except ShaderError as error:
            raise ShaderError(f"`{expression}` has no value with these constants. {error}") from None


class Kernel(Uncopyable):
    """A compiled entry point. Call it to run it: ``kernel(data, factor=2.5, threads=len(data))``."""

    def __init__(
        self, queue: Queue, source: ShaderSource, entry: EntryPoint, constants: dict[str, float]
    ) -> None:
        self._queue = queue
        self._entry = entry
        self._signature = Signature(queue, entry)
        self._variants = Variants(queue, source, entry, constants, self._signature.parameters)
        self._calls: dict[object, tuple[CommandList, Dispatch]] = {}  # `Signature.resolve` gives the keys.

    @property
    def name(self) -> str:
        """The name of the kernel's entry point."""
        return self._entry.name

    @property
    def label(self) -> str:
        """The kernel's name in error messages and profiles."""
        return self._entry.label

    @property
    def workgroup_size(self) -> tuple[int, int, int]:
        """The number of threads in a workgroup along x, y and z."""
        return self._entry.workgroup_size

    @property
    def bindings(self) -> Mapping[str, Binding]:
        """The bindings that the entry point uses, by name, in the order of their groups and numbers."""
        bindings = {
            variable.name: Binding(
                variable.group, variable.binding, variable.kind, _binding_dtype(variable.type)
            )
            for variable in self._entry.variables
        }
        return MappingProxyType(bindings)

    def __call__(
        self,
        /,
        *arguments: Any,
        groups: Counts | Buffer | None = None,
        threads: Counts | None = None,
        **named: Any,
    ) -> None:
        """Submit one dispatch, and return without waiting.

        :param arguments: buffers, textures, samplers or small values. Argument i goes to ``@group(0)
            @binding(i)``.
        :param groups: the number of workgroups along up to three axes, or a Buffer from which the GPU reads
            three such counts when the dispatch runs.
        :param threads: instead of ``groups``, the number of threads along up to three axes. Each count must
            be below 2^32, and is rounded up to whole workgroups.
        :param named: arguments for the bindings of those names, in any group.
        :raises InputError: if an argument's type, layout or value does not fit the shader's declaration.
        :raises ValidationError: if a binding breaks one of WebGPU's rules, such as that on alignment.
        """
        resources, grid, key = self._signature.resolve(arguments, named, groups, threads)
        call = self._calls.get(key)
        if call is None:
            call = self._new_call(key, resources, grid)
        commands, dispatch = call
        # The queue adds an encoder to these arguments, and then `set_values` also records the dispatch. Both
        # happen under one hold of the device's lock, so threads can share the cached call.
        set_values_and_record = partial(commands.set_values, dispatch, resources, grid)
        self._queue.submit(set_values_and_record)

    def _new_call(self, key: object, resources: list[Resource], grid: Grid) -> tuple[CommandList, Dispatch]:
        """Make and cache a command list for one dispatch. The cache keeps no Buffer or Texture alive."""
        commands = CommandList(self._queue)
        dispatch = new_dispatch(self, resources[:], grid)
        dispatch.may_change = lambda: True  # Later calls give this dispatch other values.
        commands.add(dispatch)
        return remember(self._calls, key, (commands, dispatch), CACHED_CALLS)

    def __repr__(self) -> str:
        names = ", ".join(variable.name for variable in self._entry.variables)
        return f"<Kernel {self.label}({names})>"


def new_dispatch(kernel: Kernel, resources: list[Resource], grid: Grid) -> Dispatch:
    """Choose the pipeline for these resources, check that they can be bound together, and return the step."""
    kernel._queue.context.require_usable()
    dispatch = Dispatch(kernel._variants.get_pipeline(resources), resources, grid)

    blocks = dispatch.blocks
    kernel._queue.require_open(blocks)
    if len({*blocks}) < len(blocks):  # A buffer or texture is used twice.
        kernel._signature.check_aliasing(resources)
    return dispatch


def _binding_dtype(wgsl_type: Type | None) -> np.dtype[Any] | None:
    """Return the ``dtype`` of the `Binding` for a variable of this type."""
    if wgsl_type is None:
        return None
    inner = unwrap(wgsl_type)
    if isinstance(inner, Array) and inner.count is None:
        return element_dtype(inner)
    return dtype_of(wgsl_type)
