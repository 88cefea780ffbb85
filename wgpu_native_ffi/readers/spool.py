"""Holding rows in memory while they are few, and in a mapped file beyond that."""

from __future__ import annotations

import os
import tempfile
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .._util.closing import Closing
from ..errors import InputError

MAX_HELD_BYTES = 2**28


def file_bytes(path: str, start: int = 0, size: int | None = None) -> NDArray[np.uint8]:
    """Return part of a file. Only a large part is mapped, as a map follows later changes to its file."""
    size = os.path.getsize(path) - start if size is None else size
    if size > MAX_HELD_BYTES:
        return np.memmap(path, np.uint8, "r", start, size)
    return np.fromfile(path, np.uint8, size, offset=start)


class Spool(Closing):
    """Past `MAX_HELD_BYTES` the rows go to a temporary file, which lasts as long as its map."""

    def __init__(self, dtype: DTypeLike) -> None:
        self._dtype = np.dtype(dtype)
        self._held = bytearray()
        self._file: Any = None

    def append(self, values: Any) -> None:
        """An array, a list of numbers, or bytes of the dtype."""
        self._held += values if isinstance(values, bytes) else np.ascontiguousarray(values, self._dtype).data
        if len(self._held) > MAX_HELD_BYTES // (16 if self._file else 1):
            self._flush()

    def _flush(self) -> None:
        self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115
        self._file.write(self._held)
        self._file.flush()
        self._held = bytearray()

    def rows(self, dim: int) -> NDArray[Any]:
        if not (dim and (self._held or self._file)):
            raise InputError("it has no vectors.")
        if not self._file:
            return np.frombuffer(self._held, self._dtype).reshape(-1, dim)
        self._flush()
        return np.memmap(self._file, self._dtype, "r").reshape(-1, dim)

    def close(self) -> None:
        if self._file:
            self._file.close()
