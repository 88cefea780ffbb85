"""The variants of the shipped shaders. gpu/wgsl/preprocessing.py says how settings make one."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from typing import Any, TypeAlias

from .._util.shipped import stem
from .._util.threads import in_threads
from ..gpu.internal import preprocess, shipped_kernel
from ..gpu.kernel import Kernel
from .gpu import Gpu

Settings: TypeAlias = Mapping[str, int | str]
Variant: TypeAlias = tuple[str, Settings]  # A shader's name, and its settings

_variants: ContextVar[dict[str, str] | None] = ContextVar("variants", default=None)


def kernel(gpu: Gpu, name: str, settings: Settings) -> Kernel:
    """The shipped kernel ``name``, without run-time checks unless WGPU_NATIVE_FFI_CHECKED is set."""
    trusted = os.environ.get("WGPU_NATIVE_FFI_CHECKED", "0") in ("", "0")
    if (variants := _variants.get()) is not None:
        variants[label(name, settings)] = source(name, **settings)
    if (found := gpu.kernels.get(key := (name, trusted, frozenset(settings.items())))) is None:
        found = gpu.kernels[key] = shipped_kernel(
            gpu.device, source(name, **settings), f"{stem(name)}_main", trusted
        )
    return found


def compile_all(gpu: Gpu, variants: Iterable[Variant]) -> None:
    """Compile variants ahead of their use: side by side, where the device allows."""
    distinct = list({label(*variant): variant for variant in variants}.values())
    apply: Any = in_threads if gpu.compiles_unlocked else map
    list(apply(lambda variant: kernel(gpu, *variant), distinct))


@lru_cache(maxsize=256)
def source(name: str, **settings: int | str) -> str:
    return preprocess(name, settings)


def label(name: str, settings: Settings) -> str:
    """A variant's name, such as ``pack-metric=2-transpose=1``."""
    values = {key.lower(): value if isinstance(value, str) else int(value) for key, value in settings.items()}
    return "-".join([stem(name), *(f"{key}={value}" for key, value in sorted(values.items()))])


@contextmanager
def recorded(variants: dict[str, str]) -> Iterator[None]:
    """Note the WGSL of each kernel that this thread asks for, by its `label`."""
    token = _variants.set(variants)
    try:
        yield
    finally:
        _variants.reset(token)
