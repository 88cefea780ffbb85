"""The C callbacks, and how what they hear reaches Python.

A caller opens a `Mailbox` and passes its token as ``userdata1``. The callback appends an `Event` to it
and does nothing else: calling the library from a callback can deadlock. The callbacks live as long as
the process, and one that fires after its mailbox is gone is ignored.

A signal that is pending when a callback starts raises inside it, before its body runs, and cffi would
print and drop the exception. `_redo` runs the body again and keeps the exception, and `deliver`
raises it once C has returned. Log messages wait for `deliver` too, since a handler may do anything.
"""

from __future__ import annotations

import itertools
import logging
import threading
import weakref
from collections import deque
from collections.abc import Callable
from functools import partial
from types import TracebackType
from typing import Any, NamedTuple

from . import ffi, lib
from .structs import string

log = logging.getLogger("wgpu_native_ffi")
log.addHandler(logging.NullHandler())
_native_log = log.getChild("native")

_LEVELS = {
    lib.WGPULogLevel_Trace: 5,
    lib.WGPULogLevel_Debug: logging.DEBUG,
    lib.WGPULogLevel_Info: logging.INFO,
    lib.WGPULogLevel_Warn: logging.WARNING,
    lib.WGPULogLevel_Error: logging.ERROR,
}


class Event(NamedTuple):
    status: int
    message: str
    handle: Any = None


# A map and a wait for work report success with the same number.
_SUCCEEDED = lib.WGPUMapAsyncStatus_Success
SUCCESS = Event(_SUCCEEDED, "")
_NO_ERROR = lib.WGPUErrorType_NoError

_tokens = itertools.count(1)
_mailboxes: dict[Any, weakref.ref[Mailbox]] = {}
interrupts: dict[int, BaseException] = {}
# By thread: where its errors go instead, during a call that it makes without the device's lock
diverted: dict[int, list[Event]] = {}
messages: deque[tuple[int, str]] = deque(maxlen=10_000)


class Mailbox:
    """Collects the events of one request, or of one device's standing callback."""

    __slots__ = ("__weakref__", "events", "token")

    def __init__(self) -> None:
        self.events: list[Event] = []
        self.token = ffi.cast("void *", next(_tokens))
        _mailboxes[self.token] = weakref.ref(self, partial(_mailboxes.pop, self.token))

    def info(self, callback: Any) -> tuple[Any, ...]:
        """An initialiser for the ``WGPU...CallbackInfo`` struct that goes with ``callback``."""
        return ffi.NULL, lib.WGPUCallbackMode_AllowProcessEvents, callback, self.token, ffi.NULL

    def reply(self) -> Event:
        """The answer to a request whose callback runs inside the requesting call."""
        return self.events[0] if self.events else Event(0, "it did not answer the request.")


def _post(token: Any, event: Event) -> None:
    if (reference := _mailboxes.get(token)) and (mailbox := reference()):
        mailbox.events.append(event)


def _callback(ctype: str, body: Callable[..., None]) -> Any:
    names = body.__code__.co_varnames[: body.__code__.co_argcount]

    def _redo(_kind: object, error: BaseException, traceback: TracebackType | None) -> None:
        interrupts[threading.get_ident()] = error
        if traceback is not None:
            body(*[traceback.tb_frame.f_locals[name] for name in names])

    return ffi.callback(ctype, body, onerror=_redo)


def _requested(status: int, handle: Any, message: Any, token: Any, _unused: Any) -> None:
    _post(token, Event(status, string(message), handle))


def _finished(status: int, message: Any, token: Any, _unused: Any) -> None:
    _post(token, SUCCESS if status == _SUCCEEDED else Event(status, string(message)))


def _failed(_device: Any, kind: int, message: Any, token: Any, _unused: Any) -> None:
    _post(token, Event(kind, string(message)))


def _uncaptured(_device: Any, kind: int, message: Any, token: Any, _unused: Any) -> None:
    if (own := diverted.get(threading.get_ident())) is None:
        _failed(_device, kind, message, token, _unused)
    else:
        own.append(Event(kind, string(message)))


def _popped(_status: int, kind: int, message: Any, token: Any, _unused: Any) -> None:
    if kind != _NO_ERROR:
        _post(token, Event(kind, string(message)))


def _logged(level: int, message: Any, _unused: Any) -> None:
    messages.append((_LEVELS.get(level, logging.ERROR), string(message)))


on_adapter = _callback("WGPURequestAdapterCallback", _requested)
on_device = _callback("WGPURequestDeviceCallback", _requested)
on_map = _callback("WGPUBufferMapCallback", _finished)
on_work_done = _callback("WGPUQueueWorkDoneCallback", _finished)
on_error = _callback("WGPUUncapturedErrorCallback", _uncaptured)
on_scope = _callback("WGPUPopErrorScopeCallback", _popped)
on_lost = _callback("WGPUDeviceLostCallback", _failed)
_on_log = _callback("WGPULogCallback", _logged)


def forward_log() -> None:
    """Send the library's messages to `logging`, down to the level that its logger has now."""
    wanted = (native for native, level in _LEVELS.items() if _native_log.isEnabledFor(level))
    lib.wgpuSetLogCallback(_on_log, ffi.NULL)
    lib.wgpuSetLogLevel(next(wanted, lib.WGPULogLevel_Off))


def deliver() -> None:
    """Log the waiting messages, and raise what interrupted a callback on this thread."""
    while messages:
        try:
            level, message = messages.popleft()
        except IndexError:  # Another thread took the last one.
            break
        _native_log.log(level, "%s", message)
    if interrupts and (interrupt := interrupts.pop(threading.get_ident(), None)):
        raise interrupt
