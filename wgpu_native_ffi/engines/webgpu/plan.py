"""The dispatches of one batch of a search, built once and replayed for every batch of that shape."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ..._util.blocks import pieces
from ..._util.sizes import ceil_div
from ...gpu.internal import Argument, Span, span_of
from ...gpu.kernel import Kernel
from ..mask import mask_bytes
from ..metrics import screen_slack, screen_underflow
from . import shaders
from .chunk import Chunk
from .codes import CODED_BYTES, Codes, add_encoding
from .layout import ENTRY_BYTES, STATE, Layout
from .lengths import add_lengths
from .resident import Source, add_intake
from .rounds import ALL_ROWS, Round
from .routing import looseness
from .steps import Steps, words
from .store import Store
from .tuning import EXACT_COST, SCAN_GROUPS, Teams, Tile

IN_ORDER, UNMASKED = 0, 2**32 - 1  # As in shaders/parts/slots.wgsl
SIFT_SHARE = 2048  # SHARE in shaders/sift.wgsl
# Enough workgroups to fill a large GPU, however few queries there are.
RESCORE_GROUPS = 1024
# A scan of codes is short, so starting its workgroups counts.
INT8_SCAN_GROUPS = 1536
# Selecting costs about this many multiply-adds for each entry, with at least a workgroup's worth.
SELECT_COST = 8 * EXACT_COST


class Buffers(NamedTuple):
    """A search's scratch memory. See `Layout.scratch_sizes`."""

    queries: Span
    work: Span
    probing: Span | None = None
    mask: Span | None = None
    unscaled: Span | None = None  # Where queries for cosine arrive
    codes: Span | None = None


class Plan:
    """Adds the ``steps`` that turn ``count`` queries in the buffers into their best k in ``best``.

    They first clear ``states``, unless ``primed``: then the caller writes that.
    """

    def __init__(
        self,
        store: Store,
        codes: Codes | None,
        layout: Layout,
        steps: Steps,
        count: int,
        buffers: Buffers,
        primed: bool = False,
        backwards: bool = False,
    ) -> None:
        self._store, self._layout, self._count, self._buffers = store, layout, count, buffers
        self._codes, self._backwards, self.steps = codes if layout.int8 else None, backwards, steps
        self._work = work = layout.split(buffers.work)
        self.states = work.states.part(0, STATE.itemsize * count)
        self.best = work.best.part(0, ENTRY_BYTES * layout.k * count)
        self._bounds = words(screen_slack(store.dim), screen_underflow(store.dim, layout.int8))

        start = work.buckets.offset if primed else work.states.offset
        steps.clear(Span(buffers.work.block, start, work.best.offset - start))
        self._begin()
        if layout.int8:
            self._encode_queries()
        elif layout.tile:
            self._measure_queries()
        self._score_all(layout.rounds[0])
        for nth, each in enumerate(layout.rounds[1:]):
            assert layout.tile
            for chunk in store.chunks:
                self._screen(chunk, each, layout.tile)
            self._score_listed(int(2 * layout.kept(nth) * each.run * self._looseness), False)
            self._select(0, nth + 1)

    @property
    def _looseness(self) -> float:
        return looseness(self._store.dim) if self._codes else 1

    def _begin(self) -> None:
        if unscaled := self._buffers.unscaled:
            source = Source(unscaled.part(0, 16 * self._store.width * self._count), 4 * self._store.width)
            add_intake(self.steps, source, self._count, self._buffers.queries, 0, unit=True, half=False)

    def _encode_queries(self) -> None:
        place = _offset_in_state("code") // CODED_BYTES, STATE.itemsize // CODED_BYTES
        bindings = self._buffers.queries, self._buffers.codes, self.states
        add_encoding(self.steps, self._store, range(self._count), False, *bindings, place)

    def _measure_queries(self) -> None:
        size, centre, queries = 16 * self._store.width, self._store.centre_span, self._buffers.queries
        if centre:
            self.steps.copy(centre, queries.part(size * self._count, size))
        lengths, queries = (
            self.states.part(_offset_in_state("length"), 4),
            queries.part(0, size * self._count),
        )
        add_lengths(self.steps, queries, size // 4, lengths, centre=centre, pitch=STATE.itemsize // 4)

    def _operands(self, chunk: Chunk, int8: bool) -> tuple[int, tuple[Argument, ...]]:
        """The width in vec4s; and the queries, the rows and their lengths."""
        if int8 and self._codes:
            return self._codes.width, (
                self._buffers.codes,
                self._codes[chunk].codes,
                self._codes[chunk].coded,
            )
        return self._store.width, (self._buffers.queries, chunk.vectors, chunk.lengths)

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
        return words(first_bit, self._store.n_list + 1), (mask, span_of(chunk.directory))

    def _score_all(self, sample: Round) -> None:
        """Score a whole sample, and select whenever the list is full."""
        store, layout = self._store, self._layout
        most, int8 = max(store.most_exact_pairs // self._count, 1), layout.int8 and not layout.tile
        filled, left = 0, sum(sample.size(chunk.used) for chunk in store.chunks)
        for chunk in store.chunks[:: -1 if self._backwards else 1]:
            first, size = 0, sample.size(chunk.used)
            while first < size:
                rows = min(size - first, layout.capacity - filled, most)
                grid = rows, ceil_div(INT8_SCAN_GROUPS if int8 else SCAN_GROUPS, self._count), rows
                self._add_score(chunk, (first, rows, *sample), filled, *grid, bool(layout.buckets), int8)
                first, filled, left = first + rows, filled + rows, left - rows
                if filled == layout.capacity or not left:
                    self._sift_and_select(filled, not left)
                    filled = 0

    def _score_listed(self, likely: int, sifted: bool, chunks: Sequence[Chunk] = ()) -> None:
        """Score the slots that each query has listed: ``likely`` so many, in these chunks or in any."""
        store, most = self._store, self._layout.most_listed
        wanted = min(ceil_div(RESCORE_GROUPS, self._count), ceil_div(likely, store.teams.per_group))
        for chunk in chunks or store.chunks:
            pairs = most if chunks else most * chunk.used // store.count + 1
            self._add_score(chunk, (0, 0, *ALL_ROWS), 0, most, wanted, pairs, sifted)

    def _add_score(
        self,
        chunk: Chunk,
        sample: tuple[int, ...],
        entry: int,
        positions: int,
        groups: int,
        pairs: int,
        sifted: bool,
        int8: bool = False,
    ) -> None:
        """About so many ``groups`` go through a query's ``positions``. ``pairs`` are in this chunk."""
        store, layout, work = self._store, self._layout, self._work
        (width, operands), (slots, bindings) = self._operands(chunk, int8), self._slots_of(chunk)
        teams, buckets = Teams.of(width), layout.buckets * sifted
        groups = max(groups, ceil_div(2 * buckets, teams.per_group))  # Each team fills only one.
        params = words(
            *sample, width, chunk.start, chunk.used, layout.capacity, entry, buckets, self._backwards
        )
        settings = {"LANES": teams.lanes, "HALF": store.half, "INT8": int8}
        self.steps.add(
            shaders.kernel(store.device, "score", METRIC=store.metric, **settings),
            *(params + slots + self._bounds + words(layout.most_listed), *operands),
            *(work.states, work.scored if sifted else work.list, work.buckets, *bindings),
            groups=(self._count, teams.groups(positions, min(groups, store.hardware.groups))),
            work=pairs * self._count * teams.work,
        )

    def _tile_work(self, tile: Tile) -> int:
        return tile.work(self._store.width) // (2 if self._codes else 1)

    def _screen(self, chunk: Chunk, sample: Round, tile: Tile) -> None:
        hardware, size = self._store.hardware, sample.size(chunk.used)
        query_tiles = ceil_div(self._count, tile.queries)
        each = query_tiles * self._tile_work(tile)
        for first, tiles in pieces(
            ceil_div(size, tile.rows), min(hardware.submission_work // each, hardware.groups)
        ):
            kernel, arguments = self._screening("screen", chunk, (0, size, *sample), tile, first)
            self.steps.add(kernel, *arguments, groups=(query_tiles, tiles), work=tiles * each)

    def _screening(
        self, name: str, chunk: Chunk, sample: tuple[int, ...], tile: Tile, first_tile: int
    ) -> tuple[Kernel, tuple[Argument, ...]]:
        """A kernel that includes shaders/parts/screening.wgsl, and the arguments that this declares."""
        store, work, int8 = self._store, self._work, self._layout.int8
        (width, operands), (slots, bindings) = self._operands(chunk, int8), self._slots_of(chunk)
        centred = store.measured_from is not None and not int8
        settings = {"METRIC": store.metric, "CENTRED": centred, "HALF": store.half}
        params = words(*sample, width, self._count, chunk.start, self._layout.capacity) + slots + self._bounds
        return (
            shaders.kernel(store.device, name, **settings, **tile.settings(width, int8)),
            (params + words(first_tile), *operands, work.states, work.list, *bindings),
        )

    def _sift_and_select(self, count: int, ends_round: bool) -> None:
        """For the first round. A ``count`` of 0 means that each query has its own."""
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
            if layout.int8:
                self._score_listed(int(8 * layout.k * self._looseness**2), False)
        self._select(0 if layout.buckets else count, 0, ends_round)

    def _select(self, count: int, nth_round: int, ends_round: bool = True) -> None:
        layout, work = self._layout, self._work
        is_last = ends_round and nth_round == len(layout.rounds) - 1
        params = words(layout.k, layout.capacity, count, layout.most_listed, layout.kept(nth_round), is_last)
        self.steps.add(
            shaders.kernel(self._store.device, "select"),
            *(params, work.list, work.states, work.best),
            groups=(self._count,),
            work=(max(count or layout.most_listed, 256) + layout.k) * self._count * SELECT_COST,
        )


def _offset_in_state(name: str) -> int:
    assert STATE.fields
    return STATE.fields[name][1]
