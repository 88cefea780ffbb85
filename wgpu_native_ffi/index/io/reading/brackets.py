"""Cells that hold a list of numbers, such as ``[1, 2]``. Before columns of numbers, one may be an id."""

from __future__ import annotations

import re
from enum import Enum

from .numbers import is_number

MAX_COORDINATES = 4  # A point or a box may name a row, however short that is.
_INTEGER = re.compile(r"[+-]?\d+")


class Role(Enum):
    ID, EITHER, VECTOR = range(3)


def is_bracketed(cell: str) -> bool:
    text = cell.strip()
    return text[:1] + text[-1:] == "[]" and is_number(re.split(r"[,\s\]]", text[1:].lstrip(), maxsplit=1)[0])


def unpacked(cell: str) -> list[str]:
    """The values of ``[1, 2]``, ``1,2`` or ``1 2``."""
    text = cell.strip()
    text = text[1:-1].strip() if text.startswith("[") and text.endswith("]") else text
    return re.split(r",?\s+" if re.search(r"\s", text) else ",", text)


def role_before(cell: str, columns: int) -> Role:
    """What a row's first cell is, if so many ``columns`` of numbers follow it."""
    values = unpacked(cell) if is_bracketed(cell) else []
    if len(values) <= 2 or not all(is_number(each) or each == "..." for each in values):  # As NumPy elides
        return Role.ID
    if all(map(_INTEGER.fullmatch, values)):
        return Role.EITHER if len(values) > columns else Role.ID
    return Role.VECTOR if len(values) > max(columns, MAX_COORDINATES) else Role.EITHER
