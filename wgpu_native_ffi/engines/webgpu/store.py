"""Rows on the GPU, in as many chunks as the binding size makes necessary."""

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
from ...errors import InputError
from ...gpu.device import Device
from ...gpu.internal import SLICE_BYTES, Span, pooled_buffer, queue_of, span_of
from ..centre import Centre
from ..labels import Labels
from ..metrics import Metric
from ..protocol import Matrix, Numbers, Vectors
from .chunk import Chunk, directory_of, fitting, padded
from .gather import gather
from .lengths import add_lengths
from .resident import BufferRows
from .room import Room
from .steps import Steps
from .tuning import Hardware, Teams


class Parked(NamedTuple):
    """A chunk's rows on the host, where there was no room for both its old buffers and its new ones."""

    place: int
    start: int
    vectors: NDArray[Any]
    directory: NDArray[np.uint32] | None
    limit: int  # The pool's, when the rows left


class Store(Closing):
    """A row takes ``width`` vec4s, padded with zeros, and has a length: from the centre, for a distance.

    With ``n_list`` above 0, chunks can be sorted into so many lists.
    """

    def __init__(
        self, device: Device, hardware: Hardware, dim: int, dtype: np.dtype[Any], n_list: int = 0
    ) -> None:
        self.n_list = n_list
        self.device, self.hardware, self.dim, self.dtype = device, hardware, dim, dtype
        self.half = bool(dtype == np.float16)
        self.metric = Metric.DOT  # The one that it was last made ready for
        self.width = ceil_div(dim, 4)
        self.teams = Teams.of(self.width)
        self.most_exact_pairs = self.teams.most_vectors(hardware)
        self.chunks: tuple[Chunk, ...] = ()
        self.count = 0
        self.centre = Centre()
        self.measured_from: Vectors | None = None  # None is the origin.
        self._measured = 0
        self._thinned = False
        self._parked: Parked | None = None
        self._pool = queue_of(device).pool
        self._vector_bytes = 4 * self.width * dtype.itemsize
        self.chunk_rows = hardware.binding_bytes // self._vector_bytes
        if 16 * self.width > hardware.window_bytes:
            raise InputError(
                f"A row of dimension {dim:,} does not fit one binding of {hardware.binding_bytes:,} bytes. "
                'Use a device with a larger max_storage_buffer_binding_size, or device="cpu".'
            )
        if n_list >= hardware.binding_bytes // 8:
            raise InputError(
                f"With bindings of {hardware.binding_bytes:,} bytes, n_list must be under "
                f"{hardware.binding_bytes // 8:,}, not {n_list:,}."
            )
        self.room = Room(self._pool, self._vector_bytes, self.chunk_rows, n_list)
        self.origin = device.zeros(4 * self.width)

    # Growing

    def vacancies(self) -> int:
        return self.room.affordable + sum(chunk.spare for chunk in self.chunks[-1:])

    def require_room(self, rows: int, over: int) -> None:
        if (short := rows - over - self.vacancies()) > 0:
            raise self.room.refusal(rows, short, self.half)

    def reserve(self, rows: int) -> int:
        rows = max(min(rows, self.room.affordable // 4, self.chunk_rows), 1)
        if self.vacancies() < rows:
            needed = self.room.headroom + self.room.row_bytes
            raise self._pool.refusal(needed)
        with ExitStack() as undo:
            self.chunks = (self._allocate(rows, undo),)
            undo.pop_all()
        return rows

    def append(self, blocks: Iterable[Matrix], count: int, over: int = 0) -> None:
        """New rows go beyond the used ones, so nothing shows until the last lines."""
        self._settle()
        old = self.chunks
        with ExitStack() as undo:
            chunks = self._pool.run_job(self._room_for, count, over, undo)
            total, centre = self._fill(chunks, blocks)
            undo.pop_all()
        self.chunks, self.count, self.centre = (*old[:-1], *chunks), total, centre
        if old and chunks[0].vectors is not old[-1].vectors:
            old[-1].close()

    def _fill(self, chunks: list[Chunk], blocks: Iterable[Matrix]) -> tuple[int, Centre]:
        """Write into the spare slots of ``chunks``, and update those. Returns the new count and centre."""
        place, total, centre = 0, self.count, self.centre
        for block in blocks:
            centre = centre.after(block)
            while len(block):
                place += not chunks[place].spare
                chunk = chunks[place]
                part, block = block[: chunk.spare], block[chunk.spare :]
                self._write(chunk, part)
                chunks[place] = chunk._replace(start=total - chunk.used, used=chunk.used + len(part))
                total += len(part)
        return total, centre

    def _room_for(self, rows: int, over: int, undo: ExitStack) -> list[Chunk]:
        """The last chunk, or a larger copy of it, and new chunks: together they have room for ``rows``."""
        undo.close()  # What an earlier attempt of this job has allocated
        chunks = list(self.chunks[-1:])
        missing = rows - sum(chunk.spare for chunk in chunks)
        if missing <= 0:
            return chunks
        self.require_room(rows, over)
        affordable = self.room.affordable + (self.room.slack if over else 0)

        # Growing by half makes many small additions cheap, but most of what is left stays for searches.
        unsorted = sum(chunk.used for chunk in self.chunks if chunk.slots is None)
        missing += max(min(unsorted // 2 - missing, (affordable - missing) // 4), 0)
        if chunks and chunks[0].slots is None and len(chunks[0].vectors) < self.chunk_rows:
            last = chunks[0]
            capacity = min(len(last.vectors) + missing, self.chunk_rows)
            # Few chunks search faster, but until the copy is done both are held.
            if len(last.vectors) + missing <= affordable:
                chunks[0] = self._allocate(capacity, undo)._replace(start=last.start, used=last.used)
                chunks[0].vectors.view(0, last.used).copy_from(last.vectors.view(0, last.used))
                chunks[0].lengths.view(0, last.used).copy_from(last.lengths.view(0, last.used))
                missing -= capacity - len(last.vectors)
        while (room := sum(chunk.spare for chunk in chunks)) < rows:
            size = min(max(missing, rows - room), self.chunk_rows)
            chunks.append(self._allocate(size, undo))
            missing -= size
        return chunks

    def _allocate(self, rows: int, undo: ExitStack) -> Chunk:
        vectors = undo.enter_context(self.device.zeros((rows, 4 * self.width), self.dtype))
        lengths, words = undo.enter_context(self.device.zeros(rows)), self.n_list + 1 + rows
        directory = undo.enter_context(self.device.zeros(words, np.uint32)) if self.n_list else None
        return Chunk(vectors, lengths, directory, 0, 0)

    def _write(self, chunk: Chunk, vectors: Matrix) -> None:
        if isinstance(vectors, BufferRows):
            self._pool.run_job(vectors.copy_to, span_of(chunk.vectors), chunk.used, self.half)
            return
        for part in slices(len(vectors), SLICE_BYTES // self._vector_bytes or 1):
            target = chunk.vectors.view(chunk.used + part.start, chunk.used + part.stop)
            target.write(padded(vectors[part], self.width, self.dtype))

    # Rearranging

    def keep(self, rows: Numbers) -> None:
        """Only the numbers change here. The rows move in `_settle`, which can be interrupted and resumed."""
        self._settle()
        chunks, count = tuple(chunk.keeping(rows) for chunk in self.chunks), len(rows)
        self.chunks, self.count, self._measured, self._thinned = chunks, count, 0, True

    def clear(self) -> None:
        chunks, centre = tuple(chunk._replace(used=0) for chunk in self.chunks), Centre()
        self.chunks, self.count, self._measured, self.centre = chunks, 0, 0, centre

    def sort(self, place: int, end: int, labels: Labels) -> None:
        """Make some chunks one, in which each list's rows are together. ``labels`` are those rows'."""
        order, start = np.argsort(labels, kind="stable"), self.chunks[place].start
        directory = directory_of(labels, order, self.n_list)
        order += start
        self.forget_lengths(start)
        self._pool.run_job(self._rebuild, place, end, order, directory)
        self._unpark()

    def _settle(self) -> None:
        self._unpark()
        if self._thinned:
            self._pool.run_job(self._close_gaps)
            self.centre = Centre.of(self.count, self.read)
            self._thinned = False

    def _close_gaps(self) -> None:
        self._unpark()
        place = 0
        while place < len(self.chunks):
            end, first = place + fitting(self.chunks[place:], self.chunk_rows), self.chunks[place]
            rows = np.arange(first.start, self.chunks[end - 1].stop)
            if end > place + 1 or first.slots is not None or first.spare:
                self._rebuild(place, end, rows)
                self._unpark()
            place += bool(len(rows))

    def _rebuild(
        self, place: int, end: int, rows: Numbers, directory: NDArray[np.uint32] | None = None
    ) -> None:
        """Replace some chunks with one that has just ``rows``, which are theirs. `_unpark` must follow."""
        old, parked = self.chunks[place:end], None
        new: tuple[Chunk, ...] = ()
        if len(rows) > max(self.room.affordable, 0):
            parked = Parked(place, old[0].start, self.read(rows), directory, self._pool.budget.limit)
        elif len(rows):
            with ExitStack() as undo:
                new = (self._allocate(len(rows), undo).filled(old[0].start, directory),)
                gather(self.hardware, old, rows, new[0].vectors)
                undo.pop_all()
        self.chunks, self._parked = (*self.chunks[:place], *new, *self.chunks[end:]), parked
        for chunk in old:
            chunk.close()

    def _unpark(self) -> None:
        if self._parked:
            self._pool.restore(self._parked.limit, partial(self._upload, self._parked))

    def _upload(self, parked: Parked) -> None:
        with ExitStack() as undo:
            chunk = self._allocate(len(parked.vectors), undo)
            self._write(chunk, parked.vectors)
            chunk = chunk.filled(parked.start, parked.directory)
            undo.pop_all()
        self.chunks, self._parked = (*self.chunks[: parked.place], chunk, *self.chunks[parked.place :]), None

    # Using

    def read(self, rows: Numbers) -> NDArray[Any]:
        """Call it in a job of the pool."""
        out = np.empty((len(rows), self.dim), self.dtype)
        most = min(
            self.hardware.allowance(self._pool.available) // 2, self.hardware.binding_bytes, SLICE_BYTES
        )
        for part in slices(len(rows), most // self._vector_bytes or 1):
            shape = (part.stop - part.start, 4 * self.width)
            with pooled_buffer(self.device, shape, self.dtype) as gathered:
                gather(self.hardware, self.chunks, rows[part], gathered)
                out[part] = gathered.read()[:, : self.dim]
        return out

    def is_ready(self, metric: Metric) -> bool:
        return metric is self.metric and self._measured == self.count and not self._thinned

    def forget_lengths(self, start: int = 0) -> None:
        self._measured = min(self._measured, start)

    def make_ready(self, metric: Metric) -> None:
        """Bring the lengths up to date. Leaving that to the next search makes small additions cheap."""
        self._settle()
        point = self.centre.point if metric.is_distance else None
        if point is not self.measured_from:
            self._measured = 0
            self.origin.write(padded(np.zeros((1, 0)) if point is None else point[None], self.width)[0])
            self.measured_from = point
        steps = Steps(self.device, self.hardware)
        for chunk in self.chunks:
            new = min(max(self._measured - chunk.start, 0), chunk.used), chunk.used
            vectors, lengths = span_of(chunk.vectors.view(*new)), span_of(chunk.lengths.view(*new))
            add_lengths(steps, vectors, 4 * self.width, lengths, centre=self.centre_span, half=self.half)
        steps.run()
        self.metric, self._measured = metric, self.count

    @property
    def centre_span(self) -> Span | None:
        return None if self.measured_from is None else span_of(self.origin)

    def close(self) -> None:
        for chunk in self.chunks:
            chunk.close()
        self.origin.close()
        self.chunks, self.count, self._parked = (), 0, None
