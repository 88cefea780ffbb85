"""Asks the system how much memory it will give a device before it refuses, or starts to page.

The figures are read from Vulkan and from DXGI, through ctypes. wgpu-native can hold allocations to the same
figures itself, through ``budgetForDeviceCreation``. But version 29 takes that percentage for
``budgetForDeviceLoss`` too, so it gives the device up, with all that it holds, as soon as another program
fills the card.

This module opens its own Vulkan instance or DXGI factory on first use, and never releases it. Those handles
have no link to wgpu-native's, so a card is matched to an adapter by its name.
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

# Takes the bytes that this process holds on a card, and returns the card's free bytes, or None if unknown.
FreeBytesReader: TypeAlias = "Callable[[int], int | None]"


def free_bytes(info: AdapterInfo, held: int = 0) -> int | None:
    """Return the free bytes of a discrete GPU, on which this process holds ``held`` bytes.

    Return None for any other adapter, if the system does not say, or if several cards have this name.
    """
    if info.device_type != "discrete-gpu":
        return None
    readers = [reader for name, reader in cards(info.backend) if name == info.name]
    if len(readers) != 1:
        return None
    return readers[0](held)


@cache
def cards(backend: str) -> list[tuple[str, FreeBytesReader]]:
    """List the cards of a back end, each as its name and a function that reads its free bytes."""
    try:
        if backend == "vulkan":
            return _list_vulkan_cards()
        if backend == "d3d12":
            return _list_dxgi_cards()
        return []
    except (OSError, AttributeError):  # The system's library, or one of its functions, is missing.
        return []


def host_bytes() -> int:
    """Return the size of the machine's physical memory."""
    if sys.platform == "win32":
        # MEMORYSTATUSEX as eight 64-bit words. The first holds the struct's size, and the second the total.
        status = (c_uint64 * 8)(64)
        ctypes.WinDLL("kernel32").GlobalMemoryStatusEx(status)
        return int(status[1])
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def _struct_type(**fields: Any) -> Any:
    """Define a ctypes struct with these fields, in this order."""
    return type("Struct", (Structure,), {"_fields_": list(fields.items())})


# Vulkan 1.1, with VK_EXT_memory_budget. A field named "unused" only pads over members that are not needed.

_HEADER = {"type": c_uint32, "next": c_void_p}  # sType and pNext, with which an extensible struct starts.

# VkApplicationInfo
_ApplicationInfo = _struct_type(**_HEADER, unused=c_void_p * 3, engine_version=c_uint32, api_version=c_uint32)
# VkInstanceCreateInfo
_InstanceInfo = _struct_type(**_HEADER, flags=c_uint32, application=c_void_p, unused=c_void_p * 4)
# VkPhysicalDeviceProperties
_Properties = _struct_type(api_version=c_uint32, ids=c_uint32 * 4, name=c_char * 256, unused=c_uint64 * 128)
# VkMemoryHeap
_Heap = _struct_type(size=c_uint64, flags=c_uint32)
# VkPhysicalDeviceMemoryProperties2
_Memory = _struct_type(
    **_HEADER, type_count=c_uint32, types=c_uint32 * 64, heap_count=c_uint32, heaps=_Heap * 16
)
# VkPhysicalDeviceMemoryBudgetPropertiesEXT
_Budget = _struct_type(**_HEADER, budgets=c_uint64 * 16, usages=c_uint64 * 16)

# The VkStructureType of three of the structs above.
_INSTANCE_INFO_TYPE = 1
_MEMORY_TYPE = 1000059006
_BUDGET_TYPE = 1000237000

_VK_SUCCESS = 0
_VERSION_1_1 = 1 << 22 | 1 << 12  # VK_API_VERSION_1_1
_DEVICE_LOCAL = 1  # VK_MEMORY_HEAP_DEVICE_LOCAL_BIT
_MAX_CARDS = 64  # The capacity of the array that receives the cards' handles.


def _list_vulkan_cards() -> list[tuple[str, FreeBytesReader]]:
    vulkan = ctypes.CDLL("vulkan-1.dll" if sys.platform == "win32" else "libvulkan.so.1")
    application = _ApplicationInfo(api_version=_VERSION_1_1)
    instance_info = _InstanceInfo(_INSTANCE_INFO_TYPE, application=ctypes.addressof(application))
    instance = c_void_p()
    handles = (c_void_p * _MAX_CARDS)()
    card_count = c_uint32(_MAX_CARDS)
    with quiet_mesa():
        if vulkan.vkCreateInstance(byref(instance_info), None, byref(instance)) != _VK_SUCCESS:
            return []
        if vulkan.vkEnumeratePhysicalDevices(instance, byref(card_count), handles) != _VK_SUCCESS:
            return []

    readers: list[tuple[str, FreeBytesReader]] = []
    for handle in map(c_void_p, handles[: card_count.value]):
        properties = _Properties()
        vulkan.vkGetPhysicalDeviceProperties(handle, byref(properties))
        if properties.api_version >= _VERSION_1_1:
            reader = partial(_read_vulkan_free_bytes, vulkan.vkGetPhysicalDeviceMemoryProperties2, handle)
            readers.append((properties.name.decode(errors="replace"), reader))
    return readers


def _read_vulkan_free_bytes(get_memory_properties: Any, handle: c_void_p, held: int) -> int | None:
    """Return the free bytes of a card's video memory, which is its largest device-local heap."""
    budget = _Budget(_BUDGET_TYPE)
    memory = _Memory(_MEMORY_TYPE, ctypes.addressof(budget))
    get_memory_properties(handle, byref(memory))

    heaps = memory.heaps[: memory.heap_count]
    vram_heap = max(range(len(heaps)), key=lambda i: (heaps[i].flags & _DEVICE_LOCAL, heaps[i].size))
    if budget.budgets[vram_heap] == 0:  # A driver without the extension leaves the struct's zeros in place.
        return None

    reported_free = budget.budgets[vram_heap] - budget.usages[vram_heap]
    # Intel's driver on i915 shows this instance an empty card, whatever wgpu's instance holds.
    return int(min(reported_free, heaps[vram_heap].size - held))


# DXGI 1.4, whose interfaces are COM objects.

_FACTORY_1_ID = uuid.UUID("770aae78-f26f-4dba-a829-253c83d1b387").bytes_le  # IID_IDXGIFactory1
_ADAPTER_3_ID = uuid.UUID("645967a4-1392-4310-a798-8053ce3e93fd").bytes_le  # IID_IDXGIAdapter3

# The position of each method in its interface's vtable.
_QUERY_INTERFACE = 0
_ENUM_ADAPTERS = 7
_GET_DESC = 8
_QUERY_VIDEO_MEMORY_INFO = 14

_LOCAL_SEGMENT_GROUP = 0  # DXGI_MEMORY_SEGMENT_GROUP_LOCAL, the card's own memory.

# DXGI_ADAPTER_DESC
_Description = _struct_type(name=c_uint16 * 128, ids=c_uint32 * 4, sizes=c_size_t * 3, luid=c_uint32 * 2)


def _call_com_method(interface: c_void_p, vtable_position: int, *arguments: Any) -> bool:
    """Call a method of a COM object, and return True if it succeeds. A negative HRESULT means failure."""
    vtable = ctypes.cast(interface, ctypes.POINTER(ctypes.POINTER(c_void_p)))[0]
    method = ctypes.CFUNCTYPE(ctypes.c_int32)(vtable[vtable_position])
    return bool(method(interface, *arguments) >= 0)


def _list_dxgi_cards() -> list[tuple[str, FreeBytesReader]]:
    factory = c_void_p()
    if ctypes.CDLL("dxgi.dll").CreateDXGIFactory1(_FACTORY_1_ID, byref(factory)) < 0:
        return []

    readers: list[tuple[str, FreeBytesReader]] = []
    for position in count():
        basic_adapter = c_void_p()
        if not _call_com_method(factory, _ENUM_ADAPTERS, position, byref(basic_adapter)):
            break

        adapter = c_void_p()  # The same card as an IDXGIAdapter3, which can report its memory budget.
        description = _Description()
        has_budget = _call_com_method(basic_adapter, _QUERY_INTERFACE, _ADAPTER_3_ID, byref(adapter))
        if has_budget and _call_com_method(adapter, _GET_DESC, byref(description)):
            name = bytes(description.name).decode("utf-16-le", "replace").partition("\0")[0]
            readers.append((name, partial(_read_dxgi_free_bytes, adapter)))
    return readers


def _read_dxgi_free_bytes(adapter: c_void_p, held: int) -> int | None:
    memory_info = (c_uint64 * 4)()  # DXGI_QUERY_VIDEO_MEMORY_INFO
    node = 0
    if not _call_com_method(adapter, _QUERY_VIDEO_MEMORY_INFO, node, _LOCAL_SEGMENT_GROUP, memory_info):
        return None
    budget, usage = memory_info[:2]
    if budget == 0:
        return None
    return int(budget - usage)
