"""JSON Lines: on each line an object that has a vector, or a vector alone."""

from __future__ import annotations

import json
from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np

from ....errors import InputError
from ...id_input import new_ids
from .layout import Layout, Vectors, listed
from .spool import Spool

_NUMBERS = frozenset((int, float))


def read(lines: Iterator[str], layout: Layout) -> Vectors:
    """The first line names the vector and the id. An attribute may be missing on any."""
    records = (_parsed(number, line) for number, line in enumerate(lines, 1) if line.strip())
    if (first := next(records, None)) is None:
        raise InputError("it has no vectors.")
    column, id_name = _names(first[1], layout)
    ids, id_lines, dim = list[Any](), list[int](), len(first[1][column])
    attributes: dict[str, list[Any]] = {name: [] for name in layout.attributes}
    keys: dict[str, Any] = {}

    def take(number: int, record: dict[str, Any]) -> None:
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
        return Vectors(
            spool.rows(dim), new_ids(ids, len(ids))[0].tolist() if ids else None, id_lines, None, attributes
        )


def _parsed(number: int, line: str) -> tuple[int, dict[str, Any]]:
    try:
        record = json.loads(line)
    except (ValueError, RecursionError) as error:
        raise InputError(f"line {number:,} is not one JSON value: {getattr(error, 'msg', error)}.") from None
    return number, record if isinstance(record, dict) else {"": record}


def _names(record: dict[str, Any], layout: Layout) -> tuple[str, str | None]:
    layout._replace(skip_columns=(), attributes=()).require_names(record)
    lists = [
        name
        for name, value in record.items()
        if type(value) is list and not _NUMBERS.isdisjoint(map(type, value))
    ]
    if (column := layout.vector_column(lists)) is None:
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
