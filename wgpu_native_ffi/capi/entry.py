"""Connect a built C library to the functions in calls/, and turn their exceptions into statuses.

Libraries that are already built call `require_abi`, `attach` and `finish_work` by name, and must keep working
with later releases of this package. So those three names cannot change.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .. import errors
from . import calls, header
from .handles import CapacityError, HandleError, NoIndexError

_ERROR_STATUSES = header.constants("WN_ERROR_")

# An exception gets the WN_ERROR_ status of the first entry that it is an instance of.
_STATUS_NAMES: dict[type[BaseException] | tuple[type[BaseException], ...], str] = {
    HandleError: "HANDLE",
    CapacityError: "CAPACITY",
    errors.InputError: "INPUT",
    errors.StateError: "STATE",
    (KeyError, NoIndexError): "NOT_FOUND",
    (errors.OutOfMemoryError, MemoryError): "OUT_OF_MEMORY",
    (errors.IndexFileError, OSError): "FILE",
    (errors.NoAdapterError, errors.DeviceRequestError): "NO_ADAPTER",
    (errors.ValidationError, errors.ShaderError): "VALIDATION",
    errors.GpuTimeoutError: "TIMEOUT",
    errors.DeviceLostError: "DEVICE_LOST",
    errors.LibraryError: "LIBRARY",
    KeyboardInterrupt: "INTERRUPTED",
}

# Python returns the bitwise complement of a status, because cffi returns 0 if the call never reached Python.
# `finish_call` in front.c decodes it.
_ENCODED_OK = ~0


def require_abi(library_version: int) -> None:
    """Raise if the built library has another WN_ABI_VERSION than this package's header."""
    package_version = header.constants("WN_ABI_")["VERSION"]
    if library_version != package_version:
        # front.c puts this message after "Python cannot use the package wgpu_native_ffi: ".
        raise errors.LibraryError(
            f"it has version {package_version} of the C API, and the library has {library_version}"
        )


def finish_work() -> None:
    """Wait for running GPU work.

    front.c calls this when the process exits, because Python's own exit handlers do not run in a C host.
    """
    from ..gpu.internal import finish_work

    finish_work()


def attach(ffi: Any, lib: Any) -> None:
    """Register the Python function for each entry point of a built library.

    The names come from the library and not from the header, since an older library has fewer functions.
    """

    def report_error(_type: object, error: BaseException, _traceback: object) -> int:
        status_name = _classify_error(error)
        message = _describe_error(error, status_name)
        lib.wnfront_set_error(message.encode(errors="backslashreplace"))
        return ~_ERROR_STATUSES[status_name]

    for name in dir(lib):
        if name.startswith("wnpy_"):
            function = calls.find_function(name.removeprefix("wnpy_"))
            register = ffi.def_extern(name, onerror=report_error)
            register(_make_entry_point(function))


def _make_entry_point(function: Callable[..., None]) -> Callable[..., int]:
    """Wrap ``function`` so that it returns the encoded WN_OK unless it raises."""

    def entry_point(*arguments: Any) -> int:
        function(*arguments)
        return _ENCODED_OK

    return entry_point


def _classify_error(error: BaseException) -> str:
    """Return the name of the status for ``error``, without the prefix WN_ERROR_."""
    for error_types, status_name in _STATUS_NAMES.items():
        if isinstance(error, error_types):
            return status_name
    return "INTERNAL"


def _describe_error(error: BaseException, status_name: str) -> str:
    """Return the message that wn_last_error will give for ``error``."""
    if isinstance(error, KeyError):  # The text of a KeyError is only the missing id.
        return f"The index has no id {error}."
    message = str(error)
    if status_name == "INTERNAL" or not message:
        return repr(error)
    return message
