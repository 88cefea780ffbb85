"""The shape of a search, and where its parts lie in scratch memory."""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..._util.sizes import round_up
from ...gpu.internal import Span
from .rounds import ALL_ROWS, Round
from .store import Store
from .tuning import Tile

ENTRY_BYTES = 8
# State in shaders/parts/entry.wgsl
STATE = np.dtype(
    [
        *((name, "u4") for name in ("listed", "staged", "kept", "bound", "resumed", "padding", "code")),
        ("length", "f4"),
        ("reported", "i8"),
        ("guess", "i8"),
    ]
)


class Route(IntEnum):
    """What a search may use. All but the first can fail for a query, which then takes a lesser one."""

    SCAN = 0
    SCREEN = 1  # In float32, with long lists
    GUESS = 2  # In float32, with bounds that are guessed
    INT8 = 3  # With codes, and such bounds


class Reach(NamedTuple):
    """How many rows a query visits, in how many runs of slots."""

    typical: int
    most: int
    runs: int

    @staticmethod
    def everything(store: Store) -> Reach:
        return Reach(store.count, store.count, len(store.chunks))


class Work(NamedTuple):
    """The parts of the scratch memory that kernels write."""

    states: Span
    buckets: Span
    probers: Span
    best: Span
    list: Span
    scored: Span


@dataclass(frozen=True, eq=False)
class Layout:
    """With a tile, rows are screened in rounds. Without, all are scored exactly, ``capacity`` at a time.

    With ``probing``, which finds each query's best of ``n_list`` centroids, only those lists are searched.
    """

    k: int
    batch: int
    reach: Reach
    width: int
    capacity: int
    buckets: int
    alignment: int
    tile: Tile | None = None
    rounds: tuple[Round, ...] = (ALL_ROWS,)
    probing: Layout | None = None
    n_list: int = 0
    route: Route = Route.SCAN
    guesses: tuple[int, ...] = ()  # How many hits each round keeps, where that is not k
    most_rescored: int = 0  # For a scan of codes: a longer list counts as overflowed

    @property
    def int8(self) -> bool:
        return self.route is Route.INT8

    @property
    def most_listed(self) -> int:
        return min(self.capacity, self.most_rescored or self.capacity)

    def kept(self, nth: int) -> int:
        return self.guesses[nth] if nth < len(self.guesses) else self.k

    def part_bytes(self, queries: int) -> tuple[int, ...]:
        """In the order of `Work`."""
        listed = ENTRY_BYTES * self.capacity * queries
        return (
            STATE.itemsize * queries,
            4 * self.buckets * queries,
            4 * (1 + 2 * self.n_list + self.probing.k * queries) if self.probing and self.tile else 0,
            ENTRY_BYTES * self.k * queries,
            listed,
            listed if self.buckets else 0,
        )

    @cached_property
    def scratch_sizes(self) -> tuple[int, ...]:
        """The queries, the `Work`, and that of the probing.

        A buffer cannot be bound both to read and to write. For a screen, the centre follows the queries.
        """
        work = sum(round_up(max(size, 8), self.alignment) for size in self.part_bytes(self.batch))
        own = 16 * self.width * (self.batch + bool(self.tile)), work
        return (*own, self.probing.scratch_sizes[1]) if self.probing else own

    def split(self, scratch: Span) -> Work:
        parts, offset = [], 0
        for size in self.part_bytes(self.batch):
            parts.append(scratch.part(offset, max(size, 8)))
            offset += round_up(parts[-1].nbytes, self.alignment)
        return Work(*parts)
