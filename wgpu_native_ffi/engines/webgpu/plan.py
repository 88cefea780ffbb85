"""The dispatches of one batch of a search, built once and replayed for every batch of that shape."""

from __future__ import annotations

from ...blocks import pieces
from ...gpu.memory import Span
from ...sizes import ceil_div
from ..mask import mask_bytes
from ..metrics import screen_slack, screen_underflow
from . import shaders
from .chunk import Chunk
from .layout import ENTRY_BYTES, STATE, Layout
from .lengths import add_lengths
from .rounds import ALL_ROWS, Round
from .steps import Steps, words
from .store import Store
from .tuning import EXACT_COST, SCAN_GROUPS, Tile

UNMASKED = 2**32 - 1  # As in shaders/parts/mask.wgsl
SIFT_SHARE = 2048  # SHARE in shaders/sift.wgsl
# Enough workgroups to fill a large GPU, however few queries there are.
RESCORE_GROUPS = 1024
# Selecting costs about this many multiply-adds for each entry, with at least a workgroup's worth.
SELECT_COST = 8 * EXACT_COST


class Plan:
    """``steps`` turn ``count`` queries in ``queries`` into their best k in ``best``.

    They first clear ``states``, unless ``primed``: then the caller writes that. ``scratch`` is the layout's,
    and after it the mask, if there is one.
    """

    def __init__(
        self,
        store: Store,
        layout: Layout,
        count: int,
        scratch: tuple[Span, ...],
        primed: bool,
        backwards: bool,
    ):
        self._store, self._layout, self._count = store, layout, count
        self._backwards = backwards
        self._work = work = layout.split(scratch[1])
        self._mask = scratch[2] if len(scratch) > 2 else None
        self.queries = scratch[0]
        self.states = work.states.part(0, STATE.itemsize * count)
        self.best = work.best.part(0, ENTRY_BYTES * layout.k * count)
        self.steps = Steps(store.device, store.hardware)
        self._score = shaders.kernel(
            store.device, "score", METRIC=store.metric, LANES=store.teams.lanes, HALF=store.half
        )

        start = work.buckets.offset if primed else work.states.offset
        self.steps.clear(Span(scratch[1].block, start, work.best.offset - start))
        if layout.tile:
            self._measure_queries()
        self._score_all(layout.rounds[0])
        for each in layout.rounds[1:]:
            assert layout.tile
            for chunk in store.chunks:
                self._screen(chunk, each, layout.tile)
            for chunk in store.chunks:
                self._rescore(chunk, each)
            self._select(0)

    def _measure_queries(self) -> None:
        size, centre = 16 * self._layout.query_width, self._store.centre_span
        if centre:
            self.steps.copy(centre.part(0, size), self.queries.part(size * self._count, size))
        lengths = self.states.part(STATE.fields["length"][1], 4)  # type: ignore[index]
        queries = self.queries.part(0, size * self._count)
        add_lengths(self.steps, queries, size // 4, lengths, centre=centre, pitch=STATE.itemsize // 4)

    def _mask_of(self, chunk: Chunk) -> tuple[Span | bytes, int]:
        """A binding with the chunk's bits, and which of its bits is the first."""
        if self._mask is None:
            return bytes(4), UNMASKED
        first = chunk.start // 32 * 4
        span = self._mask.part(first, mask_bytes(chunk.start + chunk.used) - first)
        window, skipped = self._store.hardware.window(span)
        return window, 32 * skipped + chunk.start % 32

    def _score_all(self, sample: Round) -> None:
        """Score a whole sample exactly, and select whenever the list is full."""
        store, capacity = self._store, self._layout.capacity
        target = self._work.scored if self._layout.buckets else self._work.list
        most = max(store.most_exact_pairs // self._count, 1)
        for_buckets = ceil_div(2 * self._layout.buckets, store.teams.per_group)  # Each team fills only one.
        wanted = min(max(ceil_div(SCAN_GROUPS, self._count), for_buckets), store.hardware.groups)
        filled = 0
        for chunk in store.chunks[:: -1 if self._backwards else 1]:
            first, size = 0, sample.size(chunk.used)
            while first < size:
                rows = min(size - first, capacity - filled, most)
                groups = store.teams.groups(rows, wanted)
                self._add_score(chunk, (first, rows, *sample), target, filled, groups, rows)
                first, filled = first + rows, filled + rows
                if filled == capacity:
                    self._sift_and_select(filled)
                    filled = 0
        if filled:
            self._sift_and_select(filled)

    def _rescore(self, chunk: Chunk, sample: Round) -> None:
        store, layout = self._store, self._layout
        likely = ceil_div(2 * layout.k * sample.run, store.teams.per_group)
        wanted = min(ceil_div(RESCORE_GROUPS, self._count), likely, store.hardware.groups)
        groups = store.teams.groups(layout.capacity, wanted)
        pairs = layout.capacity * chunk.used // store.count + 1
        self._add_score(chunk, (0, 0, *ALL_ROWS), self._work.list, 0, groups, pairs)

    def _add_score(
        self, chunk: Chunk, sample: tuple[int, ...], target: Span, slot: int, groups: int, pairs: int
    ) -> None:
        store, layout, work = self._store, self._layout, self._work
        params = words(*sample, store.width, layout.query_width, chunk.start, chunk.used)
        mask, first_bit = self._mask_of(chunk)
        params += words(layout.capacity, slot, layout.buckets, self._backwards, first_bit)
        self.steps.add(
            self._score,
            *(params, self.queries, chunk.vectors, chunk.lengths, work.states, target, work.buckets, mask),
            groups=(self._count, groups),
            work=pairs * self._count * store.teams.work,
        )

    def _screen(self, chunk: Chunk, sample: Round, tile: Tile) -> None:
        store, layout, work = self._store, self._layout, self._work
        centred = store.measured_from is not None
        settings = tile.settings | {"METRIC": store.metric, "CENTRED": centred, "HALF": store.half}
        kernel, (mask, first_bit) = shaders.kernel(store.device, "screen", **settings), self._mask_of(chunk)
        size, query_tiles = sample.size(chunk.used), ceil_div(self._count, tile.queries)
        tile_work = query_tiles * tile.queries * tile.rows * (4 * layout.query_width + 16)
        most = min(store.hardware.submission_work // tile_work, store.hardware.groups)
        for first, tiles in pieces(ceil_div(size, tile.rows), most):
            params = words(
                *(first * tile.rows, min(tiles * tile.rows, size - first * tile.rows), *sample),
                *(store.width, layout.query_width, self._count, chunk.start, layout.capacity, first_bit),
                *(screen_slack(store.dim), screen_underflow(store.dim)),
            )
            self.steps.add(
                kernel,
                *(params, self.queries, chunk.vectors, chunk.lengths, work.states, work.list, mask),
                groups=(query_tiles, tiles),
                work=tiles * tile_work,
            )

    def _sift_and_select(self, count: int) -> None:
        layout, work = self._layout, self._work
        if layout.buckets:
            self.steps.add(
                shaders.kernel(self._store.device, "sift"),
                words(count, layout.capacity, layout.buckets),
                *(work.scored, work.buckets, work.states, work.list),
                groups=(ceil_div(count, SIFT_SHARE), self._count),
                work=(count + ceil_div(count, SIFT_SHARE) * layout.buckets) * self._count * EXACT_COST,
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
