"""The C callbacks, and how the events that they receive reach Python.

A caller opens a `Mailbox` and passes its token as ``userdata1``. The callback appends an `Event` to it
and does nothing else: calling the library from a callback can deadlock. The callbacks live as long as
the process, and one that fires after its mailbox is gone is ignored.

A signal that is pending when a callback starts raises inside it, before its body runs, and cffi would
print and drop the exception. So `_make_callback` adds an error handler, which keeps the exception and runs
the body again. `deliver` raises the exception once C has returned. Log messages wait for `deliver` too, since
a logging handler may do anything.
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

_PYTHON_LOG_LEVELS = {
    lib.WGPULogLevel_Trace: 5,  # Python has no name for a level below DEBUG.
    lib.WGPULogLevel_Debug: logging.DEBUG,
    lib.WGPULogLevel_Info: logging.INFO,
    lib.WGPULogLevel_Warn: logging.WARNING,
    lib.WGPULogLevel_Error: logging.ERROR,
}
MAX_WAITING_MESSAGES = 10_000  # The log messages that can wait for `deliver`. Beyond this, the oldest go.


class Event(NamedTuple):
    """What wgpu-native passed to one call of a callback."""

    status: int  # The callback's own enum: a request's status, an error's type, or the reason for a loss.
    message: str
    handle: Any = None  # The adapter or device that was requested.


# Mapping a buffer and waiting for submitted work report success with the same number.
_SUCCESS_STATUS = lib.WGPUMapAsyncStatus_Success
# Every successful map or wait posts this very object, so callers can test for it with ``is``.
SUCCESS = Event(_SUCCESS_STATUS, "")
_NO_ERROR = lib.WGPUErrorType_NoError

_tokens = itertools.count(1)
_mailboxes: dict[Any, weakref.ref[Mailbox]] = {}  # The key is the mailbox's token.
# By thread id, the exception that has interrupted a callback, until `deliver` raises it.
interrupts: dict[int, BaseException] = {}
# By thread id, the list that takes a thread's errors in place of the device's mailbox. A thread has an entry
# during a call that it makes without the device's lock.
diverted_errors: dict[int, list[Event]] = {}
# The level and text of each log message that is waiting for `deliver`.
log_messages: deque[tuple[int, str]] = deque(maxlen=MAX_WAITING_MESSAGES)


class Mailbox:
    """Collects the events of one request, or of a callback that stays registered with one device."""

    __slots__ = ("__weakref__", "events", "token")

    def __init__(self) -> None:
        self.events: list[Event] = []
        self.token = ffi.cast("void *", next(_tokens))
        _mailboxes[self.token] = weakref.ref(self, partial(_mailboxes.pop, self.token))

    def callback_info(self, callback: Any) -> tuple[Any, ...]:
        """Return the members of a ``WGPU...CallbackInfo`` struct that makes ``callback`` post here."""
        return ffi.NULL, lib.WGPUCallbackMode_AllowProcessEvents, callback, self.token, ffi.NULL

    def reply(self) -> Event:
        """Return the answer to a request whose callback runs inside the requesting call."""
        return self.events[0] if self.events else Event(0, "it did not answer the request.")


def _post(token: Any, event: Event) -> None:
    """Append ``event`` to the mailbox that has this token, if that mailbox still exists."""
    reference = _mailboxes.get(token)
    mailbox = reference() if reference else None
    if mailbox:
        mailbox.events.append(event)


def _make_callback(ctype: str, body: Callable[..., None]) -> Any:
    """Wrap ``body`` as a C callback of type ``ctype`` that loses neither its event nor a Ctrl-C."""
    parameter_names = body.__code__.co_varnames[: body.__code__.co_argcount]

    def redo(_error_type: object, error: BaseException, traceback: TracebackType | None) -> None:
        interrupts[threading.get_ident()] = error
        if traceback is not None:
            # cffi does not pass the callback's arguments here, but the interrupted frame still has them.
            arguments = [traceback.tb_frame.f_locals[name] for name in parameter_names]
            body(*arguments)

    return ffi.callback(ctype, body, onerror=redo)


def _post_handle(status: int, handle: Any, message: Any, token: Any, _unused: Any) -> None:
    """Post the answer to a request for an adapter or a device."""
    _post(token, Event(status, string(message), handle))


def _post_completion(status: int, message: Any, token: Any, _unused: Any) -> None:
    """Post the outcome of mapping a buffer, or of waiting for submitted work."""
    _post(token, SUCCESS if status == _SUCCESS_STATUS else Event(status, string(message)))


def _post_failure(_device: Any, kind: int, message: Any, token: Any, _unused: Any) -> None:
    """Post an error on a device, or the loss of the device."""
    _post(token, Event(kind, string(message)))


def _post_uncaptured_error(_device: Any, kind: int, message: Any, token: Any, _unused: Any) -> None:
    """Post an error that no scope has caught, or divert it if this thread has asked for that."""
    thread_errors = diverted_errors.get(threading.get_ident())
    if thread_errors is None:
        _post_failure(_device, kind, message, token, _unused)
    else:
        thread_errors.append(Event(kind, string(message)))


def _post_scope_error(_status: int, kind: int, message: Any, token: Any, _unused: Any) -> None:
    """Post the error that a popped error scope had caught, if it had one."""
    if kind != _NO_ERROR:
        _post(token, Event(kind, string(message)))


def _queue_log_message(level: int, message: Any, _unused: Any) -> None:
    log_messages.append((_PYTHON_LOG_LEVELS.get(level, logging.ERROR), string(message)))


on_adapter = _make_callback("WGPURequestAdapterCallback", _post_handle)
on_device = _make_callback("WGPURequestDeviceCallback", _post_handle)
on_map = _make_callback("WGPUBufferMapCallback", _post_completion)
on_work_done = _make_callback("WGPUQueueWorkDoneCallback", _post_completion)
on_error = _make_callback("WGPUUncapturedErrorCallback", _post_uncaptured_error)
on_scope = _make_callback("WGPUPopErrorScopeCallback", _post_scope_error)
on_lost = _make_callback("WGPUDeviceLostCallback", _post_failure)
_on_log = _make_callback("WGPULogCallback", _queue_log_message)


def forward_log() -> None:
    """Send wgpu-native's messages to `logging`, down to the level that its logger has at this moment."""
    lib.wgpuSetLogCallback(_on_log, ffi.NULL)
    lib.wgpuSetLogLevel(_most_verbose_enabled_level())


def _most_verbose_enabled_level() -> int:
    for native_level, python_level in _PYTHON_LOG_LEVELS.items():
        if _native_log.isEnabledFor(python_level):
            return native_level
    return lib.WGPULogLevel_Off


def deliver() -> None:
    """Log the waiting messages, and raise any exception that has interrupted a callback on this thread."""
    while log_messages:
        try:
            level, message = log_messages.popleft()
        except IndexError:  # Another thread took the last message.
            break
        _native_log.log(level, "%s", message)

    if interrupts:
        interrupt = interrupts.pop(threading.get_ident(), None)
        if interrupt:
            raise interrupt
