"""One shape of search, run batch by batch and kept for the next search of that shape."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from ..._util.blocks import slices
from ..._util.threads import in_threads
from ...gpu.internal import Block, Readback, Scratch, Span, queue_of, write
from ..entries import Entries
from ..mask import Mask
from ..metrics import Metric
from ..protocol import Matrix
from ..queries import prepared
from .chunk import padded
from .codes import code_width
from .layout import STATE, Layout
from .plan import Buffers, Plan
from .resident import BufferRows
from .steps import Steps
from .store import Store

# After so many searches of one shape with nothing between them, the next one's commands are finished early.
MIN_REPEATS = 8
SORTED_SHARE = 2**17  # So many hits are worth a thread to sort them.


class Terms(NamedTuple):
    """What counts as a hit. See `Rows.best`."""

    mask: Mask | None
    cutoff: int
    nprobe: int = 0  # For all the rows


# Like `Plan`, from its argument `steps` on
Planner: TypeAlias = Callable[[Steps, int, Buffers, bool, bool], Plan]


class Search:
    def __init__(self, store: Store, layout: Layout, planner: Planner, primed: bool, mask_bytes: int) -> None:
        self.layout = layout
        # By batch size, as the last may be smaller, and by direction
        self.plans: dict[tuple[int, bool], Plan] = {}
        self._store, self._planner, self._primed = store, planner, primed
        self._backwards = False
        self._repeats, self._submissions = 0, -1
        self._queue = queue_of(store.device)
        sizes = dict(zip(Buffers._fields, layout.scratch_sizes, strict=False), mask=mask_bytes)
        sizes["unscaled"] = sizes["queries"] if store.metric is Metric.COSINE else 0
        sizes["codes"] = 16 * code_width(store) * layout.batch if layout.int8 else 0
        self._names = [name for name, size in sizes.items() if size]
        self._scratch = Scratch(self._queue.pool, tuple(sizes[name] for name in self._names))
        self._mask_written: tuple[weakref.ref[Mask], Block, int] | None = None
        self._spans: tuple[Span, ...] = ()

    def run(self, queries: Matrix, terms: Terms, reported: Entries | None = None) -> Entries:
        """Each query's best entries, sorted. Given ``reported``, those after its entry there."""
        batch = self.layout.batch
        unread = []
        try:
            with self._scratch as spans:
                if spans is not self._spans:
                    buffers = Buffers(**dict(zip(self._names, spans, strict=True)))
                    self._spans, self._buffers, self.plans = spans, buffers, {}
                is_repeat = self._queue.submissions == self._submissions and isinstance(queries, np.ndarray)
                self._repeats = (
                    self._repeats + 1 if is_repeat and len(queries) <= batch and not self._primed else 0
                )
                if terms.mask and self._buffers.mask:
                    self._write_mask(terms.mask, self._buffers.mask)
                unread.append(self._submit(queries[:batch], terms, reported, 0))
                found = np.empty((len(queries), self.layout.k), np.int64)
                for start in range(batch, len(queries), batch):
                    # Stay a batch ahead, so that the GPU is never idle.
                    unread.append(self._submit(queries[start : start + batch], terms, reported, start))
                    _collect(unread.pop(0), found[start - batch : start])
                self._submissions = self._queue.submissions
                # For the next search, while this one runs
                if following := self.plans.get((batch, self._backwards)):
                    following.steps.prerecord(following.best, self._repeats >= MIN_REPEATS)
            last = found[(len(queries) - 1) // batch * batch :]
            _collect(unread.pop(), last)
        finally:
            for readback in unread:
                readback.close()
        return found

    def _write_mask(self, mask: Mask, span: Span) -> None:
        """Unless it is still there from the last run, as that of an index's removed rows is."""
        written, self._mask_written = self._mask_written, None
        if written != (weakref.ref(mask), span.block, span.block.acquisitions - 1):
            self._repeats = 0
            write(self._queue, span, mask.bits, mask.bits.dtype)
        self._mask_written = weakref.ref(mask), span.block, span.block.acquisitions

    def _submit(self, queries: Matrix, terms: Terms, reported: Entries | None, start: int) -> Readback:
        # Every other scan goes backwards, and so starts with the rows that the last one left in the cache.
        shape = count, backwards = len(queries), self._backwards
        self._backwards = not (backwards or self.layout.tile or self.layout.probing)
        plan, store = self.plans.get(shape), self._store
        if plan is None:
            steps = Steps(store.device, store.hardware)
            plan = self.plans[shape] = self._planner(steps, count, self._buffers, self._primed, backwards)
        inbox = self._buffers.unscaled or self._buffers.queries
        if isinstance(queries, BufferRows):
            queries.copy_to(inbox, 0, False)
        else:
            values = prepared(queries, Metric.DOT)
            values = padded(values, store.width) if store.dim % 4 else values
            plan.steps.write_input(inbox.block, values)
        if self._primed:
            states = np.zeros(count, STATE)
            states["bound"] = (terms.cutoff >> 32 ^ 2**31 - 1) % 2**32  # Its rank
            if reported is not None:
                states["resumed"], states["reported"] = 1, reported[start : start + count]
            self._queue.write(plan.states.block, plan.states.offset, states)
        return plan.steps.run_and_read(plan.best)


def _collect(readback: Readback, out: Entries) -> None:
    readback.copy_into(out)
    if out.size < 2 * SORTED_SHARE:
        out.sort()
    else:
        shares = [out[part] for part in slices(len(out), SORTED_SHARE // out.shape[1] or 1)]
        list(in_threads(np.ndarray.sort, shares))
