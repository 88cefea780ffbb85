"""Wraps a native device in what makes it safe to call: a lock, error checks, ownership and bounded waits.

Every use of wgpu-native on a device has one form::

    with context.lock:
        context.enter()     # raises if the device is closed, lost or inherited through fork
        ...                 # native calls
        context.check()     # raises what those calls reported

**The lock** guards the native device, and the state of its pool, queue and command lists. wgpu-native reports
errors for a device as a whole, so the lock is also what ties an error to the thread that caused it. The lock
is never held while waiting, nor, on most devices, while a kernel is compiled.

**Ownership.** The context owns every lasting native handle that is made on the device. It releases each one
exactly once, on request or else with the device, because a second release corrupts the heap.

**Finalizers.** No class of the runtime has a ``__del__``. One could run inside a callback, where wgpu-native
deadlocks, and Python discards a Ctrl-C that lands in one. `Context.watch` takes its place.

**Waiting** is done by polling, because a blocking poll has no timeout and ignores Ctrl-C.

A device is *adopted* if it belongs to a *host program*, which has lent us its own handles. "A host" means
such a program, whereas "the host" beside "the GPU" means the CPU's side.
"""

from __future__ import annotations

import threading
import time
import weakref
from collections import deque
from collections.abc import Callable
from functools import partial
from operator import call
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from ...errors import (
    DeviceLostError,
    DeviceRequestError,
    GpuError,
    StateError,
    ValidationError,
)
from ...native import callbacks, ffi, lib, waiting
from ...native.callbacks import Event, Mailbox
from ...native.scopes import ScopedLib, exception_for, is_device_lost_error
from . import capabilities, instance
from .adapter import choose_adapter, describe_adapter
from .origins import HostHandles, Request

if TYPE_CHECKING:
    from ...native.webgpu import Lib

# The back ends on which other threads may use a device while one compiles. OpenGL compiles under a lock
# inside wgpu-native, and another thread that waits long for that lock aborts the process.
CONCURRENT_BACKENDS = ("vulkan", "d3d12", "metal")

_NULL = ffi.NULL

# The lock of each native device. Error scopes belong to the native device, so all the contexts that have
# adopted the same one must share a lock.
_device_locks: weakref.WeakValueDictionary[Any, Any] = weakref.WeakValueDictionary()


class Handles(NamedTuple):
    """The native objects behind a device, as cffi pointers. They are borrowed: do not release them."""

    instance: Any
    adapter: Any
    device: Any
    queue: Any


class Context:
    """One native device, with its lock, its pending errors and the native objects that it owns.

    A native function that can report an error is called through ``calls``, so that `check` sees the error.
    On a device that we opened, ``calls`` is just ``lib``. On an adopted device the error callback is the
    host's, so ``calls`` wraps each function in error scopes.
    """

    def __init__(self, source: Request | HostHandles, timeout: float) -> None:
        self.timeout = timeout  # The most seconds that one wait may last.
        self.is_adopted = isinstance(source, HostHandles)
        self.lock = threading.RLock()
        self.closed = False
        # Once the device is closed or lost, this is the type and the message of the error that calls raise.
        self.unusable_error: tuple[type[GpuError], str] | None = None
        # Multiply-adds a second, as probe.py measured them. It is None for a software adapter.
        self.speed: float | None = None
        # A hook that is called under the lock before the next write, submission, free or close. The hook
        # unsets itself. See speculation.py.
        self.before_change: Callable[[], object] | None = None
        # Native objects that last as long as the device, such as layouts and samplers.
        self.cache: dict[object, Any] = {}

        # The callbacks append to these two lists, and `check` raises what they hold.
        self._error_mailbox = Mailbox()
        self._loss_mailbox = Mailbox()
        self.errors = self._error_mailbox.events
        self.losses = self._loss_mailbox.events

        # Each owned handle with the function that releases it, oldest first.
        self._owned: dict[Any, Callable[[Any], None]] = {}
        # For each `watch`, by the id of its weak reference: the reference, the release and the resource.
        self._watched: dict[int, tuple[object, Callable[[Any], None], Any]] = {}
        # The weak references of the watched owners that have died, which wait for `release_dropped`.
        self.dropped: deque[object] = deque()
        # The thread of each running `create_unlocked`, by a token for that call.
        self._unlocked_calls: dict[object, int] = {}

        try:
            self._connect(source)
        except BaseException:
            self._release_all()
            raise

    def _connect(self, source: Request | HostHandles) -> None:
        """Open or adopt the native device, and read its limits and features."""
        if isinstance(source, HostHandles):
            instance_handle, adapter = self._adopt_device(source)
        else:
            instance_handle, adapter = self._open_device(source)
        self.lock = _device_locks.setdefault(self.device, self.lock)
        self.queue = self.own(lib.wgpuDeviceGetQueue(self.device), lib.wgpuQueueRelease)
        self.check(DeviceRequestError)

        self.handles = Handles(instance_handle, adapter, self.device, self.queue)
        self.dxc = instance.dxc_path_of(instance_handle) if self.info.backend == "d3d12" else None
        self.limits = capabilities.read_limits(lib.wgpuDeviceGetLimits, self.device)
        self.features = capabilities.read_features(lib.wgpuDeviceGetFeatures, self.device)

    def _adopt_device(self, host: HostHandles) -> tuple[Any, Any]:
        """Take references of our own to a host's handles. Return the instance and the adapter."""
        instance.note_device_opened()
        for name, handle in zip(("Instance", "Adapter", "Device"), host, strict=True):
            getattr(lib, f"wgpu{name}AddRef")(handle)
            self.own(handle, getattr(lib, f"wgpu{name}Release"))

        self.info = describe_adapter(host.adapter)
        self.device = host.device
        self.calls = cast("Lib", ScopedLib(host.device, self._error_mailbox))
        return host.instance, host.adapter

    def _open_device(self, request: Request) -> tuple[Any, Any]:
        """Choose an adapter, and request a new device from it. Return the instance and the adapter."""
        with choose_adapter(request.choice) as (instance_handle, adapter, info):
            self.info = info
            lib.wgpuAdapterAddRef(adapter)
            self.own(adapter, lib.wgpuAdapterRelease)

        device = request.open_device(adapter, info, self._error_mailbox, self._loss_mailbox)
        self.device = self.own(device, lib.wgpuDeviceRelease)
        self.calls = lib
        return instance_handle, adapter

    @property
    def may_use_fxc(self) -> bool:
        """True on Direct3D 12 unless DXC is known to compile the shaders. The other compiler is FXC."""
        return self.info.backend == "d3d12" and not self.dxc

    @property
    def compiles_unlocked(self) -> bool:
        """True if a pipeline may be compiled without the device's lock.

        An adopted device needs the lock, because all threads share its error scopes. A software driver needs
        it because the compilation would block behind work that another thread submits meanwhile.
        """
        return self.info.is_hardware and self.info.backend in CONCURRENT_BACKENDS and not self.is_adopted

    # Errors

    def require_usable(self) -> None:
        """Raise if the device is closed, lost or inherited through fork. This needs no lock."""
        if self.unusable_error:
            error_type, message = self.unusable_error
            raise error_type(message)

    def enter(self) -> None:
        """Prepare for native calls: raise if the device is unusable, and release what has been dropped.

        The caller holds the lock.
        """
        # An error that is already waiting was caused through the raw handles, so it is not this caller's.
        if self.errors:
            for event in self._take_errors():
                callbacks.log.error("%s", event.message)
        if self.unusable_error:
            self.require_usable()
        if self.dropped:
            self.release_dropped()

    def check(self, error_type: type[GpuError] = ValidationError) -> None:
        """Raise the first error that the native calls have reported, or a Ctrl-C that hit a callback.

        The error has the type ``error_type``, unless memory has run out or the device is unusable. The caller
        holds the lock.
        """
        if not (self.errors or self.losses):
            if callbacks.interrupts or callbacks.log_messages:
                callbacks.deliver()
            return
        try:
            events = self._take_errors()
            self.require_usable()
            raise exception_for(events[0], error_type)
        finally:
            # An interrupt that is raised here replaces the error, and carries the error as its context.
            callbacks.deliver()

    def _take_errors(self) -> list[Event]:
        """Remove and return the waiting errors. Mark the device as lost if any event says that it is."""
        events = self.errors[:]
        self.errors.clear()
        loss_events = self.losses + [event for event in events if is_device_lost_error(event)]
        for event in loss_events:
            self.mark_lost(event.message)
        return events

    def is_lost(self) -> bool:
        """Return True if a loss of the device has been reported, even one that `check` has not seen yet."""
        if self.losses:
            return True
        return self.unusable_error is not None and self.unusable_error[0] is DeviceLostError

    def mark_lost(self, reason: str) -> None:
        """Make every later call raise `DeviceLostError`, unless the device is already unusable."""
        if not self.unusable_error:
            self.unusable_error = (DeviceLostError, f"The device is lost; open a new one. {reason}")

    # Ownership

    def own(self, handle: Any, release: Callable[[Any], None]) -> Any:
        """Take charge of a new handle, and return it. It is released on request, or else with the device."""
        if not handle:
            raise GpuError("wgpu-native returned a null handle.")
        self._owned[handle] = release
        return handle

    def own_checked(
        self, handle: Any, release: Callable[[Any], None], error_type: type[GpuError] = ValidationError
    ) -> Any:
        """Own and return the handle from a native call that can fail, or raise that call's error.

        A failed call gives a handle too. That handle is invalid, and is released here.
        """
        self.own(handle, release)
        try:
            self.check(error_type)
        except BaseException:
            self.release(handle)
            raise
        return handle

    def create_unlocked(
        self, make_handle: Callable[[], Any], release: Callable[[Any], None], error_type: type[GpuError]
    ) -> Any:
        """Make a slow native call without taking the lock, and then pass its handle to `own_checked`.

        The call's errors go to a list of their own meanwhile, so that no other thread's `check` raises them.
        The device is not released until the call has ended. ``make_handle`` should be a ``partial`` of a
        native function, because Ctrl-C can interrupt a Python function.
        """
        errors: list[Event] = []
        thread = threading.get_ident()
        divert_errors = partial(callbacks.diverted_errors.__setitem__, thread, errors)
        stop_diverting = partial(callbacks.diverted_errors.pop, thread)
        calls: list[Callable[[], Any]] = [divert_errors, make_handle, stop_diverting]
        results: list[Any] = []  # What each of the calls has returned.
        handle_position = calls.index(make_handle)

        token = object()
        self._unlocked_calls[token] = thread
        try:
            self.require_usable()
            # No bytecode runs between the three calls, so Ctrl-C can neither lose the handle nor leave the
            # errors diverted.
            results.extend(map(call, calls))
            with self.lock:
                self.errors.extend(errors)
                return self.own_checked(results.pop(handle_position), release, error_type)
        finally:
            del self._unlocked_calls[token]
            if len(results) == len(calls):  # The handle was made, but an interrupt left it unowned.
                release(results[handle_position])

    def owns(self, handle: Any) -> bool:
        return handle in self._owned

    def owned_ids(self) -> set[int]:
        """Return the ids of the owned handles' Python objects. `owns` may be fooled by a reused address."""
        with self.lock:
            return set(map(id, self._owned))

    def release(self, handle: Any) -> None:
        """Release an owned handle. Do nothing for any other, such as None or one that is already released."""
        release = self._owned.pop(handle, None)
        if release is not None:
            release(handle)

    def watch(self, owner: object, release: Callable[[Any], None], resource: Any) -> None:
        """Have the next call on the device run ``release(resource)``, once ``owner`` is garbage-collected.

        If ``release`` is interrupted it runs again, so it must be safe to repeat.
        """
        reference = weakref.ref(owner, self.dropped.append)
        self._watched[id(reference)] = (reference, release, resource)

    def release_dropped(self) -> None:
        """Release the resources of the watched owners that have died. The caller holds the lock."""
        while self.dropped:
            key = id(self.dropped[0])
            watched = self._watched.get(key)
            if watched:
                _, release, resource = watched
                release(resource)
                self._watched.pop(key, None)
            self.dropped.popleft()  # This comes last, so that a release that is interrupted runs again.

    # Waiting

    def poll(self) -> bool:
        """Run the callbacks that are due, and return True if the GPU is idle. This does not block."""
        return waiting.poll(self.device)

    def wait_for(self, mailbox: Mailbox) -> Event:
        """Poll until a callback has posted to the mailbox, and return its event. Raise at the timeout.

        Any thread's poll may be the one that runs the callback.
        """
        events = mailbox.events
        start = time.monotonic()
        spin_until = start + min(waiting.SPIN_SECONDS, self.timeout)
        while True:
            with self.lock:
                self.enter()
                lib.wgpuDevicePoll(self.device, 0, _NULL)
                self.check()
            if events:
                return events[0]
            if time.monotonic() > spin_until:
                self.pause(start)

    def drain(self, with_compiles: bool = True) -> None:
        """Wait until the GPU is idle, even if the device is closed or lost. Raise at the timeout.

        With ``with_compiles``, also wait for the compilations that run without the lock.
        """
        start = time.monotonic()
        while True:
            with self.lock:
                is_idle = self._poll_for_idle(with_compiles)
            callbacks.deliver()
            if is_idle:
                return
            self.pause(start)

    def _poll_for_idle(self, with_compiles: bool) -> bool:
        """Poll once, and return True if `drain` has nothing more to wait for. The caller holds the lock."""
        if not self._owned:  # The native device is released or disowned, so it must not be polled.
            return True
        if not self.poll():
            return False
        return not (with_compiles and self._unlocked_calls)

    def pause(self, start: float, timeout: float | None = None) -> None:
        """Sleep between two polls of a wait that began at ``start``, or raise if that wait has timed out.

        ``start`` is a `time.monotonic` value. A ``timeout`` of None means the device's.
        """
        if timeout is None:
            timeout = self.timeout
        seconds = waiting.next_sleep_seconds(time.monotonic() - start, timeout)
        if seconds:
            time.sleep(seconds)
        elif not self.info.is_hardware:
            # Spinning would take a core from the software driver's threads.
            time.sleep(waiting.MIN_SLEEP_SECONDS)

    # Closing. lifetime.py decides when these methods are called.

    def refuse_calls(self) -> None:
        """Mark the device as closed, so that every later call raises. Its native objects stay for now."""
        with self.lock:
            if not self.closed:
                if self.before_change:
                    self.before_change()
                # One statement, so that Ctrl-C cannot come between the two stores.
                self.closed, self.unusable_error = True, (StateError, "The device is closed.")
                self._watched.clear()

    def is_mid_call(self) -> bool:
        """Return True if this thread is inside a call on the device.

        A signal handler or a log handler can run there. Such code must not wait for the device or release it.
        """
        holds_lock = self.lock._is_owned()  # type: ignore[attr-defined]
        return holds_lock or threading.get_ident() in self._unlocked_calls.copy().values()

    def release_if_idle(self) -> bool:
        """Release the device and all that it owns, and return True. If it is busy, only return False.

        Releasing a device whose work is still running would block without limit, or abort the process.
        """
        if self.is_mid_call():
            return False
        with self.lock:
            if self._owned and (self._unlocked_calls or not self.poll()):
                return False
            self._release_all()
            return True

    def _release_all(self) -> None:
        """Release the owned handles, newest first, which ends with the queue, the device and the adapter."""
        while self._owned:
            handle, release = self._owned.popitem()
            release(handle)

    def disown(self) -> None:
        """Forget the native objects in a forked child, where even releasing them hangs."""
        self.lock = threading.RLock()  # A thread that only the parent has may have held the old lock.
        self.before_change = None
        self.closed = True
        self.unusable_error = (StateError, instance.FORKED_MESSAGE)
        self._owned.clear()
        self._watched.clear()
