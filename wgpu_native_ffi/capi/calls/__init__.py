"""The Python implementations of the functions in include/wgpu_native_ffi.h.

The function ``NAME`` implements ``wn_NAME``, and the header documents it. It gets the C arguments as cffi
converts them, writes its results through pointers, returns None, and reports a failure by raising. Functions
are found by name, so no helper in these modules may have the name of one in the header.

A function that creates an object checks its output pointer first, so that no object is left without a handle.

Nothing here imports gpu/ before a GPU is asked for, so the CPU works without wgpu-native. Search is imported
at the first call that needs it, so a host that only runs kernels never loads it.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from functools import cache
from typing import Any

from ..handles import hits_handles, index_handles
from . import buffers, devices, kernels, operations, primitives, sequences


def shutdown() -> None:
    kernels.kernels.pop_all()  # These two have nothing to close.
    hits_handles.pop_all()
    tables = (devices.devices, index_handles, buffers.buffers, sequences.sequences)
    objects: list[Any] = []
    for table in tables:
        objects += table.pop_all()
    closable = [value for value in objects if not isinstance(value, str)]  # The CPU device is a string.

    # The stack closes the objects in reverse order, so the devices last, and carries on after an error.
    with ExitStack() as stack:
        stack.callback(buffers.forget_freed_buffers)
        for value in closable:
            stack.callback(value.close)


def find_function(name: str) -> Callable[..., None]:
    """Return the function that implements ``wn_NAME``, without importing the search code."""
    if name == "shutdown":
        return shutdown
    for module in (devices, buffers, kernels, sequences, operations, primitives):
        function: Callable[..., None] | None = getattr(module, name, None)
        if function is not None:
            return function

    def call_search_function(*arguments: Any) -> None:
        _import_search_function(name)(*arguments)

    return call_search_function


@cache
def _import_search_function(name: str) -> Any:
    from . import indexes

    if hasattr(indexes, name):
        return getattr(indexes, name)
    from . import retrieval

    return getattr(retrieval, name)
