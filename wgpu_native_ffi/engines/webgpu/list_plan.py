"""The dispatches of a search that visits only each query's best lists.

A plan over the centroids chooses the lists. The rest is the plan for all rows, with the same rounds, but
its samples are taken within each list.
"""

from __future__ import annotations

from typing import Any

from ..._util.blocks import cut, pieces
from ..._util.sizes import ceil_div, power_of_two_above
from . import shaders
from .chunk import Chunk
from .codes import Codes
from .layout import Layout
from .plan import RESCORE_GROUPS, Buffers, Plan
from .rounds import Round
from .steps import words
from .store import Store
from .tuning import EXACT_COST, THREADS, Tile

# A thread of shaders/expand.wgsl lists about so many slots of an average list, and so many at most.
SLOTS_EACH, MOST_SLOTS_EACH = 4, 4096


class ListPlan(Plan):
    def __init__(self, centroids: Store, store: Store, codes: Codes, layout: Layout, *rest: Any) -> None:
        assert layout.probing
        self._centroids, self._probing, self._nprobe = centroids, layout.probing, layout.probing.k
        super().__init__(store, codes, layout, *rest)

    def _begin(self) -> None:
        assert self._buffers.probing
        buffers = Buffers(self._buffers.queries, self._buffers.probing, unscaled=self._buffers.unscaled)
        self._probes = Plan(self._centroids, None, self._probing, self.steps, self._count, buffers).best
        if self._layout.tile:
            self._group()

    def _group(self) -> None:
        store, probes = self._store, self._count * self._nprobe
        for phase, total in enumerate((probes, store.n_list, probes)):
            for part in cut(total, store.hardware.groups * THREADS):
                self.steps.add(
                    shaders.kernel(store.device, "group"),
                    words(phase, part.start, part.stop, self._nprobe, store.n_list),
                    *(self._probes, self._work.probers),
                    groups=(ceil_div(len(part), THREADS),),
                    work=len(part) * EXACT_COST,
                )

    def _score_all(self, sample: Round) -> None:
        layout, chunks, sifted = self._layout, self._store.chunks, bool(self._layout.buckets)
        likely = layout.reach.typical // sample.stride + layout.reach.runs
        if layout.tile or layout.reach.most <= layout.capacity:
            for chunk in chunks:
                self._expand(chunk, sample, range(chunk.used), likely)
            self._score_listed(likely, sifted)
            self._sift_and_select(0, True)
            return
        for chunk in chunks:
            for slots in cut(chunk.used, layout.capacity):
                self._expand(chunk, sample, slots, likely)
                self._score_listed(likely, sifted, [chunk])
                self._sift_and_select(0, chunk.start + slots.stop == self._store.count)

    def _expand(self, chunk: Chunk, sample: Round, slots: range, likely: int) -> None:
        store, layout = self._store, self._layout
        wanted = max(likely // (layout.reach.runs * SLOTS_EACH), ceil_div(layout.capacity, MOST_SLOTS_EACH))
        lanes = min(power_of_two_above(wanted), THREADS)
        for part in cut(self._count * self._nprobe, store.hardware.groups * THREADS // lanes):
            params = words(0, 0, *sample, part.start, part.stop, self._nprobe, lanes, slots.start, slots.stop)
            self.steps.add(
                shaders.kernel(store.device, "expand"),
                params + words(chunk.start, layout.capacity, bool(layout.buckets)),
                *(
                    self._probes,
                    chunk.directory,
                    self._work.states,
                    self._work.scored if layout.buckets else self._work.list,
                ),
                groups=(ceil_div(len(part) * lanes, THREADS),),
                work=len(part) * lanes * EXACT_COST + self._count * layout.capacity,
            )

    def _screen(self, chunk: Chunk, sample: Round, tile: Tile) -> None:
        store, hardware, reach = self._store, self._store.hardware, self._layout.reach
        row_tiles = chunk.used // sample.stride // tile.rows + store.n_list
        query_tiles, one = ceil_div(self._count, tile.queries), self._tile_work(tile)
        # At worst every query visits a tile, and at worst each visits the longest lists.
        each = query_tiles * one
        whole = (query_tiles * (reach.most // sample.stride // tile.rows + reach.runs) + row_tiles) * one
        most = hardware.groups if whole <= hardware.submission_work else hardware.submission_work // each
        sharing = ceil_div(self._count * self._nprobe, store.n_list * tile.queries)
        across = min(sharing, ceil_div(4 * RESCORE_GROUPS, row_tiles))
        across = max(across, ceil_div(query_tiles, tile.most_in_turn(store.width)))
        for first, tiles in pieces(row_tiles, min(most, hardware.groups)):
            kernel, arguments = self._screening("screen_lists", chunk, (0, 0, *sample), tile, first)
            work = min(tiles * each, whole)
            self.steps.add(kernel, *arguments, self._work.probers, groups=(across, tiles), work=work)
