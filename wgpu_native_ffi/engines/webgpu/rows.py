"""Searching rows that are on the GPU: the choice of route, pages of a very large k, and second tries."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._util.blocks import slices
from ..._util.closing import closed_on_failure
from ..._util.recent import Recent
from ...gpu.buffer import Buffer
from ...gpu.internal import queue_of
from ..entries import NO_ENTRY, OVERFLOWED, Entries
from ..mask import Mask, mask_bytes
from ..metrics import Metric
from ..protocol import Matrix, Numbers, Vectors
from . import routing
from .codes import Codes
from .layout import Layout, Route
from .plan import Plan
from .search import Planner, Search, Terms
from .store import Store
from .tuning import MOST_SCRATCH

CACHED_SEARCHES = 16
# With this much of the budget free, more makes no difference.
PLENTY = 2 * MOST_SCRATCH
# Streamed rows go in blocks of at most this. Larger ones would only delay the first search.
MOST_BLOCK_BYTES = 2**28
# If a fast route fails more than this share of a search's queries, it rests for ever more searches.
MOST_FAILED, LONGEST_REST = 1 / 8, 255
REPEATED_BATCHES = 8  # Failed queries are copied so many batches at a time.


class WebGpuRows:
    def __init__(self, store: Store) -> None:
        self.store = store
        self._pool = queue_of(store.device).pool
        self._searches: Recent[Any, Search] = Recent(CACHED_SEARCHES)
        self._codes = Codes(store)
        self._rest = self._last_rest = 0  # Searches. Threads may race on these, as they only choose a route.

    @staticmethod
    def holding(beside: Store, vectors: Vectors) -> WebGpuRows:
        store = Store(beside.device, beside.hardware, beside.dim, vectors.dtype)
        with closed_on_failure(store):
            store.append([vectors], len(vectors))
        rows = WebGpuRows(store)
        rows.choose_int8(False)
        return rows

    def __len__(self) -> int:
        return self.store.count

    # What is free is read in jobs, so that other threads' scratch memory does not count as taken.

    @property
    def room(self) -> int:
        return self._pool.run_job(self.store.vacancies)

    @property
    def slack(self) -> int:
        return self.store.room.slack

    def require_room(self, count: int, over: int = 0) -> None:
        self._pool.run_job(self.store.require_room, count, over)

    def reserve(self, count: int) -> int:
        return self._pool.run_job(
            self.store.reserve, min(count, MOST_BLOCK_BYTES // self.store.room.row_bytes)
        )

    def append(self, blocks: Iterable[Matrix], count: int, over: int = 0) -> None:
        self._searches.clear()
        self._codes.outdate()
        self.store.append(blocks, count, over)

    def keep(self, rows: Numbers) -> None:
        self._searches.clear()
        self._codes.drop()
        self.store.keep(rows)

    def clear(self) -> None:
        self._searches.clear()
        self._codes.forget()
        self.store.clear()

    def choose_int8(self, choice: bool | None) -> None:
        self._searches.clear()
        self._codes.choice = choice
        self._codes.drop()
        self._rest = self._last_rest = 0

    def is_ready(self, metric: Metric) -> bool:
        return self._codes.is_current() and self.store.is_ready(metric)

    def make_ready(self, metric: Metric) -> None:
        self._codes.outdate()
        self.store.make_ready(metric)
        if self._pool.run_job(self._codes.update):
            self._searches.clear()

    def gather(self, rows: Numbers) -> NDArray[Any]:
        return self._pool.run_job(self.store.read, rows)

    def best(self, queries: Matrix, k: int, mask: Mask | None = None, cutoff: int = NO_ENTRY) -> Entries:
        return self._pool.run_job(self._codes.using, self._start, queries, k, Terms(mask, cutoff))

    def _best(self, queries: Matrix, k: int, terms: Terms, route: Route) -> Entries:
        found, used = self._run(queries, k, terms, route)
        failed = (found[:, 0] == OVERFLOWED).nonzero()[0] if used.route else ()
        if used.route > Route.SCREEN and (len(failed) or self._last_rest):
            is_loose = len(failed) > MOST_FAILED * len(queries)
            self._rest = self._last_rest = min(2 * self._last_rest + 1, LONGEST_REST) if is_loose else 0
        for part in slices(len(failed), REPEATED_BATCHES * used.batch) if len(failed) else ():
            lesser = Route.SCAN if used.route is Route.SCREEN else Route.SCREEN
            found[failed[part]] = self._best(queries[failed[part]], used.k, terms, lesser)
        if used.k == k:
            return found
        pages = [found]  # Each has as many hits as one pass can find.
        while missing := k - sum(page.shape[1] for page in pages):
            pages.append(self._run(queries, missing, terms, Route.SCAN, pages[-1][:, -1])[0])
        return np.concatenate(pages, axis=1)

    def _start(self, queries: Matrix, k: int, terms: Terms, has_codes: bool) -> Entries:
        codes, route = self._codes, Route.INT8 if has_codes else Route.GUESS
        if codes.choice and codes.lacking:
            raise self._pool.refusal(codes.lacking, "The int8 screen needs that. Set int8_screen to None.")
        if self._rest > 0 and not codes.choice:
            self._rest, route = self._rest - 1, Route.SCREEN
        return self._best(queries, k, terms, route)

    def _run(
        self, queries: Matrix, k: int, terms: Terms, route: Route, reported: Entries | None = None
    ) -> tuple[Entries, Layout]:
        store, primed = self.store, reported is not None or terms.cutoff != NO_ENTRY
        for_mask = mask_bytes(store.count) if terms.mask else 0
        # Memory counts in powers of two, so that a search outlives small changes in what is free.
        memory = min(max(self._pool.available - 2 * for_mask, 0), PLENTY).bit_length()
        key = (len(queries), k, store.metric, memory, route, primed, for_mask, terms.nprobe)
        search = self._searches.take(key)  # Another thread that wants it meanwhile makes its own.
        if search is None:
            allowance = store.hardware.allowance(2**memory // 2)
            if allowance < (least := routing.least_allowance(store, k)):
                raise self._pool.refusal(
                    2 * (least + for_mask), f"A search needs that as scratch memory. {self._pool.remedy}."
                )
            shape = (len(queries), min(k, routing.most_k(store, allowance)), allowance, route)
            search = Search(store, *self._route(*shape, terms.nprobe), primed, for_mask)
        found = search.run(queries, terms, reported)
        self._searches.put(key, search)
        return found, search.layout

    def _route(
        self, queries: int, k: int, allowance: int, route: Route, nprobe: int
    ) -> tuple[Layout, Planner]:
        chosen = routing.flat(self.store, queries, k, allowance, route, bool(self._codes.choice))
        return chosen, partial(Plan, self.store, self._codes, chosen)

    def parts(self) -> list[Buffer]:
        return [chunk.vectors.view(0, chunk.used) for chunk in self.store.chunks]

    def close(self) -> None:
        self._searches.clear()
        self._codes.drop()
        self.store.close()
