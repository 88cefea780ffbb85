"""Choosing the codes that a search screens with: a prefix, plain int8, or the rows themselves.

The choice decides only speed. A screen *fails* for a query if it lets more rows through than there is memory
for, or if an estimated threshold was too high. That query is then searched again, which is costly. So a
screen that fails often is left out of more and more searches, until it succeeds again.

Searches in several threads share the statistics of failures without a lock, as a race changes no result.
"""

from __future__ import annotations

import threading

import numpy as np

from ..keys import MAX_ROWS
from ..protocol import Matrix
from ..request import SearchRequest
from ..rows.version import Derived, Version
from ..screening import MAX_SCREENED_DIM
from .codes import Codes
from .filters import ListShape
from .plan import ScreenChoice
from .quantizers import Prefix, Quantizer, is_int8_worthwhile
from .strategies.strategy import Strategy

MAX_FAILED_SHARE = 1 / 8  # A screen that fails for over this share of the queries is backed off.
# Successes are reported until the prefix's failure rate has fallen to this share.
RECOVERED_FAILED_SHARE = MAX_FAILED_SHARE / 8
FIRST_BACKOFF_SEARCHES = 1  # After a first failure, this many searches use float32 with exact thresholds.
FIRST_PREFIX_BACKOFF_SEARCHES = 15  # After the prefix's first failure, this many searches do without it.
MAX_BACKOFF_SEARCHES = 255  # Either count grows with further failures, up to this.
RETRY_COST_IN_QUERIES = 16  # A retry reads all rows again, which costs as much as 16 more queries.
FAILURE_WINDOW_QUERIES = 512  # The prefix's failure rate is a moving average over this many queries.
# A failure of the prefix costs several searches. So from a batch of this size on, and after a backoff, the
# host first compares a few of the queries with the rows.
MIN_COMPARED_BATCH = 512
COMPARED_QUERIES = 16  # About this many queries are compared.


class Backoff:
    """Count the searches to skip after a failure, doubling each time. A race only changes the count."""

    def __init__(self, first_length: int) -> None:
        self._first_length = first_length
        self.length = 0  # The searches in the current backoff, or 0 if the last try succeeded
        self._searches_to_skip = 0

    def record(self, is_failing: bool) -> None:
        """Start a longer backoff after a failure, or end the backoff after a success."""
        if is_failing:
            self.length = min(2 * self.length + self._first_length, MAX_BACKOFF_SEARCHES)
        else:
            self.length = 0
        self._searches_to_skip = self.length

    def skip_search(self) -> bool:
        """Return whether this search should skip the screen, and count it if so."""
        if self._searches_to_skip <= 0:
            return False
        self._searches_to_skip -= 1
        return True


class ScreenChooser(Derived):
    """Keeps a store's int8 and prefix codes, and makes the `ScreenChoice` for each search.

    ``rows`` are the codes that give the reported scores, and that screen when no others do. While there are
    ``prefix`` codes, the ``int8`` ones are made only once a search needs them. The codes of a choice are
    pinned until the thread calls `unpin`. Call `sync` in a job of the pool.
    """

    def __init__(self, rows: Codes, int8: Codes | None = None) -> None:
        self.rows = rows
        self.int8 = int8
        self.prefix: Codes | None = None
        self.caches = [int8] if int8 and int8.is_cache else []  # The codes that the pool may evict
        self._int8_setting: bool | None = None  # The index's int8_screen. None leaves the choice open.
        self._is_int8_wanted = False  # The answer of `wants_int8` at the last `sync`
        self._forget_failures()

    def _forget_failures(self) -> None:
        """Reset what searches have learnt about the codes."""
        self._backoff = Backoff(FIRST_BACKOFF_SEARCHES)  # For int8, and for float32 with estimates
        self._prefix_backoff = Backoff(FIRST_PREFIX_BACKOFF_SEARCHES)
        self._prefix_failed_share = 0.0  # The moving average of the prefix's failures
        self._encoding_lock = threading.Lock()  # Held by the one thread that makes int8 codes on demand
        self._has_prefix = False  # True if the last `sync` left complete prefix codes
        # After a failure, successes are reported too, so that the backoff can end.
        self.is_recovering = False

    def set_int8(self, choice: bool | None) -> None:
        """Force int8 screens on or off, or with None use them where they pay. This drops the codes."""
        self._int8_setting = choice
        for codes in (self.int8, self.prefix):
            if codes:
                codes.is_forced = bool(choice)
                codes.drop()
        self._forget_failures()

    def wants_int8(self, count: int) -> bool:
        """Tell whether it would screen in int8 if the store had ``count`` rows."""
        store = self.rows.store
        if self.int8 is None or store.dim > MAX_SCREENED_DIM:
            return False
        quantizer = self.int8.quantizer
        chunk_codes_bytes = store.chunk_rows * 16 * quantizer.width
        if self.int8.is_cache and chunk_codes_bytes > store.gpu.max_binding_bytes:
            return False
        if self._int8_setting is not None:
            return self._int8_setting
        return is_int8_worthwhile(store, quantizer.dim, count)

    def set_prefix(self, quantizer: Prefix | None) -> None:
        """Replace the prefix codes, unless they have this quantizer already. `sync` must follow."""
        old_quantizer = self.prefix.quantizer if self.prefix else None
        if quantizer is old_quantizer:
            return
        if self.prefix:
            self.prefix.drop()

        prefix = None
        if quantizer:
            prefix = Codes(self.rows.store, quantizer, is_cache=True)
            prefix.is_forced = bool(self._int8_setting)
        caches = [codes for codes in (self.int8, prefix) if codes]
        # One statement, so that Ctrl-C cannot come between the two stores.
        self.prefix, self.caches = prefix, caches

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
            had_codes = bool(prefix.blocks)
            prefix.set_centre(self.rows.centre)
            prefix.sync(new)
            if prefix.blocks and not had_codes:  # New prefix codes take the place of plain int8.
                int8.drop()
                self._forget_failures()
        self._has_prefix = bool(prefix and prefix.blocks)

        if not self._is_int8_wanted:
            int8.drop()
        elif int8.is_cache and (int8.blocks or not self._has_prefix):
            self._sync_int8(int8, new)

    def _sync_int8(self, int8: Codes, version: Version) -> None:
        """Bring the plain int8 codes up to date.

        The prefix is pinned meanwhile. Otherwise, where only one of them fits, each would evict the other.
        """
        try:
            if self.prefix:
                self.prefix.pin()
            int8.set_centre(self.rows.centre)
            int8.sync(version)
        finally:
            if self.prefix:
                self.prefix.unpin()

    def possible_quantizers(self) -> list[Quantizer]:
        """Return the quantizers that it screens with, or would with more rows."""
        quantizers = [self.rows.quantizer]
        if self.int8 and self.wants_int8(MAX_ROWS):
            quantizers.append(self.int8.quantizer)
        if self.prefix and self.prefix.blocks:
            quantizers.append(self.prefix.quantizer)
        return quantizers

    def pin_all(self) -> list[Codes]:
        """Pin every cache until `unpin`, and return the caches that have codes."""
        return [cache for cache in self.caches if cache.pin()]

    def unpin(self) -> None:
        """End all of this thread's pins."""
        for cache in self.caches:
            cache.unpin()

    def choose_first_screen(
        self, request: SearchRequest, queries: Matrix | None = None, filter_shape: ListShape | None = None
    ) -> ScreenChoice:
        """Choose the screen for a search's first pass, and pin its codes.

        :raises OutOfMemoryError: if the user has forced int8 codes, and they do not fit
        """
        int8 = self.int8
        prefix = self.prefix
        if prefix and self._has_prefix:
            quantizer = prefix.quantizer
            assert isinstance(quantizer, Prefix)
            if self._should_try_prefix(quantizer, request, queries, filter_shape) and prefix.pin():
                return ScreenChoice(prefix, estimates_thresholds=True)
        elif int8 and int8.is_forced and int8.needed_bytes:
            advice = "The int8 screen needs that. Set int8_screen to None."
            raise int8.store.gpu.pool.out_of_memory_error(int8.needed_bytes, advice)
        # Selective filters visit too few rows to gain from int8 codes that are made just for them.
        return self._choose_without_prefix(may_encode=not filter_shape)

    def _should_try_prefix(
        self, prefix: Prefix, request: SearchRequest, queries: Matrix | None, filter_shape: ListShape | None
    ) -> bool:
        """Tell whether the prefix is likely to speed this search up. The search counts towards a backoff."""
        store = self.rows.store
        if store.tuning.forced_components:
            return True

        if filter_shape:
            visited_rows = filter_shape.typical
        elif request.nprobe:
            visited_rows = store.count * store.lists_per_row * request.nprobe // store.n_list
        else:
            visited_rows = store.count
        if not prefix.suits(request.k, visited_rows or 1, store.tuning):
            return False
        backoff = self._prefix_backoff
        if backoff.length and backoff.skip_search():
            return False

        if not isinstance(queries, np.ndarray):  # Only queries on the host can be compared with the rows.
            return True
        if not backoff.length and len(queries) < MIN_COMPARED_BATCH:
            return True
        stride = max(len(queries) // COMPARED_QUERIES, 1)
        are_like_rows = prefix.is_like_rows(queries[::stride])
        if backoff.length and not are_like_rows:
            backoff.record(is_failing=True)
        return are_like_rows

    def _choose_without_prefix(self, may_encode: bool) -> ScreenChoice:
        """Choose between plain int8 and the rows themselves.

        If ``may_encode``, this makes the int8 codes that were left out in favour of a prefix.
        """
        int8 = self.int8
        if self._backoff.length and not self._int8_setting and self._backoff.skip_search():
            return ScreenChoice(self.rows, estimates_thresholds=False)
        if int8 is None or not self._is_int8_wanted:
            return ScreenChoice(self.rows, estimates_thresholds=True)

        has_codes = int8.pin()
        if not has_codes and self._has_prefix and may_encode:
            self._encode_on_demand(int8)
            has_codes = int8.pin()
        return ScreenChoice(int8 if has_codes else self.rows, estimates_thresholds=True)

    def _encode_on_demand(self, int8: Codes) -> None:
        """Make the plain int8 codes during a search, unless another thread is making them.

        The other threads do without the codes meanwhile. They must not wait for them, as their own jobs of
        the pool may be holding up this thread's job.
        """
        if self._encoding_lock.acquire(blocking=False):
            try:
                if not self.synced or int8.pin():  # Another thread may just have made the codes.
                    return
                may_fit = not int8.needed_bytes or int8.can_refill()
                if may_fit:
                    int8.unpin()
                    self._sync_int8(int8, self.synced)
            finally:
                self._encoding_lock.release()

    def record_outcome(self, strategy: Strategy, failed: int, queries: int) -> None:
        """Record for how many of a search's queries its screen has failed."""
        screen = strategy.problem.screen
        if screen and screen.codes is self.prefix:
            self._record_prefix_outcome(failed, queries)
        elif strategy.safer_screen:
            self._backoff.record(is_failing=failed > MAX_FAILED_SHARE * queries)
        self.is_recovering = self._backoff.length > 0 or self._prefix_failed_share > RECOVERED_FAILED_SHARE

    def _record_prefix_outcome(self, failed: int, queries: int) -> None:
        """Update the prefix's moving average of failures, and its backoff."""
        share = (failed + RETRY_COST_IN_QUERIES) / (queries + RETRY_COST_IN_QUERIES) if failed else 0
        weight = min((queries + RETRY_COST_IN_QUERIES) / FAILURE_WINDOW_QUERIES, 1)
        self._prefix_failed_share += weight * (share - self._prefix_failed_share)

        # The limit is lower during a backoff, so that a few successes among the failures do not end it.
        limit = MAX_FAILED_SHARE / 2 if self._prefix_backoff.length else MAX_FAILED_SHARE
        is_failing = self._prefix_failed_share > limit
        if failed or not is_failing:  # A search that has succeeded never lengthens the backoff.
            self._prefix_backoff.record(is_failing)

    def choose_retry_screen(self, strategy: Strategy) -> ScreenChoice | None:
        """Choose the screen for the queries that a strategy has failed. None means a scan.

        After the prefix comes plain int8, if its codes exist or the prefix fails often. Rare failures are not
        worth the memory of those codes.
        """
        screen = strategy.problem.screen
        has_int8 = self.int8 and self.int8.blocks
        if screen and screen.codes is self.prefix and (self._prefix_backoff.length or has_int8):
            return self._choose_without_prefix(may_encode=True)
        return strategy.safer_screen
