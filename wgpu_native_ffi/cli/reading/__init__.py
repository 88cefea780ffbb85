"""Reading the files that the commands take."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager

from ...errors import InputError
from ...files import checked_path, open_regular
from ...index.container import ZIP_START
from . import binary, lines, table
from .table import Layout, Vectors

__all__ = ["Layout", "Vectors", "blaming", "is_archive", "read_ids", "read_vectors"]

_GZIP_START = b"\x1f\x8b"


@contextmanager
def blaming(path: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def is_archive(path: str) -> bool:
    return _start(path).startswith(ZIP_START)


def _start(path: str) -> bytes:
    with open_regular(checked_path(path)) as file:
        return file.read(8)


def read_vectors(path: str, layout: Layout) -> Vectors:
    """Always 2-D. Binary files are mapped, not read."""
    start, suffix = _start(path), os.path.splitext(path)[1].lower()
    with blaming(path):
        if suffix in binary.VECS:
            found = Vectors(binary.vecs(path, binary.VECS[suffix]))
        elif suffix == ".npy" or start.startswith(b"\x93NUMPY"):
            found = Vectors(binary.npy(path))
        elif start.startswith((ZIP_START, _GZIP_START)):
            raise InputError("it is an archive or a workbook. Unpack it, or save it as CSV.")
        else:
            return table.read(path, layout)
        if layout.id_column:
            raise InputError("only a text file can have a column of ids.")
        return found


def read_ids(path: str, count: int, encoding: str | None) -> list[str]:
    """One on each line that is not blank, as it stands there."""
    _start(path)
    with blaming(path), lines.opened(path, encoding) as file:
        ids = [line.rstrip("\r\n") for line in file if line.strip()]
        if len(ids) == count + 1 and table.names_ids(ids[0]):
            del ids[0]
        if len(ids) != count:
            raise InputError(f"it has {len(ids):,} ids, one on each line, but there are {count:,} vectors.")
        return ids
