"""Listing adapters and choosing one."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from ..._util.checks import whole_number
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

PREFERENCE = ("discrete-gpu", "integrated-gpu", "unknown", "cpu")


@dataclass(frozen=True)
class AdapterInfo:
    """One GPU, or software renderer, as one backend sees it.

    ``device_type`` is ``"discrete-gpu"``, ``"integrated-gpu"``, ``"cpu"`` or ``"unknown"``.
    ``position`` is its place in `adapters`, which tells identical cards apart.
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
        """False for a software renderer."""
        return self.device_type != "cpu"

    def __str__(self) -> str:
        return f"{self.name} ({self.backend}, {self.device_type})"


def describe(handle: Any, position: int | None = None) -> AdapterInfo:
    native = ffi.new("WGPUAdapterInfo *")
    if lib.wgpuAdapterGetInfo(handle, native) != lib.WGPUStatus_Success:
        raise NoAdapterError("wgpu-native could not describe an adapter.")
    try:
        return AdapterInfo(
            name=string(native.device),
            backend=ffi.string(ffi.cast("WGPUBackendType", native.backendType)).partition("_")[2].lower(),
            device_type=_DEVICE_TYPES.get(native.adapterType, "unknown"),
            driver=f"{string(native.vendor)} {string(native.description)}".strip(),
            limits=read_limits(lib.wgpuAdapterGetLimits, handle),
            features=read_features(lib.wgpuAdapterGetFeatures, handle),
            position=position,
        )
    finally:
        lib.wgpuAdapterInfoFreeMembers(native[0])


def adapters() -> list[AdapterInfo]:
    """Every adapter of this machine; empty if there is no driver.

    :returns: one `AdapterInfo` for each GPU or software renderer, on each back end.
    """
    with instance() as handle, _enumerated(handle) as found:
        return [describe(adapter, position) for position, adapter in enumerate(found)]


def alternatives(failed: AdapterInfo) -> list[AdapterInfo]:
    """The adapters to try after the preferred one, best first. Software never stands in for a GPU."""
    others = [info for info in adapters() if info.is_hardware == failed.is_hardware]
    if failed in others:
        others.remove(failed)
    return sorted(others, key=lambda info: PREFERENCE.index(info.device_type))


@contextmanager
def chosen_adapter(choice: AdapterInfo | int | str | None) -> Iterator[tuple[Any, Any, AdapterInfo]]:
    """The instance, an adapter and its description. To keep the adapter, add a reference."""
    with instance() as handle, _preferred(handle) if choice is None else _enumerated(handle) as found:
        if choice is None:
            yield handle, found[0], describe(found[0])
        else:
            infos = [describe(adapter, position) for position, adapter in enumerate(found)]
            position = _match(choice, infos)
            yield handle, found[position], infos[position]


def _match(choice: AdapterInfo | int | str, infos: list[AdapterInfo]) -> int:
    if isinstance(choice, AdapterInfo):
        matches = [i for i, info in enumerate(infos) if info == choice and choice.position in (i, None)]
    elif isinstance(choice, str):
        matches = [i for i, info in enumerate(infos) if choice.lower() in info.name.lower()]
    else:
        position = whole_number("An adapter's position", choice)
        matches = [position] if position < len(infos) else []
    if not matches:
        listed = "; ".join(f"{i}: {info}" for i, info in enumerate(infos)) or f"none. {DRIVER_ADVICE}"
        raise NoAdapterError(f"No adapter matches {choice!r}. The adapters are {listed}")
    return matches[0]


@contextmanager
def _enumerated(handle: Any) -> Iterator[list[Any]]:
    count = lib.wgpuInstanceEnumerateAdapters(handle, ffi.NULL, ffi.NULL)
    # The second call takes no capacity, so leave room for a GPU that is plugged in meanwhile.
    array = ffi.new("WGPUAdapter[]", count + 16)
    found = list(array[0 : lib.wgpuInstanceEnumerateAdapters(handle, ffi.NULL, array)])
    try:
        callbacks.deliver()
        yield found
    finally:
        for adapter in found:
            lib.wgpuAdapterRelease(adapter)


@contextmanager
def _preferred(handle: Any) -> Iterator[list[Any]]:
    adapter = request_adapter(handle)
    try:
        callbacks.deliver()
        yield [adapter]
    finally:
        lib.wgpuAdapterRelease(adapter)
