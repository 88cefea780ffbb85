"""Helpers for programs that call ``lib`` themselves. They take and return plain handles, and need no NumPy.

Error scopes belong to a whole device, so only one thread at a time may use these helpers on a device.
"""

from __future__ import annotations

import operator
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING, Any, TypeVar, cast

from ._util.checks import checked_int, checked_option, checked_timeout
from ._util.sizes import round_up
from .errors import InputError, ValidationError
from .native import backends, callbacks, ffi, lib, opening, uncaptured, waiting
from .native.callbacks import Mailbox
from .native.handles import checked_handle, reference_count, release_function
from .native.scopes import ScopedLib, raise_first_error, scope_calls
from .native.structs import new, string, string_view

if TYPE_CHECKING:
    from .native.webgpu import Lib, WGPUAdapter, WGPUBuffer, WGPUCommandEncoder, WGPUDevice, WGPUInstance

__all__ = [
    "check",
    "create_instance",
    "error_scope",
    "map_buffer",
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

# WebGPU requires the offset and the size of a mapped range to be multiples of these numbers of bytes.
MAP_OFFSET_ALIGNMENT = 8
MAP_SIZE_ALIGNMENT = 4

_MAP_MODES = {"read": lib.WGPUMapMode_Read, "write": lib.WGPUMapMode_Write}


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
    uncaptured.register(device, errors)
    return cast("WGPUDevice", device)


def release(*handles: object) -> None:
    """Release handles of any type, each with the ``wgpu...Release`` function for its type.

    Releasing a device's last reference also drops the errors that `check` has not raised yet.

    :param handles: the handles, in the order in which to release them.
    """
    # Finding the functions first means that nothing is released if an argument is not a handle.
    functions = [_release_function(handle) for handle in handles]
    for function, handle in zip(functions, handles, strict=True):
        function(handle)


@contextmanager
def releasing() -> Iterator[Callable[[Handle], Handle]]:
    """Collect handles during a ``with`` block, and release them at its end, newest first.

    :returns: a context manager. It gives a function ``own(handle)``, which collects a handle and returns it.
    """
    with ExitStack() as stack:

        def release_later(handle: Handle) -> Handle:
            stack.callback(_release_function(handle), handle)
            return handle

        yield release_later


def _release_function(handle: Any) -> Callable[[Any], None]:
    """Return the function that releases ``handle``, or raise InputError if it is not a handle."""
    function: Callable[[Any], None] = release_function(handle)
    return _release_device if function == lib.wgpuDeviceRelease else function


def _release_device(device: Any) -> None:
    """Release a device. If that frees it, forget its errors, as another device may get its address."""
    if device in uncaptured.mailboxes and reference_count(device) == 1:
        del uncaptured.mailboxes[device]
    lib.wgpuDeviceRelease(device)


def check(device: WGPUDevice) -> None:
    """Raise the first error that no error scope has caught since the last check.

    :param device: a device from `request_device`. Nothing is raised for any other device.
    :raises ValidationError, OutOfMemoryError, DeviceLostError: if there was such an error. Later errors are
        attached as notes.
    """
    errors = uncaptured.mailboxes.get(checked_handle("device", device))
    if errors:
        raise_first_error(errors)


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
    raise_first_error(errors)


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
    timeout = checked_timeout(timeout)
    aligned, requested = _checked_range(buffer, offset, size)

    if lib.wgpuBufferGetUsage(buffer) & lib.WGPUBufferUsage_MapRead:
        _flush_writes(device, timeout)
        return _map_and_read(device, buffer, aligned, timeout)[requested]
    return _read_through_staging(device, buffer, aligned, timeout)[requested]


@contextmanager
def map_buffer(
    device: WGPUDevice,
    buffer: WGPUBuffer,
    mode: str = "read",
    *,
    offset: int = 0,
    size: int | None = None,
    timeout: float = waiting.DEFAULT_TIMEOUT,
) -> Iterator[memoryview]:
    """Map a buffer for the length of a ``with`` block, once the work submitted so far is done.

    The view is released at the end of the block. It shows a copy of the mapped bytes, so that a slice or an
    array made from it never points to unmapped memory.

    :param device: the device that created the buffer.
    :param buffer: a buffer that is neither mapped nor destroyed.
    :param mode: ``"read"``, which needs the usage MapRead, or ``"write"``, which needs MapWrite. What is
        written reaches the buffer at the end of the block, unless the block raises.
    :param offset: the position of the view's first byte.
    :param size: how many bytes the view has. None reaches to the end of the buffer.
    :param timeout: the longest time to wait for the GPU, in seconds.
    :returns: a context manager that gives a memoryview of bytes, which is read-only in the mode ``"read"``.
    :raises InputError: for bytes that are not within the buffer's whole 4-byte words.
    :raises ValidationError: if the buffer cannot be mapped. This call also raises whatever `check` raises.
    :raises GpuTimeoutError: if a wait outlasts ``timeout``.
    """
    device = checked_handle("device", device)
    buffer = checked_handle("buffer", buffer)
    mode = checked_option("mode", mode, _MAP_MODES)
    timeout = checked_timeout(timeout)
    aligned, requested = _checked_range(buffer, offset, size)

    _flush_writes(device, timeout)
    with _mapped(device, buffer, mode, aligned, timeout) as memory:
        data = bytearray(memory) if mode == "write" else bytes(memory)
        view = memoryview(data)[requested]
        try:
            yield view
        finally:
            # A view cannot be released while something like ``ffi.from_buffer(view)`` holds it.
            with suppress(BufferError):
                view.release()

    if mode == "write":
        # The block may have unmapped or destroyed the buffer, so only a new mapping is safe to write to.
        with _mapped(device, buffer, mode, aligned, timeout) as memory:
            memory[:] = data


def _checked_range(buffer: Any, offset: int, size: int | None) -> tuple[range, slice]:
    """Return the smallest mappable range around the requested bytes, and where in it those bytes lie."""
    buffer_size = lib.wgpuBufferGetSize(buffer)
    offset = checked_int("offset", offset, 0, buffer_size)
    max_size = buffer_size - offset
    size = max_size if size is None else checked_int("size", size, 0, max_size)

    start = offset - offset % MAP_OFFSET_ALIGNMENT
    end = round_up(offset + size, MAP_SIZE_ALIGNMENT)
    if end > buffer_size:
        raise InputError(f"The buffer has {buffer_size:,} bytes, and the GPU moves only whole words of 4.")
    return range(start, end), slice(offset - start, offset - start + size)


def _flush_writes(device: Any, timeout: float) -> None:
    """Submit an empty encoder, because queued writes take effect only with a submission."""
    with _submitting(device, timeout):
        pass


@contextmanager
def _submitting(device: Any, timeout: float) -> Iterator[Any]:
    """Give a new encoder, and submit it at the end of the block. An error in the block raises instead."""
    wait(device, timeout=timeout)  # A software driver would block in the submission, without a timeout.
    with releasing() as release_later:
        with error_scope(device):
            encoder = release_later(lib.wgpuDeviceCreateCommandEncoder(device, ffi.NULL))
            yield encoder
        submit(device, encoder)


def _read_through_staging(device: Any, buffer: Any, aligned: range, timeout: float) -> bytes:
    """Return a range of a buffer that cannot be mapped, by way of a copy that can."""
    size = len(aligned)
    descriptor = new("WGPUBufferDescriptor", size=size, usage="MapRead|CopyDst")
    with releasing() as release_later:
        with _submitting(device, timeout) as encoder:
            staging = release_later(lib.wgpuDeviceCreateBuffer(device, descriptor))
            lib.wgpuCommandEncoderCopyBufferToBuffer(encoder, buffer, aligned.start, staging, 0, size)
        return _map_and_read(device, staging, range(size), timeout)


def _map_and_read(device: Any, buffer: Any, aligned: range, timeout: float) -> bytes:
    with _mapped(device, buffer, "read", aligned, timeout) as memory:
        return bytes(memory)


@contextmanager
def _mapped(device: Any, buffer: Any, mode: str, aligned: range, timeout: float) -> Iterator[Any]:
    """Map a range of a buffer during the block, and give its memory, which must not be used afterwards."""
    errors = Mailbox()
    replies = Mailbox()
    scoped_lib = cast("Lib", ScopedLib(device, errors))
    callback_info = replies.callback_info(callbacks.on_map)
    scoped_lib.wgpuBufferMapAsync(buffer, _MAP_MODES[mode], aligned.start, len(aligned), callback_info)
    # This check precedes the `try`, so that a buffer that the caller had already mapped is not unmapped.
    raise_first_error(errors)

    try:
        _poll_until(device, timeout, lambda _: bool(replies.events))
        reply = replies.events[0]
        if reply is not callbacks.SUCCESS:
            raise ValidationError(f"The buffer could not be mapped: {reply.message}")
        get_range = lib.wgpuBufferGetMappedRange if mode == "write" else lib.wgpuBufferGetConstMappedRange
        yield ffi.buffer(get_range(buffer, aligned.start, len(aligned)), len(aligned))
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
