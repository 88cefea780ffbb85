"""Moving bytes to a buffer, in slices, at any offset and of any length."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._util.blocks import leading_blocks
from .queue import MAX_UNSENT_BYTES, Queue
from .readback import SMALL_BYTES, read
from .resources import Span

SLICE_BYTES = MAX_UNSENT_BYTES
_BYTE = np.dtype(np.uint8)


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
