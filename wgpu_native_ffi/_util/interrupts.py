"""Keeping two objects in step when Ctrl-C may come between their changes."""

from __future__ import annotations

from collections.abc import Callable


def change_both(
    first: Callable[[], object], has_changed: Callable[[], bool], second: Callable[[], object]
) -> None:
    """Call ``first`` and then ``second``, even after an error if ``first`` has made its change by then.

    ``second`` must not fail, and it must be harmless to call it twice.
    """
    try:
        first()
        second()
    except BaseException:
        if has_changed():
            second()
        raise
