"""The functions of include/wgpu_native_ffi.h, by their names less the prefix. The header documents them.

Nothing here imports gpu/ before a GPU is asked for, so the CPU works without wgpu-native. Search is imported
at the first call that needs it, so a host that only runs kernels never loads it.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache
from typing import Any

from ..handles import index_handles
from . import buffers, devices, kernels, operations, sequences


def shutdown() -> None:
    kernels.kernels.pop_all()
    tables = devices.devices, index_handles, buffers.buffers, sequences.sequences
    held: list[Any] = [each for table in tables for each in table.pop_all() if not isinstance(each, str)]
    with ExitStack() as stack:
        for each in held:
            stack.callback(each.close)


def named(name: str) -> Callable[..., Any]:
    modules = devices, buffers, kernels, sequences, operations
    function: Callable[..., Any] | None = ChainMap(*map(vars, modules), globals()).get(name)
    return function or (lambda *arguments: _search_function(name)(*arguments))


@cache
def _search_function(name: str) -> Any:
    from . import indexes

    return getattr(indexes, name)
