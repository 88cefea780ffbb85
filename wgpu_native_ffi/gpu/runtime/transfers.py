"""Moving bytes between the host and buffers, in slices, at any offset and of any length."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..._util.blocks import leading_blocks
from ..._util.sizes import power_of_two_below, round_up
from ...errors import StateError, ValidationError
from ...native import callbacks, ffi, lib
from .passes import Encoder, add_counted_pass
from .queue import MAX_UNSENT_BYTES, Queue, Recorder
from .resources import RECEIPT_BYTES, STAGING, Block, Span

# Whole words up to this size skip the slicing, which would be a good part of their round trip.
SMALL_BYTES = 2**16

_READ = lib.WGPUMapMode_Read

SLICE_BYTES = MAX_UNSENT_BYTES
_BYTE = np.dtype(np.uint8)


class Readback:
    """A copy of whole words on its way to the host, with a receipt for all the work up to it."""

    __slots__ = ("_expected", "_mailbox", "_nbytes", "_queue", "_staging")

    def __init__(self, queue: Queue, staging: Block, nbytes: int) -> None:
        """It takes charge of a staging block from the pool."""
        self._queue, self._nbytes = queue, nbytes
        self._staging: Block | None = staging
        if staging.mapping is None:
            mailbox = callbacks.Mailbox()
            info = ffi.new("WGPUBufferMapCallbackInfo *", mailbox.info(callbacks.on_map))[0]
            staging.mapping = mailbox, info
        self._mailbox: callbacks.Mailbox = staging.mapping[0]

    def map(self, expected: int) -> None:
        """Call it once the copy is submitted, under the lock, with the count that the receipt must show."""
        staging: Any = self._staging
        self._expected = expected
        self._mailbox.events.clear()
        self._queue.context.calls.wgpuBufferMapAsync(
            staging.handle, _READ, 0, RECEIPT_BYTES + self._nbytes, staging.mapping[1]
        )

    @property
    def has_arrived(self) -> bool:
        """As of the last poll."""
        return bool(self._mailbox.events)

    def wait(self) -> callbacks.Event:
        """After a timeout or an interrupt, this can be called again."""
        if self._staging is None:
            raise StateError("The readback has failed, or was closed.")
        return self._queue.context.wait_for(self._mailbox)

    def copy_into(self, out: NDArray[Any], skip: int = 0) -> None:
        """Wait for the bytes, and fill the contiguous ``out`` with those after the first ``skip``. Once."""
        context, nbytes = self._queue.context, self._nbytes
        try:
            event = self.wait()
            with context.lock:
                context.enter()
                staging: Any = self._staging
                if event is not callbacks.SUCCESS:
                    raise ValidationError(f"The buffer could not be read back: {event.message}")
                mapped = lib.wgpuBufferGetConstMappedRange(staging.handle, 0, RECEIPT_BYTES + nbytes)
                self._queue.receipts.require(mapped, self._expected)
                ffi.memmove(out, mapped + (RECEIPT_BYTES + skip), min(out.nbytes, nbytes - skip))
                context.calls.wgpuBufferUnmap(staging.handle)
                self._staging = None
                self._queue.pool.release(staging)
                context.check()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        # A map may be pending, and submitting such a buffer aborts: it must not go back to the pool.
        staging, self._staging = self._staging, None
        if staging:
            self._queue.pool.free(staging)


def start_readback(queue: Queue, span: Span | None, work: Recorder | None = None) -> Readback:
    """Submit ``work`` and a copy of the span as one. Without a span, the receipt is all that is read."""
    nbytes = span.nbytes if span else 0
    if span:
        span.block.require_usage("CopySrc")
    staging = queue.pool.acquire(nbytes, STAGING, exact=not span)
    readback = Readback(queue, staging, nbytes)
    try:
        queue.submit(work, partial(record_copy, queue, span, staging, bool(work)), readback.map)
    except BaseException:
        readback.close()
        raise
    return readback


def record_copy(
    queue: Queue, span: Span | None, staging: Block, follows_work: bool, encoder: Encoder
) -> None:
    receipts = queue.receipts
    # A copy alone needs no pass, if it is the first to fetch the present count: nothing stale can match that.
    if not encoder.is_counted and (follows_work or receipts.is_copied or receipts.owes_flag):
        add_counted_pass(encoder)
    encoder.is_counted = encoder.has_copy = True
    if span:
        source = queue.require(span.block), span.offset
        lib.wgpuCommandEncoderCopyBufferToBuffer(
            encoder.handle, *source, staging.handle, RECEIPT_BYTES, span.nbytes
        )
    receipts.record_copy(encoder.handle, staging.handle)


def finish(queue: Queue) -> None:
    """Wait for all that has been submitted or written, and raise unless it has run."""
    if queue.is_proven:
        queue.wait()  # A host may have submitted work of its own.
    else:
        start_readback(queue, None).copy_into(np.empty(0))


class Piece(NamedTuple):
    """A submitted part of a read. ``collect`` waits for it, and puts it in its place."""

    readback: Readback
    collect: Callable[[], None]


def slice_bytes(queue: Queue, available: int) -> int:
    """The size of a piece, whose staging buffer may take so much memory."""
    return max(power_of_two_below(min(MAX_UNSENT_BYTES, available, queue.pool.largest_staging)), 4)


def buffer_pieces(queue: Queue, span: Span, out: NDArray[Any]) -> Iterator[Piece]:
    """Each is submitted when it is asked for. ``out`` is contiguous, and has the span's size."""
    flat = np.asarray(out).reshape(-1).view(np.uint8)  # A matrix or masked array has no flat view as bytes.
    step, done = slice_bytes(queue, queue.pool.available), 0
    while done < span.nbytes:
        skip = (span.offset + done) % 4
        count = min(step - skip, span.nbytes - done)
        readback = start_readback(queue, span.part(done - skip, round_up(skip + count, 4)))
        yield Piece(readback, partial(readback.copy_into, flat[done : done + count], skip))
        done += count


def collect_in_turn(pieces: Callable[..., Iterator[Piece]], *arguments: Any) -> None:
    """One piece at a time, so that a read of any size needs little memory."""
    for piece in pieces(*arguments):
        piece.collect()


def read(queue: Queue, span: Span, out: NDArray[Any], work: Recorder | None = None) -> NDArray[Any]:
    """Fill the contiguous ``out`` from the span, once ``work`` has run."""
    pool, nbytes = queue.pool, span.nbytes
    is_words = 0 < nbytes <= pool.largest_staging and not (span.offset | nbytes) % 4
    if is_words and nbytes <= SMALL_BYTES < pool.available:
        start_readback(queue, span, work).copy_into(out)
    else:
        if work:
            queue.submit(work)
        pool.run_job(collect_in_turn, buffer_pieces, queue, span, out)
    return out


def write(queue: Queue, span: Span, array: NDArray[Any], dtype: np.dtype[Any], pad: bool = False) -> None:
    """Fill ``span`` with ``array`` as ``dtype``.

    Only whole words can be written, so the rest of a word at either end is read first. With ``pad``,
    the bytes after the span are known to be unused.
    """
    block, offset, nbytes = span
    block.require_usage("CopyDst")
    if 0 < nbytes <= SMALL_BYTES and not (offset | nbytes) % 4 and queue.unsent < MAX_UNSENT_BYTES:
        queue.write(block, offset, np.ascontiguousarray(array, dtype))
        return
    if span.nbytes > SLICE_BYTES:
        queue.wait()  # If earlier work is to time out, then before anything is written.
    head, tail = span.offset % 4, -(span.offset + span.nbytes) % 4
    position = span.offset - head
    carried = _bytes_of(queue, span.part(-head, head)) if head else b""
    ending = _bytes_of(queue, span.part(span.nbytes, tail)) if tail and not pad else bytes(tail)
    for index in leading_blocks(array, max(SLICE_BYTES // dtype.itemsize, 1)):
        piece = np.ascontiguousarray(array[index], dtype).reshape(-1).view(np.uint8)
        data = np.concatenate((np.frombuffer(carried, np.uint8), piece)) if carried else piece
        whole = len(data) // 4 * 4
        queue.send_writes()
        queue.write(span.block, position, data[:whole])
        position += whole
        carried = data[whole:].tobytes()
    if carried:
        queue.write(span.block, position, carried + ending)


def _bytes_of(queue: Queue, span: Span) -> bytes:
    return read(queue, span, np.empty(span.nbytes, _BYTE)).tobytes()
