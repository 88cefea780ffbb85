"""Helpers for programs that call ``lib`` themselves. They take and give plain handles, and need no NumPy.

Error scopes belong to a whole device, so use these on one device from one thread at a time.
"""

from __future__ import annotations

import operator
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any, TypeVar, cast

from ._util.checks import checked_timeout, whole_number
from ._util.sizes import round_up
from .errors import DeviceLostError, InputError, ValidationError
from .native import backends, callbacks, ffi, lib, opening, waiting
from .native.callbacks import Mailbox
from .native.handles import checked_handle, releaser
from .native.scopes import Scoped, exception_for, means_lost, scope_calls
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

H = TypeVar("H")

MAX_NOTES = 10

_uncaptured: dict[Any, Mailbox] = {}  # The errors that no scope has caught, by device


def create_instance(**extras: Any) -> WGPUInstance:
    """A new instance, for the back ends that ``WGPU_NATIVE_FFI_BACKEND`` allows.

    :param extras: members of ``WGPUInstanceExtras``, as for `new`.
    :returns: the handle, which the caller releases.
    """
    with opening.quiet_mesa():
        return cast("WGPUInstance", opening.create_instance(backends.from_environment(), **extras))


def request_adapter(instance: WGPUInstance, **options: Any) -> WGPUAdapter:
    """An adapter: by default the high-performance one.

    :param instance: the one to ask.
    :param options: members of ``WGPURequestAdapterOptions``, as for `new`.
    :returns: the handle, which the caller releases.
    :raises NoAdapterError: if none matches.
    """
    with opening.quiet_mesa():
        return cast("WGPUAdapter", opening.request_adapter(checked_handle("instance", instance), **options))


def request_device(adapter: WGPUAdapter, **descriptor: Any) -> WGPUDevice:
    """A device whose uncaptured errors wait for `check`, where they would otherwise abort the process.

    :param adapter: the one to ask.
    :param descriptor: members of ``WGPUDeviceDescriptor``, as for `new`. A callback that is given there
        replaces ours, and the caller keeps it alive for as long as the device.
    :returns: the handle, which the caller releases.
    :raises DeviceRequestError: if the adapter lacks the limits or features.
    """
    errors = Mailbox()
    device = opening.request_device(
        checked_handle("adapter", adapter), "The adapter", errors, Mailbox(), **descriptor
    )
    _uncaptured[device] = errors
    return cast("WGPUDevice", device)


def release(*handles: object) -> None:
    """Call each handle's own ``wgpu...Release``.

    :param handles: in this order.
    """
    for function, handle in [(releaser(each), each) for each in handles]:
        function(handle)


@contextmanager
def releasing() -> Iterator[Callable[[H], H]]:
    """A context that releases handles at its end, newest first.

    :returns: a context manager, which gives a function ``own(handle)`` that returns the handle.
    """
    with ExitStack() as stack:

        def own(handle: H) -> H:
            stack.callback(releaser(handle), handle)
            return handle

        yield own


def check(device: WGPUDevice) -> None:
    """Raise the first error that no scope has caught since the last check, on a device of `request_device`.

    :param device: the one to check.
    :raises ValidationError, OutOfMemoryError, DeviceLostError: with any later errors as notes.
    """
    if errors := _uncaptured.get(checked_handle("device", device)):
        _raise_from(errors)


@contextmanager
def error_scope(device: WGPUDevice) -> Iterator[None]:
    """Catch the errors of the calls in the block, on any device, and raise the first at its end.

    :param device: the one whose errors to catch.
    :returns: a context manager.
    :raises ValidationError, OutOfMemoryError, DeviceLostError: unless the block raises something itself.
    """
    pushes, pops = scope_calls(checked_handle("device", device), errors := Mailbox())
    pushed: list[object] = []
    try:
        pushed.extend(map(operator.call, pushes))
        yield
    finally:
        list(map(operator.call, pops[: len(pushed)]))  # A pop without a push aborts.
    _raise_from(errors)


def submit(device: WGPUDevice, encoder: WGPUCommandEncoder) -> None:
    """Finish an encoder and submit its commands, unless they are invalid, which would abort the process.

    The caller still releases the encoder. Commands that use a mapped or destroyed buffer still abort.

    :param device: the encoder's.
    :param encoder: a ``WGPUCommandEncoder``.
    :raises ValidationError: for invalid commands, and whatever `check` raises.
    """
    device, encoder = checked_handle("device", device), checked_handle("commandEncoder", encoder)
    check(device)
    with releasing() as own:
        with error_scope(device):
            commands = own(lib.wgpuCommandEncoderFinish(encoder, ffi.NULL))
        lib.wgpuQueueSubmit(own(lib.wgpuDeviceGetQueue(device)), 1, [commands])


def wait(device: WGPUDevice, *, timeout: float = waiting.DEFAULT_TIMEOUT) -> None:
    """Run the device's callbacks until its submitted work is done. Ctrl-C interrupts this.

    :param device: the one to wait for.
    :param timeout: in seconds.
    :raises GpuTimeoutError: after so many seconds.
    """
    device, timeout = checked_handle("device", device), checked_timeout(timeout)
    _poll_until(device, timeout, lambda is_idle: is_idle)


def read_buffer(
    device: WGPUDevice,
    buffer: WGPUBuffer,
    offset: int = 0,
    size: int | None = None,
    *,
    timeout: float = waiting.DEFAULT_TIMEOUT,
) -> bytes:
    """Read a buffer, once the work submitted so far is done.

    :param device: the buffer's.
    :param buffer: one with the usage CopySrc or MapRead, which is neither mapped nor destroyed.
    :param offset: the first byte.
    :param size: how many. None goes up to its end.
    :param timeout: in seconds.
    :returns: the bytes.
    :raises InputError: for bytes that are not within the buffer's whole 4-byte words.
    :raises GpuTimeoutError: after ``timeout``. It also raises whatever `check` does.
    """
    device, buffer = checked_handle("device", device), checked_handle("buffer", buffer)
    whole, timeout = lib.wgpuBufferGetSize(buffer), checked_timeout(timeout)
    offset = whole_number("offset", offset, 0, whole)
    size = whole - offset if size is None else whole_number("size", size, 0, whole - offset)
    start, end = offset - offset % 8, round_up(offset + size, 4)  # The alignments of a mapped range
    if end > whole:
        raise InputError(f"The buffer has {whole:,} bytes, and the GPU moves only whole words of 4.")
    wait(device, timeout=timeout)  # A software driver would block in the submission, without a timeout.
    with releasing() as own:
        with error_scope(device):
            encoder = own(lib.wgpuDeviceCreateCommandEncoder(device, ffi.NULL))
            source, at = buffer, start
            if not lib.wgpuBufferGetUsage(buffer) & lib.WGPUBufferUsage_MapRead:
                usage = lib.WGPUBufferUsage_MapRead | lib.WGPUBufferUsage_CopyDst
                staging = new("WGPUBufferDescriptor", size=end - start, usage=usage)
                source, at = own(lib.wgpuDeviceCreateBuffer(device, staging)), 0
                lib.wgpuCommandEncoderCopyBufferToBuffer(encoder, buffer, start, source, 0, end - start)
        submit(device, encoder)  # Even with no copy, as queued writes land only with a submission.
        return _mapped_bytes(device, source, at, end - start, timeout)[offset - start :][:size]


def _mapped_bytes(device: Any, buffer: Any, offset: int, size: int, timeout: float) -> bytes:
    errors, mapped = Mailbox(), Mailbox()
    calls = cast("Lib", Scoped(device, errors))
    calls.wgpuBufferMapAsync(buffer, lib.WGPUMapMode_Read, offset, size, mapped.info(callbacks.on_map))
    _raise_from(errors)  # Before the `try`, which must not undo a map of the caller's
    try:
        _poll_until(device, timeout, lambda _: bool(mapped.events))
        if mapped.events[0] is not callbacks.SUCCESS:
            raise ValidationError(f"The buffer could not be mapped: {mapped.events[0].message}")
        return bytes(ffi.buffer(lib.wgpuBufferGetConstMappedRange(buffer, offset, size), size))
    finally:
        calls.wgpuBufferUnmap(buffer)  # It also cancels a pending map.


def _poll_until(device: Any, timeout: float, is_done: Callable[[bool], bool]) -> None:
    start = time.monotonic()
    while not is_done(waiting.poll(device)):
        callbacks.deliver()
        if seconds := waiting.sleep_after(time.monotonic() - start, timeout):
            time.sleep(seconds)
    callbacks.deliver()


def _raise_from(errors: Mailbox) -> None:
    callbacks.deliver()
    events = errors.events[:]
    del errors.events[: len(events)]
    if events:
        first, *others = events
        error = DeviceLostError(first.message) if any(map(means_lost, events)) else exception_for(first)
        for each in others[:MAX_NOTES]:
            error.add_note(f"Then: {each.message}")
        raise error
