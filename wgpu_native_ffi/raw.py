"""Helpers for programs that call ``lib`` themselves. They take and return plain handles, and need no NumPy.

Error scopes belong to a whole device, so only one thread at a time may use these helpers on a device.
"""

from __future__ import annotations

import operator
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any, TypeVar, cast

from ._util.checks import checked_int, checked_timeout
from ._util.sizes import round_up
from .errors import DeviceLostError, InputError, ValidationError
from .native import backends, callbacks, ffi, lib, opening, waiting
from .native.callbacks import Mailbox
from .native.handles import checked_handle, release_function
from .native.scopes import ScopedLib, exception_for, is_device_lost_error, scope_calls
from .native.structs import new, string, string_view

if TYPE_CHECKING:
    from .native.webgpu import Lib, WGPUAdapter, WGPUBuffer, WGPUCommandEncoder, WGPUDevice, WGPUInstance

__all__ = [
    "check",
    "create_instance",
    "error_scope",
    "new",
    "read_buffer",
    "release",
    "releasing",
    "request_adapter",
    "request_device",
    "string",
    "string_view",
    "submit",
    "wait",
]

Handle = TypeVar("Handle")

MAX_NOTES = 10  # An exception carries at most this many later errors as notes.
# WebGPU requires the offset and the size of a mapped range to be multiples of these numbers of bytes.
MAP_OFFSET_ALIGNMENT = 8
MAP_SIZE_ALIGNMENT = 4

# For each device from `request_device`, the mailbox of the errors that no scope has caught.
_uncaptured_errors: dict[Any, Mailbox] = {}


def create_instance(**extras: Any) -> WGPUInstance:
    """Create an instance, with the back ends that ``WGPU_NATIVE_FFI_BACKEND`` allows.

    :param extras: members of ``WGPUInstanceExtras``, given as for `new`.
    :returns: the instance's handle, which the caller releases.
    """
    with opening.quiet_mesa():
        return cast("WGPUInstance", opening.create_instance(backends.from_environment(), **extras))


def request_adapter(instance: WGPUInstance, **options: Any) -> WGPUAdapter:
    """Request an adapter, by default the high-performance one.

    :param instance: the instance whose adapters to choose from.
    :param options: members of ``WGPURequestAdapterOptions``, given as for `new`.
    :returns: the adapter's handle, which the caller releases.
    :raises NoAdapterError: if no adapter matches the options.
    """
    with opening.quiet_mesa():
        return cast("WGPUAdapter", opening.request_adapter(checked_handle("instance", instance), **options))


def request_device(adapter: WGPUAdapter, **descriptor: Any) -> WGPUDevice:
    """Request a device whose uncaptured errors are kept for `check`, instead of aborting the process.

    :param adapter: the adapter on which to create the device.
    :param descriptor: members of ``WGPUDeviceDescriptor``, given as for `new`. A callback among them replaces
        the package's own, and the caller must keep it alive for as long as the device.
    :returns: the device's handle, which the caller releases.
    :raises DeviceRequestError: if the adapter lacks the requested limits or features.
    """
    errors = Mailbox()
    losses = Mailbox()  # Nothing reads this mailbox: `check` recognizes a loss by the errors that follow.
    adapter = checked_handle("adapter", adapter)
    device = opening.request_device(adapter, "The adapter", errors, losses, **descriptor)
    _uncaptured_errors[device] = errors
    return cast("WGPUDevice", device)


def release(*handles: object) -> None:
    """Release handles of any type, each with the ``wgpu...Release`` function for its type.

    :param handles: the handles, in the order in which to release them.
    """
    # Finding the functions first means that nothing is released if an argument is not a handle.
    functions = [release_function(handle) for handle in handles]
    for function, handle in zip(functions, handles, strict=True):
        function(handle)


@contextmanager
def releasing() -> Iterator[Callable[[Handle], Handle]]:
    """Collect handles during a ``with`` block, and release them at its end, newest first.

    :returns: a context manager. It gives a function ``own(handle)``, which collects a handle and returns it.
    """
    with ExitStack() as stack:

        def release_later(handle: Handle) -> Handle:
            stack.callback(release_function(handle), handle)
            return handle

        yield release_later


def check(device: WGPUDevice) -> None:
    """Raise the first error that no error scope has caught since the last check.

    :param device: a device from `request_device`. Nothing is raised for any other device.
    :raises ValidationError, OutOfMemoryError, DeviceLostError: if there was such an error. Later errors are
        attached as notes.
    """
    errors = _uncaptured_errors.get(checked_handle("device", device))
    if errors:
        _raise_first_error(errors)


@contextmanager
def error_scope(device: WGPUDevice) -> Iterator[None]:
    """Catch the errors of the calls in a ``with`` block, and raise the first of them at its end.

    :param device: the device whose errors to catch. It need not come from `request_device`.
    :returns: a context manager.
    :raises ValidationError, OutOfMemoryError, DeviceLostError: if a call has failed, unless the block raises
        an exception itself.
    """
    device = checked_handle("device", device)
    errors = Mailbox()
    pushes, pops = scope_calls(device, errors)

    # A pop without a push aborts the process. `map` runs no bytecode between its calls, so even after Ctrl-C
    # this list has exactly one item for each scope that was pushed.
    pushed: list[object] = []
    try:
        pushed.extend(map(operator.call, pushes))
        yield
    finally:
        list(map(operator.call, pops[: len(pushed)]))
    _raise_first_error(errors)


def submit(device: WGPUDevice, encoder: WGPUCommandEncoder) -> None:
    """Finish an encoder and submit its commands. Invalid commands raise, instead of aborting the process.

    The caller still releases the encoder. Commands that use a mapped or destroyed buffer still abort.

    :param device: the device that created the encoder.
    :param encoder: the ``WGPUCommandEncoder`` that holds the commands.
    :raises ValidationError: for invalid commands. This call also raises whatever `check` raises.
    """
    device = checked_handle("device", device)
    encoder = checked_handle("commandEncoder", encoder)
    check(device)
    with releasing() as release_later:
        with error_scope(device):
            commands = release_later(lib.wgpuCommandEncoderFinish(encoder, ffi.NULL))
        queue = release_later(lib.wgpuDeviceGetQueue(device))
        lib.wgpuQueueSubmit(queue, 1, [commands])


def wait(device: WGPUDevice, *, timeout: float = waiting.DEFAULT_TIMEOUT) -> None:
    """Run the device's callbacks until its submitted work is done. Ctrl-C interrupts the wait.

    :param device: the device to wait for.
    :param timeout: the longest time to wait, in seconds.
    :raises GpuTimeoutError: if the work is not done within ``timeout``.
    """
    device = checked_handle("device", device)
    timeout = checked_timeout(timeout)
    _poll_until(device, timeout, lambda is_idle: is_idle)


def read_buffer(
    device: WGPUDevice,
    buffer: WGPUBuffer,
    offset: int = 0,
    size: int | None = None,
    *,
    timeout: float = waiting.DEFAULT_TIMEOUT,
) -> bytes:
    """Read bytes from a buffer, once the work submitted so far is done.

    :param device: the device that created the buffer.
    :param buffer: a buffer with the usage CopySrc or MapRead, which is neither mapped nor destroyed.
    :param offset: the position of the first byte to read.
    :param size: how many bytes to read. None reads to the end of the buffer.
    :param timeout: the longest time to wait for the GPU, in seconds.
    :returns: the bytes.
    :raises InputError: for bytes that are not within the buffer's whole 4-byte words.
    :raises GpuTimeoutError: if a wait outlasts ``timeout``. This call also raises whatever `check` raises.
    """
    device = checked_handle("device", device)
    buffer = checked_handle("buffer", buffer)
    buffer_size = lib.wgpuBufferGetSize(buffer)
    timeout = checked_timeout(timeout)
    offset = checked_int("offset", offset, 0, buffer_size)
    max_size = buffer_size - offset
    size = max_size if size is None else checked_int("size", size, 0, max_size)

    # Widen the range to one that can be mapped.
    start = offset - offset % MAP_OFFSET_ALIGNMENT
    end = round_up(offset + size, MAP_SIZE_ALIGNMENT)
    if end > buffer_size:
        raise InputError(f"The buffer has {buffer_size:,} bytes, and the GPU moves only whole words of 4.")

    wait(device, timeout=timeout)  # A software driver would block in the submission, without a timeout.
    data = _read_aligned_range(device, buffer, start, end - start, timeout)
    skipped = offset - start
    return data[skipped : skipped + size]


def _read_aligned_range(device: Any, buffer: Any, offset: int, size: int, timeout: float) -> bytes:
    """Return a range of a buffer. If the buffer cannot be mapped, the bytes go through a staging buffer."""
    with releasing() as release_later:
        with error_scope(device):
            encoder = release_later(lib.wgpuDeviceCreateCommandEncoder(device, ffi.NULL))
            if lib.wgpuBufferGetUsage(buffer) & lib.WGPUBufferUsage_MapRead:
                mappable = buffer
                map_offset = offset
            else:
                usage = lib.WGPUBufferUsage_MapRead | lib.WGPUBufferUsage_CopyDst
                descriptor = new("WGPUBufferDescriptor", size=size, usage=usage)
                mappable = release_later(lib.wgpuDeviceCreateBuffer(device, descriptor))
                map_offset = 0
                lib.wgpuCommandEncoderCopyBufferToBuffer(encoder, buffer, offset, mappable, 0, size)

        # Even an empty encoder is submitted, because queued writes take effect only with a submission.
        submit(device, encoder)
        return _map_and_read(device, mappable, map_offset, size, timeout)


def _map_and_read(device: Any, buffer: Any, offset: int, size: int, timeout: float) -> bytes:
    """Map a range of a buffer, copy its bytes, and unmap the buffer again."""
    errors = Mailbox()
    replies = Mailbox()
    scoped_lib = cast("Lib", ScopedLib(device, errors))
    scoped_lib.wgpuBufferMapAsync(
        buffer, lib.WGPUMapMode_Read, offset, size, replies.callback_info(callbacks.on_map)
    )
    # This check precedes the `try`, so that a buffer that the caller had already mapped is not unmapped.
    _raise_first_error(errors)

    try:
        _poll_until(device, timeout, lambda _: bool(replies.events))
        reply = replies.events[0]
        if reply is not callbacks.SUCCESS:
            raise ValidationError(f"The buffer could not be mapped: {reply.message}")
        pointer = lib.wgpuBufferGetConstMappedRange(buffer, offset, size)
        return bytes(ffi.buffer(pointer, size))
    finally:
        scoped_lib.wgpuBufferUnmap(buffer)  # Unmapping also cancels a map that is still pending.


def _poll_until(device: Any, timeout: float, is_done: Callable[[bool], bool]) -> None:
    """Poll the device until ``is_done`` returns True. Its argument says whether the queue is idle."""
    start = time.monotonic()
    while not is_done(waiting.poll(device)):
        callbacks.deliver()
        seconds = waiting.next_sleep_seconds(time.monotonic() - start, timeout)
        if seconds:
            time.sleep(seconds)
    callbacks.deliver()


def _raise_first_error(errors: Mailbox) -> None:
    """Empty the mailbox, and raise its first error if it had any, with the later ones as notes."""
    callbacks.deliver()
    events = errors.events[:]
    del errors.events[: len(events)]  # An event that another thread has posted since the copy stays.
    if not events:
        return

    first, *later_events = events
    is_lost = any(map(is_device_lost_error, events))
    error = DeviceLostError(first.message) if is_lost else exception_for(first)
    for event in later_events[:MAX_NOTES]:
        error.add_note(f"Then: {event.message}")
    raise error
