"""Preparing blocks of a large array on several cores. NumPy lets go of the interpreter while it works."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable, Generator, Sequence
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

# Also how many results may wait to be taken, which bounds the memory.
MOST_THREADS = 6


def in_threads(work: Callable[[T], R], items: Sequence[T]) -> Generator[R, None, None]:
    """``map(work, items)``, a few items ahead of the caller. Closing it ends the threads."""
    if len(items) < 2:
        yield from map(work, items)
        return
    from concurrent.futures import Future, ThreadPoolExecutor

    count = min(MOST_THREADS, os.cpu_count() or 1)
    ahead: deque[Future[R]] = deque()
    with ThreadPoolExecutor(count) as pool:
        for item in items:
            ahead.append(pool.submit(work, item))
            if len(ahead) > count:
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()
