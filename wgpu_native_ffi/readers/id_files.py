"""Reading ids from a separate text file, which has one id on each line."""

from __future__ import annotations

from collections.abc import Iterator

from .._util.files import NPY_MAGIC, ZIP_MAGIC
from ..errors import InputError
from .formats import open_text, read_first_bytes
from .layout import FileRows, is_id_name, is_likely_id_name, prefix_errors_with


def read_ids(path: str, vectors: FileRows, encoding: str | None) -> FileRows:
    """Return ``vectors`` with the ids from the file at ``path``, and with those ids' line numbers.

    Lines that have only spaces and tabs are skipped. Any other line is an id, and is not stripped. If there
    is one line too many, the first may be a header such as "id".
    """
    first_bytes = read_first_bytes(path)
    count = len(vectors.values)
    with prefix_errors_with(path):
        if first_bytes.startswith((NPY_MAGIC, ZIP_MAGIC)):
            raise InputError("ids must be text, with one on each line.")
        with open_text(path, encoding) as lines:
            ids_by_line = _non_blank_lines(lines)
        ids = list(ids_by_line.values())
        line_numbers = list(ids_by_line)

        has_header = len(ids) == count + 1 and is_likely_id_name(ids[0])
        if has_header:
            del ids[0]
            del line_numbers[0]
        elif len(ids) != count:
            raise InputError(f"it has {len(ids):,} ids, one on each line, but there are {count:,} vectors.")
        elif ids and is_id_name(ids[0]):
            raise InputError(
                f"{ids[0]!r:.60} may be a header, in which case an id is missing. If it is an id, put a line "
                "with the word id above it."
            )
        if ids and all("\t" in an_id for an_id in ids):
            raise InputError("every line has a tab, so it may be a table. Keep only the column of ids.")
    return vectors._replace(ids=ids, lines=line_numbers)


def _non_blank_lines(lines: Iterator[str]) -> dict[int, str]:
    """Return the lines that are not blank, without their line ends, by line number."""
    return {number: line.rstrip("\r\n") for number, line in enumerate(lines, 1) if line.strip(" \t\r\n")}


def require_distinct_ids(vectors: FileRows) -> None:
    """Raise if two rows have the same id, naming both by their lines, or by their shards and rows.

    Rows that have neither are not checked, as an index's own message says as much about them.
    """
    if not vectors.lines and not vectors.shard_starts:
        return

    def describe(row: int) -> str:
        return f"line {vectors.lines[row]:,}" if vectors.lines else vectors.describe_row(row)

    first_rows: dict[object, int] = {}
    for row, an_id in enumerate(vectors.ids or ()):
        first_row = first_rows.setdefault(an_id, row)
        if first_row != row:
            raise InputError(f"{describe(row)} has the id {an_id!r:.60}, and so has {describe(first_row)}.")
