"""Moves bytes between the host and buffers, at any offset and of any length.

WebGPU moves only whole words, so the functions here widen a range to word boundaries. They cut a large
transfer into slices, so that it needs little extra memory. They take the device's lock for each step, and do
not hold it while they wait.

A *readback* copies a span to a staging buffer, maps that buffer, and copies the bytes out. The staging buffer
starts with a receipt (see receipts.py), which is checked before any byte is used. Submitting a buffer that is
mapped, or whose map is pending, aborts the process. So a staging buffer goes back to the pool only after it
has been unmapped, and is freed after any failure.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..._util.blocks import block_indices
from ..._util.sizes import power_of_two_at_most, round_up
from ...errors import StateError, ValidationError
from ...native import callbacks, ffi, lib
from .passes import Encoder, add_counted_pass
from .queue import MAX_UNSENT_BYTES, Queue, Recorder
from .resources import RECEIPT_BYTES, STAGING_USAGE, WORD_BYTES, Block, Span

# A transfer of whole words up to this size skips the slicing, which would be a good part of its round trip.
SMALL_TRANSFER_BYTES = 2**16
# A large write goes in slices of this size, so that each slice is submitted before the next is written.
SLICE_BYTES = MAX_UNSENT_BYTES
MAX_PIECE_BYTES = 16 * 2**20  # A large read goes in pieces of at most this size.

_MAP_MODE_READ = lib.WGPUMapMode_Read
_BYTE_DTYPE = np.dtype(np.uint8)


class Readback:
    """A copy of whole words on its way to the host, with a receipt for all the work before it.

    It takes charge of a staging block from the pool. `copy_into` gives the block back, and `close` frees it.
    """

    __slots__ = ("_expected_count", "_mailbox", "_nbytes", "_queue", "_staging")

    def __init__(self, queue: Queue, staging: Block, nbytes: int) -> None:
        self._queue = queue
        self._nbytes = nbytes
        self._staging: Block | None = staging  # None once the readback is collected or closed.
        if staging.map_callback is None:
            mailbox = callbacks.Mailbox()
            callback_info = ffi.new("WGPUBufferMapCallbackInfo *", mailbox.callback_info(callbacks.on_map))[0]
            staging.map_callback = (mailbox, callback_info)
        self._mailbox: callbacks.Mailbox = staging.map_callback[0]

    def map(self, expected_count: int) -> None:
        """Start to map the staging buffer, and note the count that its receipt must show.

        Call this under the lock, once the copy has been submitted.
        """
        staging: Any = self._staging
        self._expected_count = expected_count
        self._mailbox.events.clear()
        _, callback_info = staging.map_callback
        self._queue.context.calls.wgpuBufferMapAsync(
            staging.handle, _MAP_MODE_READ, 0, RECEIPT_BYTES + self._nbytes, callback_info
        )

    @property
    def has_arrived(self) -> bool:
        """True if the map had ended, in success or failure, when the device was last polled."""
        return bool(self._mailbox.events)

    def wait(self) -> callbacks.Event:
        """Wait for the map to end, and return its event. After a timeout or Ctrl-C, this can be repeated."""
        if self._staging is None:
            raise StateError("The readback has failed, or was closed.")
        return self._queue.context.wait_for(self._mailbox)

    def copy_into(self, out: NDArray[Any], skip: int = 0) -> None:
        """Wait for the bytes, check their receipt, and copy all but the first ``skip`` of them to ``out``.

        ``out`` must be contiguous. Call this at most once: any failure, even a timeout, closes the readback.
        """
        context = self._queue.context
        nbytes = self._nbytes
        try:
            event = self.wait()
            with context.lock:
                context.enter()
                staging: Any = self._staging
                if event is not callbacks.SUCCESS:
                    raise ValidationError(f"The buffer could not be read back: {event.message}")

                mapped = lib.wgpuBufferGetConstMappedRange(staging.handle, 0, RECEIPT_BYTES + nbytes)
                self._queue.receipts.require(mapped, self._expected_count)
                ffi.memmove(out, mapped + (RECEIPT_BYTES + skip), min(out.nbytes, nbytes - skip))
                context.calls.wgpuBufferUnmap(staging.handle)

                self._staging = None
                self._queue.pool.release(staging)
                context.check()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        """Give up the result. The staging buffer is freed and not pooled, as its map may still be pending."""
        # One statement, so that Ctrl-C or another thread cannot come between taking the block and the store.
        staging, self._staging = self._staging, None
        if staging:
            self._queue.pool.free(staging)


def start_readback(queue: Queue, span: Span | None, work: Recorder | None = None) -> Readback:
    """Submit ``work`` and then a copy of the span, as one submission, and return the readback.

    The span must be whole words. Without a span, the receipt is all that is read.
    """
    nbytes = 0
    if span:
        span.block.require_usage("CopySrc")
        nbytes = span.nbytes

    # A receipt alone gets an empty staging buffer, so that a wait needs none of the budget.
    staging = queue.pool.acquire(nbytes, STAGING_USAGE, exact=span is None)
    readback = Readback(queue, staging, nbytes)
    try:
        follows_work = work is not None
        queue.submit(work, partial(record_copy, queue, span, staging, follows_work), readback.map)
    except BaseException:
        readback.close()
        raise
    return readback


def record_copy(
    queue: Queue, span: Span | None, staging: Block, follows_work: bool, encoder: Encoder
) -> None:
    """Record a readback's copies of the span, if there is one, and of the receipt to a staging buffer.

    ``follows_work`` says whether the encoder has other commands before these copies.
    """
    receipts = queue.receipts
    # A receipt proves something only if its count is new. So a counted pass must raise the count if there is
    # work or an upload to prove, or if a stale staging buffer may hold the present count already.
    if not encoder.is_counted and (follows_work or receipts.is_count_copied or receipts.owes_upload_flag):
        add_counted_pass(encoder)
    encoder.is_counted = True
    encoder.copies_counter = True

    if span:
        source_handle = queue.require(span.block)
        lib.wgpuCommandEncoderCopyBufferToBuffer(
            encoder.handle, source_handle, span.offset, staging.handle, RECEIPT_BYTES, span.nbytes
        )
    receipts.record_copy(encoder.handle, staging.handle)


def wait_and_verify(queue: Queue) -> None:
    """Wait for all that has been submitted or written, and raise `DeviceLostError` unless it has run."""
    if queue.is_proven:
        queue.wait()  # Our work has run, but a host may have submitted work of its own.
    else:
        start_readback(queue, None).copy_into(np.empty(0))


class Piece(NamedTuple):
    """One part of a read, which has been submitted."""

    readback: Readback
    collect: Callable[[], None]  # Waits for the part, and puts it in its place in the result.


def choose_piece_bytes(queue: Queue, available_bytes: int) -> int:
    """Return the size for a read's pieces, a power of two, if a staging buffer may take this much memory."""
    max_bytes = min(MAX_PIECE_BYTES, available_bytes, queue.pool.max_staging_bytes)
    return max(power_of_two_at_most(max_bytes), WORD_BYTES)


def submit_buffer_pieces(queue: Queue, span: Span, out: NDArray[Any]) -> Iterator[Piece]:
    """Yield the pieces that read a span into ``out``. Each is submitted when it is asked for.

    ``out`` must be contiguous, and have the span's size.
    """
    # `asarray` is needed because a matrix or a masked array has no flat view as bytes.
    out_bytes = np.asarray(out).reshape(-1).view(np.uint8)
    piece_bytes = choose_piece_bytes(queue, queue.pool.available)

    start = 0
    while start < span.nbytes:
        # A copy starts at a word boundary, so it may begin with some bytes that are not wanted.
        skip = (span.offset + start) % WORD_BYTES
        nbytes = min(piece_bytes - skip, span.nbytes - start)
        whole_words = span.part(start - skip, round_up(skip + nbytes, WORD_BYTES))
        readback = start_readback(queue, whole_words)
        yield Piece(readback, partial(readback.copy_into, out_bytes[start : start + nbytes], skip))
        start += nbytes


def collect_in_turn(start_pieces: Callable[..., Iterator[Piece]], *arguments: Any) -> None:
    """Collect each piece before the next is submitted, so that a read of any size needs little memory."""
    for piece in start_pieces(*arguments):
        piece.collect()


def read(queue: Queue, span: Span, out: NDArray[Any], work: Recorder | None = None) -> NDArray[Any]:
    """Run ``work`` if it is given, then fill the contiguous array ``out`` from the span, and return it."""
    pool = queue.pool
    nbytes = span.nbytes
    is_whole_words = span.offset % WORD_BYTES == 0 and nbytes % WORD_BYTES == 0
    is_small = 0 < nbytes <= SMALL_TRANSFER_BYTES and nbytes <= pool.max_staging_bytes

    if is_whole_words and is_small and pool.available > SMALL_TRANSFER_BYTES:
        start_readback(queue, span, work).copy_into(out)
    else:
        if work:
            queue.submit(work)
        pool.run_job(collect_in_turn, submit_buffer_pieces, queue, span, out)
    return out


def write(queue: Queue, span: Span, array: NDArray[Any], dtype: np.dtype[Any], pad: bool = False) -> None:
    """Fill ``span`` with ``array``, converted to ``dtype``.

    Only whole words can be written. If the span starts or ends inside a word, the rest of that word is read
    first and written back. With ``pad``, the bytes after the span are known to be unused, and become zeros.
    """
    block, offset, nbytes = span
    block.require_usage("CopyDst")
    is_whole_words = offset % WORD_BYTES == 0 and nbytes % WORD_BYTES == 0
    if is_whole_words and 0 < nbytes <= SMALL_TRANSFER_BYTES and queue.unsent_bytes < MAX_UNSENT_BYTES:
        queue.write(block, offset, np.ascontiguousarray(array, dtype))
        return

    if nbytes > SLICE_BYTES:
        queue.wait()  # If earlier work times out, it does so here, and not with the span half written.

    # The head and the tail are the bytes before and after the span that share a word with it.
    head_size = offset % WORD_BYTES
    tail_size = -(offset + nbytes) % WORD_BYTES
    head = b""
    if head_size:
        head = _read_bytes(queue, span.part(-head_size, head_size))
    tail = bytes(tail_size)
    if tail_size and not pad:
        tail = _read_bytes(queue, span.part(nbytes, tail_size))

    position = offset - head_size
    partial_word = head  # The bytes at ``position`` that do not fill a word yet, and wait for the next slice.
    values_per_slice = max(SLICE_BYTES // dtype.itemsize, 1)
    for index in block_indices(array, values_per_slice):
        slice_data = np.ascontiguousarray(array[index], dtype).reshape(-1).view(np.uint8)
        data = slice_data
        if partial_word:
            data = np.concatenate((np.frombuffer(partial_word, np.uint8), slice_data))
        whole_bytes = len(data) // WORD_BYTES * WORD_BYTES

        queue.send_writes_if_large()
        queue.write(block, position, data[:whole_bytes])
        position += whole_bytes
        partial_word = data[whole_bytes:].tobytes()

    if partial_word:
        queue.write(block, position, partial_word + tail)


def _read_bytes(queue: Queue, span: Span) -> bytes:
    return read(queue, span, np.empty(span.nbytes, _BYTE_DTYPE)).tobytes()
