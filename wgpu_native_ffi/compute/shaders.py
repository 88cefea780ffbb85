"""Compiles and caches the variants of the shipped shaders.

A *variant* is a shader together with *settings*, the values that the preprocessor gives to some of its
constants. gpu/wgsl/preprocessing.py describes how.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from typing import TypeAlias

from .._util.shipped import stem
from .._util.threads import in_threads
from ..gpu.internal import preprocess, shipped_kernel
from ..gpu.kernel import Kernel
from .gpu import Gpu

Settings: TypeAlias = Mapping[str, int | str]
Variant: TypeAlias = tuple[str, Settings]  # A shader's name, and its settings.

# Within `recorded`, this is the dict that collects each variant's WGSL by its label.
_recorded_variants: ContextVar[dict[str, str] | None] = ContextVar("variants", default=None)


def kernel(gpu: Gpu, name: str, settings: Settings) -> Kernel:
    """Return the kernel for a variant of the shader ``name``, and compile it at its first use.

    The kernel has no run-time checks, unless WGPU_NATIVE_FFI_CHECKED is set.
    """
    is_trusted = os.environ.get("WGPU_NATIVE_FFI_CHECKED", "0") in ("", "0")
    recorded_variants = _recorded_variants.get()
    if recorded_variants is not None:
        recorded_variants[label(name, settings)] = source(name, **settings)

    key = (name, is_trusted, frozenset(settings.items()))
    compiled = gpu.kernels.get(key)
    if compiled is None:
        compiled = shipped_kernel(gpu.device, source(name, **settings), f"{stem(name)}_main", is_trusted)
        gpu.kernels[key] = compiled
    return compiled


def compile_all(gpu: Gpu, variants: Iterable[Variant]) -> None:
    """Compile variants ahead of their use, in parallel if the device allows that."""
    variants_by_label = {label(name, settings): (name, settings) for name, settings in variants}
    distinct = list(variants_by_label.values())
    if gpu.compiles_unlocked:
        list(in_threads(lambda variant: kernel(gpu, *variant), distinct))
    else:
        for name, settings in distinct:
            kernel(gpu, name, settings)


@lru_cache(maxsize=256)
def source(name: str, **settings: int | str) -> str:
    """Return the preprocessed WGSL of a variant."""
    return preprocess(name, settings)


def label(name: str, settings: Settings) -> str:
    """Return a name that identifies a variant, such as ``pack-metric=2-transpose=1``."""
    # Bools and enums are shown as plain numbers.
    values = {key.lower(): value if isinstance(value, str) else int(value) for key, value in settings.items()}
    assignments = [f"{key}={value}" for key, value in sorted(values.items())]
    return "-".join([stem(name), *assignments])


@contextmanager
def recorded(variants: dict[str, str]) -> Iterator[None]:
    """Store in ``variants`` the WGSL of each kernel that this thread asks for in the block, by `label`."""
    token = _recorded_variants.set(variants)
    try:
        yield
    finally:
        _recorded_variants.reset(token)
