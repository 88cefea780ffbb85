"""Commands that are finished before they are asked for. Finishing is a fifth of a short search.

Finished commands that are never submitted leak, and submitting them after one of their buffers has been
destroyed aborts. So there is at most one set, its work is harmless, and it is submitted for nothing as soon
as anything else writes, submits or frees on the device. Callers hold the device's lock.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

from ..native import ffi, lib

if TYPE_CHECKING:
    from .context import Context
    from .receipts import Receipts
    from .spans import Span


class Ahead(NamedTuple):
    """``commands`` run the steps of ``owner`` in so many ``passes``, and copy their result to ``staging``."""

    commands: Any
    passes: int
    receipts: Receipts
    owner: object
    staging: Span


def send(context: Context) -> int:
    """Submit the context's commands, if it has any. Returns the count that their receipt must show."""
    if (waiting := context.ahead) is None:
        return 0
    waiting.receipts.flag_uploads()
    # Making an encoder reveals a lost device, on which submitting would abort.
    lib.wgpuCommandEncoderRelease(lib.wgpuDeviceCreateCommandEncoder(context.device, ffi.NULL))
    is_lost = context.is_lost()
    waiting, context.ahead = context.ahead, None
    if waiting is None:  # A signal handler has closed the device.
        return 0
    try:
        return 0 if is_lost else waiting.receipts.submit(waiting.commands, waiting.passes)
    finally:
        lib.wgpuCommandBufferRelease(waiting.commands)
