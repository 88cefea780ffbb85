"""A native device with what makes it safe to call: a lock, error checks, ownership and bounded waits.

Every use of the library on a device has one form::

    with context.lock:
        context.enter()     # raises if the device is closed, lost or inherited through fork
        ...                 # native calls
        context.check()     # raises what those calls reported

The lock is never held while waiting, nor, on most devices, while a kernel is compiled.

No class here has a ``__del__``: it could run inside a callback, where the library deadlocks, and
Python discards a Ctrl-C that lands in one. `Context.watch` takes its place.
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
from ...native.scopes import Scoped, exception_for, means_lost
from . import capabilities, instance
from .adapter import chosen_adapter, describe
from .origins import HostHandles, Request

if TYPE_CHECKING:
    from ...native.webgpu import Lib

# OpenGL compiles under a lock of the library's, and another thread that waits long for that aborts.
CONCURRENT_BACKENDS = ("vulkan", "d3d12", "metal")

_NULL = ffi.NULL

# Error scopes belong to the native device, so the contexts that have adopted one share a lock.
_locks: weakref.WeakValueDictionary[Any, Any] = weakref.WeakValueDictionary()


class Handles(NamedTuple):
    """The native objects behind a device, as cffi pointers. They are borrowed: do not release them."""

    instance: Any
    adapter: Any
    device: Any
    queue: Any


class Context:
    """``calls`` is ``lib`` for the functions that can report an error."""

    def __init__(self, source: Request | HostHandles, timeout: float) -> None:
        self.timeout, self.is_adopted = timeout, isinstance(source, HostHandles)
        self.lock = threading.RLock()
        self.closed = False
        self.speed: float | None = None  # Multiply-adds a second, from probe.py; None for software
        # Called under the lock before the next write, submission, free or close. It unsets itself.
        self.before_change: Callable[[], object] | None = None
        self.cache: dict[object, Any] = {}  # Native objects that last as long as the device, such as layouts
        self.refusal: tuple[type[GpuError], str] | None = None
        self._errors, self._losses = Mailbox(), Mailbox()
        self.errors, self.losses = self._errors.events, self._losses.events  # What `check` would raise
        self._owned: dict[Any, Callable[[Any], None]] = {}
        self._watched: dict[int, tuple[object, Callable[[Any], None], Any]] = {}
        self.dropped: deque[object] = deque()
        self._unlocked: dict[object, int] = {}  # The thread of each running `create_unlocked`
        try:
            instance_handle, adapter = (
                self._adopt(source) if isinstance(source, HostHandles) else self._open(source)
            )
            self.lock = _locks.setdefault(self.device, self.lock)
            self.queue = self.own(lib.wgpuDeviceGetQueue(self.device), lib.wgpuQueueRelease)
            self.check(DeviceRequestError)
            self.handles = Handles(instance_handle, adapter, self.device, self.queue)
            self.dxc = instance.dxc_of(instance_handle) if self.info.backend == "d3d12" else None
            self.limits = capabilities.read_limits(lib.wgpuDeviceGetLimits, self.device)
            self.features = capabilities.read_features(lib.wgpuDeviceGetFeatures, self.device)
        except BaseException:
            self._release_all()
            raise

    def _adopt(self, host: HostHandles) -> tuple[Any, Any]:
        instance.note_device()
        for name, handle in zip(("Instance", "Adapter", "Device"), host, strict=True):
            getattr(lib, f"wgpu{name}AddRef")(handle)
            self.own(handle, getattr(lib, f"wgpu{name}Release"))
        self.info, self.device = describe(host.adapter), host.device
        self.calls = cast("Lib", Scoped(host.device, self._errors))
        return host.instance, host.adapter

    def _open(self, request: Request) -> tuple[Any, Any]:
        with chosen_adapter(request.choice) as (instance_handle, adapter, self.info):
            lib.wgpuAdapterAddRef(adapter)
            self.own(adapter, lib.wgpuAdapterRelease)
        device = request.send(adapter, self.info, self._errors, self._losses)
        self.device, self.calls = self.own(device, lib.wgpuDeviceRelease), lib
        return instance_handle, adapter

    @property
    def may_use_fxc(self) -> bool:
        return self.info.backend == "d3d12" and not self.dxc

    @property
    def compiles_unlocked(self) -> bool:
        """A host's error scopes are shared by all threads. A software driver would block behind new work."""
        return self.info.is_hardware and self.info.backend in CONCURRENT_BACKENDS and not self.is_adopted

    # Errors

    def require_usable(self) -> None:
        if self.refusal:
            raise self.refusal[0](self.refusal[1])

    def enter(self) -> None:
        if self.errors:  # Caused through the raw handles, so not this caller's.
            for event in self._take_errors():
                callbacks.log.error("%s", event.message)
        if self.refusal:
            self.require_usable()
        if self.dropped:
            self.collect()

    def check(self, kind: type[GpuError] = ValidationError) -> None:
        if not (self.errors or self.losses):
            if callbacks.interrupts or callbacks.messages:
                callbacks.deliver()
            return
        try:
            events = self._take_errors()
            self.require_usable()
            raise exception_for(events[0], kind)
        finally:
            callbacks.deliver()  # An interrupt goes first, and carries the error as its context.

    def _take_errors(self) -> list[Event]:
        events = self.errors[:]
        self.errors.clear()
        for event in self.losses + [e for e in events if means_lost(e)]:
            self.mark_lost(event.message)
        return events

    def is_lost(self) -> bool:
        return bool(self.losses or (self.refusal and self.refusal[0] is DeviceLostError))

    def mark_lost(self, reason: str) -> None:
        self.refusal = self.refusal or (DeviceLostError, f"The device is lost; open a new one. {reason}")

    # Ownership

    def own(self, handle: Any, release: Callable[[Any], None]) -> Any:
        """Take charge of a new handle: it is released on request, or else with the device."""
        if not handle:
            raise GpuError("wgpu-native returned a null handle.")
        self._owned[handle] = release
        return handle

    def create(
        self, handle: Any, release: Callable[[Any], None], kind: type[GpuError] = ValidationError
    ) -> Any:
        """`own` the result of a call that can fail. A failed call gives a handle too, an invalid one."""
        self.own(handle, release)
        try:
            self.check(kind)
        except BaseException:
            self.release(handle)
            raise
        return handle

    def create_unlocked(
        self, make: Callable[[], Any], release: Callable[[Any], None], kind: type[GpuError]
    ) -> Any:
        """`create`, for a slow native call that needs no lock. The device is not released until it ends."""
        errors: list[Event] = []
        made: list[Any] = []
        thread, token = threading.get_ident(), object()
        calls: list[Callable[[], Any]] = [partial(callbacks.diverted.__setitem__, thread, errors), make]
        calls.append(partial(callbacks.diverted.pop, thread))
        self._unlocked[token] = thread
        try:
            self.require_usable()
            made.extend(map(call, calls))  # No bytecode runs between them, so no interrupt does.
            with self.lock:
                self.errors.extend(errors)
                return self.create(made.pop(1), release, kind)
        finally:
            del self._unlocked[token]
            if len(made) == 3:
                release(made[1])

    def owns(self, handle: Any) -> bool:
        return handle in self._owned

    def release(self, handle: Any) -> None:
        if release := self._owned.pop(handle, None):
            release(handle)

    def watch(self, owner: object, release: Callable[[Any], None], thing: Any) -> None:
        """Once ``owner`` has been dropped, the next call on the device runs ``release(thing)``.

        If that is interrupted it runs again, so it must be safe to repeat.
        """
        reference = weakref.ref(owner, self.dropped.append)
        self._watched[id(reference)] = (reference, release, thing)

    def collect(self) -> None:
        while self.dropped:
            key = id(self.dropped[0])
            if watched := self._watched.get(key):
                watched[1](watched[2])
                self._watched.pop(key, None)
            self.dropped.popleft()

    # Waiting

    def poll(self) -> bool:
        return waiting.poll(self.device)

    def wait_for(self, mailbox: Mailbox) -> Event:
        """Poll until a callback has answered. Any thread's poll may be the one that runs it."""
        events, start = mailbox.events, time.monotonic()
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
        """Wait until nothing runs, whatever state the device is in."""
        start = time.monotonic()
        while True:
            with self.lock:
                finished = not self._owned or (self.poll() and not (with_compiles and self._unlocked))
            callbacks.deliver()
            if finished:
                return
            self.pause(start)

    def pause(self, start: float, timeout: float | None = None) -> None:
        """Between two polls."""
        timeout = self.timeout if timeout is None else timeout
        if seconds := waiting.sleep_after(time.monotonic() - start, timeout):
            time.sleep(seconds)
        elif not self.info.is_hardware:
            time.sleep(waiting.MIN_SLEEP)  # Spinning would take a core from the driver's threads.

    # The end

    def refuse_calls(self) -> None:
        with self.lock:
            if not self.closed:
                if self.before_change:
                    self.before_change()
                self.closed, self.refusal = True, (StateError, "The device is closed.")
                self._watched.clear()

    def is_mid_call(self) -> bool:
        """Has a signal handler or a log handler interrupted this thread's own call on the device?"""
        is_locked = self.lock._is_owned()  # type: ignore[attr-defined]
        return is_locked or threading.get_ident() in self._unlocked.copy().values()

    def release_if_idle(self) -> bool:
        """Release everything, unless work is running: that would block without limit, or abort."""
        if self.is_mid_call():
            return False
        with self.lock:
            if self._owned and (self._unlocked or not self.poll()):
                return False
            self._release_all()
            return True

    def _release_all(self) -> None:
        while self._owned:  # Newest first, which ends with queue, device, adapter.
            handle, release = self._owned.popitem()
            release(handle)

    def disown(self) -> None:
        """In a forked child, forget the native objects: even releasing them hangs."""
        self.lock, self.before_change = threading.RLock(), None
        self.closed, self.refusal = True, (StateError, instance.FORKED)
        self._owned.clear()
        self._watched.clear()
