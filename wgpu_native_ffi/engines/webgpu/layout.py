"""Choosing a route for a search, and sizing it to the device and to the memory that is left."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ...gpu.memory import Span
from ...sizes import power_of_two_above, round_up
from ..centre import MOST_SCREENED_DIM
from .rounds import ALL_ROWS, PRIMES, Round, rounds
from .store import Store
from .tuning import Tile

ENTRY_BYTES = 8
# State in shaders/parts/entry.wgsl
STATE = np.dtype(
    [
        *((name, "u4") for name in ("listed", "staged", "kept", "bound", "resumed")),
        ("length", "f4"),
        ("reported", "i8"),
    ]
)

# The selection kernel makes nine passes over these two, which must fit the loop budget.
MOST_K = 2**17
MOST_LISTED = 2**20
# A shorter list is selected from at once.
LEAST_SIFTED = 2048
# So many queries share one reading of the rows through the cache.
MOST_SCANNED = 2
# A search that is under this share of a submission is done before its rounds would have started.
SMALL_SEARCH = 1 / 256
# The host prepares one batch while the GPU works on the one before.
MOST_SCREENED_BATCH = 2048
# Lists have at least this much room if memory allows, so that a crowd of duplicates fits.
ROOMY_LIST = 8192
# Rescoring this many values takes about as long as starting another round.
ROUND_VALUES = 25_000_000


class Work(NamedTuple):
    """The parts of the scratch memory that kernels write."""

    states: Span
    buckets: Span
    best: Span
    list: Span
    scored: Span


@dataclass(frozen=True, eq=False)
class Layout:
    """With a tile, rows are screened in rounds. Without, all are scored exactly, ``capacity`` at a time."""

    k: int
    batch: int
    query_width: int
    capacity: int
    buckets: int
    alignment: int
    tile: Tile | None = None
    rounds: tuple[Round, ...] = (ALL_ROWS,)

    @property
    def part_bytes(self) -> tuple[int, ...]:
        """For one query, in the order of `Work`."""
        listed = ENTRY_BYTES * self.capacity
        return (
            STATE.itemsize,
            4 * self.buckets,
            ENTRY_BYTES * self.k,
            listed,
            listed if self.buckets else 0,
        )

    @cached_property
    def scratch_sizes(self) -> tuple[int, int]:
        """The queries have a buffer of their own, as one cannot be bound both to read and to write.

        For a screen, the centre follows them.
        """
        work = sum(round_up(max(size * self.batch, 8), self.alignment) for size in self.part_bytes)
        return 16 * self.query_width * (self.batch + bool(self.tile)), work

    def split(self, scratch: Span) -> Work:
        parts, offset = [], 0
        for size in self.part_bytes:
            parts.append(scratch.part(offset, max(size * self.batch, 8)))
            offset += round_up(parts[-1].nbytes, self.alignment)
        return Work(*parts)


def least_allowance(store: Store, k: int) -> int:
    """With less, a search would crawl through over 1,024 lists a pass, or over 64 passes."""
    lists, passes = min(store.count // 1024, MOST_LISTED), min(k // 64, MOST_K)
    return power_of_two_above(max(4 * ENTRY_BYTES * lists, 64 * passes, 256))


def most_k(store: Store, allowance: int) -> int:
    """The most hits that one pass over the rows can find."""
    return max(min(MOST_K, store.hardware.binding_bytes // ENTRY_BYTES, allowance // 64), 1)


def direct(store: Store, queries: int, k: int, allowance: int) -> Layout:
    """Score every pair exactly. It is the fastest route for one query, and no input can overflow it."""
    capacity = min(store.count, _longest_list(store, allowance))
    buckets = k if capacity > LEAST_SIFTED and k <= capacity // 16 else 0
    layout = Layout(k, 1, store.width, capacity, buckets, store.hardware.alignment)
    return _with_batch(layout, store, min(queries, store.most_exact_pairs // 256), allowance)


def screened(store: Store, queries: int, k: int, allowance: int) -> Layout | None:
    """Screen with a tile and rescore the few rows that pass. None where that would not pay."""
    small = queries * store.count * store.teams.work <= SMALL_SEARCH * store.hardware.submission_work
    if queries <= MOST_SCANNED or small or store.dim > MOST_SCREENED_DIM:
        return None
    batch, longest = min(queries, MOST_SCREENED_BATCH), _longest_list(store, allowance)

    # The rows that pass a round follow a gamma distribution. This many for each step of growth leave a
    # chance of overflow below one in a billion.
    room = 2 * k + 32
    affordable = ROUND_VALUES // (batch * store.dim)
    growth = min(max(affordable // k, 7), PRIMES[-1], longest // room)
    schedule = rounds(store.count, max(2 * k, min(affordable // 4, 512), 48), growth)
    first = sum(schedule[0].size(chunk.used) for chunk in store.chunks)
    needed = max(first, room * (1 + max(each.run for each in schedule)))
    if len(schedule) == 1 or needed > longest:
        return None

    tile = store.hardware.tile(queries)
    roomy = min(ROOMY_LIST, longest, allowance // (2 * ENTRY_BYTES * batch), store.most_exact_pairs // batch)
    capacity = min(max(needed, roomy), store.count)
    width = round_up(store.width, tile.depth)
    if 32 * width > store.hardware.binding_bytes:
        return None
    layout = Layout(k, 1, width, capacity, 0, store.hardware.alignment, tile, schedule)
    return _with_batch(layout, store, min(batch, store.most_exact_pairs // capacity), allowance)


def _longest_list(store: Store, allowance: int) -> int:
    most = min(MOST_LISTED, store.hardware.binding_bytes // ENTRY_BYTES, allowance // (4 * ENTRY_BYTES))
    return max(min(most, store.hardware.groups * store.teams.per_group), 1)


def _with_batch(layout: Layout, store: Store, most: int, allowance: int) -> Layout:
    sizes = (*layout.part_bytes, 16 * layout.query_width)
    staging = 2 * ENTRY_BYTES * layout.k  # Two batches are on their way at once.
    fit = min(allowance // (sum(sizes) + staging), store.hardware.binding_bytes // max(sizes) - 1)
    return replace(layout, batch=max(min(most, fit, store.hardware.groups), 1))
