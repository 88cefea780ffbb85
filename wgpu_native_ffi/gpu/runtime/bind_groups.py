"""The bind groups of a command list, and the buffer that holds its small values."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from .context import Context
from .pipelines import Pipeline, create_bind_group
from .pool import Pool
from .queue import Queue
from .resources import VALUES, Block, Resource, Span


class BoundStep(Protocol):
    pipeline: Pipeline
    resources: list[Resource]
    may_change: Callable[[], object]


class BindGroups:
    """Callers hold the device's lock. ``values`` waits in the pool between runs, and may be evicted."""

    def __init__(self, context: Context, pool: Pool) -> None:
        self._context, self._pool = context, pool
        self.is_stale = True
        self.values: Block | None = None
        self.changed: dict[BoundStep, None] = {}  # The steps whose small values are newer than the GPU's
        self._contents = bytearray()
        self._spans: dict[BoundStep, dict[int, Span]] = {}  # Where each value is, by its position in a step
        self._groups: dict[tuple[Any, ...], Any] = {}

    def start(self, queue: Queue, steps: Sequence[BoundStep]) -> None:
        """Drop all bind groups, and upload the steps' small values."""
        self.release()
        limits = self._context.limits
        alignment = max(
            limits["min_uniform_buffer_offset_alignment"], limits["min_storage_buffer_offset_alignment"]
        )
        offsets: dict[object, int] = {}
        places: list[tuple[BoundStep, int, int, int]] = []
        self._contents = contents = bytearray()
        for step in steps:
            for position, value in enumerate(step.resources):
                if type(value) is bytes and position != step.pipeline.immediate:
                    offset = offsets.setdefault(
                        (step, position) if step.may_change() else value, len(contents)
                    )
                    if offset == len(contents):
                        contents += value + bytes(-len(value) % alignment)
                    places.append((step, position, offset, len(value)))
        if contents:
            self.values = block = self._pool.acquire(len(contents), VALUES)
            self._pool.release(block, shared=False)
            queue.write(block, 0, contents)
            for step, position, offset, nbytes in places:
                self._spans.setdefault(step, {})[position] = Span(block, offset, nbytes)
        self.is_stale = False

    def write_changes(self, queue: Queue) -> None:
        """In one write. The queue keeps order, so work that is already submitted reads the old values."""
        contents, low, high = self._contents, len(self._contents), 0
        for step in self.changed:
            for position, (_, offset, nbytes) in self._spans.get(step, {}).items():
                value: Any = step.resources[position]
                contents[offset : offset + nbytes] = value
                low, high = min(low, offset), max(high, offset + nbytes)
        if self.values and high:
            queue.write(self.values, low, contents[low:high])
        self.changed.clear()

    def get(self, pipeline: Pipeline, resources: list[Resource], step: BoundStep | None = None) -> list[Any]:
        """A dispatch's bind groups. Dispatches with the same layout and resources share one."""
        spans = self._spans.get(step, {}) if step else {}
        found = []
        for group in pipeline.groups:
            bound = [spans.get(position) or resources[position] for position in group.positions]
            key = (group.layout, *bound)
            if key not in self._groups:
                self._groups[key] = create_bind_group(self._context, group, bound)
            found.append(self._groups[key])
        return found

    def release(self) -> None:
        self.is_stale, self.changed, self._spans = True, {}, {}
        while self._groups:
            self._context.release(self._groups.popitem()[1])
        values, self.values = self.values, None
        if values:
            self._pool.release(values)
