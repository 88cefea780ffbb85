"""The reader for JSON Lines, in which each line is an object that contains a vector, or a bare vector.

Each line is parsed into a *record*: a flat dict in which nested values have dotted keys, such as
``data.embedding``. A bare vector has the empty string as its key.
"""

from __future__ import annotations

import json
import sys
from collections.abc import Iterator
from itertools import chain
from typing import Any, TypeAlias

import numpy as np

from .._util.ids import parse_new_ids
from ..errors import InputError
from .layout import FileRows, Layout, format_names
from .spool import Spool

Record: TypeAlias = dict[str, Any]

_NUMBER_TYPES = frozenset((int, float))  # Types are compared exactly, so that a bool is not a number.
_ONLY_LINES_ADVICE = "JSON is read only as JSON Lines, with a line for each row."


def read(lines: Iterator[str], layout: Layout) -> FileRows:
    """Read JSON Lines.

    The first record decides which keys hold the vector and the id. An attribute may be missing from any
    record.
    """
    records = (_parse_line(number, line) for number, line in enumerate(lines, 1) if line.strip())
    first = next(records, None)
    if first is None:
        raise InputError("it has no vectors.")
    _, first_record = first
    with Spool(np.float64) as spool:
        return _read_records(chain([first], records), first_record, layout, spool)


def _read_records(
    records: Iterator[tuple[int, Record]], first_record: Record, layout: Layout, spool: Spool
) -> FileRows:
    """Collect the vectors, ids and attributes of all ``records``, which come with their line numbers."""
    vector_key, id_key = _choose_keys(first_record, layout)
    dim = len(first_record[vector_key])
    id_type = None if id_key is None else type(first_record[id_key])
    has_named_columns = bool(layout.named_columns)

    ids = []
    id_lines = []
    attributes: dict[str, list[Any]] = {name: [] for name in layout.attributes}
    seen_keys: dict[str, Any] = {}  # An ordered set of all the records' keys. Its values are not used.
    for line_number, record in records:
        if layout.column is None:
            # The first record may lack the list that the user means. So the choice is made again, only so
            # that it raises if this record has another list of numbers.
            candidates = dict.fromkeys([vector_key, *_vector_keys(record)])
            layout.choose_vector_column(list(candidates))
        spool.append(_parse_vector(line_number, record.get(vector_key), dim))

        if id_key is not None:
            an_id = record.get(id_key)
            if id_type not in (int, str) or type(an_id) is not id_type:
                raise InputError(
                    f"line {line_number:,} has the id {an_id!r:.40}, but ids are all strings or all integers."
                )
            ids.append(an_id)
            id_lines.append(line_number)

        for name, values in attributes.items():
            values.append(record.get(name))
        if has_named_columns:
            seen_keys.update(record)

    layout.require_columns_exist(seen_keys)
    matrix = spool.to_matrix(dim)
    if not ids:
        return FileRows(matrix, ids=None, lines=id_lines, attributes=attributes)
    id_array, _ = parse_new_ids(ids, len(ids))
    return FileRows(matrix, id_array.tolist(), id_lines, attributes=attributes)


def _parse_line(line_number: int, line: str) -> tuple[int, Record]:
    """Return the line number with the line's record."""
    try:
        value = json.loads(line)
    except (ValueError, RecursionError) as error:
        cause = getattr(error, "msg", error)
        raise InputError(
            f"line {line_number:,} is not one JSON value: {cause}. {_ONLY_LINES_ADVICE}"
        ) from None
    if isinstance(value, dict):
        return line_number, _flatten(value)
    if isinstance(value, list) and value and isinstance(value[0], list | dict):
        raise InputError(f"line {line_number:,} is a JSON document with many rows. {_ONLY_LINES_ADVICE}")
    return line_number, {"": value}


def _flatten(json_object: dict[str, Any]) -> Record:
    """Copy an object, adding nested values under keys such as ``data.embedding`` or ``data.0.embedding``."""
    record = dict(json_object)
    for key, value in json_object.items():
        if isinstance(value, list) and value and isinstance(value[0], dict):
            value = {str(position): item for position, item in enumerate(value)}
        if isinstance(value, dict):
            for inner_key, item in _flatten(value).items():
                record.setdefault(f"{key}.{inner_key}", item)
    return record


def _vector_keys(record: Record) -> list[str]:
    """Return the keys that may hold the vector: those whose value is a list with at least one number."""
    return [
        key
        for key, value in record.items()
        if type(value) is list and not _NUMBER_TYPES.isdisjoint(map(type, value))
    ]


def _choose_keys(record: Record, layout: Layout) -> tuple[str, str | None]:
    """Return the key of the vector, and the key of the id or None, given the first record."""
    # Skipped columns and attributes need not be in the first record.
    layout._replace(skip_columns=(), attributes=()).require_columns_exist(record)
    try:
        vector_key = layout.choose_vector_column(_vector_keys(record))
    except InputError as error:  # The line may be one JSON document that maps each id to its vector.
        raise InputError(f"{error} {_ONLY_LINES_ADVICE}") from None
    if vector_key is None:
        keys = [key for key in record if key]
        raise InputError(f"its first line has no list of numbers, among {format_names(keys)}.")
    return vector_key, layout.choose_id_column(list(record))


def _parse_vector(line_number: int, values: Any, dim: int) -> Any:
    """Convert a JSON value to a float64 array, or raise unless it is a list of ``dim`` finite numbers."""
    if type(values) is not list:
        raise InputError(f"line {line_number:,} has no vector.")
    if len(values) != dim:
        raise InputError(f"line {line_number:,} has {len(values):,} values, but the first has {dim:,}.")

    if _NUMBER_TYPES.issuperset(map(type, values)):
        try:
            vector = np.array(values, np.float64)
        except OverflowError:  # An integer is too large for float64, and is reported below.
            pass
        else:
            if np.isfinite(vector).all():
                return vector

    bad_value = next(value for value in values if not _is_finite_number(value))
    raise InputError(f"line {line_number:,} has {json.dumps(bad_value):.40}, which is not a finite number.")


def _is_finite_number(value: Any) -> bool:
    # Unlike math.isfinite, a comparison also works for an integer that is too large for a float.
    return type(value) in _NUMBER_TYPES and abs(value) <= sys.float_info.max
