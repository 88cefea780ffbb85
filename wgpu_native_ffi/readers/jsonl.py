"""JSON Lines: on each line an object that has a vector, or a vector alone."""

from __future__ import annotations

import json
from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np

from .._util.ids import new_ids
from ..errors import InputError
from .layout import FileRows, Layout, listed
from .spool import Spool

_NUMBERS = frozenset((int, float))
_ONLY_LINES = "JSON is read only as JSON Lines, with a line for each row."


def read(lines: Iterator[str], layout: Layout) -> FileRows:
    """The first line names the vector and the id. An attribute may be missing on any."""
    records = (_parsed(number, line) for number, line in enumerate(lines, 1) if line.strip())
    if (first := next(records, None)) is None:
        raise InputError("it has no vectors.")
    column, id_name = _names(first[1], layout)
    ids, id_lines, dim = list[Any](), list[int](), len(first[1][column])
    attributes: dict[str, list[Any]] = {name: [] for name in layout.attributes}
    keys: dict[str, Any] = {}

    def take(number: int, record: dict[str, Any]) -> None:
        if layout.column is None:  # The first line may lack the list that is meant.
            layout.vector_column(list(dict.fromkeys([column, *_lists(record)])))
        spool.append(_vector(number, record.get(column), dim))
        if id_name is not None:
            if type(an_id := record.get(id_name)) not in (int, str) or type(an_id) is not type(
                first[1][id_name]
            ):
                raise InputError(
                    f"line {number:,} has the id {an_id!r:.40}, but ids are all strings or all integers."
                )
            ids.append(an_id)
            id_lines.append(number)
        for name, values in attributes.items():
            values.append(record.get(name))
        keys.update(record if layout.named else ())

    with Spool(np.float64) as spool:
        for each in chain([first], records):
            take(*each)
        layout.require_names(keys)
        return FileRows(
            spool.rows(dim), new_ids(ids, len(ids))[0].tolist() if ids else None, id_lines, None, attributes
        )


def _parsed(number: int, line: str) -> tuple[int, dict[str, Any]]:
    try:
        record = json.loads(line)
    except (ValueError, RecursionError) as error:
        cause = getattr(error, "msg", error)
        raise InputError(f"line {number:,} is not one JSON value: {cause}. {_ONLY_LINES}") from None
    if isinstance(record, dict):
        return number, _flattened(record)
    if isinstance(record, list) and record and isinstance(record[0], list | dict):
        raise InputError(f"line {number:,} is a JSON document with many rows. {_ONLY_LINES}")
    return number, {"": record}


def _flattened(record: dict[str, Any]) -> dict[str, Any]:
    """Add what lies in nested objects, under names such as ``data.embedding`` or ``data.0.embedding``."""
    flat = dict(record)
    for name, value in record.items():
        if isinstance(value, list) and value and isinstance(value[0], dict):
            value = {str(place): item for place, item in enumerate(value)}
        for inner, item in _flattened(value).items() if isinstance(value, dict) else ():
            flat.setdefault(f"{name}.{inner}", item)
    return flat


def _lists(record: dict[str, Any]) -> list[str]:
    return [
        name
        for name, value in record.items()
        if type(value) is list and not _NUMBERS.isdisjoint(map(type, value))
    ]


def _names(record: dict[str, Any], layout: Layout) -> tuple[str, str | None]:
    layout._replace(skip_columns=(), attributes=()).require_names(record)
    try:
        column = layout.vector_column(_lists(record))
    except InputError as error:  # It may be a dict of all the vectors.
        raise InputError(f"{error} {_ONLY_LINES}") from None
    if column is None:
        raise InputError(f"its first line has no list of numbers, among {listed([*filter(None, record)])}.")
    return column, layout.ids_among([*record])


def _vector(number: int, values: Any, dim: int) -> Any:
    if type(values) is not list:
        raise InputError(f"line {number:,} has no vector.")
    if len(values) != dim:
        raise InputError(f"line {number:,} has {len(values):,} values, but the first has {dim:,}.")
    try:
        if _NUMBERS.issuperset(map(type, values)) and np.isfinite(row := np.array(values, np.float64)).all():
            return row
    except OverflowError:
        pass
    bad = next(
        each for each in values if type(each) not in _NUMBERS or not abs(each) <= np.finfo(float).max.item()
    )
    raise InputError(f"line {number:,} has {json.dumps(bad):.40}, which is not a finite number.")
