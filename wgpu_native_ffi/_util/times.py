"""Read the datetimes that users write as text."""

from __future__ import annotations

import re
from datetime import datetime

# Python would drop the digits after a microsecond, and would take a fraction of an hour or a minute for one
# of a second.
_FRACTION = re.compile(r"[.,]\d")
_FRACTION_IN_MICROSECONDS = re.compile(r"(\d\d:\d\d:\d\d|\d{6})[.,]\d{1,6}0*(?!\d)")


def parse_datetime(text: str) -> datetime:
    """Return the datetime of ISO 8601 text. Raise ValueError if it is none, or cannot be read exactly."""
    if _FRACTION.search(_FRACTION_IN_MICROSECONDS.sub("", text)):
        raise ValueError(f"only the seconds of {text!r:.60} may have a fraction, in whole microseconds")
    return datetime.fromisoformat(text)
