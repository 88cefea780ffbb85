"""Importing what an optional extra provides."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needing(extra: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        hint = f"This needs {error.name}: pip install 'wgpu-native-ffi[{extra}]'"
        raise ModuleNotFoundError(hint, name=error.name) from None
