"""Ids from a file of their own, with one on each line."""

from __future__ import annotations

from collections.abc import Iterator

from .._util.files import NPY_START, ZIP_START
from ..errors import InputError
from .formats import blaming, opened, start_of
from .layout import FileRows, names_ids


def read_ids(path: str, vectors: FileRows, encoding: str | None) -> FileRows:
    """With an id from each line that has more than spaces and tabs, as it stands there."""
    start, count = start_of(path), len(vectors.values)
    with blaming(path):
        if start.startswith((NPY_START, ZIP_START)):
            raise InputError("ids must be text, with one on each line.")
        with opened(path, encoding) as file:
            found = _filled_lines(file)
        ids, id_lines = [*found.values()], [*found]
        if len(ids) == count + 1 and names_ids(ids[0]):
            del ids[0], id_lines[0]
        elif len(ids) != count:
            raise InputError(f"it has {len(ids):,} ids, one on each line, but there are {count:,} vectors.")
        elif ids and names_ids(ids[0], surely=True):
            raise InputError(
                f"{ids[0]!r:.60} may be a header, and an id be missing. If not, put the line id above it."
            )
        if ids and all("\t" in an_id for an_id in ids):
            raise InputError("every line has a tab, so it may be a table. Keep only the column of ids.")
    return vectors._replace(ids=ids, lines=id_lines)


def _filled_lines(file: Iterator[str]) -> dict[int, str]:
    return {number: line.rstrip("\r\n") for number, line in enumerate(file, 1) if line.strip(" \t\r\n")}


def require_distinct_ids(vectors: FileRows) -> None:
    first_lines: dict[object, int] = {}
    for name, line in zip(vectors.ids or (), vectors.lines, strict=False):
        if first_lines.setdefault(name, line) != line:
            raise InputError(f"line {line:,} has the id {name!r:.60}, and so has line {first_lines[name]:,}.")
