"""Converts a table's changes to and from the records of a journal.

A record is a small archive with the arrays of an index file. docs/files.md has the format.
"""

from __future__ import annotations

import io
from contextlib import closing
from typing import Any

import numpy as np

from ..rows.changes import Append, Change, Remove, SetAttributes
from ..rows.table import Table
from .columns import read_columns, write_columns
from .container import Reader, Writer
from .contents import read_column_names, read_header, read_ids, write_header, write_ids
from .strings import write_strings


def encode_change(table: Table, change: Change) -> bytes:
    """Return the record of a change to ``table`` that names its rows by id."""
    assert change.ids is not None
    count = len(change.ids)
    header: dict[str, Any] = {"count": count, "has_string_ids": change.ids.dtype == object}
    match change:
        case Append():
            header["change"] = "upsert" if change.replace else "add"
        case Remove():
            header["change"] = "remove"
        case SetAttributes():
            header["change"] = "set_attributes"
    attributes = {} if isinstance(change, Remove) else change.attributes
    header["attribute_types"] = [column.kind for column in attributes.values()]

    file = io.BytesIO()
    with Writer(file) as writer:
        write_header(writer, header)
        write_ids(writer, change.ids)
        if attributes:
            write_columns(writer, attributes, attributes.values())
        if isinstance(change, Append):
            with closing(table.checked_blocks(change.vectors)) as blocks:
                writer.write_blocks("vectors", (count, table.dim), table.dtype, map(np.asarray, blocks))
            if change.column_names:
                write_strings(writer, "column_name", change.column_names)
    return file.getvalue()


def decode_change(table: Table, record: bytes, label: str) -> Change:
    """Return the change to ``table`` in a record whose checksum has matched. ``label`` is for errors."""
    reader = Reader(io.BytesIO(record), label)
    header = read_header(reader)
    count = header["count"]
    ids = read_ids(reader, header["has_string_ids"], count)
    kinds = header["attribute_types"]
    attributes = read_columns(reader, kinds, count) if kinds else {}

    match header["change"]:
        case "remove":
            return Remove(ids)
        case "set_attributes":
            return SetAttributes(ids, attributes)
        case "add" | "upsert" as name:
            vectors = reader.read_array("vectors", table.dtype, (count, table.dim))
            return Append(vectors, ids, name == "upsert", attributes, read_column_names(reader))
    raise reader.make_error("has an unknown kind of change")
