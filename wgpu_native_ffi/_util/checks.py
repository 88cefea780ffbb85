"""Checks the plain arguments that all layers take, and raises InputError for a bad one.

A parameter called ``name`` is the name of the user's argument, for the error message.
"""

from __future__ import annotations

import math
import numbers
import operator
from collections.abc import Collection, KeysView, Set
from contextlib import suppress
from typing import Any

from ..errors import InputError

_BOOL_TYPE_NAMES = ("bool", "bool_")  # Comparing names accepts NumPy's bool without an import.


def checked_bool(name: str, value: object) -> bool:
    """Return the argument ``name`` as a bool. Refuse any other type, so that "no" is not taken for True."""
    if type(value).__name__ not in _BOOL_TYPE_NAMES:
        raise InputError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def checked_optional_bool(name: str, value: Any) -> bool | None:
    """Return ``value``, which must be True, False or None."""
    if value is None:
        return None
    if type(value).__name__ in _BOOL_TYPE_NAMES:
        return bool(value)
    raise InputError(f"{name} must be True, False or None, not {value!r}.")


def checked_int(name: str, value: Any, low: int = 0, high: int | None = None) -> int:
    """Return ``value`` as an int from ``low`` to ``high``, both included. Floats and bools are refused."""
    try:
        number = None if type(value) is bool else operator.index(value)
    except TypeError:
        number = None
    if number is None or number < low or (high is not None and number > high):
        allowed = f"of at least {low:,}" if high is None else f"from {low:,} to {high:,}"
        raise InputError(f"{name} must be an integer {allowed}, not {value!r}.")
    return number


def checked_option(name: str, value: Any, allowed: Collection[str]) -> str:
    """Return ``value``, which must be one of the ``allowed`` strings."""
    if isinstance(value, str) and value in allowed:
        return value
    raise InputError(f"{name} must be one of {', '.join(allowed)}, not {value!r}.")


def require_ordered(name: str, value: Any) -> None:
    """Refuse a set, for an argument whose items are matched with other items by position."""
    if isinstance(value, Set) and not isinstance(value, KeysView):
        raise InputError(f"{name} must be in a definite order, which a set is not. Pass a list.")


def checked_budget(value: Any) -> int:
    """Return a ``vram_budget`` as a positive number of bytes. A float such as ``4e9`` is accepted too."""
    if isinstance(value, float) and math.isfinite(value):
        value = int(value)
    return checked_int("vram_budget", value, 1)


def checked_timeout(value: Any) -> float:
    """Return a ``timeout`` as a positive, finite number of seconds."""
    with suppress(OverflowError):  # An int can be too large for a float.
        if isinstance(value, numbers.Real) and 0 < float(value) < math.inf:
            return float(value)
    raise InputError(f"timeout must be a positive, finite number of seconds, not {value!r}.")


def checked_label(label: object) -> str | None:
    """Return a ``label``, which must be a printable str or None."""
    if label is not None and not (isinstance(label, str) and label.isprintable()):
        raise InputError(f"label must be a printable str, not {label!r}.")
    return label
