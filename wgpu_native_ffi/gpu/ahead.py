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
    from .spans import Span


class Ahead(NamedTuple):
    """``commands`` run the steps of ``owner``, and copy their result to ``staging``."""

    commands: Any
    owner: object
    staging: Span


def send(context: Context) -> None:
    """Submit the context's commands, if it has any."""
    if context.ahead is None:
        return
    # Making an encoder reveals a lost device, on which submitting would abort.
    lib.wgpuCommandEncoderRelease(lib.wgpuDeviceCreateCommandEncoder(context.device, ffi.NULL))
    is_lost = context.is_lost()
    waiting, context.ahead = context.ahead, None
    if waiting is None:  # A signal handler has closed the device.
        return
    try:
        if not is_lost:
            lib.wgpuQueueSubmit(context.queue, 1, [waiting.commands])
    finally:
        lib.wgpuCommandBufferRelease(waiting.commands)
