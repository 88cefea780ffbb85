"""Makes the bind groups of a command list, and keeps the buffer that holds its small values.

A *small value* is an argument that a dispatch is given as bytes, such as a scalar or a struct of parameters.
All the small values of a command list share one block, the *values block*. A value can change without a new
bind group, because only that block is written again.

Callers hold the device's lock. The context owns the bind groups, and `BindGroups.release` releases them.
The values block counts as idle in the pool, where no one else can acquire it but the pool may evict it.
The command list checks for that before each run, and then calls `BindGroups.reset`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from .context import Context
from .pipelines import Pipeline, create_bind_group
from .pool import Pool
from .queue import Queue
from .resources import VALUES_USAGE, Block, Resource, Span


class BoundStep(Protocol):
    """What this module needs of a `Dispatch`, which it cannot import without a cycle."""

    pipeline: Pipeline
    resources: list[Resource]
    may_change: Callable[[], object]  # Returns something true if the step may get other small values later.


class BindGroups:
    """Caches the bind groups of one command list, and keeps its small values up to date on the GPU."""

    def __init__(self, context: Context, pool: Pool) -> None:
        self._context = context
        self._pool = pool
        self.is_stale = True  # True if `reset` must be called before the next run.
        self.values_block: Block | None = None
        # The steps whose small values are newer than those on the GPU. The dict serves as an ordered set.
        self.changed_steps: dict[BoundStep, None] = {}
        self._host_values = bytearray()  # The host's copy of the values block.
        # Where each small value lies in the values block, by step and by position among the step's resources.
        self._value_spans: dict[BoundStep, dict[int, Span]] = {}
        self._bind_groups: dict[tuple[Any, ...], Any] = {}  # The key is a layout followed by the resources.

    def reset(self, queue: Queue, steps: Sequence[BoundStep]) -> None:
        """Drop all bind groups, and upload the steps' small values to a new values block."""
        self.release()
        contents, placements = self._pack_values(steps)
        self._host_values = contents

        if contents:
            block = self._pool.acquire(len(contents), VALUES_USAGE)
            self.values_block = block
            self._pool.release(block, shared=False)  # The block stays ours, but the pool may evict it.
            queue.write(block, 0, contents)
            for step, position, offset, nbytes in placements:
                self._value_spans.setdefault(step, {})[position] = Span(block, offset, nbytes)
        self.is_stale = False

    def _pack_values(
        self, steps: Sequence[BoundStep]
    ) -> tuple[bytearray, list[tuple[BoundStep, int, int, int]]]:
        """Lay out the steps' small values at offsets where they can be bound.

        Return the packed bytes and, for each value, its step, its position among the step's resources, its
        offset and its size.
        """
        limits = self._context.limits
        alignment = max(
            limits["min_uniform_buffer_offset_alignment"], limits["min_storage_buffer_offset_alignment"]
        )
        contents = bytearray()
        offsets: dict[object, int] = {}
        placements: list[tuple[BoundStep, int, int, int]] = []
        for step in steps:
            for position, value in enumerate(step.resources):
                # Immediate data travels in the commands, so it needs no place in the block.
                if type(value) is not bytes or position == step.pipeline.immediate_position:
                    continue
                # Equal values share one place, but a value that may change needs its own.
                key = (step, position) if step.may_change() else value
                if key not in offsets:
                    offsets[key] = len(contents)
                    padding = bytes(-len(value) % alignment)
                    contents += value + padding
                placements.append((step, position, offsets[key], len(value)))
        return contents, placements

    def write_changes(self, queue: Queue) -> None:
        """Upload the small values of the changed steps, in one write that covers them all.

        The queue keeps order, so work that is already submitted still reads the old values.
        """
        contents = self._host_values
        start = len(contents)
        stop = 0
        for step in self.changed_steps:
            for position, (_, offset, nbytes) in self._value_spans.get(step, {}).items():
                value: Any = step.resources[position]
                contents[offset : offset + nbytes] = value
                start = min(start, offset)
                stop = max(stop, offset + nbytes)

        if self.values_block and stop > 0:
            queue.write(self.values_block, start, contents[start:stop])
        self.changed_steps.clear()

    def get(self, pipeline: Pipeline, resources: list[Resource], step: BoundStep | None = None) -> list[Any]:
        """Return a dispatch's bind groups, and create those that do not exist yet.

        Dispatches with the same layout and resources share a bind group. ``step`` is needed only if some of
        the resources are small values.
        """
        value_spans = self._value_spans.get(step, {}) if step else {}
        bind_groups = []
        for group in pipeline.groups:
            bound = [value_spans.get(position, resources[position]) for position in group.positions]
            key = (group.handle, *bound)
            if key not in self._bind_groups:
                self._bind_groups[key] = create_bind_group(self._context, group, bound)
            bind_groups.append(self._bind_groups[key])
        return bind_groups

    def release(self) -> None:
        """Release the bind groups, and let others acquire the values block. This is safe to repeat."""
        self.is_stale = True
        self.changed_steps = {}
        self._value_spans = {}

        while self._bind_groups:
            self._context.release(self._bind_groups.popitem()[1])

        block = self.values_block
        self.values_block = None
        if block:
            self._pool.release(block)
