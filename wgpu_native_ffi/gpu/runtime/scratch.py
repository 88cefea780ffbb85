"""Memory that is borrowed from the pool."""

from __future__ import annotations

from .pool import Pool
from .resources import Span


class Scratch:
    """Pooled spans for the length of a ``with``, for one thread at a time.

    Each use gets the spans of the last if they are free, so that bind groups can be used again.
    """

    __slots__ = ("_pool", "_sizes", "_spans")

    def __init__(self, pool: Pool, sizes: tuple[int, ...]) -> None:
        self._pool, self._sizes = pool, sizes
        self._spans: tuple[Span, ...] = ()

    def __enter__(self) -> tuple[Span, ...]:
        if not (self._spans and self._pool.reacquire(self._spans)):
            self._spans = ()
            try:
                for size in self._sizes:
                    self._spans += (Span(self._pool.acquire(size), 0, size),)
            except BaseException:
                self.__exit__()
                self._spans = ()
                raise
        return self._spans

    def __exit__(self, *_: object) -> None:
        for span in self._spans:
            self._pool.release(span.block)
