"""A compressed second copy of the rows, for screens that are faster than float32 allows."""

from __future__ import annotations

import threading
from collections.abc import Container
from contextlib import ExitStack
from operator import attrgetter

import numpy as np

from ....errors import OutOfMemoryError
from ....gpu.buffer import Buffer
from ....gpu.internal import Block, span_of
from ...keys import MAX_ROWS
from ...metrics import MAX_SCREENED_DIM
from ..kernels.search import INFO_BYTES
from ..quantizers import QUANTIZERS
from ..quantizers.base import Quantizer
from .chunk import Chunk
from .codes import Codes
from .vectors import DeviceVectors

_HANDLE = attrgetter("handle")


class CodeCache(Codes):
    """``choice`` is True or False to force it on or off, and None to have it where it pays.

    Between searches the pool may evict it, so it never costs another call its memory.
    """

    def __init__(self, store: DeviceVectors) -> None:
        self._quantizers = [kind(store.dim) for kind in QUANTIZERS]
        super().__init__(store, self._quantizers[0])
        self._pool, self._context = store.gpu.pool, store.gpu.queue.context
        self.choice: bool | None = None
        self._buffers: dict[Buffer, tuple[Buffer, Buffer]] = {}  # By a chunk's vectors
        self.blocks: tuple[Block, ...] = ()  # Of all the buffers; empty unless every row has its codes
        self.needed_bytes = 0  # If memory was too short for the codes, how much must be free; otherwise 0
        self._users: set[int] = set()

    def __getitem__(self, chunk: Chunk) -> tuple[Buffer, Buffer]:
        return self._buffers[chunk.vectors]

    @property
    def is_whole(self) -> bool:
        """Are there codes, with none evicted?"""
        return bool(blocks := self.blocks) and all(map(_HANDLE, blocks))

    def needs_update(self) -> bool:
        if self.needed_bytes:  # Forced codes are tried again for each search, which would otherwise fail.
            return self.is_forced or self._pool.available >= self.needed_bytes
        return not all(map(_HANDLE, self.blocks))

    def pin(self) -> bool:
        """Are there codes? If so, they last until this thread calls `unpin`."""
        if not self.blocks:
            return False
        with self._context.lock:
            self._users.add(threading.get_ident())
            self._pool.pin(self.blocks)
            return self.is_whole

    def unpin(self) -> None:
        if self._users:
            with self._context.lock:
                self._users.discard(threading.get_ident())
                if not self._users:
                    self._pool.unpin(self.blocks)

    def update(self, centre: Buffer | None) -> None:
        """Call it in a job of the pool."""
        if self.is_forced and self._pool.budget.is_short:
            self._pool.refresh_limit()
        self.blocks, self.needed_bytes = (), 0
        try:
            with self._context.lock:
                self._pool.pin(self._all_blocks())
            if quantizer := self._wanted():
                current = {chunk.vectors for chunk in self.store.chunks}
                self.drop(current if quantizer is self.quantizer else ())
                self.quantizer = quantizer
                self._make(centre)
        except OutOfMemoryError:
            self.needed_bytes = 2 * self._pool.available + 1
        finally:
            with self._context.lock:
                self._pool.unpin(() if self._users and self.blocks else self._all_blocks())
        if not self.blocks:
            self.drop()

    def _wanted(self) -> Quantizer | None:
        return next((each for each in self._quantizers if self._is_wanted(each, self.store.count)), None)

    def possible(self) -> list[Quantizer]:
        """Those that it has, or would have with more rows."""
        return [each for each in self._quantizers if self._is_wanted(each, MAX_ROWS)]

    def _is_wanted(self, quantizer: Quantizer, count: int) -> bool:
        store = self.store
        if store.dim > MAX_SCREENED_DIM or store.chunk_rows * 16 * quantizer.width > store.gpu.binding_bytes:
            return False
        if self.choice is None:
            return quantizer.pays(store.gpu, count)
        return self.choice and store.gpu.tuning.forced_quantizer == quantizer.NAME

    def _make(self, centre: Buffer | None) -> None:
        store, words = self.store, (4 * self.quantizer.width, INFO_BYTES // 4)
        held, zeros = sum(block.size for block in self._all_blocks()), store.gpu.device.zeros
        size = sum(len(chunk.vectors) for chunk in store.chunks) * 4 * sum(words)
        # Unless they are forced, twice their size must be free, or they would soon be evicted again.
        needed = (size if self.is_forced else 2 * size) + store.capacity.headroom
        if held < size and self._pool.available + held < needed:
            self.needed_bytes = needed
            return
        for vectors in [chunk.vectors for chunk in store.chunks if chunk.vectors not in self._buffers]:
            with ExitStack() as undo:
                codes, info = (undo.enter_context(zeros((len(vectors), n), np.uint32)) for n in words)
                self._buffers[vectors] = codes, info
                undo.pop_all()
        self.encode(centre)
        self.blocks = self._all_blocks()

    def _all_blocks(self) -> tuple[Block, ...]:
        return tuple(span_of(buffer).block for pair in self._buffers.values() for buffer in pair)

    def drop(self, keeping: Container[Buffer] = ()) -> None:
        """Free the codes. Those of the chunks in ``keeping`` stay, unless the pool has evicted a part."""
        self.blocks = ()
        for vectors, pair in list(self._buffers.items()):
            if vectors not in keeping or not all(span_of(each).block.handle for each in pair):
                self.encoded.pop(vectors, None)
                for buffer in self._buffers.pop(vectors):
                    buffer.close()
