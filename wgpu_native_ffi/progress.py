"""What ``progress=`` means: a function of how much is done and the total. If it raises, the call fails."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sized
from typing import TypeAlias, TypeVar

from .errors import InputError

Progress: TypeAlias = "Callable[[int, int], object] | None"
S = TypeVar("S", bound=Sized)


def reported(blocks: Iterable[S], total: int, progress: Progress) -> Iterator[S]:
    """Each block counts as done, by its length, when the next is asked for."""
    if progress is not None and not callable(progress):
        raise InputError(f"progress must be a function of (done, total), not {progress!r}.")
    done = 0
    for block in blocks:
        yield block
        done += len(block)
        if progress is not None:
            progress(done, total)
