"""The one path from a call's arguments to the resources and the grid of a dispatch."""

from __future__ import annotations

import struct
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

from .._util.checks import whole_number
from .._util.recent import remember
from .._util.sizes import ceil_div
from ..errors import InputError, ValidationError
from .buffer import Buffer
from .folding import MAX_COUNT, fold
from .parameter import Parameter, parameter_for
from .runtime.commands import COUNTS_BYTES, Dispatch
from .runtime.passes import Grid
from .runtime.queue import Queue
from .runtime.resources import Resource, Span, TextureView
from .wgsl.reflection import EntryPoint, Variable

Counts: TypeAlias = int | tuple[int, ...] | list[int]

MAX_ORDERS = 256


class _Order(NamedTuple):
    """Where a call has each parameter's argument, among those by position, those by name and a final None.

    ``also_named`` has the parameters that are reached both ways, whose position must hold None.
    """

    places: list[tuple[Parameter, int]]
    also_named: list[tuple[Parameter, int]]


class Signature:
    def __init__(self, queue: Queue, entry: EntryPoint) -> None:
        self._queue, self._entry = queue, entry
        self._max_groups = queue.context.limits["max_compute_workgroups_per_dimension"]
        self._width = entry.workgroup_size[0]
        self.parameters = [parameter_for(queue, entry, each) for each in entry.variables]
        self._orders: dict[tuple[Any, ...], _Order] = {}

    def resolve(
        self,
        arguments: tuple[Any, ...],
        named: dict[str, Any],
        groups: Counts | Buffer | None,
        threads: Counts | None,
        current: Dispatch | None = None,
    ) -> tuple[list[Resource], Grid, tuple[object, ...]]:
        """A resource for each parameter, the grid, and a key that is equal where the bind groups can be.

        What is not given is taken from the ``current`` dispatch.
        """
        places, also_named = self._orders.get((len(arguments), *named)) or self._new_order(
            len(arguments), named
        )
        given = (*arguments, *named.values(), None)
        for parameter, place in also_named:
            if given[place] is not None:
                raise InputError(f"{parameter}: it is given both by position and by name.")
        resources: list[Resource] = []
        key: list[object] = []
        for parameter, place in places:
            argument = given[place]
            resource: Resource | None = None
            if type(argument) is Buffer:
                resource = argument._bound.get(parameter)
            elif pack := parameter.quick.get(type(argument)):
                try:
                    resource = pack(argument)
                except (struct.error, OverflowError):
                    resource = None
            elif argument is None and current:
                resource = current.resources[len(resources)]
            resources.append(resource := resource or parameter.resolve(argument))
            key.append(len(resource) if type(resource) is bytes else resource)
        if type(groups) is int and threads is None and 0 <= groups <= self._max_groups:
            return resources, (groups, 1, 1), (*key,)
        if type(threads) is int and groups is None and 0 <= threads <= self._max_groups * self._width:
            return resources, (-(-threads // self._width), 1, 1), (*key,)
        if current and groups is None and threads is None:
            grid, folded = current.grid, current.resources[len(resources) :]
        else:
            grid, folded = self._grid(groups, threads)
        if folded or type(grid) is Span:
            key.append("folded" if folded else grid)
        return resources + folded, grid, (*key,)

    def arguments_by_parameter(self, arguments: tuple[Any, ...], named: dict[str, Any]) -> list[Any]:
        order = self._orders.get((len(arguments), *named)) or self._new_order(len(arguments), named)
        given = (*arguments, *named.values(), None)
        return [given[place] for _, place in order.places]

    def _new_order(self, count: int, named: Mapping[str, Any]) -> _Order:
        by_name = {self._declared_name(name): count + i for i, name in enumerate(named)}
        if len(by_name) < len(named):
            raise InputError(f"An argument of {self._entry.label} is named twice, among {', '.join(named)}.")
        order = _Order([], [])
        for parameter in self.parameters:
            name, _, group, number, *_ = parameter.variable
            position = number if group == 0 and number is not None and number < count else None
            if name in by_name and position is not None:
                order.also_named.append((parameter, position))
            order.places.append((parameter, by_name.get(name, -1 if position is None else position)))
        return remember(self._orders, (count, *named), order, MAX_ORDERS)

    def _declared_name(self, keyword: str) -> str:
        """A binding that the entry point does not use is ignored. ``in_`` stands for ``in``, and so on."""
        for name in (keyword, keyword.removesuffix("_")):
            declared = self._entry.declarations.get(name)
            if declared and ("binding" in declared.attributes or "immediate" in declared.template):
                return name
            if declared and declared.kind == "override":
                raise InputError(
                    f"{name} is an override. Give it to kernel(..., constants={{{name!r}: ...}})."
                )
        known = ", ".join(each.variable.name for each in self.parameters) or "none"
        raise InputError(f"{self._entry.label} has no binding {keyword!r}. It has: {known}.")

    def _grid(self, groups: Counts | Buffer | None, threads: Counts | None) -> tuple[Grid, list[Resource]]:
        """Return three workgroup counts or the span that holds them, and a folded grid's uniform."""
        size = self._entry.workgroup_size
        if (groups is None) == (threads is None):
            raise InputError("Give either groups= or threads=.")
        if type(groups) is Buffer:
            return self._indirect(groups), []
        if threads is None:
            counts = _counts("groups", groups, [ceil_div(MAX_COUNT, side) for side in size])
        else:
            counts = tuple(map(ceil_div, _counts("threads", threads, [MAX_COUNT] * 3), size))
        if max(counts) <= self._max_groups:
            return counts, []
        if 0 in counts:
            return (0, 0, 0), []
        grid, uniform = fold(counts, self._max_groups)
        return grid, [uniform]

    def _indirect(self, buffer: Buffer) -> Span:
        span = buffer._span
        self._queue.require(span.block)
        first = buffer.dtype
        while first.names:
            first = first[0].base
        if first not in ("u4", "i4", "u1") or span.nbytes < COUNTS_BYTES or span.offset % 4:
            raise InputError(f"A Buffer for groups= starts with three uint32, which {buffer!r} does not.")
        return span.part(0, COUNTS_BYTES)

    def check_aliasing(self, resources: list[Resource]) -> None:
        """The library reports this only once the commands are finished, and does not say which arguments."""
        by_block: dict[object, list[tuple[Variable, Resource]]] = {}
        for parameter, second in zip(self.parameters, resources, strict=False):
            if isinstance(second, Span | TextureView):
                earlier, other = by_block.setdefault(second.block, []), parameter.variable
                for one, first in earlier:
                    if (one.is_writable or other.is_writable) and (
                        why := _conflict(one, first, other, second)
                    ):
                        raise ValidationError(f"{one.name} and {other.name} of {self._entry.label} {why}")
                earlier.append((other, second))


def _conflict(one: Variable, first: Resource, other: Variable, second: Resource) -> str | None:
    """For two variables that are bound to one buffer or texture, and of which at least one writes to it."""
    if isinstance(first, TextureView) and isinstance(second, TextureView):
        if -second.levels < second.first_level - first.first_level < first.levels:
            return (
                "are one texture, which cannot be bound twice if it is written. Use two textures, or two "
                "mip levels."
            )
    elif one.is_writable != other.is_writable:
        return (
            "are one buffer, which cannot be bound both read-only and read_write, even as separate views. "
            "Declare both read_write, or use two buffers."
        )
    return None


def _counts(name: str, value: Any, limits: list[int]) -> tuple[int, ...]:
    counts = value if isinstance(value, tuple | list) else (value,)
    if not 1 <= len(counts) <= 3:
        raise InputError(f"{name} is an integer or up to three of them, not {value!r}.")
    checked = [
        whole_number(f"Each of {name}", count, 0, limit) for count, limit in zip(counts, limits, strict=False)
    ]
    return (*checked, 1, 1)[:3]
