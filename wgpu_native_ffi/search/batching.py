"""Dynamic batching: small searches that threads make at the same time share one pass over the rows.

A caller that finds no search running becomes the *leader*. It takes all the calls that are waiting, and
answers those with compatible options as one batch. So a lone caller never waits, and there is no background
thread. A query gets the same bits in any batch, so batching changes no result.

A caller that gets no answer from a leader searches alone. That happens if its own search fails, if the leader
is interrupted, or if the wait is too long. So each caller gets the result or the error that it would get
without batching.

Python runs several times slower on a core that it has just moved to, and holds the GIL meanwhile. So a caller
that waits does as little as it can: the leader even checks its queries. For the same reason, a thread that is
already running may take the lead before one that is still waking up.

`Batcher.lock` is held only to become the leader and to pop an answered call. Everything else relies on single
reads, stores and deque operations being atomic.
"""

from __future__ import annotations

from collections import deque
from contextlib import suppress
from threading import Lock
from typing import Any

import numpy as np

from .._util.arrays import as_array
from .._util.ids import IdArray, parse_mask_or_ids
from .._util.locks import ForkSafeLock
from ..errors import GpuError, GpuTimeoutError
from .request import Neighbors, SearchRequest
from .rows.filters import Filter
from .rows.table import Table
from .rows.where import Wheres
from .top_k import top_k

# The most queries, and the largest k, of a call that can be batched. A larger search gains little from
# sharing a pass, and would hold up the small ones.
MAX_SHARED_QUERIES = 32
MAX_SHARED_K = 128
# The most waiting calls that one leader takes.
MAX_FOLLOWERS = 256

# The types of ``k`` that a batched call may have.
SHAREABLE_K_TYPES = frozenset((int, np.int64, np.int32))
# The types of ``allow`` that a batched call may have. Others may be lazy, and use the index as they are read.
SHAREABLE_ALLOW_TYPES = frozenset(
    (type(None), np.ndarray, list, tuple, set, frozenset, range, Filter, IdArray)
)

# A waiting caller wakes this often by itself, in case an interrupt has lost its wake-up, and so that Ctrl-C
# works on Windows.
POLL_SECONDS = 0.05
# After this many polls, a waiting caller searches alone. If it is inside a progress callback, it may be
# holding a lock that the leader needs.
MAX_POLLS = 40


class _Call:
    """One caller's search, with the state through which its thread and a leader's thread communicate."""

    hits: Neighbors | None = None  # The result, once a leader has found it
    leader: _Call | None = None  # The leader that has taken this call
    has_failed = False  # True if the leader's search for this call raised, so the caller must search alone.
    is_over = False  # True once the caller has stopped waiting or leading.
    sleep_lock: Any  # A lock on which the waiting caller blocks. Releasing it wakes the caller.

    def __init__(self, queries: Any, request: SearchRequest) -> None:
        self.queries = queries
        self.request = request
        self.allow: Any = None
        self._allow_key: object = None
        if request.allow is not None:
            self.allow, self._allow_key = _prepare_allow(request.allow)

    def batch_key(self) -> tuple[object, ...]:
        """Return a value that is equal for calls that can be searched as one batch."""
        request = self.request
        # Exact searches can share a batch whatever their k. With inverted lists, k decides which rows a query
        # visits.
        k = request.k if request.nprobe else 0
        effort = k, request.nprobe, request.rescore, request.is_adaptive
        filters = self._allow_key, request.where is None, request.group_by
        return effort, filters, bool(request.similarity), self.queries.dtype, self.queries.shape[-1]

    def wake(self) -> None:
        """Wake the caller's thread if it is waiting."""
        if self.sleep_lock.locked():
            with suppress(RuntimeError):  # Another thread may have released the lock since the test.
                self.sleep_lock.release()


class Batcher(ForkSafeLock):
    """Combines the concurrent searches of one index into batches."""

    def renew(self) -> None:
        """Start with no leader and no calls. This runs at construction, and again in a forked child."""
        super().renew()
        self._leader: _Call | None = None
        self._waiting: deque[_Call] = deque()
        # The calls that have been answered but not yet woken. Each one wakes the next. If all were woken at
        # once, they would only go back to sleep on the GIL, ahead of the leader.
        self._answered: deque[_Call] = deque()

    def search(self, table: Table, queries: Any, request: SearchRequest) -> Neighbors:
        """Return the top k for a user's queries, from a batch with other threads' queries if possible.

        If this call is interrupted or gives up waiting, a leader may still read ``queries`` and the request's
        ``allow`` after it has ended.
        """
        if type(queries) is list:
            queries = as_array("queries", queries)
        if not (_is_shareable(queries, request) and table.can_share_batches()):
            return table.read(top_k, table, queries, request)

        call = _Call(queries, request)
        # If this call becomes the leader, the calls that it takes go here. The list is filled in place, so
        # that the clean-up sees them even after an interrupt.
        followers: list[_Call] = []
        try:
            if self._leader or not self._try_to_lead(call, followers):
                self._wait(call, followers)
            if followers:
                self._answer(table, [*followers, call])
            if call.hits is not None:
                return call.hits
            return table.read(top_k, table, queries, request)
        finally:
            call.is_over = True
            if self._leader is call:
                self._leader = None
            if followers or (self._waiting and not self._leader):
                self._hand_over(followers)

    def _try_to_lead(self, call: _Call, followers: list[_Call]) -> bool:
        """Make ``call`` the leader, move the waiting calls to ``followers``, and return True.

        Return False instead if there is a leader, or if an earlier leader has taken ``call``.
        """
        with self.lock:
            if call.leader or self._leader:
                return False
            self._leader = call
        if self._waiting:
            self._take_waiting(call, followers)
        return True

    def _take_waiting(self, leader: _Call, followers: list[_Call]) -> None:
        """Move waiting calls to ``followers``, and drop the leader's own call and those that are over."""
        while self._waiting and len(followers) < MAX_FOLLOWERS:
            call = self._waiting[0]
            if call is not leader and not call.is_over:
                call.leader = leader
                followers.append(call)
            self._waiting.popleft()  # The call leaves the queue last, so that an interrupt cannot lose it.

    def _wait(self, call: _Call, followers: list[_Call]) -> None:
        """Wait until ``call`` has its hits, has become the leader, or has to search alone."""
        sleep_lock = Lock()
        sleep_lock.acquire()
        call.sleep_lock = sleep_lock
        self._waiting.append(call)

        for _ in range(MAX_POLLS):
            if not self._leader and self._try_to_lead(call, followers):
                return
            sleep_lock.acquire(timeout=POLL_SECONDS)
            if call.hits or call.has_failed or (call.leader and call.leader.is_over):
                break
        call.is_over = True
        self._wake_next_answered()  # Answered calls wake one another in a chain.

    def _answer(self, table: Table, calls: list[_Call]) -> None:
        """Search for the calls, one batch after another, and wake them. The last is the leader's own."""
        batches: dict[object, list[_Call]] = {}
        for call in calls:
            batches.setdefault(call.batch_key(), []).append(call)

        # Filters can be slow, so the batches without any go first.
        for batch in sorted(batches.values(), key=_is_filtered):
            _answer_batch(table, batch)
            has_leader = batch[-1] is calls[-1]
            self._answered.extend(batch[:-1] if has_leader else batch)
            self._wake_next_answered()

    def _wake_next_answered(self) -> None:
        """Wake the first answered call whose caller is still waiting."""
        while self._answered:
            with self.lock:
                call = self._answered.popleft() if self._answered else None
            if call and not call.is_over:
                call.wake()
                return

    def _hand_over(self, followers: list[_Call]) -> None:
        """Wake the oldest waiting call, so that it leads, and any followers that were left unanswered."""
        next_leader = next((call for call in self._waiting.copy() if not call.is_over), None)
        for call in (next_leader, *followers):
            if call and not (call.hits or call.has_failed):
                call.wake()


def _is_shareable(queries: Any, request: SearchRequest) -> bool:
    """Tell whether a search is small, and plain enough for another thread to run it."""
    if type(queries) is not np.ndarray or queries.dtype.hasobject or not 1 <= queries.ndim <= 2:
        return False
    query_count = len(queries) if queries.ndim == 2 else 1

    # Joining the calls' filters needs at least one query, and in a list exactly one filter for each query.
    where = request.where
    if where is not None and (query_count == 0 or (type(where) is list and len(where) != query_count)):
        return False

    return (
        query_count <= MAX_SHARED_QUERIES
        and type(request.k) in SHAREABLE_K_TYPES
        and 0 < request.k <= MAX_SHARED_K
        and request.progress is None
        and type(request.allow) in SHAREABLE_ALLOW_TYPES
    )


def _is_filtered(batch: list[_Call]) -> bool:
    return batch[0].allow is not None or batch[0].request.where is not None


def _prepare_allow(allow: Any) -> tuple[Any, object]:
    """Return ``allow`` in a form that a leader can read without running the caller's code, and a key.

    Calls whose keys are equal allow the same rows.
    """
    if type(allow) in (range, Filter):
        return allow, allow
    # An array may be too long to compare, so only the same object counts as equal.
    if type(allow) is IdArray or (type(allow) is np.ndarray and not allow.dtype.hasobject):
        return allow, id(allow)

    array = parse_mask_or_ids(allow, count=0, check=_skip_early_check)
    contents = tuple(array) if array.dtype.hasobject else array.tobytes()
    return array, (array.dtype, contents)


def _skip_early_check(part: object) -> None:
    """Accept any part of a long ``allow``. A shareable one is finite, and the search checks all of it."""


def _join_filters(batch: list[_Call], query_matrices: list[Any]) -> Wheres:
    """Return a batch's ``where``: the filter that all its calls share, or a list with one for each query."""
    first_where = batch[0].request.where
    if first_where is None:  # Then no call of the batch has a filter.
        return None
    if type(first_where) is not list and all(call.request.where == first_where for call in batch):
        return first_where

    filters: list[Any] = []
    for call, queries in zip(batch, query_matrices, strict=True):
        where = call.request.where
        filters += where if type(where) is list else [where] * len(queries)
    return filters


def _answer_batch(table: Table, batch: list[_Call]) -> None:
    """Run one search for calls with equal batch keys, and set each call's ``hits`` or ``has_failed``.

    If the search fails, each half of the batch is tried separately, until the calls at fault are found. Those
    then search alone, so that each raises its own error in its own thread.
    """
    first = batch[0]
    query_matrices = [call.queries[None] if call.queries.ndim == 1 else call.queries for call in batch]
    max_k = max(call.request.k for call in batch)
    request = first.request._replace(k=max_k, allow=first.allow, where=_join_filters(batch, query_matrices))
    try:
        scores, ids = table.read(top_k, table, np.concatenate(query_matrices), request)
    except GpuTimeoutError:  # Trying again would only wait again.
        raise
    except (GpuError, KeyError, MemoryError):
        if len(batch) == 1:
            first.has_failed = True
        else:
            middle = len(batch) // 2
            _answer_batch(table, batch[:middle])
            _answer_batch(table, batch[middle:])
        return

    start = 0
    for call, queries in zip(batch, query_matrices, strict=True):
        stop = start + len(queries)
        hit_count = call.request.k
        if call.request.where is not None:
            # Other calls' filters may have allowed more rows. Drop the columns that hold only padding here.
            columns_with_hits = np.isfinite(scores[start:stop]).any(axis=0)
            hit_count = min(hit_count, int(columns_with_hits.sum()))
        rows = start if call.queries.ndim == 1 else slice(start, stop)  # A 1-D query gets 1-D results.
        call.hits = Neighbors(scores[rows, :hit_count].copy(), ids[rows, :hit_count].copy())
        start = stop
