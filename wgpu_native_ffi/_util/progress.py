"""Supports the ``progress=`` argument of long calls.

That argument is None, or a function that is called with the amount of work done and the total. If the
function raises, the long call fails with that exception.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sized
from typing import TypeAlias, TypeVar

from ..errors import InputError

ProgressCallback: TypeAlias = Callable[[int, int], object]
Progress: TypeAlias = "ProgressCallback | None"
Block = TypeVar("Block", bound=Sized)


def checked_progress(progress: Progress) -> ProgressCallback:
    """Return the user's progress function, or one that does nothing if ``progress`` is None."""
    if progress is None:
        return _ignore_progress
    if not callable(progress):
        raise InputError(f"progress must be a function of (done, total), not {progress!r}.")
    return progress


def _ignore_progress(done: int, total: int) -> None:
    pass


def iterate_with_progress(blocks: Iterable[Block], total: int, progress: Progress) -> Iterator[Block]:
    """Yield the blocks and report progress. A block's length counts as done when the next is asked for."""
    report = checked_progress(progress)
    done = 0
    for block in blocks:
        yield block
        done += len(block)
        report(done, total)
