"""The dispatches of one batch of a search, built once and replayed for every batch of that shape."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ...blocks import pieces
from ...gpu.binding import Argument
from ...gpu.kernel import Kernel
from ...gpu.memory import Span
from ...sizes import ceil_div
from ..mask import mask_bytes
from ..metrics import screen_slack, screen_underflow
from . import shaders
from .chunk import Chunk
from .layout import ENTRY_BYTES, STATE, Layout
from .lengths import add_lengths
from .resident import Source, add_intake
from .rounds import ALL_ROWS, Round
from .steps import Steps, words
from .store import Store
from .tuning import EXACT_COST, SCAN_GROUPS, Tile

IN_ORDER, UNMASKED = 0, 2**32 - 1  # As in shaders/parts/slots.wgsl
SIFT_SHARE = 2048  # SHARE in shaders/sift.wgsl
# Enough workgroups to fill a large GPU, however few queries there are.
RESCORE_GROUPS = 1024
# Selecting costs about this many multiply-adds for each entry, with at least a workgroup's worth.
SELECT_COST = 8 * EXACT_COST


class Buffers(NamedTuple):
    """A search's scratch memory. See `Layout.scratch_sizes`."""

    queries: Span
    work: Span
    probing: Span | None = None
    mask: Span | None = None
    unscaled: Span | None = None  # Where queries for cosine arrive


class Plan:
    """Adds the ``steps`` that turn ``count`` queries in the buffers into their best k in ``best``.

    They first clear ``states``, unless ``primed``: then the caller writes that.
    """

    def __init__(
        self,
        store: Store,
        layout: Layout,
        steps: Steps,
        count: int,
        buffers: Buffers,
        primed: bool = False,
        backwards: bool = False,
    ) -> None:
        self._store, self._layout, self._count, self._buffers = store, layout, count, buffers
        self._backwards, self.steps = backwards, steps
        self._work = work = layout.split(buffers.work)
        self.states = work.states.part(0, STATE.itemsize * count)
        self.best = work.best.part(0, ENTRY_BYTES * layout.k * count)
        self._score = shaders.kernel(
            store.device, "score", METRIC=store.metric, LANES=store.teams.lanes, HALF=store.half
        )

        start = work.buckets.offset if primed else work.states.offset
        steps.clear(Span(buffers.work.block, start, work.best.offset - start))
        self._begin()
        if layout.tile:
            self._measure_queries()
        self._score_all(layout.rounds[0])
        for each in layout.rounds[1:]:
            assert layout.tile
            for chunk in store.chunks:
                self._screen(chunk, each, layout.tile)
            self._score_listed(2 * layout.k * each.run)
            self._select(0)

    def _begin(self) -> None:
        if unscaled := self._buffers.unscaled:
            source = Source(unscaled.part(0, 16 * self._store.width * self._count), 4 * self._store.width)
            add_intake(self.steps, source, self._count, self._buffers.queries, 0, unit=True, half=False)

    def _measure_queries(self) -> None:
        size, centre, queries = 16 * self._store.width, self._store.centre_span, self._buffers.queries
        if centre:
            self.steps.copy(centre, queries.part(size * self._count, size))
        lengths = self.states.part(STATE.fields["length"][1], 4)  # type: ignore[index]
        queries = queries.part(0, size * self._count)
        add_lengths(self.steps, queries, size // 4, lengths, centre=centre, pitch=STATE.itemsize // 4)

    def _slots_of(self, chunk: Chunk) -> tuple[bytes, tuple[Span | bytes, Span | bytes]]:
        """The parameters and the bindings of shaders/parts/slots.wgsl."""
        mask: Span | bytes = bytes(4)
        first_bit = UNMASKED
        if whole := self._buffers.mask:
            first = chunk.start // 32 * 4
            mask, skipped = self._store.hardware.window(whole.part(first, mask_bytes(chunk.stop) - first))
            first_bit = 32 * skipped + chunk.start % 32
        if chunk.directory is None:
            return words(first_bit, IN_ORDER), (mask, bytes(4))
        return words(first_bit, self._store.n_list + 1), (mask, chunk.directory.span)

    def _score_all(self, sample: Round) -> None:
        """Score a whole sample exactly, and select whenever the list is full."""
        store, capacity = self._store, self._layout.capacity
        most = max(store.most_exact_pairs // self._count, 1)
        filled = 0
        for chunk in store.chunks[:: -1 if self._backwards else 1]:
            first, size = 0, sample.size(chunk.used)
            while first < size:
                rows = min(size - first, capacity - filled, most)
                groups = self._groups(rows, ceil_div(SCAN_GROUPS, self._count))
                self._add_score(chunk, (first, rows, *sample), filled, groups, rows)
                first, filled = first + rows, filled + rows
                if filled == capacity:
                    self._sift_and_select(filled)
                    filled = 0
        if filled:
            self._sift_and_select(filled)

    def _score_listed(self, likely: int, chunks: Sequence[Chunk] = ()) -> None:
        """Score the slots that each query has listed: ``likely`` so many, in these chunks or in any."""
        store, layout = self._store, self._layout
        wanted = min(ceil_div(RESCORE_GROUPS, self._count), ceil_div(likely, store.teams.per_group))
        groups = self._groups(layout.capacity, wanted)
        for chunk in chunks or store.chunks:
            pairs = layout.capacity if chunks else layout.capacity * chunk.used // store.count + 1
            self._add_score(chunk, (0, 0, *ALL_ROWS), 0, groups, pairs)

    def _groups(self, pairs: int, wanted: int) -> int:
        store = self._store
        for_buckets = ceil_div(2 * self._layout.buckets, store.teams.per_group)  # Each team fills only one.
        return store.teams.groups(pairs, min(max(wanted, for_buckets), store.hardware.groups))

    @property
    def _scored(self) -> Span:
        return self._work.scored if self._layout.buckets else self._work.list

    def _add_score(self, chunk: Chunk, sample: tuple[int, ...], entry: int, groups: int, pairs: int) -> None:
        store, layout, work = self._store, self._layout, self._work
        slots, bindings = self._slots_of(chunk)
        params = words(*sample, store.width, chunk.start, chunk.used, layout.capacity, entry, layout.buckets)
        self.steps.add(
            self._score,
            *(params + words(self._backwards) + slots, self._buffers.queries, chunk.vectors, chunk.lengths),
            *(work.states, self._scored, work.buckets, *bindings),
            groups=(self._count, groups),
            work=pairs * self._count * store.teams.work,
        )

    def _screen(self, chunk: Chunk, sample: Round, tile: Tile) -> None:
        hardware, size = self._store.hardware, sample.size(chunk.used)
        query_tiles = ceil_div(self._count, tile.queries)
        each = query_tiles * tile.work(self._store.width)
        for first, tiles in pieces(
            ceil_div(size, tile.rows), min(hardware.submission_work // each, hardware.groups)
        ):
            kernel, arguments = self._screening("screen", chunk, (0, size, *sample), tile, first)
            self.steps.add(kernel, *arguments, groups=(query_tiles, tiles), work=tiles * each)

    def _screening(
        self, name: str, chunk: Chunk, sample: tuple[int, ...], tile: Tile, first_tile: int
    ) -> tuple[Kernel, tuple[Argument, ...]]:
        """A kernel that includes shaders/parts/screening.wgsl, and the arguments that this declares."""
        store, work = self._store, self._work
        settings = {"METRIC": store.metric, "CENTRED": store.measured_from is not None, "HALF": store.half}
        slots, bindings = self._slots_of(chunk)
        params = words(*sample, store.width, self._count, chunk.start, self._layout.capacity) + slots
        params += words(screen_slack(store.dim), screen_underflow(store.dim), first_tile)
        return (
            shaders.kernel(store.device, name, **settings, **tile.settings(store.width)),
            (params, self._buffers.queries, chunk.vectors, chunk.lengths, work.states, work.list, *bindings),
        )

    def _sift_and_select(self, count: int) -> None:
        """A ``count`` of 0 means that each query has its own."""
        layout, work = self._layout, self._work
        if layout.buckets:
            most = count or layout.capacity
            self.steps.add(
                shaders.kernel(self._store.device, "sift"),
                words(count, layout.capacity, layout.buckets),
                *(work.scored, work.buckets, work.states, work.list),
                groups=(ceil_div(most, SIFT_SHARE), self._count),
                work=(most + ceil_div(most, SIFT_SHARE) * layout.buckets) * self._count * EXACT_COST,
            )
        self._select(0 if layout.buckets else count)

    def _select(self, count: int) -> None:
        layout, work = self._layout, self._work
        self.steps.add(
            shaders.kernel(self._store.device, "select"),
            *(words(layout.k, layout.capacity, count), work.list, work.states, work.best),
            groups=(self._count,),
            work=(max(count or layout.capacity, 256) + layout.k) * self._count * SELECT_COST,
        )
