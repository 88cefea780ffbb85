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

from .._util.shipped import shader_stem
from .._util.threads import map_in_threads
from ..gpu.internal import compile_shipped_kernel, preprocess
from ..gpu.kernel import Kernel
from .gpu import Gpu

Settings: TypeAlias = Mapping[str, int | str]
Variant: TypeAlias = tuple[str, Settings]  # A shader's name, and its settings.

# Within `record_variants`, this is the dict that collects each variant's WGSL by its label.
_recorded_variants: ContextVar[dict[str, str] | None] = ContextVar("variants", default=None)


def kernel(gpu: Gpu, name: str, settings: Settings) -> Kernel:
    """Return the kernel for a variant of the shader ``name``, and compile it at its first use.

    The kernel has no run-time checks, unless WGPU_NATIVE_FFI_CHECKED is set.
    """
    is_trusted = os.environ.get("WGPU_NATIVE_FFI_CHECKED", "0") in ("", "0")
    recorded_variants = _recorded_variants.get()
    if recorded_variants is not None:
        recorded_variants[variant_label(name, settings)] = variant_source(name, **settings)

    key = (name, is_trusted, frozenset(settings.items()))
    compiled = gpu.kernels.get(key)
    if compiled is None:
        compiled = compile_shipped_kernel(
            gpu.device, variant_source(name, **settings), f"{shader_stem(name)}_main", is_trusted
        )
        gpu.kernels[key] = compiled
    return compiled


def compile_all(gpu: Gpu, variants: Iterable[Variant]) -> None:
    """Compile variants ahead of their use, in parallel if the device allows that."""
    variants_by_label = {variant_label(name, settings): (name, settings) for name, settings in variants}
    distinct = list(variants_by_label.values())
    if gpu.compiles_unlocked:
        list(map_in_threads(lambda variant: kernel(gpu, *variant), distinct))
    else:
        for name, settings in distinct:
            kernel(gpu, name, settings)


@lru_cache(maxsize=256)
def variant_source(name: str, **settings: int | str) -> str:
    """Return the preprocessed WGSL of a variant."""
    return preprocess(name, settings)


def variant_label(name: str, settings: Settings) -> str:
    """Return a name that identifies a variant, such as ``pack-metric=2-transpose=1``."""
    # Bools and enums are shown as plain numbers.
    values = {key.lower(): value if isinstance(value, str) else int(value) for key, value in settings.items()}
    assignments = [f"{key}={value}" for key, value in sorted(values.items())]
    return "-".join([shader_stem(name), *assignments])


@contextmanager
def record_variants(variants: dict[str, str]) -> Iterator[None]:
    """Within the block, store the WGSL of each kernel that this thread asks for under its `variant_label`."""
    token = _recorded_variants.set(variants)
    try:
        yield
    finally:
        _recorded_variants.reset(token)
