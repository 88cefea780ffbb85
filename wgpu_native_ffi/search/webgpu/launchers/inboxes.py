"""The launchers of the shaders that fill the rows' inboxes and open them. See ../sweep.py."""

from __future__ import annotations

from typing import Any, NamedTuple

from ...._util.sizes import ceil_div
from ....compute.steps import READ_COST
from ....gpu.buffer import Buffer
from .search import Candidates

CANDIDATES_PER_GROUP = 8192  # A workgroup of `deliver` takes up to this many of a query's candidates.


class Inboxes(NamedTuple):
    """What a sweep keeps on the GPU for each row."""

    rows: Buffer  # The rows that have been sent to it, in the shape (rows, capacity)
    counts: Buffer  # How many rows have been sent to it, which may be more than the capacity
    thresholds: Buffer
    has_overflowed: Buffer  # 1 if its own sweep had too many candidates, and must be repeated

    @property
    def capacity(self) -> int:
        return self.rows.shape[1]


def deliver(candidates: Candidates, query_rows: Buffer, inboxes: Inboxes) -> None:
    """Send the scored candidates to the inboxes. ``query_rows`` has the row that each query is."""
    params, bindings = _common_arguments(candidates, query_rows, inboxes)
    candidates.steps.add(
        "search/deliver",
        {},
        (candidates.queries, ceil_div(candidates.capacity, CANDIDATES_PER_GROUP)),
        candidates.queries * candidates.capacity * READ_COST,
        params,
        thresholds=inboxes.thresholds,
        has_overflowed=inboxes.has_overflowed,
        **bindings,
    )


def open_inboxes(candidates: Candidates, query_rows: Buffer, inboxes: Inboxes) -> None:
    """Make the rows in each query's inbox its candidates."""
    params, bindings = _common_arguments(candidates, query_rows, inboxes)
    work = candidates.queries * candidates.capacity * READ_COST
    candidates.steps.add("search/open_inboxes", {}, (candidates.queries,), work, params, **bindings)


def _common_arguments(
    candidates: Candidates, query_rows: Buffer, inboxes: Inboxes
) -> tuple[dict[str, Any], dict[str, Any]]:
    params = dict(capacity=candidates.capacity, inbox_capacity=inboxes.capacity)
    bindings = dict(
        query_rows=query_rows,
        states=candidates.states,
        candidates=candidates.keys,
        counts=inboxes.counts,
        inboxes=inboxes.rows,
    )
    return params, bindings
