"""Dynamic batching: small searches that threads make at the same time share one pass over the rows.

A caller that finds no search running is the leader. It answers all the callers that are waiting, those with
the same options as one batch. So a lone caller never waits, and there is no background thread. A query gets
the same bits in any batch, so results do not change.

Python runs several times slower on a core that it has just moved to, and holds the GIL meanwhile. So a caller
that waits does as little as it can: the leader even checks its queries. And a thread that is running may lead
before one that is still waking.
"""

from __future__ import annotations

from collections import deque
from contextlib import suppress
from threading import Lock
from typing import Any

import numpy as np

from .._util.arrays import as_array
from .._util.ids import IdArray, flags_or_ids
from .._util.locks import ForkSafeLock
from ..errors import GpuError, GpuTimeoutError
from .request import Neighbors, SearchRequest
from .rows.filters import Filter
from .rows.table import Table
from .rows.where import Wheres
from .top_k import top_k

# A larger search gains little from company, and would hold up the small ones.
MAX_SHARED_QUERIES, MAX_SHARED_K, MAX_CALLS = 32, 128, 256
WHOLE_NUMBERS = frozenset((int, np.int64, np.int32))
# Other filters may be lazy, and use the index as they are read.
PLAIN_FILTERS = frozenset((type(None), np.ndarray, list, tuple, set, frozenset, range, Filter, IdArray))
NO_FILTER: tuple[Any, object] = None, None
# A waiting caller looks up this often, in case an interrupt has lost its wake-up, and for Ctrl-C on Windows.
POLL_SECONDS = 0.05
# After so many times it searches alone. In a progress callback, it may hold a lock that the leader needs.
MAX_POLLS = 40


class _Call:
    found: Neighbors | None = None
    leader: _Call | None = None  # The call that has taken this one
    has_failed = False  # In the leader's hands
    is_over = False  # Its caller has stopped waiting, or leading.
    asleep: Any  # A lock that its caller waits for

    def __init__(self, queries: Any, request: SearchRequest) -> None:
        self.queries = queries
        self.request = request
        self.allow, self._filter_key = NO_FILTER if request.allow is None else _plain_filter(request.allow)

    def kind(self) -> tuple[object, ...]:
        """Return a value that is equal for calls that can be one batch."""
        request = self.request
        k = request.k if request.nprobe else 0  # With lists, k decides which rows a query visits.
        effort = k, request.nprobe, request.rescore, request.is_adaptive
        filters = self._filter_key, request.where is None
        return effort, filters, bool(request.similarity), self.queries.dtype, self.queries.shape[-1]

    def wake(self) -> None:
        if self.asleep.locked():
            with suppress(RuntimeError):  # Another thread has just done so.
                self.asleep.release()


class Batcher(ForkSafeLock):
    """For one index."""

    def renew(self) -> None:
        super().renew()
        self._leader: _Call | None = None
        self._waiting: deque[_Call] = deque()
        # Each wakes the next. Woken all at once, they would go back to sleep on the GIL, ahead of the leader.
        self._answered: deque[_Call] = deque()

    def search(self, table: Table, queries: Any, request: SearchRequest) -> Neighbors:
        """After an interrupt or a long wait, a leader may still read ``queries`` and ``allow``."""
        queries = as_array("queries", queries) if type(queries) is list else queries
        if not (_is_shareable(queries, request) and table.shares_batches()):
            return table.read(top_k, table, queries, request)
        call = _Call(queries, request)
        others: list[_Call] = []
        try:
            if self._leader or not self._lead(call, others):
                self._wait(call, others)
            if others:
                self._answer(table, [*others, call])
            return call.found or table.read(top_k, table, queries, request)
        finally:
            call.is_over = True
            if self._leader is call:
                self._leader = None
            if others or (self._waiting and not self._leader):
                self._wake_rest(others)

    def _lead(self, call: _Call, others: list[_Call]) -> bool:
        """Unless there is a leader, or one has taken ``call``. ``others`` gets those that it is to answer."""
        with self.lock:
            if call.leader or self._leader:
                return False
            self._leader = call
        if self._waiting:
            self._take_waiting(call, others)
        return True

    def _take_waiting(self, leader: _Call, others: list[_Call]) -> None:
        while self._waiting and len(others) < MAX_CALLS:
            if (call := self._waiting[0]) is not leader and not call.is_over:
                call.leader = leader
                others.append(call)
            self._waiting.popleft()

    def _wait(self, call: _Call, others: list[_Call]) -> None:
        """Until it has its hits, leads, or is to search alone."""
        call.asleep = asleep = Lock()
        asleep.acquire()
        self._waiting.append(call)
        for _ in range(MAX_POLLS):
            if not self._leader and self._lead(call, others):
                return
            asleep.acquire(True, POLL_SECONDS)
            if call.found or call.has_failed or (call.leader and call.leader.is_over):
                break
        call.is_over = True
        self._wake_answered()

    def _answer(self, table: Table, calls: list[_Call]) -> None:
        """The last call is the leader's own."""
        kinds: dict[object, list[_Call]] = {}
        for call in calls:
            kinds.setdefault(call.kind(), []).append(call)
        for alike in sorted(kinds.values(), key=_is_filtered):  # Filters can be slow.
            _answer_alike(table, alike)
            self._answered.extend(alike[:-1] if alike[-1] is calls[-1] else alike)
            self._wake_answered()

    def _wake_answered(self) -> None:
        while self._answered:
            with self.lock:
                call = self._answered.popleft() if self._answered else None
            if call and not call.is_over:
                return call.wake()

    def _wake_rest(self, others: list[_Call]) -> None:
        """The oldest of the waiting, to lead, and those that a leader has left without an answer."""
        following = next((each for each in self._waiting.copy() if not each.is_over), None)
        for call in (following, *others):
            if call and not (call.found or call.has_failed):
                call.wake()


def _is_shareable(queries: Any, request: SearchRequest) -> bool:
    """Tell whether a search is small, and plain enough for another thread to run it."""
    if type(queries) is not np.ndarray or queries.dtype.hasobject or not 1 <= queries.ndim <= 2:
        return False
    count = len(queries) if queries.ndim == 2 else 1
    where = request.where
    return (
        count <= MAX_SHARED_QUERIES
        and type(request.k) in WHOLE_NUMBERS
        and 0 < request.k <= MAX_SHARED_K
        and request.progress is None
        and type(request.allow) in PLAIN_FILTERS
        and (where is None or (count > 0 and (type(where) is not list or len(where) == count)))
    )


def _is_filtered(calls: list[_Call]) -> bool:
    return calls[0].allow is not None or calls[0].request.where is not None


def _plain_filter(allow: Any) -> tuple[Any, object]:
    """The filter in a form that runs none of the caller's code, and a value that equal ones share."""
    if type(allow) in (range, Filter):
        return allow, allow
    # An array may be too long to compare.
    if type(allow) is IdArray or (type(allow) is np.ndarray and not allow.dtype.hasobject):
        return allow, id(allow)
    items = flags_or_ids(allow, 0, bool)
    return items, (items.dtype, tuple(items) if items.dtype.hasobject else items.tobytes())


def _joined_filters(calls: list[_Call], queries: list[Any]) -> Wheres:
    first = calls[0].request.where
    if first is None or (type(first) is not list and all(call.request.where == first for call in calls)):
        return first
    joined: list[Any] = []
    for call, own in zip(calls, queries, strict=True):
        joined += call.request.where if type(call.request.where) is list else [call.request.where] * len(own)
    return joined


def _answer_alike(table: Table, calls: list[_Call]) -> None:
    """Halving finds the calls that fail. They search alone, and so each raises an error of its own."""
    first, rows = calls[0], [call.queries[None] if call.queries.ndim == 1 else call.queries for call in calls]
    k = max(call.request.k for call in calls)
    request = first.request._replace(k=k, allow=first.allow, where=_joined_filters(calls, rows))
    try:
        scores, ids = table.read(top_k, table, np.concatenate(rows), request)
    except GpuTimeoutError:  # Trying again would only wait again.
        raise
    except (GpuError, KeyError, MemoryError):
        if len(calls) == 1:
            first.has_failed = True
        else:
            _answer_alike(table, calls[: len(calls) // 2])
            _answer_alike(table, calls[len(calls) // 2 :])
        return
    start = 0
    for call, own in zip(calls, rows, strict=True):
        width, place = call.request.k, slice(start, start + len(own))
        if call.request.where is not None:  # Other calls' filters may have left more rows.
            width = min(width, int(np.isfinite(scores[place]).any(axis=0).sum()))
        hits = start if call.queries.ndim == 1 else place, slice(width)
        call.found, start = Neighbors(scores[hits].copy(), ids[hits].copy()), start + len(own)
