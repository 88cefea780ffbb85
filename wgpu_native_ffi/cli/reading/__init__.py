"""Reading the files that the commands take."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from ..._util.files import checked_path, open_regular
from ...errors import InputError
from ...index.io.container import NPY_START, ZIP_START
from . import binary, lines, table
from .heading import names_ids
from .table import Layout, Vectors

__all__ = ["Layout", "Vectors", "blaming", "read_ids", "read_vectors", "require_distinct_ids", "starts_with"]

_GZIP_START = b"\x1f\x8b"


@contextmanager
def blaming(path: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def starts_with(path: str, start: bytes) -> bool:
    return _start(path).startswith(start)


def _start(path: str) -> bytes:
    with open_regular(checked_path(path)) as file:
        return file.read(8)


def read_vectors(path: str, layout: Layout) -> Vectors:
    """Always 2-D. Binary files are mapped, not read."""
    start, suffix = _start(path), os.path.splitext(path)[1].lower()
    with blaming(path):
        if suffix in binary.VECS:
            found = Vectors(binary.vecs(path, binary.VECS[suffix]))
        elif suffix == ".npy" or start.startswith(NPY_START):
            found = Vectors(binary.npy(path))
        elif start.startswith((ZIP_START, _GZIP_START)):
            raise InputError("it is an index, an archive or a workbook. Pass vectors, as .npy or CSV.")
        else:
            return table.read(path, layout)
        if layout.id_column:
            raise InputError("only a text file can have a column of ids.")
        return found


def read_ids(path: str, vectors: Vectors, encoding: str | None) -> Vectors:
    """With an id from each line that is not blank, as it stands there."""
    start, count = _start(path), len(vectors.values)
    with blaming(path):
        if start.startswith((NPY_START, ZIP_START)):
            raise InputError("ids must be text, with one on each line.")
        with lines.opened(path, encoding) as file:
            found = _filled_lines(file)
        ids, id_lines = [*found.values()], [*found]
        if len(ids) == count + 1 and names_ids(ids[0]):
            del ids[0], id_lines[0]
        if len(ids) != count:
            raise InputError(f"it has {len(ids):,} ids, one on each line, but there are {count:,} vectors.")
    if ids and names_ids(ids[0], surely=True):
        warnings.warn(f"{path}: {ids[0]!r} is taken as the first id, not as a header.", stacklevel=1)
    if ids and all("\t" in each for each in ids):
        warnings.warn(
            f"{path}: Each whole line is an id, with its tabs. `cut -f1` keeps one column.", stacklevel=1
        )
    return vectors._replace(ids=ids, id_lines=id_lines)


def _filled_lines(file: Iterator[str]) -> dict[int, str]:
    return {number: line.rstrip("\r\n") for number, line in enumerate(file, 1) if line.strip()}


def require_distinct_ids(vectors: Vectors) -> None:
    first_lines: dict[str, int] = {}
    for name, line in zip(vectors.ids or (), vectors.id_lines, strict=True):
        if first_lines.setdefault(name, line) != line:
            raise InputError(f"line {line:,} has the id {name!r:.60}, and so has line {first_lines[name]:,}.")
