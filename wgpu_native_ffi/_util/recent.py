"""Small caches of the most recent values."""

from __future__ import annotations

from collections.abc import Callable
from typing import Generic, TypeVar

K = TypeVar("K")
V = TypeVar("V")


class Recent(Generic[K, V]):
    """It has no lock, which a fork could strand. Threads that race may make one value twice."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._values: dict[K, V] = {}

    def get(self, key: K, make: Callable[[], V]) -> V:
        value = self.take(key)
        return self.put(key, make() if value is None else value)

    def take(self, key: K) -> V | None:
        """Remove a value, so that no other thread gets it until it is `put` back."""
        return self._values.pop(key, None)

    def put(self, key: K, value: V) -> V:
        return remember(self._values, key, value, self._capacity)

    def trim(self, limit: int, size: Callable[[V], int]) -> None:
        """Drop the oldest values, until the sizes of the rest add up to at most ``limit``."""
        for key, value in reversed(self._values.copy().items()):
            if (limit := limit - size(value)) < 0:
                self._values.pop(key, None)

    def __len__(self) -> int:
        return len(self._values)

    def newest(self) -> V:
        return next(reversed(self._values.values()))

    def clear(self) -> None:
        self._values.clear()


def remember(cache: dict[K, V], key: K, value: V, capacity: int) -> V:
    """Insert into a plain dict, and drop its oldest entries beyond ``capacity``. Threads may race on it."""
    cache[key] = value
    if len(cache) > capacity:
        for oldest in list(cache)[:-capacity]:
            cache.pop(oldest, None)
    return value
