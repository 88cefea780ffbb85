"""Where calls from C arrive, and where exceptions become statuses."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .. import errors
from . import calls, header
from .handles import CapacityError, HandleError

_STATUSES = header.constants("WN_ERROR_")
# The first that fits counts.
_KINDS: dict[type[BaseException] | tuple[type[BaseException], ...], str] = {
    HandleError: "HANDLE",
    CapacityError: "CAPACITY",
    errors.InputError: "INPUT",
    errors.StateError: "STATE",
    KeyError: "NOT_FOUND",
    (errors.OutOfMemoryError, MemoryError): "OUT_OF_MEMORY",
    (errors.IndexFileError, OSError): "FILE",
    (errors.NoAdapterError, errors.DeviceRequestError): "NO_ADAPTER",
    (errors.ValidationError, errors.ShaderError): "VALIDATION",
    errors.GpuTimeoutError: "TIMEOUT",
    errors.DeviceLostError: "DEVICE_LOST",
    errors.LibraryError: "LIBRARY",
    KeyboardInterrupt: "INTERRUPTED",
}
_OK = ~0  # See `finish` in front.c.


def require_abi(version: int) -> None:
    if version != (own := header.constants("WN_ABI_")["VERSION"]):
        raise errors.LibraryError(f"it has version {own} of the C API, and the library has {version}")


def finish_work() -> None:
    """Python's exit handlers do not run in a C host, so front.c has one that calls this."""
    from ..gpu.internal import finish_work

    finish_work()


def attach(ffi: Any, lib: Any) -> None:
    """Implement the functions of a built library, which may be older than the package and have fewer."""

    def failed(_kind: object, error: BaseException, _traceback: object) -> int:
        kind = next((name for types, name in _KINDS.items() if isinstance(error, types)), "INTERNAL")
        text = f"The index has no id {error}." if kind == "NOT_FOUND" else str(error)
        text = repr(error) if kind == "INTERNAL" or not text else text
        lib.wnfront_set_error(text.encode(errors="backslashreplace"))
        return ~_STATUSES[kind]

    def answering(call: Callable[..., Any]) -> Callable[..., int]:
        return lambda *arguments: call(*arguments) or _OK

    for name in dir(lib):
        if name.startswith("wnpy_"):
            ffi.def_extern(name, onerror=failed)(answering(calls.named(name.removeprefix("wnpy_"))))
