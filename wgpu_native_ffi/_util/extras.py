"""Imports the modules of the package's optional extras, and says which extra to install if one is missing."""

from __future__ import annotations

import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def requires_extra(extra: str) -> Iterator[None]:
    """Wrap imports, so that a missing module raises an error that says to install ``extra``."""
    try:
        yield
    except ModuleNotFoundError as error:
        hint = f"This needs {error.name}: pip install 'wgpu-native-ffi[{extra}]'"
        raise ModuleNotFoundError(hint, name=error.name) from None


def import_optional(module: str, extra: str) -> Any:
    """Import and return ``module``, which the optional ``extra`` installs."""
    with requires_extra(extra):
        return importlib.import_module(module)
