"""A second copy of the rows, as int8, for screens that are faster than float32 allows."""

from __future__ import annotations

from collections.abc import Callable, Container
from contextlib import ExitStack
from operator import attrgetter
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ..._util.blocks import pieces
from ..._util.sizes import ceil_div
from ...errors import OutOfMemoryError
from ...gpu.buffer import Buffer
from ...gpu.internal import Argument, Block, queue_of, span_of
from ..centre import MOST_SCREENED_DIM
from ..protocol import Vectors
from . import shaders
from .chunk import Chunk
from .pace import is_fast
from .steps import Steps, words
from .store import Store
from .tuning import SCAN_GROUPS

T = TypeVar("T")
_HANDLE = attrgetter("handle")

# Shorter rows are mostly overhead, and for longer ones the bound lets too many through.
DIMS = range(32, 4097)
LEAST_VALUES = 2**24  # A smaller index is searched too quickly to gain.
CODED_BYTES = 8  # Coded in shaders/parts/coded.wgsl


class Copy(NamedTuple):
    """The first ``done`` rows of a chunk's ``vectors``, measured from ``centre``."""

    codes: Buffer
    coded: Buffer
    done: int
    centre: Vectors | None


class Codes:
    """``choice`` is True or False to force them on or off, and None to have them where they help.

    Between searches their memory is the pool's to take, so they never cost another call its room.
    """

    def __init__(self, store: Store) -> None:
        self._store, self.width = store, code_width(store)
        self._pool, self._context = queue_of(store.device).pool, queue_of(store.device).context
        self.choice: bool | None = None
        self._copies: dict[Buffer, Copy] = {}
        self._blocks: list[Block] = []  # Of all the copies; empty unless every row has its codes
        self._is_decided = False
        self.lacking = 0  # The free memory that would let them be made
        self._users = 0

    def __getitem__(self, chunk: Chunk) -> Copy:
        return self._copies[chunk.vectors]

    def is_current(self) -> bool:
        if self.lacking:  # Forced codes are tried again for each search, which would otherwise fail.
            return self._is_decided and not self.choice and self._pool.available < self.lacking
        return self._is_decided and self._are_alive()

    def _are_alive(self) -> bool:
        return all(map(_HANDLE, self._blocks))

    def outdate(self) -> None:
        self._is_decided = False

    def using(self, work: Callable[..., T], *arguments: Any) -> T:
        """Call ``work``, whose last argument says whether there are codes. If so, they last until it ends."""
        if not self._blocks:
            return work(*arguments, False)
        try:
            with self._context.lock:
                self._users += 1
                self._pool.pin(self._blocks)
            return work(*arguments, self._are_alive())
        finally:
            with self._context.lock:
                self._users -= 1
                if not self._users:
                    self._pool.unpin(self._blocks)

    def _is_wanted(self) -> bool:
        store = self._store
        if store.dim > MOST_SCREENED_DIM or store.chunk_rows * 16 * self.width > store.hardware.binding_bytes:
            return False
        if self.choice is not None:
            return self.choice
        is_large = store.dim in DIMS and store.count * store.dim >= LEAST_VALUES
        return is_large and is_fast(store.device, store.hardware)

    def update(self) -> bool:
        """Call it in a job of the pool, once the store is ready. Returns whether any buffer is another."""
        store, before = self._store, self._blocks
        if self.choice and self._pool.budget.is_short:
            self._pool.refresh_limit()
        self._is_decided, self._blocks, self.lacking = False, [], 0
        try:
            with self._context.lock:
                self._pool.pin(self._all_blocks())
            self.drop(keeping={chunk.vectors for chunk in store.chunks})
            if self._is_wanted():
                self._make()
        except OutOfMemoryError:
            self.lacking = 2 * self._pool.available + 1
        finally:
            with self._context.lock:
                self._pool.unpin(self._all_blocks())
        if not self._blocks:
            self.drop()
        self._is_decided = True
        return self._blocks != before

    def _make(self) -> None:
        store, row_bytes = self._store, 16 * self.width + CODED_BYTES
        held = sum(block.size for block in self._all_blocks())
        size = sum(len(chunk.vectors) for chunk in store.chunks) * row_bytes
        # Unless forced, they leave as much as they take, or they would soon be freed again.
        needed = (size if self.choice else 2 * size) + store.room.headroom
        if held < size and self._pool.available + held < needed:
            self.lacking = needed
            return
        self._encode()
        self._blocks = self._all_blocks()

    def _all_blocks(self) -> list[Block]:
        return [
            span_of(buffer).block for copy in self._copies.values() for buffer in (copy.codes, copy.coded)
        ]

    def _encode(self) -> None:
        store = self._store
        steps, copies = Steps(store.device, store.hardware), {}
        for chunk in store.chunks:
            if chunk.vectors not in self._copies:
                with ExitStack() as undo:
                    shapes = ((len(chunk.vectors), columns) for columns in (4 * self.width, 2))
                    codes, coded = (
                        undo.enter_context(store.device.zeros(each, np.uint32)) for each in shapes
                    )
                    self._copies[chunk.vectors] = Copy(codes, coded, 0, None)
                    undo.pop_all()
            copy = self[chunk]
            rows = range(copy.done if copy.centre is store.measured_from else 0, chunk.used)
            self._copies[chunk.vectors] = copy._replace(done=rows.start)
            add_encoding(steps, store, rows, store.half, chunk.vectors, copy.codes, copy.coded)
            copies[chunk.vectors] = copy._replace(done=chunk.used, centre=store.measured_from)
        steps.run()
        self._copies = copies

    def forget(self) -> None:
        """The buffers stay, for other rows."""
        self._is_decided = False
        self._copies = {vectors: copy._replace(done=0) for vectors, copy in self._copies.items()}

    def drop(self, keeping: Container[Buffer] = ()) -> None:
        self._is_decided, self._blocks = False, []
        for vectors, (codes, coded, *_) in list(self._copies.items()):
            if vectors not in keeping or None in (span_of(codes).block.handle, span_of(coded).block.handle):
                del self._copies[vectors]
                codes.close()
                coded.close()


def code_width(store: Store) -> int:
    return ceil_div(store.width, 4)


def add_encoding(
    steps: Steps,
    store: Store,
    rows: range,
    half: bool,
    vectors: Argument,
    codes: Argument,
    coded: Argument,
    place: tuple[int, int] = (0, 1),
) -> None:
    """For vectors like the store's. ``place`` says where the first Coded goes, and how far apart they lie."""
    teams, centred = store.teams, store.measured_from is not None
    kernel = shaders.kernel(store.device, "encode", LANES=teams.lanes, CENTRED=centred, HALF=half)
    teams = teams._replace(most_steps=teams.most_steps // 2 or 1)  # It reads each vector twice.
    for first, count in pieces(len(rows), teams.most_vectors(store.hardware)):
        steps.add(
            kernel,
            *(words(rows.start + first, count, store.width, *place), vectors, store.origin, codes, coded),
            groups=(teams.groups(count, min(SCAN_GROUPS, store.hardware.groups)),),
            work=count * teams.work,
        )
