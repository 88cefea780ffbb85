"""Which codes a search screens with: a prefix, plain int8, or the float32 rows. It decides only speed."""

from __future__ import annotations

import threading

import numpy as np

from ...protocol import Matrix, SearchRequest
from ..quantizers.base import Quantizer
from ..storage.code_cache import CodeCache
from ..storage.codes import Codes
from ..storage.prefix_cache import PrefixCache
from ..storage.stored_codes import StoredCodes
from .filter_lists import ListShape
from .problem import Screen
from .strategy import Strategy

# If a screen fails over this fraction of the queries, ever more searches do without it.
MAX_FAILED, MAX_BACKOFF = 1 / 8, 255
# A pass over the rows costs as much as so many more queries. The prefix's failures are averaged over so many.
PASS_QUERIES, AVERAGED_QUERIES = 16, 512
# A failure costs several searches. So from a batch of this size on, and after a backoff, the host first
# compares a few of the queries with the rows.
MIN_COMPARED_BATCH, COMPARED = 512, 16


class Backoff:
    """In searches. Threads may race on it."""

    def __init__(self, first: int) -> None:
        self._first, self.length, self._left = first, 0, 0

    def note(self, is_failing: bool) -> None:
        self._left = self.length = min(2 * self.length + self._first, MAX_BACKOFF) if is_failing else 0

    def skips(self) -> bool:
        self._left, left = max(self._left - 1, 0), self._left
        return left > 0


class Screens:
    """While there is a ``prefix``, ``cache`` gets its codes only once a search needs them.

    Codes that it hands out are pinned until the thread calls `unpin`.
    """

    def __init__(
        self, rows: Codes, cache: CodeCache | StoredCodes, prefix: PrefixCache | None = None
    ) -> None:
        self.rows, self.cache, self.prefix = rows, cache, prefix
        self.caches = [cache, prefix] if prefix else [cache]
        self._forget_failures()

    def reset(self, choice: bool | None) -> None:
        """Drop the codes. ``choice`` is the index's int8_screen."""
        for cache in self.caches:
            cache.choice, cache.is_forced = choice, bool(choice)
            cache.drop()
        self._forget_failures()

    def _forget_failures(self) -> None:
        self._backoff, self._prefix_backoff, self._failed_share = Backoff(1), Backoff(15), 0.0
        self._encoding, self._has_prefix = threading.Lock(), False
        self.is_wary = False  # Must it hear of successes too?

    def needs_update(self) -> bool:
        if self.prefix and self.prefix.needs_update():
            return True
        return not self._has_prefix and self.cache.needs_update()

    def update(self) -> None:
        """After the rows have changed. Call it in a job of the pool."""
        if prefix := self.prefix:
            is_new = not prefix.blocks
            prefix.update(self.rows.centre)
            if prefix.blocks and is_new:
                self.cache.drop()
                self._forget_failures()
            self._has_prefix = bool(prefix.blocks)
        if self.cache.blocks or not self._has_prefix:
            self._update_plain()

    def _update_plain(self) -> None:
        """The prefix is pinned meanwhile. Otherwise, where only one fits, each would evict the other."""
        try:
            if self.prefix:
                self.prefix.pin()
            self.cache.update(self.rows.centre)
        finally:
            if self.prefix:
                self.prefix.unpin()

    def possible(self) -> list[Quantizer]:
        return [quantizer for cache in self.caches for quantizer in cache.possible()]

    def pin_all(self) -> list[Codes]:
        return [cache for cache in self.caches if cache.pin()]

    def unpin(self) -> None:
        for cache in self.caches:
            cache.unpin()

    def first(
        self, request: SearchRequest, queries: Matrix | None = None, listed: ListShape | None = None
    ) -> Screen:
        cache, prefix = self.cache, self.prefix
        if prefix and self._has_prefix:
            if self._prefix_suits(prefix, request, queries, listed) and prefix.pin():
                return Screen(prefix, True)
        elif cache.is_forced and cache.needed_bytes:
            advice = "The int8 screen needs that. Set int8_screen to None."
            raise cache.store.gpu.pool.refusal(cache.needed_bytes, advice)
        return self._plain(may_encode=not listed)  # Selective filters visit too few rows to gain much.

    def _prefix_suits(
        self, prefix: PrefixCache, request: SearchRequest, queries: Matrix | None, listed: ListShape | None
    ) -> bool:
        store, tuning = prefix.store, prefix.store.gpu.tuning
        if tuning.forced_components:
            return True
        rows = store.count * request.nprobe // store.n_list if request.nprobe else store.count
        visited = (listed.typical if listed else rows) or 1
        if not (prefix.fitted and prefix.fitted.suits(request.k, visited, tuning.max_rescored)):
            return False
        if (backoff := self._prefix_backoff).length and backoff.skips():
            return False
        is_risky = backoff.length or (queries is not None and len(queries) >= MIN_COMPARED_BATCH)
        if not (is_risky and isinstance(queries, np.ndarray)):
            return True
        is_like = prefix.is_like(queries[:: len(queries) // COMPARED or 1])
        if backoff.length and not is_like:
            backoff.note(is_failing=True)
        return is_like

    def _plain(self, may_encode: bool) -> Screen:
        cache = self.cache
        if self._backoff.length and not cache.is_forced and self._backoff.skips():
            return Screen(self.rows, False)
        if not (has_codes := cache.pin()) and self._has_prefix and may_encode:
            self._encode()
            has_codes = cache.pin()
        return Screen(cache if has_codes else self.rows, True)

    def _encode(self) -> None:
        """Other threads' searches do without the codes meanwhile, as they may hold up this one's job."""
        if self._encoding.acquire(blocking=False):
            try:
                if not self.cache.pin() and (not self.cache.needed_bytes or self.cache.needs_update()):
                    self.cache.unpin()
                    self._update_plain()
            finally:
                self._encoding.release()

    def note(self, strategy: Strategy, failed: int, queries: int) -> None:
        """How many of a search's queries its screen has failed."""
        screen = strategy.problem.screen
        if screen and screen.codes is self.prefix:
            share = (failed + PASS_QUERIES) / (queries + PASS_QUERIES) if failed else 0
            weight = min((queries + PASS_QUERIES) / AVERAGED_QUERIES, 1)
            self._failed_share += weight * (share - self._failed_share)
            # With hysteresis: a few successes among the failures do not reset the backoff.
            is_failing = self._failed_share > MAX_FAILED / (2 if self._prefix_backoff.length else 1)
            if failed or not is_failing:
                self._prefix_backoff.note(is_failing)
        elif strategy.fallback:
            self._backoff.note(failed > MAX_FAILED * queries)
        self.is_wary = bool(self._backoff.length) or self._failed_share > MAX_FAILED / 8

    def fallback(self, strategy: Strategy) -> Screen | None:
        """For the queries that it has failed. A prefix's rare failures are not worth more codes."""
        screen = strategy.problem.screen
        if screen and screen.codes is self.prefix and (self._prefix_backoff.length or self.cache.blocks):
            return self._plain(may_encode=True)
        return strategy.fallback
