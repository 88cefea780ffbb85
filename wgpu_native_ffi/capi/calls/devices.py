"""The C API's devices. A wn_device stands for a `Device`, or for the string "cpu", which means NumPy.

An *adopted* device is a host's own WGPUDevice, which the library uses but never destroys.
"""

from __future__ import annotations

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...errors import InputError
from ..handles import HandleTable
from ..pointers import ffi, read_os_string, require_pointer

if TYPE_CHECKING:
    from ...gpu.device import Device

devices: HandleTable[Device | str] = HandleTable("wn_device")

_CPU_INFO = {
    "name": b"CPU",
    "backend": b"numpy",
    "is_hardware": 0,
    "vram_budget": 0,
    "vram_in_use": 0,
    "vram_peak": 0,
    "max_binding_size": 0,
}


def device_open(adapter: Any, vram_budget: int, device_out: Any) -> None:
    from ...gpu.device import Device

    require_pointer("device", device_out)
    adapter_name = read_os_string("adapter", adapter) if adapter else None
    device_out[0] = devices.add(Device(adapter_name, vram_budget=vram_budget or None))


def device_open_cpu(device_out: Any) -> None:
    require_pointer("device", device_out)
    device_out[0] = devices.add("cpu")


def device_adopt(host: Any, vram_budget: int, device_out: Any) -> None:
    from ...gpu.device import Device
    from ...gpu.internal import HostHandles, adopt_host_device, require_same_copy
    from ...native import get_library
    from ..windows import is_linked_to

    require_pointer("device", device_out)
    require_pointer("host", host)
    require_pointer("host.get_version", host.get_version)
    # On Windows, a function of a linked DLL has the address of a stub in the host's own module.
    is_stub = sys.platform == "win32" and is_linked_to(
        int(ffi.cast("uintptr_t", host.get_version)), Path(get_library())
    )
    if not is_stub:
        require_same_copy(host.get_version)

    host_handles = HostHandles.from_pointers(host.instance, host.adapter, host.device)
    device_out[0] = devices.add(adopt_host_device(Device, host_handles, vram_budget or None))


def device_get_info(handle: Any, info_out: Any) -> None:
    device = devices[handle]
    if isinstance(device, str):
        require_pointer("info", info_out)
        info_out[0] = _CPU_INFO
        return

    adapter = device.info
    memory = device.memory
    require_pointer("info", info_out)
    max_name_bytes = len(info_out.name) - 1  # The array's last byte is for the terminating null.
    info_out[0] = {
        "name": adapter.name.encode()[:max_name_bytes],
        "backend": adapter.backend.encode(),
        "is_hardware": adapter.is_hardware,
        "vram_budget": memory.budget,
        "vram_in_use": memory.in_use,
        "vram_peak": memory.peak,
        "max_binding_size": device.limits["max_storage_buffer_binding_size"],
    }


def device_wait(handle: Any) -> None:
    wait_for(devices[handle])


def device_close(handle: Any) -> None:
    device = devices.pop(handle)
    if not isinstance(device, str):
        device.close()


def require_gpu(handle: Any) -> Device:
    """Return the `Device` behind a wn_device, or raise if the handle stands for the CPU."""
    device = devices[handle]
    if isinstance(device, str):
        raise InputError(
            "Buffers, kernels and sequences need a device from wn_device_open or wn_device_adopt."
        )
    return device


def wait_for(device: Device | str) -> None:
    """Wait until the work submitted to ``device`` is done. The CPU has no work to wait for."""
    if not isinstance(device, str):
        device.wait()


def require_adopted(buffer_name: str, device: Device | str) -> Device:
    """Return ``device`` if it is adopted, and so can use a host's WGPUBuffer. Otherwise raise.

    On any other device, wgpu-native would mistake the host's buffer for an unrelated buffer of the library's
    own instance.
    """
    if not isinstance(device, str):
        from ...gpu.internal import queue_of

        if queue_of(device).context.is_adopted:
            return device
    raise InputError(
        f"{buffer_name} is not a wn_buffer of this device, and a host's buffer needs a device from "
        "wn_device_adopt."
    )
