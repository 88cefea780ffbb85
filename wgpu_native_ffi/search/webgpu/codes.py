"""A store's rows as a quantizer reads them. Encoding waits for a search, so small additions are cheap."""

from __future__ import annotations

import threading
from collections.abc import Container
from contextlib import ExitStack
from itertools import chain
from operator import attrgetter

import numpy as np

from ...compute.engine import Vectors
from ...compute.ops import SourceRows
from ...compute.steps import Steps
from ...errors import OutOfMemoryError
from ...gpu.buffer import Buffer
from ...gpu.internal import Block, span_of
from ..rows.version import Derived, Version
from ..screening import Centre
from .chunks import Chunk, padded
from .launchers.quantize import DeviceRotation, Encoded
from .launchers.search import INFO_BYTES
from .quantizers import Quantizer
from .store import DeviceVectors

WINDOW_ROWS = 4096  # The slots that one `Window` binds

_HANDLE = attrgetter("handle")


class DeviceCentre(Centre):
    """``buffer`` holds the point on the GPU. It is a new view for each new point, which plans go by."""

    def __init__(self, store: DeviceVectors) -> None:
        super().__init__(store, store.dim)
        self._memory = store.gpu.device.zeros(store.pitch)  # It is taken before the rows fill the budget.
        self.buffer: Buffer | None = None

    def _move_to(self, point: Vectors | None) -> None:
        if point is not None:
            self._memory.write(padded(point[None], len(self._memory))[0])
        self.buffer = None if point is None else self._memory.view()
        super()._move_to(point)

    def close(self) -> None:
        self._memory.close()


class Codes(Derived):
    """For each chunk, the codes that a quantizer's kernels read, and their info.

    Unless it ``is_cache``, the codes are the store's own rows, and the info of float rows is their norms.
    A cache is a compressed second copy. Between searches the pool may evict it, so it never costs another
    call its memory. A search uses a cache between `pin` and `unpin`, which hold the device's lock.
    """

    def __init__(
        self,
        store: DeviceVectors,
        quantizer: Quantizer,
        is_cache: bool = False,
        rotation: DeviceRotation | None = None,
    ) -> None:
        self.store = store
        self.quantizer = quantizer
        self.is_cache = is_cache
        self.rotation = rotation  # What queries go through before they meet these codes
        self.centre: Buffer | None = None  # What is subtracted from the rows. None is the origin.
        self.is_forced = False  # True if the user has asked for them, even where they do not pay.
        self.encoded: dict[Buffer, int] = {}  # How many slots are up to date, by a chunk's vectors
        self.basis: Buffer | None = None  # The quantizer's, while a cache has codes
        self.blocks: tuple[Block, ...] = ()  # All of a cache's memory. Empty unless every row has its codes.
        self.needed_bytes = 0  # If memory was too short for a cache, how much must be free; otherwise 0
        self._cached: dict[Buffer, tuple[Buffer, Buffer]] = {}  # By a chunk's vectors
        self._pinning_threads: set[int] = set()
        self._pool = store.gpu.pool

    def __getitem__(self, chunk: Chunk) -> tuple[Buffer, Buffer]:
        """Return a chunk's codes and their info."""
        if self.is_cache:
            return self._cached[chunk.vectors]
        return chunk.vectors, chunk.norms if self.store.dtype.kind == "f" else chunk.vectors

    def set_centre(self, centre: Buffer | None) -> None:
        if centre is not self.centre:
            self.invalidate()
            self.centre = centre

    def _catch_up(self, old: Version | None, new: Version) -> None:
        if old is None:
            self.encoded = {}
        if self.is_cache:
            self._refill_cache()
        else:
            self._encode_new_slots()

    def _encode_new_slots(self) -> None:
        steps = Steps(self.store.gpu)
        for chunk in self.store.chunks:
            if slots := range(self.encoded.get(chunk.vectors, 0), chunk.used):
                self.add_encoding(steps, chunk, slots, self.centre)
        if steps.lists[0].steps:
            steps.run()
        self.encoded = {chunk.vectors: chunk.used for chunk in self.store.chunks}

    def encode_for(self, steps: Steps, centre: Buffer | None) -> None:
        """Encode all the rows for another store's centre. The next `sync` undoes that."""
        self.invalidate()
        for chunk in self.store.chunks:
            self.add_encoding(steps, chunk, range(chunk.used), centre)

    def add_encoding(self, steps: Steps, chunk: Chunk, slots: range, centre: Buffer | None) -> None:
        codes, info = self[chunk]
        source = SourceRows(span_of(chunk.vectors), 4 * self.store.width, self.store.half)
        out = Encoded(span_of(codes), span_of(info), info.nbytes // len(info), self.basis)
        self.quantizer.encode(steps, source, slots, centre, out)

    # A cache's memory

    def can_refill(self) -> bool:
        """Tell whether a cache has been evicted, or was short of memory that is free now."""
        if self.needed_bytes:  # Forced codes are tried again for each search, which would otherwise fail.
            return self.is_forced or self._pool.available >= self.needed_bytes
        return not all(map(_HANDLE, self.blocks))

    def pin(self) -> bool:
        """Tell whether there are codes. If so, they last until this thread calls `unpin`."""
        if not self.blocks:
            return not self.is_cache
        with self.store.gpu.lock:
            self._pinning_threads.add(threading.get_ident())
            blocks = self.blocks
            self._pool.pin(blocks)
            return bool(blocks) and all(map(_HANDLE, blocks))

    def unpin(self) -> None:
        if self._pinning_threads:
            with self.store.gpu.lock:
                self._pinning_threads.discard(threading.get_ident())
                if not self._pinning_threads:
                    self._pool.unpin(self.blocks)

    def _refill_cache(self) -> None:
        """Make the codes that are missing, if memory allows. Call this in a job of the pool."""
        if self.is_forced and self._pool.budget.is_short:
            self._pool.refresh_limit()
        self.blocks = ()
        try:
            with self.store.gpu.lock:
                self._pool.pin(self._all_blocks())
            self.drop(keeping={chunk.vectors for chunk in self.store.chunks})
            self._allocate_and_encode()
        except OutOfMemoryError:
            self.needed_bytes = 2 * self._pool.available + 1
        finally:
            with self.store.gpu.lock:
                self._pool.unpin(() if self._pinning_threads and self.blocks else self._all_blocks())
        if not self.blocks:
            self._free()

    def _allocate_and_encode(self) -> None:
        store = self.store
        device = store.gpu.device
        words = (4 * self.quantizer.width, INFO_BYTES // 4)  # Of a row's codes, and of its info
        held = sum(block.size for block in self._all_blocks())
        size = sum(len(chunk.vectors) for chunk in store.chunks) * 4 * sum(words)
        # Unless they are forced, twice their size must be free, or they would soon be evicted again.
        needed = (size if self.is_forced else 2 * size) + store.capacity.headroom
        if held < size and self._pool.available + held < needed:
            self.needed_bytes = needed
            return
        for vectors in [chunk.vectors for chunk in store.chunks if chunk.vectors not in self._cached]:
            with ExitStack() as undo:
                codes, info = (undo.enter_context(device.zeros((len(vectors), n), np.uint32)) for n in words)
                self._cached[vectors] = codes, info
                undo.pop_all()
        if self.basis is None and self.quantizer.basis is not None:
            self.basis = device.upload(self.quantizer.basis)
        self._encode_new_slots()
        self.blocks = self._all_blocks()

    def _all_blocks(self) -> tuple[Block, ...]:
        buffers = (*chain.from_iterable(self._cached.values()), self.basis)
        return tuple(span_of(buffer).block for buffer in buffers if buffer is not None)

    def drop(self, keeping: Container[Buffer] = ()) -> None:
        """Free a cache. The codes of the chunks in ``keeping`` stay, unless the pool has evicted a part."""
        self.blocks = ()
        self.needed_bytes = 0
        self._free(keeping)

    def _free(self, keeping: Container[Buffer] = ()) -> None:
        for vectors, pair in list(self._cached.items()):
            if vectors not in keeping or not all(span_of(buffer).block.handle for buffer in pair):
                self.encoded.pop(vectors, None)
                for buffer in self._cached.pop(vectors):
                    buffer.close()
        basis = self.basis
        if basis is not None and not (keeping and span_of(basis).block.handle):
            self.basis = None
            basis.close()


class Window:
    """Encodes a few appended rows, with dispatches that were bound for the additions before.

    It covers some of the last chunk's slots, from the first that has no codes. The ``kinds`` of codes are all
    up to date but for the same last rows. Its owner drops it whenever a chunk or the centre changes.
    """

    def __init__(self, kinds: list[Codes]) -> None:
        self.kinds, self._store = kinds, kinds[0].store
        self._slots = range(self.new_rows().start, len(self._store.chunks[-1].vectors))[:WINDOW_ROWS]
        self._steps: Steps | None = None
        self._blocks = [codes.blocks for codes in kinds]

    def is_of(self, kinds: list[Codes]) -> bool:
        return self._blocks == [codes.blocks for codes in kinds]

    def new_rows(self) -> range:
        chunk = self._store.chunks[-1]
        return range(self.kinds[0].encoded[chunk.vectors], chunk.used)

    def holds_new_rows(self) -> bool:
        return self._store.chunks[-1].used <= self._slots.stop

    def new_steps(self) -> Steps:
        """They encode the rows that their variable "encoded" names. Call `note_encoded` after a run."""
        steps = Steps(self._store.gpu)
        for codes in self.kinds:
            codes.add_encoding(steps, self._store.chunks[-1], self._slots, codes.centre)
        return steps

    def encode(self) -> None:
        self._steps = self._steps or self.new_steps()
        self._steps.update("encoded", self.new_rows())
        self._steps.run()
        self.note_encoded()

    def note_encoded(self) -> None:
        chunk = self._store.chunks[-1]
        for codes in self.kinds:
            codes.encoded[chunk.vectors] = chunk.used
