"""A store's rows in a quantizer's encoding. Encoding waits for a search, so small additions are cheap.

Some codes are a *cache*: a compressed second copy of the rows. Between searches the pool may evict a cache,
so it never costs another call its memory. An evicted block has no handle. A search *pins* the cache that it
uses, which keeps the pool from evicting it. The device's lock guards the pins.
"""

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
from .chunks import Chunk, pad_columns
from .launchers.quantize import DeviceRotation, EncoderTarget
from .launchers.search import INFO_BYTES
from .quantizers import Quantizer
from .store import DeviceVectors

WINDOW_SLOTS = 4096  # One `EncodingWindow` binds its encoders for at most this many slots.

_get_handle = attrgetter("handle")


class DeviceCentre(Centre):
    """The rows' centre, with a copy on the GPU in ``buffer``, which is None for the origin.

    Each new point gets a new view of the same memory. Codes and plans compare the views to see a change.
    """

    def __init__(self, store: DeviceVectors) -> None:
        super().__init__(store, store.dim)
        # The memory is taken now, before the rows can fill the budget.
        self._memory = store.gpu.device.zeros(store.pitch)
        self.buffer: Buffer | None = None

    def _move_to(self, point: Vectors | None) -> None:
        if point is None:
            self.buffer = None
        else:
            self._memory.write(pad_columns(point[None], len(self._memory))[0])
            self.buffer = self._memory.view()
        super()._move_to(point)

    def close(self) -> None:
        self._memory.close()


class Codes(Derived):
    """The codes and the info that a quantizer's kernels read, for each chunk of a store.

    If ``is_cache``, it owns buffers for them, which a search may use only between `pin` and `unpin`.
    Otherwise the codes are the store's own rows, and the info of float rows is their norms.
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
        self.rotation = rotation  # For RaBitQ, the rotation that queries need to match these codes
        self.centre: Buffer | None = None  # What is subtracted from the rows. None is the origin.
        self.is_forced = False  # True if the user has asked for the codes, even where they do not pay
        self.encoded_slots: dict[Buffer, int] = {}  # How many slots are up to date, by a chunk's vectors
        self.basis: Buffer | None = None  # The quantizer's basis on the GPU, while a cache has codes
        self.blocks: tuple[Block, ...] = ()  # All of a cache's memory. Empty unless every row has its codes.
        self.needed_bytes = 0  # If memory was too short for a cache, how much must be free; otherwise 0
        self._cached: dict[Buffer, tuple[Buffer, Buffer]] = {}  # Codes and info, by a chunk's vectors
        self._pinning_threads: set[int] = set()
        self._pool = store.gpu.pool

    def __getitem__(self, chunk: Chunk) -> tuple[Buffer, Buffer]:
        """Return a chunk's codes and their info."""
        if self.is_cache:
            return self._cached[chunk.vectors]
        if self.store.dtype.kind == "f":
            return chunk.vectors, chunk.norms
        return chunk.vectors, chunk.vectors  # Packed bits and RaBitQ codes have no separate info.

    def set_centre(self, centre: Buffer | None) -> None:
        """Change the centre. If it is another one, the next `sync` encodes all the rows again."""
        if centre is not self.centre:
            self.invalidate()
            self.centre = centre

    def _catch_up(self, old: Version | None, new: Version) -> None:
        if old is None:
            self.encoded_slots = {}
        if self.is_cache:
            self._refill_cache()
        else:
            self._encode_new_slots()

    def _encode_new_slots(self) -> None:
        steps = Steps(self.store.gpu)
        for chunk in self.store.chunks:
            new_slots = range(self.encoded_slots.get(chunk.vectors, 0), chunk.used)
            if new_slots:
                self.add_encoding(steps, chunk, new_slots, self.centre)
        has_dispatches = bool(steps.command_lists[0].steps)
        if has_dispatches:
            steps.run()
        self.encoded_slots = {chunk.vectors: chunk.used for chunk in self.store.chunks}

    def encode_all_from(self, steps: Steps, centre: Buffer | None) -> None:
        """Add the steps that encode all the rows less ``centre``, which is another store's.

        The next `sync` encodes them again, less this store's own centre.
        """
        self.invalidate()
        for chunk in self.store.chunks:
            self.add_encoding(steps, chunk, range(chunk.used), centre)

    def add_encoding(self, steps: Steps, chunk: Chunk, slots: range, centre: Buffer | None) -> None:
        """Add the steps that encode some slots of one chunk."""
        codes, info = self[chunk]
        source = SourceRows(span_of(chunk.vectors), 4 * self.store.width, self.store.half)
        info_pitch = info.nbytes // len(info)
        target = EncoderTarget(span_of(codes), span_of(info), info_pitch, self.basis)
        self.quantizer.encode(steps, source, slots, centre, target)

    # A cache's memory

    def can_refill(self) -> bool:
        """Tell whether a cache has been evicted, or was short of memory that is free now."""
        if self.needed_bytes:  # Forced codes are tried again for each search, which would otherwise fail.
            return self.is_forced or self._pool.available >= self.needed_bytes
        return not all(map(_get_handle, self.blocks))

    def pin(self) -> bool:
        """Keep the codes from being evicted until this thread calls `unpin`. Return whether there are any.

        Call `unpin` whatever the result is.
        """
        if not self.blocks:
            return not self.is_cache
        with self.store.gpu.lock:
            self._pinning_threads.add(threading.get_ident())
            blocks = self.blocks
            self._pool.pin(blocks)
            return bool(blocks) and all(map(_get_handle, blocks))

    def unpin(self) -> None:
        """End this thread's pin, if it has one. The pool may evict the codes once no thread has a pin."""
        if self._pinning_threads:
            with self.store.gpu.lock:
                self._pinning_threads.discard(threading.get_ident())
                if not self._pinning_threads:
                    self._pool.unpin(self.blocks)

    def hold(self, centre: Buffer | None, cleanup: ExitStack) -> bool:
        """Encode the rows into a new cache, which is pinned until ``cleanup`` frees it. Tell whether it fits.

        The rows must not change meanwhile. Call this in a job of the pool.
        """
        cleanup.callback(self.drop)
        cleanup.callback(self.unpin)
        self.set_centre(centre)
        self.sync(Version.fixed(len(self.store)))
        return self.pin()

    def _refill_cache(self) -> None:
        """Make the codes that are missing, if memory allows. Call this in a job of the pool."""
        if self.is_forced and self._pool.budget.is_short:
            self._pool.refresh_limit()
        self.blocks = ()
        try:
            with self.store.gpu.lock:  # Allocating the missing codes must not evict those that exist.
                self._pool.pin(self._all_blocks())
            self.drop(keeping={chunk.vectors for chunk in self.store.chunks})
            self._allocate_and_encode()
        except OutOfMemoryError:
            self.needed_bytes = 2 * self._pool.available + 1  # Wait until free memory has doubled.
        finally:
            with self.store.gpu.lock:
                # If a search has pinned the finished codes meanwhile, its own `unpin` releases them.
                is_pinned_by_search = bool(self._pinning_threads and self.blocks)
                if not is_pinned_by_search:
                    self._pool.unpin(self._all_blocks())
        if not self.blocks:
            self._free()

    def _allocate_and_encode(self) -> None:
        """Complete the cache and set ``blocks``. If memory is too short, set ``needed_bytes`` instead."""
        store = self.store
        device = store.gpu.device
        code_words = 4 * self.quantizer.width
        info_words = INFO_BYTES // 4

        held_bytes = sum(block.size for block in self._all_blocks())
        total_slots = sum(len(chunk.vectors) for chunk in store.chunks)
        total_bytes = total_slots * 4 * (code_words + info_words)
        # Unless the codes are forced, twice their size must be free, or they would soon be evicted again.
        needed_bytes = total_bytes if self.is_forced else 2 * total_bytes
        needed_bytes += store.row_capacity.headroom_bytes
        if held_bytes < total_bytes and self._pool.available + held_bytes < needed_bytes:
            self.needed_bytes = needed_bytes
            return

        uncached = [chunk.vectors for chunk in store.chunks if chunk.vectors not in self._cached]
        for vectors in uncached:
            with ExitStack() as undo:
                codes = undo.enter_context(device.zeros((len(vectors), code_words), np.uint32))
                info = undo.enter_context(device.zeros((len(vectors), info_words), np.uint32))
                self._cached[vectors] = (codes, info)
                undo.pop_all()
        if self.basis is None and self.quantizer.basis is not None:
            self.basis = device.upload(self.quantizer.basis)
        self._encode_new_slots()
        self.blocks = self._all_blocks()

    def _all_blocks(self) -> tuple[Block, ...]:
        """Return the blocks of all the cache's buffers, even if the cache is incomplete or evicted."""
        buffers = (*chain.from_iterable(self._cached.values()), self.basis)
        return tuple(span_of(buffer).block for buffer in buffers if buffer is not None)

    def drop(self, keeping: Container[Buffer] = ()) -> None:
        """Free a cache.

        ``keeping`` has the vectors of chunks whose codes stay, unless the pool has evicted a part of those.
        """
        self.blocks = ()
        self.needed_bytes = 0
        self._free(keeping)

    def _free(self, keeping: Container[Buffer] = ()) -> None:
        """Close the evicted buffers, and those that no chunk in ``keeping`` needs."""
        for vectors, buffers in list(self._cached.items()):
            if vectors not in keeping or any(_is_evicted(buffer) for buffer in buffers):
                self.encoded_slots.pop(vectors, None)
                for buffer in self._cached.pop(vectors):
                    buffer.close()

        basis = self.basis
        if basis is not None and (not keeping or _is_evicted(basis)):
            self.basis = None
            basis.close()


def _is_evicted(buffer: Buffer) -> bool:
    return not span_of(buffer).block.handle


class EncodingWindow:
    """Encodes a few appended rows, with dispatches that are bound once and serve many additions.

    A window covers some of the last chunk's slots, from the first that has no codes. For each addition, its
    dispatches are narrowed to the new rows. The window's owner drops it whenever a chunk or the centre
    changes.

    ``all_codes`` are the encodings to keep up, such as the norms and the int8 codes. They must all lack the
    same new rows, and no others.
    """

    def __init__(self, all_codes: list[Codes]) -> None:
        self._all_codes = all_codes
        self._store = all_codes[0].store
        slots_without_codes = range(self.new_rows().start, len(self._store.chunks[-1].vectors))
        self._slots = slots_without_codes[:WINDOW_SLOTS]
        self._steps: Steps | None = None
        self._blocks = [codes.blocks for codes in all_codes]

    def is_bound_to(self, all_codes: list[Codes]) -> bool:
        """Tell whether these codes lie in the same blocks as those that the window was made for."""
        return self._blocks == [codes.blocks for codes in all_codes]

    def new_rows(self) -> range:
        """Return the slots of the last chunk that have a row, but no codes yet."""
        chunk = self._store.chunks[-1]
        return range(self._all_codes[0].encoded_slots[chunk.vectors], chunk.used)

    def holds_new_rows(self) -> bool:
        """Tell whether all the new rows lie within the window."""
        return self._store.chunks[-1].used <= self._slots.stop

    def new_steps(self) -> Steps:
        """Return steps that encode the rows which their variable "encoded" names.

        The caller may add more dispatches to them. It must call `mark_encoded` after each run.
        """
        steps = Steps(self._store.gpu)
        for codes in self._all_codes:
            codes.add_encoding(steps, self._store.chunks[-1], self._slots, codes.centre)
        return steps

    def encode(self) -> None:
        """Encode the new rows, in a submission of their own."""
        if self._steps is None:
            self._steps = self.new_steps()
        self._steps.update("encoded", self.new_rows())
        self._steps.run()
        self.mark_encoded()

    def mark_encoded(self) -> None:
        """Record that all the rows have their codes."""
        chunk = self._store.chunks[-1]
        for codes in self._all_codes:
            codes.encoded_slots[chunk.vectors] = chunk.used
