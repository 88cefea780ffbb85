"""Turn a call's arguments into the resources and the grid of a dispatch.

Kernel calls, the steps of sequences and the package's own shaders all go through `Signature.resolve`. A
*resource* is what one binding receives: a span of a buffer, the bytes of a small value, a texture view or a
sampler. The *grid* is three workgroup counts or, for an indirect dispatch, the span that holds them.
"""

from __future__ import annotations

import struct
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

from .._util.checks import checked_int
from .._util.recent import remember
from .._util.sizes import ceil_div
from ..errors import InputError, ValidationError
from .buffer import Buffer
from .folding import MAX_COUNT, fold_grid
from .parameter import Parameter, new_parameter
from .runtime.commands import COUNTS_BYTES, Dispatch
from .runtime.passes import Grid
from .runtime.queue import Queue
from .runtime.resources import WORD_BYTES, Resource, Span, TextureView
from .wgsl.reflection import EntryPoint, Variable

# The number of workgroups or threads along one, two or three axes.
Counts: TypeAlias = int | tuple[int, ...] | list[int]

CACHED_ARGUMENT_MAPS = 256  # A signature remembers this many ways of spelling a call.

_MISSING = -1  # The index of the None that ends a call's values.


class _ArgumentMap(NamedTuple):
    """Says where each parameter's argument is in a call.

    Calls share a map if they have the same number of positional arguments and the same keywords in order.
    The indices point into the call's *values*: its positional arguments, its named ones, and a final None.
    """

    indices: list[tuple[Parameter, int]]
    # The parameters that have both a position and a name in the call. Their positions must hold None.
    doubly_given: list[tuple[Parameter, int]]


class Signature:
    """Matches a call's arguments with the parameters of one entry point, and checks them."""

    def __init__(self, queue: Queue, entry: EntryPoint) -> None:
        self._queue = queue
        self._entry = entry
        self._max_groups = queue.context.limits["max_compute_workgroups_per_dimension"]
        self._workgroup_width = entry.workgroup_size[0]
        self.parameters = [new_parameter(queue, entry, variable) for variable in entry.variables]
        self._argument_maps: dict[tuple[Any, ...], _ArgumentMap] = {}

    def resolve(
        self,
        arguments: tuple[Any, ...],
        named: dict[str, Any],
        groups: Counts | Buffer | None,
        threads: Counts | None,
        current: Dispatch | None = None,
    ) -> tuple[list[Resource], Grid, tuple[object, ...]]:
        """Check a call, and return its resources, its grid and a key.

        There is one resource for each parameter, and a last one for the uniform of a folded grid. Two calls
        with equal keys can use the same bind groups. Anything that the call leaves out is taken from the
        ``current`` dispatch, if there is one.

        This runs at every kernel call, so it handles the usual cases inline.
        """
        argument_map = self._argument_maps.get((len(arguments), *named))
        if argument_map is None:
            argument_map = self._new_argument_map(len(arguments), named)
        indices, doubly_given = argument_map
        values = (*arguments, *named.values(), None)
        for parameter, index in doubly_given:
            if values[index] is not None:
                raise InputError(f"{parameter}: it is given both by position and by name.")

        resources: list[Resource] = []
        key: list[object] = []
        for parameter, index in indices:
            argument = values[index]
            # Try a shortcut first. If none gives a resource, `Parameter.resolve` makes all the checks.
            resource: Resource | None = None
            if type(argument) is Buffer:
                resource = argument._bound_spans.get(parameter)
            elif argument is not None:
                pack = parameter.fast_packers.get(type(argument))
                if pack:
                    try:
                        resource = pack(argument)
                    except (struct.error, OverflowError):
                        resource = None
            elif current:
                resource = current.resources[len(resources)]
            if not resource:
                resource = parameter.resolve(argument)
            resources.append(resource)
            # A small value can change without new bind groups, as long as its length stays the same.
            key.append(len(resource) if type(resource) is bytes else resource)

        # The usual grid is a single count that is within the device's limit.
        if type(groups) is int and threads is None and 0 <= groups <= self._max_groups:
            return resources, (groups, 1, 1), (*key,)
        width = self._workgroup_width
        if type(threads) is int and groups is None and 0 <= threads <= self._max_groups * width:
            return resources, ((threads + width - 1) // width, 1, 1), (*key,)

        if current and groups is None and threads is None:
            grid = current.grid
            folding_resources = current.resources[len(resources) :]
        else:
            grid, folding_resources = self._resolve_grid(groups, threads)
        if folding_resources:
            key.append("folded")
        elif type(grid) is Span:
            key.append(grid)
        return resources + folding_resources, grid, (*key,)

    def arguments_by_parameter(self, arguments: tuple[Any, ...], named: dict[str, Any]) -> list[Any]:
        """Return a call's arguments in the order of `parameters`, with None for any that it leaves out."""
        argument_map = self._argument_maps.get((len(arguments), *named))
        if argument_map is None:
            argument_map = self._new_argument_map(len(arguments), named)
        values = (*arguments, *named.values(), None)
        return [values[index] for _, index in argument_map.indices]

    def _new_argument_map(self, positional_count: int, named: Mapping[str, Any]) -> _ArgumentMap:
        """Work out and cache the map for calls with this count of positional arguments, and these names."""
        index_by_name = {
            self._find_binding_name(keyword): index for index, keyword in enumerate(named, positional_count)
        }
        if len(index_by_name) < len(named):
            raise InputError(f"An argument of {self._entry.label} is named twice, among {', '.join(named)}.")

        argument_map = _ArgumentMap([], [])
        for parameter in self.parameters:
            variable = parameter.variable
            index = _MISSING
            if variable.group == 0 and variable.binding is not None and variable.binding < positional_count:
                index = variable.binding
            if variable.name in index_by_name:
                if index != _MISSING:
                    argument_map.doubly_given.append((parameter, index))
                index = index_by_name[variable.name]
            argument_map.indices.append((parameter, index))
        return remember(self._argument_maps, (positional_count, *named), argument_map, CACHED_ARGUMENT_MAPS)

    def _find_binding_name(self, keyword: str) -> str:
        """Return the name of the WGSL variable that a keyword stands for. ``in_`` may stand for ``in``.

        Any binding of the module is accepted. If this entry point does not use it, its argument is ignored.
        """
        for name in (keyword, keyword.removesuffix("_")):
            declaration = self._entry.declarations.get(name)
            if declaration is None:
                continue
            if "binding" in declaration.attributes or "immediate" in declaration.template:
                return name
            if declaration.kind == "override":
                raise InputError(
                    f"{name} is an override. Give it to kernel(..., constants={{{name!r}: ...}})."
                )
        names = ", ".join(parameter.variable.name for parameter in self.parameters) or "none"
        raise InputError(f"{self._entry.label} has no binding {keyword!r}. It has: {names}.")

    def _resolve_grid(
        self, groups: Counts | Buffer | None, threads: Counts | None
    ) -> tuple[Grid, list[Resource]]:
        """Return the grid, and a list that has the uniform for folding.py if the grid had to be folded."""
        if (groups is None) == (threads is None):
            raise InputError("Give either groups= or threads=.")
        if type(groups) is Buffer:
            return self._indirect_counts_span(groups), []

        workgroup_size = self._entry.workgroup_size
        if threads is None:
            counts = _as_three_counts(
                "groups", groups, [ceil_div(MAX_COUNT, side) for side in workgroup_size]
            )
        else:
            thread_counts = _as_three_counts("threads", threads, [MAX_COUNT] * 3)
            counts = tuple(map(ceil_div, thread_counts, workgroup_size))

        if max(counts) <= self._max_groups:
            return counts, []
        if 0 in counts:
            return (0, 0, 0), []
        grid, uniform = fold_grid(counts, self._max_groups)
        return grid, [uniform]

    def _indirect_counts_span(self, buffer: Buffer) -> Span:
        """Check a Buffer that is given as ``groups=``, and return the span of its three counts."""
        span = buffer._span
        self._queue.require(span.block)

        first_dtype = buffer.dtype
        while first_dtype.names:
            first_dtype = first_dtype[0].base
        is_integer = first_dtype in ("u4", "i4", "u1")  # An untyped buffer has "u1".
        if not is_integer or span.nbytes < COUNTS_BYTES or span.offset % WORD_BYTES:
            raise InputError(f"A Buffer for groups= starts with three uint32, which {buffer!r} does not.")
        return span.part(0, COUNTS_BYTES)

    def check_aliasing(self, resources: list[Resource]) -> None:
        """Raise `ValidationError` if two arguments share a buffer or texture in a way that WebGPU forbids.

        wgpu-native reports this only once the commands are finished, and does not say which arguments clash.
        """
        uses_by_block: dict[object, list[tuple[Variable, Resource]]] = {}
        for parameter, resource in zip(self.parameters, resources, strict=False):
            if not isinstance(resource, Span | TextureView):
                continue
            variable = parameter.variable
            uses = uses_by_block.setdefault(resource.block, [])
            for earlier_variable, earlier_resource in uses:
                conflict = _describe_conflict(earlier_variable, earlier_resource, variable, resource)
                if conflict:
                    raise ValidationError(
                        f"{earlier_variable.name} and {variable.name} of {self._entry.label} {conflict}"
                    )
            uses.append((variable, resource))


def _describe_conflict(
    first_variable: Variable, first: Resource, second_variable: Variable, second: Resource
) -> str | None:
    """Say why two variables cannot be bound to these parts of one buffer or texture, or return None."""
    if not (first_variable.is_writable or second_variable.is_writable):
        return None
    if isinstance(first, TextureView) and isinstance(second, TextureView):
        first_end = first.first_level + first.level_count
        second_end = second.first_level + second.level_count
        if first.first_level < second_end and second.first_level < first_end:  # Their mip levels overlap.
            return (
                "are one texture, which cannot be bound twice if it is written. Use two textures, or two "
                "mip levels."
            )
    elif first_variable.is_writable != second_variable.is_writable:
        return (
            "are one buffer, which cannot be bound both read-only and read_write, even as separate views. "
            "Declare both read_write, or use two buffers."
        )
    return None


def _as_three_counts(name: str, value: Any, limits: list[int]) -> tuple[int, ...]:
    """Validate the argument ``groups`` or ``threads`` against each axis's limit. Missing axes get 1."""
    counts = value if isinstance(value, tuple | list) else (value,)
    if not 1 <= len(counts) <= 3:
        raise InputError(f"{name} is an integer or up to three of them, not {value!r}.")
    checked = [
        checked_int(f"Each of {name}", count, 0, limit) for count, limit in zip(counts, limits, strict=False)
    ]
    return (*checked, 1, 1)[:3]
