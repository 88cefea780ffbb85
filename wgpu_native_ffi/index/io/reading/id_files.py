"""Ids from a file of their own, with one on each line."""

from __future__ import annotations

import warnings
from collections.abc import Iterator

from ....errors import InputError
from ..container import NPY_START, ZIP_START
from . import lines
from .formats import blaming, start_of
from .heading import names_ids
from .layout import Vectors


def read_ids(path: str, vectors: Vectors, encoding: str | None) -> Vectors:
    """With an id from each line that has more than spaces and tabs, as it stands there."""
    start, count = start_of(path), len(vectors.values)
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
        warnings.warn(f"{path}: {ids[0]!r:.60} is taken as the first id, not as a header.", stacklevel=1)
    if ids and all("\t" in each for each in ids):
        warnings.warn(
            f"{path}: Each whole line is an id, with its tabs. `cut -f1` keeps one column.", stacklevel=1
        )
    return vectors._replace(ids=ids, id_lines=id_lines)


def _filled_lines(file: Iterator[str]) -> dict[int, str]:
    return {number: line.rstrip("\r\n") for number, line in enumerate(file, 1) if line.strip(" \t\r\n")}


def require_distinct_ids(vectors: Vectors) -> None:
    first_lines: dict[object, int] = {}
    for name, line in zip(vectors.ids or (), vectors.id_lines, strict=False):
        if first_lines.setdefault(name, line) != line:
            raise InputError(f"line {line:,} has the id {name!r:.60}, and so has line {first_lines[name]:,}.")
