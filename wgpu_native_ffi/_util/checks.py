"""Checks of plain arguments, shared by all layers."""

from __future__ import annotations

import math
import numbers
import operator
from collections.abc import Collection, KeysView, Set
from contextlib import suppress
from typing import Any

from ..errors import InputError


def on_off_or_none(name: str, value: Any) -> bool | None:
    if value is None or type(value).__name__ in ("bool", "bool_"):  # NumPy's too, without importing it
        return None if value is None else bool(value)
    raise InputError(f"{name} must be True, False or None, not {value!r}.")


def whole_number(name: str, value: Any, low: int = 0, high: int | None = None) -> int:
    """``value`` as an int, which must be from ``low`` to ``high``."""
    try:
        number = None if type(value) is bool else operator.index(value)
    except TypeError:
        number = None
    if number is None or number < low or (high is not None and number > high):
        allowed = f"of at least {low:,}" if high is None else f"from {low:,} to {high:,}"
        raise InputError(f"{name} must be an integer {allowed}, not {value!r}.")
    return number


def one_of(name: str, value: Any, allowed: Collection[str]) -> str:
    if isinstance(value, str) and value in allowed:
        return value
    raise InputError(f"{name} must be one of {', '.join(allowed)}, not {value!r}.")


def require_ordered(name: str, value: Any) -> None:
    """Refuse a set, where items are matched with others by position."""
    if isinstance(value, Set) and not isinstance(value, KeysView):
        raise InputError(f"{name} must be in a definite order, which a set is not. Pass a list.")


def checked_budget(value: Any) -> int:
    """Bytes. A float is taken too, as in ``4e9``."""
    is_float = isinstance(value, float) and math.isfinite(value)
    return whole_number("vram_budget", int(value) if is_float else value, 1)


def checked_timeout(value: Any) -> float:
    with suppress(OverflowError):
        if isinstance(value, numbers.Real) and 0 < float(value) < math.inf:
            return float(value)
    raise InputError(f"timeout must be a positive, finite number of seconds, not {value!r}.")


def checked_label(label: object) -> str | None:
    if label is not None and not (isinstance(label, str) and label.isprintable()):
        raise InputError(f"label must be a printable str, not {label!r}.")
    return label
