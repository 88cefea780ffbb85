"""Opening, adopting and closing devices."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ...errors import InputError
from ..handles import HandleTable
from ..pointers import given, text

if TYPE_CHECKING:
    from ...gpu.device import Device

devices: HandleTable[Device | str] = HandleTable("wn_device")


def device_open(adapter: Any, vram_budget: int, out: Any) -> None:
    from ...gpu.device import Device

    given("device", out)
    name = text("adapter", adapter) if adapter else None
    out[0] = devices.add(Device(name, vram_budget=vram_budget or None))


def device_open_cpu(out: Any) -> None:
    given("device", out)
    out[0] = devices.add("cpu")


def device_adopt(host: Any, vram_budget: int, out: Any) -> None:
    from ...gpu.device import Device
    from ...gpu.internal import HostHandles, adopt, require_same_copy

    given("device", out)
    require_same_copy(given("host.get_version", given("host", host).get_version))
    lent = HostHandles.checked(host.instance, host.adapter, host.device)
    out[0] = devices.add(adopt(Device, lent, vram_budget or None))


def device_get_info(handle: Any, out: Any) -> None:
    device = devices[handle]
    if isinstance(device, str):
        given("info", out)[0] = (b"CPU", b"numpy", 0, 0, 0, 0, 0)
        return
    info, memory = device.info, device.memory
    names = info.name.encode()[: len(given("info", out).name) - 1], info.backend.encode()
    binding = device.limits["max_storage_buffer_binding_size"]
    out[0] = (*names, info.is_hardware, memory.budget, memory.in_use, memory.peak, binding)


def device_wait(handle: Any) -> None:
    wait(devices[handle])


def device_close(handle: Any) -> None:
    if not isinstance(device := devices.pop(handle), str):
        device.close()


def gpu(handle: Any) -> Device:
    if isinstance(device := devices[handle], str):
        raise InputError(
            "Buffers, kernels and sequences need a device from wn_device_open or wn_device_adopt."
        )
    return device


def wait(device: Device | str) -> None:
    if not isinstance(device, str):
        device.wait()


def adopted(name: str, device: Device | str) -> Device:
    """For a host's WGPUBuffer. On any other device it would be taken for an unrelated one of our instance."""
    if not isinstance(device, str):
        from ...gpu.internal import queue_of

        if queue_of(device).context.is_adopted:
            return device
    raise InputError(
        f"{name} is not a wn_buffer of this device, and a host's buffer needs a device from wn_device_adopt."
    )
