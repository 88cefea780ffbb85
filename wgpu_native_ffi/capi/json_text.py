"""Read and write the JSON text in which a C host has attributes and filters.

JSON has no datetimes, and text is never taken for one. So a datetime is the object {"$date": ISO_TEXT}.
"""

from __future__ import annotations

import datetime as dt
import json
import math
from collections import Counter
from typing import Any, NoReturn

from numpy.typing import NDArray

from .._util.times import parse_datetime
from ..errors import InputError
from .pointers import read_utf8

DATE_KEY = "$date"
_TYPE_NAMES: dict[type, str] = {dict: "an object", list: "an array"}


def read_json(name: str, pointer: Any, *allowed_types: type) -> Any:
    """Parse a C string of JSON, whose value must have one of the ``allowed_types``."""
    text = read_utf8(name, pointer)
    try:
        value = json.loads(text, object_pairs_hook=_decode_object, parse_constant=_refuse_constant)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{name} cannot be read as JSON: {error}.") from None
    if not isinstance(value, allowed_types):
        expected = " or ".join(_TYPE_NAMES[allowed] for allowed in allowed_types)
        raise InputError(f"{name} must be {expected} of JSON, not {text:.80}")
    return value


def _decode_object(entries: list[tuple[str, Any]]) -> Any:
    members = dict(entries)
    if len(members) < len(entries):  # Keeping only the last would drop a condition of a filter.
        [(key, _)] = Counter(key for key, _ in entries).most_common(1)
        raise ValueError(f"an object has the key {key!r} twice")
    if DATE_KEY not in members:
        return members

    text = members[DATE_KEY]
    if len(members) > 1 or not isinstance(text, str):
        raise ValueError(f'a datetime is {{"{DATE_KEY}": ISO 8601 text}}, not {members}')
    return parse_datetime(text)


def _refuse_constant(word: str) -> NoReturn:
    raise ValueError(f"{word} is not a JSON value")


def format_rows(columns: dict[str, NDArray[Any]], count: int) -> list[str]:
    """Return a JSON object for each of ``count`` rows of attributes. Missing values are left out."""
    members_by_row: list[list[str]] = [[] for _ in range(count)]
    for name, column in columns.items():
        key = json.dumps(name)
        for members, value in zip(members_by_row, column.tolist(), strict=True):
            if value is not None:
                members.append(f"{key}: {_format_value(value)}")
    return [f"{{{', '.join(members)}}}" for members in members_by_row]


def _format_value(value: Any) -> str:
    if isinstance(value, dt.datetime):
        return json.dumps({DATE_KEY: value.isoformat()})
    if isinstance(value, float) and math.isinf(value):
        # JSON has no infinity, but a number may overflow to it.
        return "1e999" if value > 0 else "-1e999"
    return json.dumps(value)
