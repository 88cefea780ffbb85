"""Moving bytes to the GPU and back, in slices, at any offset and of any length."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...blocks import leading_blocks
from ...errors import ValidationError
from ...native import callbacks, ffi, lib
from ...sizes import power_of_two_below, round_up
from .passes import Encoder, add_counted_pass
from .queue import MAX_UNSENT_BYTES, Queue, Recorder
from .spans import RECEIPT_BYTES, STAGING, Block, Span

SLICE_BYTES = MAX_UNSENT_BYTES
# Whole words up to this size skip the slicing, which would be a good part of their round trip.
SMALL_BYTES = 2**16

_READ = lib.WGPUMapMode_Read


class Readback:
    """A copy of whole words on its way to the host, submitted together with the work that makes them.

    It carries a receipt for that work and all before it. Without a span, the receipt is all that it reads.
    """

    __slots__ = ("_expected", "_nbytes", "_queue", "_staging")

    def __init__(
        self,
        queue: Queue,
        span: Span | None,
        work: Recorder | None = None,
        begin: Callable[[], Encoder] | None = None,
        owner: object = None,
    ) -> None:
        """If `finish_ahead` has made the commands for this ``owner``, those take the place of the work."""
        if span:
            span.block.require_usage("CopySrc")
        self._queue, self._nbytes = queue, span.nbytes if span else 0
        try:
            if not (owner is not None and queue.context.ahead and queue.submit_ahead(owner, self._map)):
                self._staging = staging = queue.pool.acquire(self._nbytes, STAGING, exact=not span)
                queue.submit(
                    partial(_record_copy, queue, span, staging, work), begin, partial(self._map, staging)
                )
        except BaseException:
            self.close()
            raise

    def _map(self, staging: Block, expected: int) -> None:
        self._staging, self._expected = staging, expected
        if staging.mapping is None:
            mailbox = callbacks.Mailbox()
            staging.mapping = (
                mailbox,
                ffi.new("WGPUBufferMapCallbackInfo *", mailbox.info(callbacks.on_map))[0],
            )
        mailbox, info = staging.mapping
        mailbox.events.clear()
        self._queue.context.calls.wgpuBufferMapAsync(
            staging.handle, _READ, 0, RECEIPT_BYTES + self._nbytes, info
        )

    def wait(self) -> callbacks.Event:
        """After a timeout or an interrupt, this can be called again."""
        return self._queue.context.wait_for(self._staging.mapping[0])

    def copy_into(self, out: NDArray[Any], skip: int = 0) -> None:
        """Wait for the bytes, and fill the contiguous ``out`` with those after the first ``skip``. Once."""
        context, staging, nbytes = self._queue.context, self._staging, self._nbytes
        try:
            event = self.wait()
            with context.lock:
                context.enter()
                if event is not callbacks.SUCCESS:
                    raise ValidationError(f"The buffer could not be read back: {event.message}")
                mapped = lib.wgpuBufferGetConstMappedRange(staging.handle, 0, RECEIPT_BYTES + nbytes)
                self._queue.receipts.require(mapped, self._expected)
                ffi.memmove(out, mapped + (RECEIPT_BYTES + skip), min(out.nbytes, nbytes - skip))
                context.calls.wgpuBufferUnmap(staging.handle)
                del self._staging
                self._queue.pool.release(staging)
                context.check()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        # A map may be pending, and submitting such a buffer aborts: it must not go back to the pool.
        if hasattr(self, "_staging"):
            self._queue.pool.free(self._staging)


def _record_copy(
    queue: Queue, span: Span | None, staging: Block, work: Recorder | None, encoder: Encoder
) -> Iterable[Block]:
    used, receipts = work(encoder) if work else (), queue.receipts
    # A copy alone needs no pass, if it is the first to fetch the present count: nothing stale can match that.
    if not encoder.is_counted and (work or receipts.is_copied or receipts.owes_flag or queue.context.ahead):
        add_counted_pass(encoder)
    encoder.is_counted = encoder.has_copy = True
    if span:
        source = queue.require(span.block), span.offset
        lib.wgpuCommandEncoderCopyBufferToBuffer(
            encoder.handle, *source, staging.handle, RECEIPT_BYTES, span.nbytes
        )
    receipts.record_copy(encoder.handle, staging.handle)
    return used


def finish_ahead(queue: Queue, span: Span, begin: Callable[[], Encoder], owner: object) -> None:
    """Make the commands of a later `Readback`. See ahead.py. The caller holds the lock."""
    staging = queue.pool.acquire(span.nbytes, STAGING)
    try:
        record = partial(_record_copy, queue, span, staging, None)
        queue.finish_ahead(owner, Span(staging, 0, span.nbytes), record, begin)
    finally:
        queue.pool.release(staging)


def finish(queue: Queue) -> None:
    """Wait for all that has been submitted or written, and raise unless it has run."""
    if queue.is_proven:
        queue.wait()  # A host may have submitted work of its own.
    else:
        Readback(queue, None).copy_into(np.empty(0))


def _is_small(span: Span) -> bool:
    return 0 < span.nbytes <= SMALL_BYTES and not (span.offset | span.nbytes) % 4


def read(
    queue: Queue, span: Span, shape: tuple[int, ...], dtype: np.dtype[Any], work: Recorder | None = None
) -> NDArray[Any]:
    """The span as an array, once ``work`` has run."""
    if _is_small(span) and queue.pool.available > SMALL_BYTES and span.nbytes <= queue.pool.largest_staging:
        readback = Readback(queue, span, work)
        out = np.empty(shape, dtype)
        readback.copy_into(out)
        return out
    if work:
        queue.submit(work)
    return queue.pool.run_job(_read_bytes, queue, span).view(dtype).reshape(shape)


def _read_bytes(queue: Queue, span: Span) -> NDArray[np.uint8]:
    out = np.empty(span.nbytes, np.uint8)
    step = max(min(SLICE_BYTES, power_of_two_below(min(queue.pool.available, queue.pool.largest_staging))), 4)
    done = 0
    while done < span.nbytes:
        skip = (span.offset + done) % 4
        count = min(step - skip, span.nbytes - done)
        words = span.part(done - skip, round_up(skip + count, 4))
        Readback(queue, words).copy_into(out[done : done + count], skip)
        done += count
    return out


def write(queue: Queue, span: Span, array: NDArray[Any], dtype: np.dtype[Any], pad: bool = False) -> None:
    """Fill ``span`` with ``array`` as ``dtype``.

    Only whole words can be written, so the rest of a word at either end is read first. With ``pad``,
    the bytes after the span are known to be unused.
    """
    span.block.require_usage("CopyDst")
    if _is_small(span):
        queue.send_writes()
        queue.write(span.block, span.offset, np.ascontiguousarray(array, dtype))
        return
    if span.nbytes > SLICE_BYTES:
        queue.wait()  # If earlier work is to time out, then before anything is written.
    head, tail = span.offset % 4, -(span.offset + span.nbytes) % 4
    position = span.offset - head
    carried = _read_bytes(queue, span.part(-head, head)).tobytes() if head else b""
    ending = _read_bytes(queue, span.part(span.nbytes, tail)).tobytes() if tail and not pad else bytes(tail)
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
