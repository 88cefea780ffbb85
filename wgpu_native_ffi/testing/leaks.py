"""Counts the handles that a test has not released, and finds the labels of its buffers and textures."""

from __future__ import annotations

import re
from collections import Counter
from typing import TYPE_CHECKING

from .. import raw
from ..native import callbacks, ffi, lib

if TYPE_CHECKING:
    from ..native.webgpu import WGPUDevice, WGPUInstance

# wgpu logs this when it frees a destroyed buffer or texture. The groups are the kind and the quoted label.
_FREED_MESSAGE = re.compile(r'Destroy raw (Buffer|Texture) \(destroyed\) (".+")')


def live_handles(instance: WGPUInstance) -> Counter[str]:
    """Count the instance's handles that have not been released, by kind, such as ``{"buffers": 2}``.

    wgpu-native does not count encoders and passes.
    """
    report = raw.new("WGPUGlobalReport")
    lib.wgpuGenerateReport(instance, report)
    registries = {kind: getattr(report.hub, kind) for kind in dir(report.hub)}
    registries["surfaces"] = report.surfaces

    counts = {kind: registry.numKeptFromUser for kind, registry in registries.items()}
    return Counter({kind: count for kind, count in counts.items() if count > 0})


def describe_leaks(instance: WGPUInstance, labels: list[str]) -> str | None:
    """Return a report of the instance's unreleased handles, with ``labels``, or None if there are none."""
    leaked = live_handles(instance)
    # Only a submission frees a command buffer, and an invalid one cannot be submitted.
    del leaked["commandBuffers"]
    if not leaked:
        return None

    summary = ", ".join(f"{kind}: {count}" for kind, count in leaked.items())
    report = f"WebGPU handles were not released ({summary})."
    if labels:
        report += f" Still allocated: {', '.join(labels)}."
    return report


def destroy_leftovers(instance: WGPUInstance, device: WGPUDevice) -> list[str]:
    """Destroy an idle device if buffers or textures are left, and return text such as 'buffer "weights"'.

    No call returns a label, and a leaked handle is not at hand anyway. But destroying a device frees its
    buffers and textures, and wgpu logs the label of each.
    """
    if not live_handles(instance).keys() & {"buffers", "textures"}:
        return []

    callbacks.deliver()
    callbacks.forward_log()
    lib.wgpuSetLogLevel(lib.WGPULogLevel_Trace)
    try:
        lib.wgpuDeviceDestroy(device)
        lib.wgpuDevicePoll(device, True, ffi.NULL)
    finally:
        callbacks.forward_log()  # This restores the level that `logging` asks for.

    matches = [_FREED_MESSAGE.fullmatch(message) for _, message in list(callbacks.log_messages)]
    callbacks.deliver()
    return sorted(f"{match[1].lower()} {match[2]}" for match in matches if match)
