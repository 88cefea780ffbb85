"""Compiled WGSL: modules, and their entry points as callable kernels."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property, partial
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from .._util.checks import checked_label, whole_number
from .._util.closing import Unique
from .._util.recent import Recent, remember
from ..errors import InputError, ShaderError
from .buffer import Buffer
from .runtime.commands import CommandList, Dispatch
from .runtime.passes import Grid
from .runtime.pipelines import create_module
from .runtime.probe import small_kernel
from .runtime.queue import Queue
from .runtime.resources import Resource
from .signature import Counts, Signature
from .variants import Source, Variants
from .wgsl import extensions, rewriting, syntax
from .wgsl.constants import Constants
from .wgsl.layout import Array, Type, Types, dtype_of, element_dtype, is_runtime_sized, unwrapped
from .wgsl.reflection import EntryPoint

CACHED_KERNELS = 256
CACHED_CALLS = 8


class Binding(NamedTuple):
    """What a kernel declares for one argument. Immediate data has no group or binding.

    ``kind`` is "uniform", "storage", "read-only-storage", "immediate", "texture", "storage-texture" or
    "sampler". ``dtype`` is None for textures and samplers, and one element's for a runtime-sized array.
    """

    group: int | None
    binding: int | None
    kind: str
    dtype: np.dtype[Any] | None


class Module(Unique):
    """A compiled WGSL source. Get one from `Device.module`."""

    def __init__(self, queue: Queue, text: str, trusted: bool, is_shipped: bool = False) -> None:
        self._queue = queue
        self._kernels: Recent[Any, Kernel] = Recent(CACHED_KERNELS)
        context = queue.context
        if "subgroup" in context.features and "subgroups" in text:
            text = extensions.without_enable_subgroups(text)
        tokens = syntax.tokenize(text)
        syntax.check_depth(tokens)
        with context.lock:
            context.enter()
            try:
                self._source = Source(text, create_module(context, text, trusted), trusted, is_shipped)
            except ShaderError as error:
                advice = extensions.feature_advice(str(error), context.features, context.info.features)
                raise ShaderError(f"{advice}{error}") from None
            context.watch(self._source, context.release, self._source.handle)
        self._declarations = syntax.parse(tokens)
        self._evaluator = _Evaluator(queue, text, self._declarations)
        self._constants = Constants(self._declarations, self._evaluator)

    @cached_property
    def entry_points(self) -> tuple[str, ...]:
        """The names of the ``@compute`` functions."""
        return tuple(name for name, each in self._declarations.items() if "compute" in each.attributes)

    def dtype(self, name: str, *, length: int | None = None) -> np.dtype[Any]:
        """The NumPy dtype of a WGSL type, with WGSL's offsets and padding.

        :param name: a struct, an alias or any other type.
        :param length: that of the runtime-sized array that it ends in, if it does.
        :returns: the dtype.
        :raises ShaderError: if the module has no such type.
        """
        try:
            kind = Types(self._declarations, self._constants).of(syntax.tokenize(name))
        except (LookupError, TypeError, RecursionError):
            known = [each.name for each in self._declarations.values() if each.kind in ("struct", "alias")]
            raise ShaderError(
                f"{name!r} is no type of data. The module declares: {', '.join(known) or 'none'}."
            ) from None
        if is_runtime_sized(kind) != (length is not None):
            has = "a" if length is None else "no"
            raise InputError(f"{kind.name} ends in {has} runtime-sized array, which is what length= is for.")
        return dtype_of(kind, 0 if length is None else whole_number("length", length, 1))

    def kernel(
        self,
        name: str | None = None,
        *,
        constants: Mapping[Any, float] | None = None,
        label: str | None = None,
    ) -> Kernel:
        """One of its entry points. It is compiled once.

        :param name: None takes the only one, or else ``main``.
        :param constants: values for ``override`` declarations, by name or ``@id``.
        :param label: what errors and profiles call it. None is its name.
        :returns: the kernel.
        :raises ShaderError: if there is none of that name, or it does not fit the device.
        """
        self._queue.context.require_usable()
        if name is None:
            name = self.entry_points[0] if len(self.entry_points) == 1 else "main"
        if not isinstance(name, str):
            raise InputError(f"An entry point's name is a str, not {name!r}.")
        values = {} if constants is None else self._constants.checked_overrides(constants)
        label = checked_label(label) or name
        key = name, label, *sorted(values.items())
        return self._kernels.get(key, partial(self._new_kernel, name, values, label))

    def _new_kernel(self, name: str, overrides: dict[str, float], label: str) -> Kernel:
        if name not in self.entry_points:
            known = ", ".join(self.entry_points) or "none"
            raise ShaderError(f"There is no compute entry point {name!r}. The module has: {known}.")
        entry = EntryPoint(
            self._declarations, name, Constants(self._declarations, self._evaluator, overrides), label
        )
        entry.check_limits(self._queue.context.limits)
        constants = {self._constants.pipeline_key(key): value for key, value in overrides.items()}
        return Kernel(self._queue, self._source, entry, constants)


class _Evaluator:
    """Runs an expression that `Constants` cannot evaluate, in a kernel that is added to the module."""

    def __init__(self, queue: Queue, text: str, declarations: syntax.Declarations) -> None:
        self._queue, self._text, self._declarations = queue, text, declarations
        self._values: Recent[Any, int] = Recent(CACHED_KERNELS)

    def __call__(self, expression: str, overrides: Mapping[str, float]) -> int:
        return self._values.get((expression, *overrides.items()), partial(self._run, expression, overrides))

    def _run(self, expression: str, overrides: Mapping[str, float]) -> int:
        keys = Constants(self._declarations, self)
        constants = {keys.pipeline_key(name): value for name, value in overrides.items()}
        text, name = rewriting.expression_kernel(self._text, expression)
        syntax.check_depth(syntax.tokenize(expression))
        try:
            with small_kernel(self._queue, text, name, constants, value := np.zeros(1, np.int32)):
                return int(value[0])
        except ShaderError as error:
            raise ShaderError(f"`{expression}` has no value with these constants. {error}") from None


class Kernel(Unique):
    """One entry point, ready to run: ``kernel(data, factor=2.5, threads=len(data))``."""

    def __init__(self, queue: Queue, source: Source, entry: EntryPoint, constants: dict[str, float]) -> None:
        self._queue, self._entry = queue, entry
        self._signature = Signature(queue, entry)
        self._variants = Variants(queue, source, entry, constants, self._signature.parameters)
        self._calls: dict[object, tuple[CommandList, Dispatch]] = {}

    @property
    def name(self) -> str:
        """That of its entry point."""
        return self._entry.name

    @property
    def label(self) -> str:
        """What errors and profiles call it."""
        return self._entry.label

    @property
    def workgroup_size(self) -> tuple[int, int, int]:
        """Its threads in x, y and z."""
        return self._entry.workgroup_size

    @property
    def bindings(self) -> Mapping[str, Binding]:
        """Those that the entry point uses, by name, in the order of their groups and numbers."""
        return MappingProxyType(
            {
                each.name: Binding(each.group, each.number, each.kind, _binding_dtype(each.type))
                for each in self._entry.variables
            }
        )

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
        :param groups: up to three workgroup counts, or a Buffer that holds three when the dispatch runs.
        :param threads: up to three thread counts below 2^32 instead, which are rounded up to whole
            workgroups.
        :param named: arguments for the bindings of those names, in any group.
        :raises ValidationError: if an argument cannot be bound as it is declared.
        """
        resources, grid, key = self._signature.resolve(arguments, named, groups, threads)
        commands, dispatch = self._calls.get(key) or self._new_call(key, resources, grid)
        self._queue.submit(partial(commands.set_values, dispatch, resources, grid))

    def _new_call(self, key: object, resources: list[Resource], grid: Grid) -> tuple[CommandList, Dispatch]:
        """Bind a call and cache that. The cache keeps no Buffer or Texture alive."""
        commands, dispatch = CommandList(self._queue), new_dispatch(self, resources[:], grid)
        dispatch.may_change = lambda: True
        commands.add(dispatch)
        return remember(self._calls, key, (commands, dispatch), CACHED_CALLS)

    def __repr__(self) -> str:
        return f"<Kernel {self.label}({', '.join(each.name for each in self._entry.variables)})>"


def new_dispatch(kernel: Kernel, resources: list[Resource], grid: Grid) -> Dispatch:
    kernel._queue.context.require_usable()
    dispatch = Dispatch(kernel._variants.pipeline(resources), resources, grid)
    kernel._queue.require_open(blocks := dispatch.blocks)
    if len({*blocks}) < len(blocks):
        kernel._signature.check_aliasing(resources)
    return dispatch


def _binding_dtype(kind: Type | None) -> np.dtype[Any] | None:
    if kind is None:
        return None
    inner = unwrapped(kind)
    return element_dtype(inner) if isinstance(inner, Array) and inner.count is None else dtype_of(kind)
