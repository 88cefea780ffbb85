"""How much memory the system will give a device before it refuses, or starts to page.

wgpu-native can hold allocations to the same figures, through ``budgetForDeviceCreation``. But version 29
takes that percentage for ``budgetForDeviceLoss`` too: it gives the device up, with all that it holds, as soon
as another program fills the card. So the figures are read here, from Vulkan and from DXGI.
"""

from __future__ import annotations

import ctypes
import os
import sys
import uuid
from collections.abc import Callable
from ctypes import Structure, byref, c_char, c_size_t, c_uint16, c_uint32, c_uint64, c_void_p
from functools import cache, partial
from itertools import count
from typing import Any, TypeAlias

from ...native.opening import quiet_mesa
from .adapter import AdapterInfo

Reader: TypeAlias = "Callable[[int], int | None]"


def free_bytes(info: AdapterInfo, held: int = 0) -> int | None:
    """Return the free memory of a discrete GPU, on which this process holds ``held`` bytes.

    It is None where the system does not say, or several cards have this name.
    """
    if info.device_type != "discrete-gpu":
        return None
    readers = [read for name, read in cards(info.backend) if name == info.name]
    return readers[0](held) if len(readers) == 1 else None


@cache
def cards(backend: str) -> list[tuple[str, Reader]]:
    """Each card's name, and a function that reads its free bytes. The native handles are never released."""
    try:
        return _vulkan_cards() if backend == "vulkan" else _dxgi_cards() if backend == "d3d12" else []
    except (OSError, AttributeError):  # The library, or one of its functions, is missing.
        return []


def host_bytes() -> int:
    """The machine's physical memory."""
    if sys.platform == "win32":
        status = (c_uint64 * 8)(64)  # MEMORYSTATUSEX: its own size, then the total
        ctypes.WinDLL("kernel32").GlobalMemoryStatusEx(status)
        return int(status[1])
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def _struct(**fields: Any) -> Any:
    return type("Struct", (Structure,), {"_fields_": list(fields.items())})


# Vulkan 1.1, with VK_EXT_memory_budget

_CHAINED = {"type": c_uint32, "next": c_void_p}
_ApplicationInfo = _struct(**_CHAINED, unused=c_void_p * 3, engine_version=c_uint32, api_version=c_uint32)
_InstanceInfo = _struct(**_CHAINED, flags=c_uint32, application=c_void_p, unused=c_void_p * 4)
_Properties = _struct(ids=c_uint32 * 5, name=c_char * 256, unused=c_uint64 * 128)
_Heap = _struct(size=c_uint64, flags=c_uint32)
_Memory = _struct(**_CHAINED, type_count=c_uint32, types=c_uint32 * 64, heap_count=c_uint32, heaps=_Heap * 16)
_Budget = _struct(**_CHAINED, budgets=c_uint64 * 16, usages=c_uint64 * 16)
_INSTANCE_INFO, _MEMORY, _BUDGET = 1, 1000059006, 1000237000  # VkStructureType
_VERSION_1_1, _DEVICE_LOCAL, _MAX_CARDS = 1 << 22 | 1 << 12, 1, 64


def _vulkan_cards() -> list[tuple[str, Reader]]:
    vulkan = ctypes.CDLL("vulkan-1.dll" if sys.platform == "win32" else "libvulkan.so.1")
    application = _ApplicationInfo(api_version=_VERSION_1_1)
    wanted = _InstanceInfo(_INSTANCE_INFO, application=ctypes.addressof(application))
    instance, handles, found = c_void_p(), (c_void_p * _MAX_CARDS)(), c_uint32(_MAX_CARDS)
    with quiet_mesa():
        if vulkan.vkCreateInstance(byref(wanted), None, byref(instance)):
            return []
        if vulkan.vkEnumeratePhysicalDevices(instance, byref(found), handles):
            return []
    named: list[tuple[str, Reader]] = []
    for handle in map(c_void_p, handles[: found.value]):
        vulkan.vkGetPhysicalDeviceProperties(handle, byref(properties := _Properties()))
        if properties.ids[0] >= _VERSION_1_1:
            read = partial(_vulkan_free, vulkan.vkGetPhysicalDeviceMemoryProperties2, handle)
            named.append((properties.name.decode(errors="replace"), read))
    return named


def _vulkan_free(get_memory: Any, handle: c_void_p, held: int) -> int | None:
    budget = _Budget(_BUDGET)
    get_memory(handle, byref(memory := _Memory(_MEMORY, ctypes.addressof(budget))))
    heaps = memory.heaps[: memory.heap_count]
    vram = max(range(len(heaps)), key=lambda i: (heaps[i].flags & _DEVICE_LOCAL, heaps[i].size))
    if not budget.budgets[vram]:  # A driver without the extension leaves the zeros.
        return None
    # Intel's driver on i915 shows this instance an empty card, whatever wgpu's instance holds.
    return int(min(budget.budgets[vram] - budget.usages[vram], heaps[vram].size - held))


# DXGI 1.4

_FACTORY_1 = uuid.UUID("770aae78-f26f-4dba-a829-253c83d1b387").bytes_le
_ADAPTER_3 = uuid.UUID("645967a4-1392-4310-a798-8053ce3e93fd").bytes_le
_QUERY_INTERFACE, _ENUM_ADAPTERS, _GET_DESC, _QUERY_VIDEO_MEMORY_INFO = 0, 7, 8, 14  # Places in the vtables
_Description = _struct(name=c_uint16 * 128, ids=c_uint32 * 4, sizes=c_size_t * 3, luid=c_uint32 * 2)


def _succeeds(interface: c_void_p, method: int, *arguments: Any) -> bool:
    vtable = ctypes.cast(interface, ctypes.POINTER(ctypes.POINTER(c_void_p)))[0]
    return bool(ctypes.CFUNCTYPE(ctypes.c_int32)(vtable[method])(interface, *arguments) >= 0)


def _dxgi_cards() -> list[tuple[str, Reader]]:
    factory = c_void_p()
    named: list[tuple[str, Reader]] = []
    if ctypes.CDLL("dxgi.dll").CreateDXGIFactory1(_FACTORY_1, byref(factory)) < 0:
        return named
    for position in count():
        basic, adapter, description = c_void_p(), c_void_p(), _Description()
        if not _succeeds(factory, _ENUM_ADAPTERS, position, byref(basic)):
            break
        has_budget = _succeeds(basic, _QUERY_INTERFACE, _ADAPTER_3, byref(adapter))
        if has_budget and _succeeds(adapter, _GET_DESC, byref(description)):
            name = bytes(description.name).decode("utf-16-le", "replace").partition("\0")[0]
            named.append((name, partial(_dxgi_free, adapter)))
    return named


def _dxgi_free(adapter: c_void_p, held: int) -> int | None:
    figures = (c_uint64 * 4)()  # The budget and the usage come first.
    is_known = _succeeds(adapter, _QUERY_VIDEO_MEMORY_INFO, 0, 0, figures) and figures[0]
    return int(figures[0] - figures[1]) if is_known else None
