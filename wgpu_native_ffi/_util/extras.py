"""Importing what an optional extra provides."""

from __future__ import annotations

import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def needing(extra: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        hint = f"This needs {error.name}: pip install 'wgpu-native-ffi[{extra}]'"
        raise ModuleNotFoundError(hint, name=error.name) from None


def optional(module: str, extra: str) -> Any:
    with needing(extra):
        return importlib.import_module(module)
