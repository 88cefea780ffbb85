"""The functions of include/wgpu_native_ffi.h, by their names less the prefix. The header documents them.

Nothing here imports gpu/ before a GPU is asked for, so the CPU works without wgpu-native.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from . import buffers, devices, indexes, kernels, operations, sequences


def shutdown() -> None:
    kernels.kernels.pop_all()
    tables = devices.devices, indexes.indexes, buffers.buffers, sequences.sequences
    held: list[Any] = [each for table in tables for each in table.pop_all() if not isinstance(each, str)]
    with ExitStack() as stack:
        for each in held:
            stack.callback(each.close)


def named(name: str) -> Callable[..., Any]:
    modules = devices, buffers, kernels, sequences, indexes, operations
    function: Callable[..., Any] = ChainMap(*map(vars, modules), globals())[name]
    return function
