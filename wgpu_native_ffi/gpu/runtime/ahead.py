"""Commands that are finished before they are asked for. Finishing is a fifth of a short search.

Finished commands that are never submitted leak, and submitting them after one of their buffers has been
destroyed aborts. So there is at most one set, its work is harmless, and it is submitted for nothing as soon
as anything else writes, submits or frees on the device. Callers hold the device's lock.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

from ...native import ffi, lib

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


def send(context: Context, was_checked: bool = False) -> int:
    """Submit the context's commands, if it has any. Returns the count that their receipt must show.

    Submitting on a lost device would abort. ``was_checked`` says that a write has just shown it to be alive.
    """
    if (waiting := context.ahead) is None:
        return 0
    if waiting.receipts.owes_flag:
        waiting.receipts.flag_uploads()
        was_checked = False
    if not was_checked:  # Making an encoder reveals a loss.
        lib.wgpuCommandEncoderRelease(lib.wgpuDeviceCreateCommandEncoder(context.device, ffi.NULL))
    is_lost = context.is_lost()
    waiting, context.ahead = context.ahead, None
    if waiting is None:  # A signal handler has closed the device.
        return 0
    try:
        return 0 if is_lost else waiting.receipts.submit(waiting.commands, waiting.passes, True)
    finally:
        lib.wgpuCommandBufferRelease(waiting.commands)
