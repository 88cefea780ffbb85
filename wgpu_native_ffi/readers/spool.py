"""Holding a file's vectors in memory while they are small, and in a memory-mapped file beyond that."""

from __future__ import annotations

import os
import tempfile
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .._util.closing import Closing
from ..errors import InputError

MAX_HELD_BYTES = 2**28  # Vectors up to this size are held in memory. Larger ones are mapped.
SPILLED_BUFFER_DIVISOR = 16  # Once a spool has a file, it buffers only `MAX_HELD_BYTES` divided by this.


def read_or_map(path: str, start: int = 0, size: int | None = None) -> NDArray[np.uint8]:
    """Return ``size`` bytes of a file from ``start`` on, or by default all the rest.

    Only a large range is mapped. A small one is copied, because a map follows later changes to its file.
    """
    if size is None:
        size = os.path.getsize(path) - start
    if size > MAX_HELD_BYTES:
        return np.memmap(path, np.uint8, "r", start, size)
    return np.fromfile(path, np.uint8, size, offset=start)


class Spool(Closing):
    """Collects the values of rows whose number is not known in advance.

    Past `MAX_HELD_BYTES` the values spill to a temporary file. The array from `to_matrix` then maps that
    file, and keeps it alive after the spool has been closed.
    """

    def __init__(self, dtype: DTypeLike) -> None:
        self._dtype = np.dtype(dtype)
        self._buffer = bytearray()  # The values that have not been written to the file.
        self._file: Any = None

    def append(self, values: Any) -> None:
        """Add an array, a list of numbers, or bytes that are already in the spool's dtype."""
        if isinstance(values, bytes):
            self._buffer += values
        else:
            self._buffer += np.ascontiguousarray(values, self._dtype).data

        limit = MAX_HELD_BYTES if self._file is None else MAX_HELD_BYTES // SPILLED_BUFFER_DIVISOR
        if len(self._buffer) > limit:
            self._spill()

    def _spill(self) -> None:
        """Move the buffered values to the end of the temporary file."""
        if self._file is None:
            self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._file.write(self._buffer)
        self._file.flush()
        self._buffer = bytearray()

    def to_matrix(self, dim: int) -> NDArray[Any]:
        """Return all the values as a matrix with ``dim`` columns. Raise if there are none."""
        is_empty = not self._buffer and self._file is None
        if dim == 0 or is_empty:
            raise InputError("it has no vectors.")
        if self._file is None:
            return np.frombuffer(self._buffer, self._dtype).reshape(-1, dim)
        self._spill()
        return np.memmap(self._file, self._dtype, "r").reshape(-1, dim)

    def close(self) -> None:
        if self._file is not None:
            self._file.close()
