"""A `VectorStore` on the GPU, in as many chunks as the binding size makes necessary.

The store owns its chunks' buffers. It has no lock: the table's lock gives each change the store to itself.

A change must leave the store consistent after a failure or Ctrl-C. So it prepares new chunks first, commits
them in one statement, and frees the old ones last. A compaction only renumbers the rows. `finish_moves` then
moves them a chunk at a time, and can be interrupted and resumed.

Free memory is read inside the pool's jobs, so that other threads' scratch memory does not count as taken. The
pool may run a job again after an `OutOfMemoryError`.
"""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..._util.blocks import split_slices
from ..._util.closing import Closing
from ..._util.sizes import ceil_div
from ...compute.engine import Indices
from ...compute.gpu import Gpu
from ...errors import InputError
from ...gpu.buffer import Buffer
from ...gpu.internal import SLICE_BYTES, span_of
from ..protocol import Matrix
from ..tuning import EngineTuning
from .capacity import RowCapacity
from .chunks import Chunk, count_mergeable, gather, pad_columns
from .resident import BufferRows

# A store with lists takes small additions into a last chunk, the tail, and sorts that once it is full.
TAIL_ROWS = 4096  # The most slots of a tail
TAIL_FRACTION = 1 / 16  # The slots of a new tail, as a share of the store's rows
MAX_NEWEST_ROWS = 64  # The most rows in `DeviceVectors.newest_rows`


class SpilledChunk(NamedTuple):
    """A chunk's rows on the host, while the GPU cannot hold both its old buffers and its new ones."""

    position: int  # Where the chunk belongs among the store's chunks
    start: int
    vectors: NDArray[Any]
    list_offsets: NDArray[np.uint32] | None
    budget_limit: int  # The pool's limit in bytes when the rows left the GPU


class DeviceVectors(Closing):
    """The rows of an index in GPU memory. `VectorStore` documents the methods of that protocol.

    The rows are float vectors, packed bits, or RaBitQ codes of ``words`` uint32s. Only float rows have norms.
    With ``n_list`` above 0, each chunk has list offsets.
    """

    def __init__(
        self,
        gpu: Gpu,
        tuning: EngineTuning,
        dim: int,
        dtype: np.dtype[Any],
        n_list: int = 0,
        words: int = 0,
        lists_per_row: int = 1,
    ) -> None:
        self.gpu = gpu
        self.tuning = tuning
        self.dim = dim
        self.dtype = dtype
        self.n_list = n_list
        self.lists_per_row = lists_per_row
        self.half = bool(dtype == np.float16)
        self.is_bits = bool(dtype == np.uint8)
        self._pool = gpu.pool

        values_per_vec4 = 16 if self.is_bits else 4
        self.width = ceil_div(dim, values_per_vec4)  # The vec4s of a query
        self.columns = words or dim  # The values of a row
        self.pitch = words or values_per_vec4 * self.width  # The values of a row with its padding of zeros
        self._vector_bytes = self.pitch * dtype.itemsize
        self.chunk_rows = gpu.max_binding_bytes // self._vector_bytes  # The most rows in a chunk
        # A slot has a word of the list offsets for its row, and with two lists, two words for each member.
        self._list_words = 0 if not n_list else 1 if lists_per_row == 1 else 1 + 2 * lists_per_row
        if n_list:  # The lists' starts may take half of the binding of the list offsets.
            self.chunk_rows = min(self.chunk_rows, gpu.max_binding_bytes // (8 * self._list_words))

        self.chunks: tuple[Chunk, ...] = ()
        self.count = 0
        self._no_rows = np.empty((0, self.columns), dtype)
        # With lists, this is a copy of the last few rows, if they came from the host in small additions. The
        # searcher finds their lists from it.
        self.newest_rows = self._no_rows
        self._has_gaps = False  # True from a compaction until its rows have been moved
        self._spilled: SpilledChunk | None = None

        if 16 * self.width > gpu.max_window_bytes:
            raise InputError(
                f"A row of dimension {dim:,} does not fit one binding of {gpu.max_binding_bytes:,} bytes. "
                'Use a device with a larger max_storage_buffer_binding_size, or device="cpu".'
            )
        # The lists' starts may take half of a binding. With two lists for each row, every search also needs
        # `list_queries`, which has four words for each list.
        list_limit = gpu.max_binding_bytes // (8 if lists_per_row == 1 else 32)
        if n_list >= list_limit:
            raise InputError(
                f"With bindings of {gpu.max_binding_bytes:,} bytes, n_list must be under {list_limit:,}, "
                f"not {n_list:,}."
            )
        row_bytes = self._vector_bytes + 4 * self._list_words
        self.row_capacity = RowCapacity(self._pool, row_bytes, dtype, self.chunk_rows, n_list)

    def __len__(self) -> int:
        return self.count

    def first_entry(self, chunk: Chunk) -> int:
        """Return the word of a chunk's list offsets at which its entries start, or 0 if it has none."""
        return self.n_list + 1 + len(chunk.vectors) if self.lists_per_row > 1 else 0

    # Appending

    def admit(self, count: int, removed: int = 0, replaced: int = 0, is_peak: bool = True) -> bool:
        """Return whether ``count`` more rows need a `compact` first. Raise if even that would not make room.

        A compaction would free the ``removed`` rows. ``is_peak`` says that the index will have more rows than
        ever before. Then only as many rows as are ``replaced`` may use the overdraft; otherwise any may.
        """
        if not count:
            return False
        if self.chunks and count <= self.chunks[-1].spare_slots and not self.row_capacity.is_overdrawn:
            return False
        overdraft = self.row_capacity.overdraft_rows
        usable_overdraft = min(replaced, overdraft) if is_peak else overdraft
        shortfall = self._pool.run_job(self._check_shortfall, count, removed + usable_overdraft)
        return shortfall > overdraft  # `append` covers a smaller shortfall from the overdraft.

    def _check_shortfall(self, count: int, tolerated: int) -> int:
        """Return how many of ``count`` new rows there is no memory for. Raise if over ``tolerated``."""
        spare_slots = self.chunks[-1].spare_slots if self.chunks else 0
        shortfall = count - self.row_capacity.affordable_rows - spare_slots
        if shortfall > tolerated:
            raise self.row_capacity.out_of_memory_error(count, shortfall - tolerated)
        return shortfall

    def reserve(self, count: int, is_long_search: bool = False) -> int:
        max_rows = self.chunk_rows
        if not is_long_search:
            max_rows = min(self.tuning.max_streamed_bytes // self.row_capacity.row_bytes, max_rows)
        return self._pool.run_job(self._reserve_chunk, min(count, max_rows))

    def _reserve_chunk(self, count: int) -> int:
        """Allocate the store's only chunk, in at most a quarter of the free memory. Return its slot count."""
        affordable = self.row_capacity.affordable_rows
        if affordable < 1:
            raise self._pool.out_of_memory_error(
                self.row_capacity.headroom_bytes + self.row_capacity.row_bytes
            )
        slots = max(min(count, affordable // 4), 1)
        with ExitStack() as undo:
            self.chunks = (self._allocate(slots, undo),)
            undo.pop_all()
        return self.chunks[0].spare_slots

    def append(self, blocks: Iterable[Matrix], count: int) -> None:
        """Add ``count`` rows, or none. They are written beyond the used slots, and show only at the end."""
        self.finish_moves()
        old_chunks = self.chunks
        newest_rows = self._no_rows
        if self.n_list and count <= MAX_NEWEST_ROWS:
            blocks = list(blocks)
            if isinstance(blocks[0], np.ndarray):
                newest_rows = np.concatenate((self.newest_rows, *blocks))[-MAX_NEWEST_ROWS:]

        # `last_chunks` takes the place of the last old chunk.
        if old_chunks and old_chunks[-1].spare_slots >= count:
            last_chunks = [old_chunks[-1]]
            new_count = self._fill_spare_slots(last_chunks, blocks)
        else:
            with ExitStack() as undo:
                last_chunks = self._pool.run_job(self._make_room, count, undo)
                new_count = self._fill_spare_slots(last_chunks, blocks)
                undo.pop_all()

        # One statement, so that Ctrl-C cannot come between the stores.
        self.chunks, self.count, self.newest_rows = (*old_chunks[:-1], *last_chunks), new_count, newest_rows
        if old_chunks and last_chunks[0].vectors is not old_chunks[-1].vectors:
            old_chunks[-1].close()

    def _make_room(self, rows: int, undo: ExitStack) -> list[Chunk]:
        """Return the last chunk, or a larger copy of it, and any new chunks that it takes to hold ``rows``.

        The store itself does not change. Closing ``undo`` frees what this has allocated.
        """
        undo.close()  # This frees what an earlier attempt of this job has allocated.
        chunks = list(self.chunks[-1:])
        missing_slots = rows - sum(chunk.spare_slots for chunk in chunks)
        if missing_slots <= 0:
            return chunks

        needs_overdraft = self._check_shortfall(rows, self.row_capacity.overdraft_rows) > 0
        affordable = self.row_capacity.affordable_rows
        if needs_overdraft:
            affordable += self.row_capacity.overdraft_rows
        new_slots = missing_slots + self._extra_slots(missing_slots, affordable)

        # Fewer chunks search faster, so a last chunk that is in order is replaced by a larger copy. That
        # needs memory for both until the copy is done.
        if chunks and chunks[0].slots is None:
            last = chunks[0]
            old_size = len(last.vectors)
            if old_size < self.chunk_rows and old_size + new_slots <= affordable:
                size = min(old_size + new_slots, self.chunk_rows)
                chunks[0] = self._allocate(size, undo)._replace(start=last.start, used=last.used)
                chunks[0].vectors.view(0, last.used).copy_from(last.vectors.view(0, last.used))
                new_slots -= size - old_size

        missing_slots = rows - sum(chunk.spare_slots for chunk in chunks)
        while missing_slots > 0:
            size = min(max(new_slots, missing_slots), self.chunk_rows)
            chunks.append(self._allocate(size, undo))
            new_slots -= size
            missing_slots -= size
        return chunks

    def _extra_slots(self, missing_slots: int, affordable: int) -> int:
        """Return how many slots to allocate for later additions, beyond those that are missing now.

        Growing by half makes many small additions cheap, but most of the free memory stays for searches.
        """
        unsorted_rows = sum(chunk.used for chunk in self.chunks if chunk.slots is None)
        tail_slots = min(int(self.count * TAIL_FRACTION), TAIL_ROWS) if self.n_list else 0
        desired = max(unsorted_rows // 2, tail_slots) - missing_slots
        allowed = (affordable - missing_slots) // 4
        return max(min(desired, allowed), 0)

    def _fill_spare_slots(self, chunks: list[Chunk], blocks: Iterable[Matrix]) -> int:
        """Write the rows into the spare slots of ``chunks``, and update that list. Return the new count."""
        position = 0
        count = self.count
        for block in blocks:
            while len(block):
                if not chunks[position].spare_slots:
                    position += 1
                chunk = chunks[position]
                spare_slots = chunk.spare_slots
                part = block[:spare_slots]
                block = block[spare_slots:]
                self._write(chunk, part)
                chunks[position] = chunk._replace(start=count - chunk.used, used=chunk.used + len(part))
                count += len(part)
        return count

    def _allocate(self, slots: int, undo: ExitStack) -> Chunk:
        """Return an empty chunk. Closing ``undo`` frees it."""
        device = self.gpu.device
        vectors = undo.enter_context(device.zeros((slots, self.pitch), self.dtype))
        norms = undo.enter_context(device.zeros(slots if self.dtype.kind == "f" else 1))
        list_offsets = None
        if self.n_list:
            list_offsets = undo.enter_context(
                device.zeros(self.n_list + 1 + slots * self._list_words, np.uint32)
            )
        return Chunk(vectors, norms, list_offsets, start=0, used=0)

    def _write(self, chunk: Chunk, vectors: Matrix) -> None:
        """Write the vectors into the slots after the chunk's used ones."""
        if isinstance(vectors, BufferRows):
            self._pool.run_job(vectors.copy_to, span_of(chunk.vectors), chunk.used, self.half)
            return
        vector_bytes = self._vector_bytes
        rows_per_write = SLICE_BYTES // vector_bytes or 1
        for start in range(0, len(vectors), rows_per_write):
            rows = pad_columns(vectors[start : start + rows_per_write], self.pitch, self.dtype)
            target = span_of(chunk.vectors).part(vector_bytes * (chunk.used + start), rows.nbytes)
            self.gpu.write(target, rows)

    # Moving rows

    def compact(self, rows: Indices) -> None:
        """Keep only these rows, which ascend, and number them anew. They move later, in `finish_moves`."""
        self.finish_moves()
        chunks = tuple(chunk.after_compaction(rows) for chunk in self.chunks)
        count = len(rows)
        self.newest_rows = self._no_rows
        # One statement, so that Ctrl-C cannot come between the stores.
        self.chunks, self.count, self._has_gaps = chunks, count, True

    def clear(self) -> None:
        chunks = tuple(chunk._replace(used=0) for chunk in self.chunks)
        # One statement, so that Ctrl-C cannot come between the stores.
        self.chunks, self.count, self.newest_rows = chunks, 0, self._no_rows

    def reorder(self, first: int, stop: int, rows: Indices, list_offsets: NDArray[np.uint32]) -> None:
        """Merge ``chunks[first:stop]`` into one sorted chunk, which has their ``rows`` in that order."""
        self._pool.run_job(self._rebuild_chunks, first, stop, rows, list_offsets)
        self._restore_spilled()

    def finish_moves(self) -> None:
        """Upload any rows that were spilled to the host, and close the gaps that a compaction has left."""
        self._restore_spilled()
        if self._has_gaps:
            self._pool.run_job(self._close_gaps)
            self._has_gaps = False

    def _close_gaps(self) -> None:
        """Rebuild the chunks as full ones that are in order, and merge neighbours that fit one chunk."""
        self._restore_spilled()  # An earlier attempt of this job may have spilled a chunk.
        position = 0
        while position < len(self.chunks):
            chunk = self.chunks[position]
            stop = position + count_mergeable(self.chunks[position:], self.chunk_rows)
            rows = np.arange(chunk.start, self.chunks[stop - 1].stop)
            if stop > position + 1 or chunk.slots is not None or chunk.spare_slots:
                self._rebuild_chunks(position, stop, rows)
                self._restore_spilled()
            if len(rows):  # Otherwise the chunks are gone, and the next one has taken their position.
                position += 1

    def _rebuild_chunks(
        self, first: int, stop: int, rows: Indices, list_offsets: NDArray[np.uint32] | None = None
    ) -> None:
        """Replace ``chunks[first:stop]`` with one chunk that has just ``rows``, or with none if it is empty.

        If the GPU cannot hold the new chunk beside the old ones, the rows are spilled to the host instead. So
        `_restore_spilled` must follow.
        """
        old_chunks = self.chunks[first:stop]
        start = old_chunks[0].start
        new_chunks: tuple[Chunk, ...] = ()
        spilled = None
        if len(rows) > max(self.row_capacity.affordable_rows, 0):
            spilled = SpilledChunk(first, start, self._read_rows(rows), list_offsets, self._pool.budget.limit)
        elif len(rows):
            with ExitStack() as undo:
                new_chunks = (self._allocate(len(rows), undo).mark_full(start, list_offsets, self.n_list),)
                gather(self.gpu, old_chunks, rows, new_chunks[0].vectors)
                undo.pop_all()

        # One statement, so that Ctrl-C cannot come between the two stores.
        self.chunks, self._spilled = (*self.chunks[:first], *new_chunks, *self.chunks[stop:]), spilled
        for chunk in old_chunks:
            chunk.close()

    def _restore_spilled(self) -> None:
        """Put a spilled chunk back on the GPU, under the budget that it had when it left."""
        if self._spilled:
            self._pool.restore(self._spilled.budget_limit, partial(self._upload_spilled, self._spilled))

    def _upload_spilled(self, spilled: SpilledChunk) -> None:
        with ExitStack() as undo:
            chunk = self._allocate(len(spilled.vectors), undo)
            self._write(chunk, spilled.vectors)
            chunk = chunk.mark_full(spilled.start, spilled.list_offsets, self.n_list)
            undo.pop_all()
        chunks = (*self.chunks[: spilled.position], chunk, *self.chunks[spilled.position :])
        # One statement, so that Ctrl-C cannot come between the two stores.
        self.chunks, self._spilled = chunks, None

    # Reading

    def gather(self, rows: Indices) -> NDArray[Any]:
        return self._pool.run_job(self._read_rows, rows)

    def _read_rows(self, rows: Indices) -> NDArray[Any]:
        """Copy some rows to the host, without their padding. Call this in a job of the pool."""
        out = np.empty((len(rows), self.columns), self.dtype)
        max_bytes = min(self.gpu.workspace_bytes() // 2, self.gpu.max_binding_bytes, SLICE_BYTES)
        for part in split_slices(len(rows), max(max_bytes // self._vector_bytes, 1)):
            shape = (part.stop - part.start, self.pitch)
            with self.gpu.pooled_buffer(shape, self.dtype) as buffer:
                gather(self.gpu, self.chunks, rows[part], buffer)
                out[part] = buffer.read()[:, : self.columns]
        return out

    def parts(self) -> list[Buffer]:
        return [chunk.vectors.view(0, chunk.used) for chunk in self.chunks]

    def close(self) -> None:
        for chunk in self.chunks:
            chunk.close()
        # One statement, so that Ctrl-C cannot come between the stores.
        self.chunks, self.count, self._spilled = (), 0, None
