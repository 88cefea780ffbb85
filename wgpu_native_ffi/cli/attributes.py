"""Match the search command's ``--where`` and ``--show`` with the attributes that an index has."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from .._util.times import parse_datetime
from ..errors import InputError
from ..readers.layout import format_names

ALL_ATTRIBUTES = "*"  # This value of --show selects every attribute of a saved index.


def convert_datetimes(where: Any, types: Mapping[str, str]) -> Any:
    """Return a filter from JSON with datetimes in place of the text that it compares with datetimes.

    ``types`` is the index's ``attribute_types``. Text that is compared with any other attribute stays text.
    """
    if isinstance(where, list):
        return [convert_datetimes(member, types) for member in where]
    if not isinstance(where, dict):
        return where

    converted = {}
    for key, value in where.items():
        if key.startswith("$"):
            converted[key] = convert_datetimes(value, types)
        elif types.get(key) == "datetime":
            converted[key] = _parse_operands(key, value)
        else:
            converted[key] = value
    return converted


def _parse_operands(name: str, condition: Any) -> Any:
    """Convert every string within a condition on the attribute ``name`` to a datetime."""
    if isinstance(condition, dict):
        return {operator: _parse_operands(name, operand) for operator, operand in condition.items()}
    if isinstance(condition, list):
        return [_parse_operands(name, operand) for operand in condition]
    if not isinstance(condition, str):
        return condition
    try:
        return parse_datetime(condition)
    except ValueError:
        raise InputError(
            f"--where: {name!r} holds datetimes, and {condition!r:.60} is not one in ISO 8601, such as "
            "2024-05-31, 2024-05-31T12:00 or, with a time zone, 2024-05-31T12:00:01.5Z."
        ) from None


def choose_shown(requested: Sequence[str], types: Mapping[str, str]) -> list[str]:
    """Return the attributes that ``--show`` selects. A name such as "meta" also selects "meta.page"."""
    shown = []
    for request in requested:
        names = [name for name in types if request == ALL_ATTRIBUTES or f"{name}.".startswith(f"{request}.")]
        if not names and request != ALL_ATTRIBUTES:
            raise InputError(
                f"--show: there is no attribute {request!r:.60}. The index has {format_names(types)}. "
                "`build --attributes NAME` stores one."
            )
        shown += sorted(names)  # The order of the keys in a file does not change that of the columns.
    return list(dict.fromkeys(shown))


def label_columns(names: Sequence[str], reserved: Sequence[str]) -> list[str]:
    """Return the attributes' names in the output. One that is ``reserved`` becomes like "attributes.id"."""
    labels = []
    for name in names:
        label = name
        while label in reserved or (label != name and label in names):
            label = f"attributes.{label}"
        labels.append(label)
    return labels
