"""What ``progress=`` means: a function of how much is done and the total. If it raises, the call fails."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sized
from typing import TypeAlias, TypeVar

from ..errors import InputError

Report: TypeAlias = Callable[[int, int], object]
Progress: TypeAlias = "Report | None"
S = TypeVar("S", bound=Sized)


def checked_progress(progress: Progress) -> Report:
    if progress is not None and not callable(progress):
        raise InputError(f"progress must be a function of (done, total), not {progress!r}.")
    return (lambda done, total: None) if progress is None else progress


def reported(blocks: Iterable[S], total: int, progress: Progress) -> Iterator[S]:
    """Each block counts as done, by its length, when the next is asked for."""
    done, report = 0, checked_progress(progress)
    for block in blocks:
        yield block
        done += len(block)
        report(done, total)
