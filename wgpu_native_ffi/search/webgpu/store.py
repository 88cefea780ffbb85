"""A `VectorStore` on the GPU, in as many chunks as the binding size makes necessary."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..._util.blocks import slices
from ..._util.closing import Closing
from ..._util.sizes import ceil_div
from ...compute.engine import Numbers
from ...compute.gpu import Gpu
from ...errors import InputError
from ...gpu.buffer import Buffer
from ...gpu.internal import SLICE_BYTES, span_of
from ..protocol import Matrix
from ..tuning import EngineTuning
from .capacity import Capacity
from .chunks import Chunk, gather, mergeable, padded
from .resident import BufferRows

# A store with lists takes small additions into a chunk of up to so many rows, and sorts it once it is full.
TAIL_ROWS, TAIL_FRACTION = 4096, 1 / 16
MAX_NEWEST = 64


class Spilled(NamedTuple):
    """A chunk's rows on the host, while the GPU cannot hold both its old buffers and its new ones."""

    place: int
    start: int
    vectors: NDArray[Any]
    list_offsets: NDArray[np.uint32] | None
    limit: int  # The pool's, when the rows left


class DeviceVectors(Closing):
    """A row has ``columns`` values, padded with zeros to ``pitch``. A query takes ``width`` vec4s.

    With ``n_list`` above 0, chunks can have list offsets. Only rows of floats have norms.
    With lists, ``newest`` is a copy of the last few rows, if they came from the host in small additions.
    Free memory is read in the pool's jobs, so that other threads' scratch memory does not count as taken.
    """

    def __init__(
        self, gpu: Gpu, tuning: EngineTuning, dim: int, dtype: np.dtype[Any], n_list: int = 0, words: int = 0
    ) -> None:
        self.gpu = gpu
        self.tuning = tuning
        self.dim = dim
        self.dtype = dtype
        self.n_list = n_list
        self.half, self.is_bits = bool(dtype == np.float16), bool(dtype == np.uint8)
        in_vec4 = 16 if self.is_bits else 4
        self.width = ceil_div(dim, in_vec4)
        self.columns, self.pitch = words or dim, words or in_vec4 * self.width
        self.chunks: tuple[Chunk, ...] = ()
        self.count = 0
        self.newest = self._no_rows = np.empty((0, self.columns), dtype)
        self._has_gaps = False
        self._spilled: Spilled | None = None
        self._pool, self._vector_bytes = gpu.pool, self.pitch * dtype.itemsize
        self.chunk_rows = gpu.binding_bytes // self._vector_bytes
        if 16 * self.width > gpu.window_bytes:
            raise InputError(
                f"A row of dimension {dim:,} does not fit one binding of {gpu.binding_bytes:,} bytes. "
                'Use a device with a larger max_storage_buffer_binding_size, or device="cpu".'
            )
        if n_list >= gpu.binding_bytes // 8:
            raise InputError(
                f"With bindings of {gpu.binding_bytes:,} bytes, n_list must be under "
                f"{gpu.binding_bytes // 8:,}, not {n_list:,}."
            )
        self.capacity = Capacity(self._pool, self._vector_bytes, dtype, self.chunk_rows, n_list)

    def __len__(self) -> int:
        return self.count

    # Appending

    def admit(self, count: int, removed: int = 0, replaced: int = 0, is_peak: bool = True) -> bool:
        """Removed and replaced rows count as free. Below its peak count, an index may use the overdraft."""
        if not count or (self.chunks and count <= self.chunks[-1].spare and not self.capacity.is_overdrawn):
            return False
        overdraft = self.capacity.overdraft
        freed = removed + (min(replaced, overdraft) if is_peak else overdraft)
        return self._pool.run_job(self._shortfall, count, freed) > overdraft

    def _shortfall(self, count: int, tolerated: int) -> int:
        """How many of so many more rows there is no memory for. Raises if that is more than is tolerated."""
        short = count - self.capacity.affordable - sum(chunk.spare for chunk in self.chunks[-1:])
        if short > tolerated:
            raise self.capacity.refusal(count, short - tolerated)
        return short

    def reserve(self, count: int) -> int:
        limit = min(self.tuning.max_streamed_bytes // self.capacity.row_bytes, self.chunk_rows)
        return self._pool.run_job(self._reserve, min(count, limit))

    def _reserve(self, count: int) -> int:
        if (affordable := self.capacity.affordable) < 1:
            raise self._pool.refusal(self.capacity.headroom + self.capacity.row_bytes)
        with ExitStack() as undo:
            self.chunks = (self._allocate(max(min(count, affordable // 4), 1), undo),)
            undo.pop_all()
        return self.chunks[0].spare

    def append(self, blocks: Iterable[Matrix], count: int) -> None:
        """New rows go beyond the used ones, so nothing shows until the last lines."""
        self.settle()
        old, newest = self.chunks, self._no_rows
        if self.n_list and count <= MAX_NEWEST and isinstance((blocks := list(blocks))[0], np.ndarray):
            newest = np.concatenate((self.newest, *blocks))[-MAX_NEWEST:]
        if old and old[-1].spare >= count:
            total = self._fill(chunks := [old[-1]], blocks)
        else:
            with ExitStack() as undo:
                total = self._fill(chunks := self._pool.run_job(self._grown, count, undo), blocks)
                undo.pop_all()
        # This is one statement, so that Ctrl-C cannot split it.
        self.chunks, self.count, self.newest = (*old[:-1], *chunks), total, newest
        if old and chunks[0].vectors is not old[-1].vectors:
            old[-1].close()

    def _grown(self, rows: int, undo: ExitStack) -> list[Chunk]:
        """The last chunk, or a larger copy of it, and new chunks: together they have ``rows`` spare slots."""
        undo.close()  # What an earlier attempt of this job has allocated
        chunks, capacity = list(self.chunks[-1:]), self.capacity
        missing = rows - sum(chunk.spare for chunk in chunks)
        if missing <= 0:
            return chunks
        is_short = self._shortfall(rows, capacity.overdraft) > 0
        affordable = capacity.affordable + capacity.overdraft * is_short

        # Growing by half makes many small additions cheap, but most of what is left stays for searches.
        unsorted = sum(chunk.used for chunk in self.chunks if chunk.slots is None)
        tail = min(int(self.count * TAIL_FRACTION), TAIL_ROWS) if self.n_list else 0
        missing += max(min(max(unsorted // 2, tail) - missing, (affordable - missing) // 4), 0)
        last = chunks[0] if chunks and chunks[0].slots is None else None
        # Few chunks search faster, but until the copy is done both are held.
        if last and len(last.vectors) < self.chunk_rows and len(last.vectors) + missing <= affordable:
            size = min(len(last.vectors) + missing, self.chunk_rows)
            chunks[0] = self._allocate(size, undo)._replace(start=last.start, used=last.used)
            chunks[0].vectors.view(0, last.used).copy_from(last.vectors.view(0, last.used))
            missing -= size - len(last.vectors)
        while (spare := sum(chunk.spare for chunk in chunks)) < rows:
            size = min(max(missing, rows - spare), self.chunk_rows)
            chunks.append(self._allocate(size, undo))
            missing -= size
        return chunks

    def _fill(self, chunks: list[Chunk], blocks: Iterable[Matrix]) -> int:
        """Write into the spare slots of ``chunks``, and update those. Returns the new count."""
        place, total = 0, self.count
        for block in blocks:
            while len(block):
                place += not chunks[place].spare
                chunk, spare = chunks[place], chunks[place].spare
                part, block = block[:spare], block[spare:]
                self._write(chunk, part)
                chunks[place] = chunk._replace(start=total - chunk.used, used=chunk.used + len(part))
                total += len(part)
        return total

    def _allocate(self, rows: int, undo: ExitStack) -> Chunk:
        zeros = self.gpu.device.zeros
        vectors = undo.enter_context(zeros((rows, self.pitch), self.dtype))
        norms = undo.enter_context(zeros(rows if self.dtype.kind == "f" else 1))
        offsets = undo.enter_context(zeros(self.n_list + 1 + rows, np.uint32)) if self.n_list else None
        return Chunk(vectors, norms, offsets, 0, 0)

    def _write(self, chunk: Chunk, vectors: Matrix) -> None:
        if isinstance(vectors, BufferRows):
            self._pool.run_job(vectors.copy_to, span_of(chunk.vectors), chunk.used, self.half)
            return
        size, step = self._vector_bytes, SLICE_BYTES // self._vector_bytes or 1
        for start in range(0, len(vectors), step):
            rows = padded(vectors[start : start + step], self.pitch, self.dtype)
            target = span_of(chunk.vectors).part(size * (chunk.used + start), rows.nbytes)
            self.gpu.write(target, rows)

    # Moving rows

    def compact(self, rows: Numbers) -> None:
        """Only the numbers change here. The rows move in `settle`, which can be interrupted and resumed."""
        self.settle()
        chunks, count = tuple(chunk.keeping(rows) for chunk in self.chunks), len(rows)
        self.newest = self._no_rows
        self.chunks, self.count, self._has_gaps = chunks, count, True  # One statement, for Ctrl-C

    def clear(self) -> None:
        chunks = tuple(chunk._replace(used=0) for chunk in self.chunks)
        self.chunks, self.count, self.newest = chunks, 0, self._no_rows  # One statement, for Ctrl-C

    def reorder(self, place: int, end: int, rows: Numbers, list_offsets: NDArray[np.uint32]) -> None:
        """Make the chunks from ``place`` up to ``end`` one, which has their ``rows`` in that order."""
        self._pool.run_job(self._rebuild, place, end, rows, list_offsets)
        self._restore_spilled()

    def settle(self) -> None:
        """Finish moving rows."""
        self._restore_spilled()
        if self._has_gaps:
            self._pool.run_job(self._close_gaps)
            self._has_gaps = False

    def _close_gaps(self) -> None:
        self._restore_spilled()
        place = 0
        while place < len(self.chunks):
            end, first = place + mergeable(self.chunks[place:], self.chunk_rows), self.chunks[place]
            rows = np.arange(first.start, self.chunks[end - 1].stop)
            if end > place + 1 or first.slots is not None or first.spare:
                self._rebuild(place, end, rows)
                self._restore_spilled()
            place += bool(len(rows))

    def _rebuild(
        self, place: int, end: int, rows: Numbers, offsets: NDArray[np.uint32] | None = None
    ) -> None:
        """Replace some chunks with one that has just ``rows``. `_restore_spilled` must follow."""
        old, spilled = self.chunks[place:end], None
        new: tuple[Chunk, ...] = ()
        if len(rows) > max(self.capacity.affordable, 0):
            spilled = Spilled(place, old[0].start, self._read(rows), offsets, self._pool.budget.limit)
        elif len(rows):
            with ExitStack() as undo:
                new = (self._allocate(len(rows), undo).filled(old[0].start, offsets),)
                gather(self.gpu, old, rows, new[0].vectors)
                undo.pop_all()
        self.chunks, self._spilled = (*self.chunks[:place], *new, *self.chunks[end:]), spilled
        for chunk in old:
            chunk.close()

    def _restore_spilled(self) -> None:
        if self._spilled:
            self._pool.restore(self._spilled.limit, partial(self._upload, self._spilled))

    def _upload(self, spilled: Spilled) -> None:
        with ExitStack() as undo:
            chunk = self._allocate(len(spilled.vectors), undo)
            self._write(chunk, spilled.vectors)
            chunk = chunk.filled(spilled.start, spilled.list_offsets)
            undo.pop_all()
        chunks = (*self.chunks[: spilled.place], chunk, *self.chunks[spilled.place :])
        self.chunks, self._spilled = chunks, None

    # Reading

    def gather(self, rows: Numbers) -> NDArray[Any]:
        return self._pool.run_job(self._read, rows)

    def _read(self, rows: Numbers) -> NDArray[Any]:
        out = np.empty((len(rows), self.columns), self.dtype)
        max_bytes = min(self.gpu.workspace() // 2, self.gpu.binding_bytes, SLICE_BYTES)
        for part in slices(len(rows), max_bytes // self._vector_bytes or 1):
            shape = part.stop - part.start, self.pitch
            with self.gpu.pooled_buffer(shape, self.dtype) as buffer:
                gather(self.gpu, self.chunks, rows[part], buffer)
                out[part] = buffer.read()[:, : self.columns]
        return out

    def parts(self) -> list[Buffer]:
        return [chunk.vectors.view(0, chunk.used) for chunk in self.chunks]

    def close(self) -> None:
        for chunk in self.chunks:
            chunk.close()
        self.chunks, self.count, self._spilled = (), 0, None
