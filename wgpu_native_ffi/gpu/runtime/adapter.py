"""Lists the machine's adapters, and chooses the one to open.

An adapter is one GPU or software renderer, as one back end (such as Vulkan) sees it. The native adapter
handles here last only as long as the ``with`` block that obtained them.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from ..._util.checks import checked_int
from ...errors import NoAdapterError
from ...native import callbacks, ffi, lib
from ...native.opening import DRIVER_ADVICE, request_adapter
from ...native.structs import string
from .capabilities import read_features, read_limits
from .instance import instance

_DEVICE_TYPES = {
    lib.WGPUAdapterType_DiscreteGPU: "discrete-gpu",
    lib.WGPUAdapterType_IntegratedGPU: "integrated-gpu",
    lib.WGPUAdapterType_CPU: "cpu",
}

# The device types, best first.
DEVICE_TYPE_PREFERENCE = ("discrete-gpu", "integrated-gpu", "unknown", "cpu")

# The call that lists the adapters is not told the array's capacity. The array has this many spare entries,
# in case a GPU is plugged in after the adapters were counted.
_SPARE_ADAPTER_ENTRIES = 16


@dataclass(frozen=True)
class AdapterInfo:
    """Describes one GPU or software renderer, as one back end sees it.

    ``device_type`` is ``"discrete-gpu"``, ``"integrated-gpu"``, ``"cpu"`` or ``"unknown"``.
    ``position`` is the adapter's index in the result of `adapters`, which tells identical cards apart.
    """

    name: str
    backend: str
    device_type: str
    driver: str
    limits: Mapping[str, int] = field(repr=False, compare=False)
    features: frozenset[str] = field(repr=False, compare=False)
    position: int | None = field(default=None, repr=False, compare=False)

    @property
    def is_hardware(self) -> bool:
        """True for a GPU, and False for a software renderer."""
        return self.device_type != "cpu"

    def __str__(self) -> str:
        return f"{self.name} ({self.backend}, {self.device_type})"


def describe_adapter(handle: Any, position: int | None = None) -> AdapterInfo:
    """Read a ``WGPUAdapter``'s names, limits and features."""
    native = ffi.new("WGPUAdapterInfo *")
    if lib.wgpuAdapterGetInfo(handle, native) != lib.WGPUStatus_Success:
        raise NoAdapterError("wgpu-native could not describe an adapter.")
    try:
        backend_constant = ffi.string(ffi.cast("WGPUBackendType", native.backendType))
        return AdapterInfo(
            name=string(native.device),
            backend=backend_constant.partition("_")[2].lower(),  # "WGPUBackendType_Vulkan" gives "vulkan".
            device_type=_DEVICE_TYPES.get(native.adapterType, "unknown"),
            driver=f"{string(native.vendor)} {string(native.description)}".strip(),
            limits=read_limits(lib.wgpuAdapterGetLimits, handle),
            features=read_features(lib.wgpuAdapterGetFeatures, handle),
            position=position,
        )
    finally:
        lib.wgpuAdapterInfoFreeMembers(native[0])


def adapters() -> list[AdapterInfo]:
    """List every adapter of this machine. The list is empty if there is no driver.

    :returns: one `AdapterInfo` for each GPU or software renderer, on each back end.
    """
    with instance() as instance_handle, _enumerate_adapters(instance_handle) as handles:
        return [describe_adapter(handle, position) for position, handle in enumerate(handles)]


def list_fallback_adapters(failed: AdapterInfo) -> list[AdapterInfo]:
    """Return the adapters to try after one has failed, best first. Software never stands in for a GPU."""
    others = [info for info in adapters() if info.is_hardware == failed.is_hardware]
    if failed in others:
        others.remove(failed)
    return sorted(others, key=lambda info: DEVICE_TYPE_PREFERENCE.index(info.device_type))


@contextmanager
def choose_adapter(choice: AdapterInfo | int | str | None) -> Iterator[tuple[Any, Any, AdapterInfo]]:
    """Yield the ``WGPUInstance``, the ``WGPUAdapter`` that matches ``choice``, and its description.

    ``choice`` is the ``adapter`` argument of `Device`. The adapter is released at the end of the ``with``
    block, so a caller that keeps it must add a reference.
    """
    with instance() as instance_handle:
        if choice is None:
            with _request_preferred_adapter(instance_handle) as handle:
                yield instance_handle, handle, describe_adapter(handle)
        else:
            with _enumerate_adapters(instance_handle) as handles:
                infos = [describe_adapter(handle, position) for position, handle in enumerate(handles)]
                position = _find_position(choice, infos)
                yield instance_handle, handles[position], infos[position]


def _find_position(choice: AdapterInfo | int | str, infos: list[AdapterInfo]) -> int:
    """Return the position of the first adapter that matches a description, a position or part of a name."""
    if isinstance(choice, AdapterInfo):
        matches = [i for i, info in enumerate(infos) if info == choice and choice.position in (i, None)]
    elif isinstance(choice, str):
        matches = [i for i, info in enumerate(infos) if choice.lower() in info.name.lower()]
    else:
        position = checked_int("An adapter's position", choice)
        matches = [position] if position < len(infos) else []
    if matches:
        return matches[0]

    listing = "; ".join(f"{i}: {info}" for i, info in enumerate(infos))
    if not listing:
        listing = f"none. {DRIVER_ADVICE}"
    raise NoAdapterError(f"No adapter matches {choice!r}. The adapters are {listing}")


@contextmanager
def _enumerate_adapters(instance_handle: Any) -> Iterator[list[Any]]:
    """Yield a handle for each adapter, and release them all afterwards."""
    count = lib.wgpuInstanceEnumerateAdapters(instance_handle, ffi.NULL, ffi.NULL)
    array = ffi.new("WGPUAdapter[]", count + _SPARE_ADAPTER_ENTRIES)
    count = lib.wgpuInstanceEnumerateAdapters(instance_handle, ffi.NULL, array)
    handles = list(array[0:count])
    try:
        callbacks.deliver()
        yield handles
    finally:
        for handle in handles:
            lib.wgpuAdapterRelease(handle)


@contextmanager
def _request_preferred_adapter(instance_handle: Any) -> Iterator[Any]:
    """Yield the adapter that wgpu-native picks for high performance, and release it afterwards."""
    handle = request_adapter(instance_handle)
    try:
        callbacks.deliver()
        yield handle
    finally:
        lib.wgpuAdapterRelease(handle)
