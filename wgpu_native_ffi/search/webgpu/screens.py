"""Which codes a search screens with: a prefix, plain int8, or the rows themselves. It decides only speed."""

from __future__ import annotations

import threading
from typing import cast

import numpy as np

from ..keys import MAX_ROWS
from ..protocol import Matrix
from ..request import SearchRequest
from ..rows.version import Derived, Version
from ..screening import MAX_SCREENED_DIM
from .codes import Codes
from .filters import ListShape
from .plan import Screen
from .quantizers import Prefix, Quantizer, int8_pays
from .strategies.strategy import Strategy

MAX_FAILED = 1 / 8  # If a screen fails for over this share of the queries, ever more searches do without it.
MAX_BACKOFF_SEARCHES = 255
RETRY_COST_IN_QUERIES = 16  # A retry reads all rows again, which costs as much as 16 more queries.
FAILURE_WINDOW_QUERIES = 512  # The prefix's failure rate is a moving average over this many queries.
# A failure of the prefix costs several searches. So from a batch of this size on, and after a backoff, the
# host first compares a few of the queries with the rows.
MIN_COMPARED_BATCH = 512
COMPARED_QUERIES = 16


class Backoff:
    """Count the searches to skip after a failure, doubling each time. A race only changes the count."""

    def __init__(self, first_length: int) -> None:
        self._first_length = first_length
        self.length = 0
        self._searches_to_skip = 0

    def note(self, is_failing: bool) -> None:
        self.length = min(2 * self.length + self._first_length, MAX_BACKOFF_SEARCHES) if is_failing else 0
        self._searches_to_skip = self.length

    def skips(self) -> bool:
        if self._searches_to_skip <= 0:
            return False
        self._searches_to_skip -= 1
        return True


class ScreenChooser(Derived):
    """Keeps the codes of a store. The ``rows`` give the scores that are reported.

    While there are ``prefix`` codes, the ``int8`` ones are made only once a search needs them. Codes that it
    hands out are pinned until the thread calls `unpin`. Call `sync` in a job of the pool.
    """

    def __init__(self, rows: Codes, int8: Codes | None = None) -> None:
        self.rows = rows
        self.int8 = int8
        self.prefix: Codes | None = None
        self.caches = [int8] if int8 and int8.is_cache else []
        self._choice: bool | None = None
        self._is_int8_wanted = False
        self._forget_failures()

    def _forget_failures(self) -> None:
        self._backoff = Backoff(1)
        self._prefix_backoff = Backoff(15)
        self._failed_share = 0.0
        self._encoding = threading.Lock()
        self._has_prefix = False
        # After a failure, successes are reported too, so that the backoff can end.
        self.is_recovering = False

    def set_int8(self, choice: bool | None) -> None:
        """Take the index's int8_screen, and drop the codes."""
        self._choice = choice
        for codes in filter(None, (self.int8, self.prefix)):
            codes.is_forced = bool(choice)
            codes.drop()
        self._forget_failures()

    def wants_int8(self, count: int) -> bool:
        """Tell whether it would screen in int8 if the store had ``count`` rows."""
        store = self.rows.store
        if self.int8 is None or store.dim > MAX_SCREENED_DIM:
            return False
        quantizer = self.int8.quantizer
        if self.int8.is_cache and store.chunk_rows * 16 * quantizer.width > store.gpu.binding_bytes:
            return False
        return int8_pays(store, quantizer.dim, count) if self._choice is None else self._choice

    def set_prefix(self, quantizer: Prefix | None) -> None:
        """Replace the prefix, if this is another. `sync` must follow."""
        old = self.prefix
        if quantizer is (old and old.quantizer):
            return
        if old:
            old.drop()
        new = Codes(self.rows.store, quantizer, is_cache=True) if quantizer else None
        if new:
            new.is_forced = bool(self._choice)
        self.prefix, self.caches = new, [*filter(None, (self.int8, new))]  # One statement, for Ctrl-C

    def can_refill(self) -> bool:
        """Tell whether codes that searches want are missing, and there is memory for them."""
        if self.prefix and self.prefix.can_refill():
            return True
        return not self._has_prefix and self.int8 is not None and self.int8.can_refill()

    def _catch_up(self, old: Version | None, new: Version) -> None:
        int8 = self.int8
        prefix = self.prefix
        if int8 is None:
            return
        self._is_int8_wanted = self.wants_int8(new.size)
        if prefix:
            is_new = not prefix.blocks
            prefix.set_centre(self.rows.centre)
            prefix.sync(new)
            if prefix.blocks and is_new:
                int8.drop()
                self._forget_failures()
        self._has_prefix = bool(prefix and prefix.blocks)
        if not self._is_int8_wanted:
            int8.drop()
        elif int8.is_cache and (int8.blocks or not self._has_prefix):
            self._sync_int8(int8, new)

    def _sync_int8(self, int8: Codes, version: Version) -> None:
        """The prefix is pinned meanwhile. Otherwise, where only one fits, each would evict the other."""
        try:
            if self.prefix:
                self.prefix.pin()
            int8.set_centre(self.rows.centre)
            int8.sync(version)
        finally:
            if self.prefix:
                self.prefix.unpin()

    def possible_quantizers(self) -> list[Quantizer]:
        """Return those that it screens with, or would with more rows."""
        quantizers = [self.rows.quantizer]
        if self.int8 and self.wants_int8(MAX_ROWS):
            quantizers.append(self.int8.quantizer)
        if self.prefix and self.prefix.blocks:
            quantizers.append(self.prefix.quantizer)
        return quantizers

    def pin_all(self) -> list[Codes]:
        return [cache for cache in self.caches if cache.pin()]

    def unpin(self) -> None:
        for cache in self.caches:
            cache.unpin()

    def first(
        self, request: SearchRequest, queries: Matrix | None = None, listed: ListShape | None = None
    ) -> Screen:
        """Choose the screen for a search's first attempt."""
        int8 = self.int8
        prefix = self.prefix
        if prefix and self._has_prefix:
            if (
                self._prefix_suits(cast("Prefix", prefix.quantizer), request, queries, listed)
                and prefix.pin()
            ):
                return Screen(prefix, True)
        elif int8 and int8.is_forced and int8.needed_bytes:
            advice = "The int8 screen needs that. Set int8_screen to None."
            raise int8.store.gpu.pool.refusal(int8.needed_bytes, advice)
        return self._without_prefix(may_encode=not listed)  # Selective filters visit too few rows to gain.

    def _prefix_suits(
        self, prefix: Prefix, request: SearchRequest, queries: Matrix | None, listed: ListShape | None
    ) -> bool:
        store = self.rows.store
        if store.tuning.forced_components:
            return True
        rows = store.count * request.nprobe // store.n_list if request.nprobe else store.count
        visited = (listed.typical if listed else rows) or 1
        backoff = self._prefix_backoff
        if not prefix.suits(request.k, visited, store.tuning) or (backoff.length and backoff.skips()):
            return False
        if not isinstance(queries, np.ndarray) or not (backoff.length or len(queries) >= MIN_COMPARED_BATCH):
            return True
        is_like = prefix.is_like_rows(queries[:: len(queries) // COMPARED_QUERIES or 1])
        if backoff.length and not is_like:
            backoff.note(is_failing=True)
        return is_like

    def _without_prefix(self, may_encode: bool) -> Screen:
        int8 = self.int8
        if self._backoff.length and not self._choice and self._backoff.skips():
            return Screen(self.rows, False)
        if int8 is None or not self._is_int8_wanted:
            return Screen(self.rows, True)
        has_codes = int8.pin()
        if not has_codes and self._has_prefix and may_encode:
            self._encode_on_demand(int8)
            has_codes = int8.pin()
        return Screen(int8 if has_codes else self.rows, True)

    def _encode_on_demand(self, int8: Codes) -> None:
        """Other threads' searches do without the codes meanwhile, as they may hold up this one's job."""
        if self._encoding.acquire(blocking=False):
            try:
                if self.synced and not int8.pin() and (not int8.needed_bytes or int8.can_refill()):
                    int8.unpin()
                    self._sync_int8(int8, self.synced)
            finally:
                self._encoding.release()

    def note(self, strategy: Strategy, failed: int, queries: int) -> None:
        """Record for how many of a search's queries its screen has failed."""
        screen = strategy.problem.screen
        if screen and screen.codes is self.prefix:
            share = (failed + RETRY_COST_IN_QUERIES) / (queries + RETRY_COST_IN_QUERIES) if failed else 0
            weight = min((queries + RETRY_COST_IN_QUERIES) / FAILURE_WINDOW_QUERIES, 1)
            self._failed_share += weight * (share - self._failed_share)
            # With hysteresis: a few successes among the failures do not reset the backoff.
            is_failing = self._failed_share > MAX_FAILED / (2 if self._prefix_backoff.length else 1)
            if failed or not is_failing:
                self._prefix_backoff.note(is_failing)
        elif strategy.fallback:
            self._backoff.note(failed > MAX_FAILED * queries)
        self.is_recovering = bool(self._backoff.length) or self._failed_share > MAX_FAILED / 8

    def fallback(self, strategy: Strategy) -> Screen | None:
        """Choose the screen for the failed queries. A prefix's rare failures are not worth more codes."""
        screen = strategy.problem.screen
        has_int8 = self.int8 and self.int8.blocks
        if screen and screen.codes is self.prefix and (self._prefix_backoff.length or has_int8):
            return self._without_prefix(may_encode=True)
        return strategy.fallback
