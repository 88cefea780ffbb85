"""Dynamic batching: small searches that threads make at the same time share one pass over the rows.

One caller at a time is the leader. It searches for itself and for the waiting callers whose requests are
like its own, and then wakes the oldest of the rest to lead. So a lone caller never waits, and there is no
background thread. Engines give a query the same bits in any batch, so results do not change.
"""

from __future__ import annotations

import threading
import time
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._util.locks import ForkSafeLock
from ..engines.keys import Keys
from ..engines.protocol import Searcher, SearchRequest
from ..errors import OutOfMemoryError

# A larger search gains little from company, and would hold up the small ones.
MAX_SHARED_QUERIES, MAX_SHARED_K, MAX_BATCH = 32, 512, 256
# Up to this k a search costs about the same, so a batch can find the most that any of its callers wants.
MAX_MIXED_K = 128
# A waiting caller looks this often for a leader that an interrupt has ended, and lets Windows see Ctrl-C.
POLL_SECONDS = 0.05
# After this long it searches alone: in a signal handler, it may hold a lock that the leader needs.
MAX_WAIT_SECONDS = 2.0


class _Call:
    """``wake`` is released when it has its hits, is to lead, or is to search alone."""

    found: Keys | None = None
    is_over = False  # Its caller has left, or will take no hits.
    wake: Any = None
    batch: list[_Call] | tuple[()] = ()  # The others that it answers, as the leader

    def __init__(self, queries: NDArray[Any], request: SearchRequest) -> None:
        self.queries, self.request = queries, request


class Batcher(ForkSafeLock):
    """For the readers of one table. ``mixes_k`` says that the top k are the first of any longer top k."""

    def __init__(self, mixes_k: bool) -> None:
        self._max_mixed_k = MAX_MIXED_K * mixes_k
        super().__init__()

    def renew(self) -> None:
        super().renew()
        self._leader: _Call | None = None
        self._waiting: list[_Call] = []

    def search(self, searcher: Searcher, queries: Any, request: SearchRequest) -> Keys:
        if (
            len(queries) > MAX_SHARED_QUERIES
            or request.k > MAX_SHARED_K
            or not isinstance(queries, np.ndarray)
        ):
            return searcher.search(queries, request)
        call = _Call(queries, request)
        try:
            with self.lock:
                if self._leader is None:
                    self._leader = call
                else:
                    call.wake = threading.Lock()
                    call.wake.acquire()
                    self._waiting.append(call)
            if call.wake:
                self._wait(call)
            if self._waiting and self._leader is call and not call.is_over:
                self._answer_together(searcher, call)
            return searcher.search(queries, request) if call.found is None else call.found
        finally:
            call.is_over = True
            if self._leader is call:
                self._pass_on()

    def _wait(self, call: _Call) -> None:
        deadline = time.monotonic() + MAX_WAIT_SECONDS
        while True:
            self._pass_on()
            if call.wake.acquire(timeout=POLL_SECONDS):
                return
            if time.monotonic() > deadline:
                call.is_over = True
                return

    def _answer_together(self, searcher: Searcher, leader: _Call) -> None:
        """A caller that is left without hits searches alone, and so gets its own error."""
        with self.lock:
            kind, size, others, rest = self._kind(leader), len(leader.queries), [], []
            for call in self._waiting:
                if size + len(call.queries) <= MAX_BATCH and not call.is_over and self._kind(call) == kind:
                    others.append(call)
                    size += len(call.queries)
                else:
                    rest.append(call)
            leader.batch, self._waiting = others, rest
        if not others:
            return
        calls, start = [leader, *others], 0
        request = leader.request._replace(k=max(call.request.k for call in calls))
        try:
            found = searcher.search(np.concatenate([call.queries for call in calls]), request)
        except (OutOfMemoryError, MemoryError):  # Each alone may fit.
            return
        for call in calls:
            call.found = found[start : (start := start + len(call.queries)), : call.request.k]

    def _kind(self, call: _Call) -> tuple[object, ...]:
        metric, k, *rest = call.request
        return metric, k if k > self._max_mixed_k else 0, call.queries.dtype, *rest

    def _pass_on(self) -> None:
        """If the leader has left, wake the next, and then the old one's batch. Any thread may call it."""
        with self.lock:
            if not ((last := self._leader) and last.is_over):
                return
            following = None
            if self._waiting:
                self._waiting = [call for call in self._waiting if not call.is_over]
                following = next(iter(self._waiting), None)
            woken = [call.wake for call in (following, *last.batch) if call]
            rest = self._waiting[1:]
            # No bytecode that an interrupt can follow lies between the change and the last release.
            releases = map(_release, woken)
            self._leader, self._waiting = following, rest
            any(releases)


_release = type(threading.Lock()).release
