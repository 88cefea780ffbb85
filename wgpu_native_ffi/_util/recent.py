"""Small caches that keep only their most recent values. They rely on a dict's order of insertion."""

from __future__ import annotations

from collections.abc import Callable
from typing import Generic, TypeVar

K = TypeVar("K")
V = TypeVar("V")


class RecentCache(Generic[K, V]):
    """A cache of at most ``capacity`` values, which drops the least recently used. No value may be None.

    The cache has no lock, because a fork could leave one locked. Threads that race may make a value twice.
    """

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._values: dict[K, V] = {}

    def get_or_create(self, key: K, make: Callable[[], V]) -> V:
        """Return the value for ``key``, calling ``make`` if there is none, and mark it as the newest."""
        value = self.take(key)
        if value is None:
            value = make()
        return self.put(key, value)

    def take(self, key: K) -> V | None:
        """Remove and return the value for ``key``, if any. No other thread gets it until it is `put` back."""
        return self._values.pop(key, None)

    def put(self, key: K, value: V) -> V:
        """Store and return ``value``. A key that is present already keeps its place in the order."""
        return remember(self._values, key, value, self._capacity)

    def trim(self, limit: int, size: Callable[[V], int]) -> None:
        """Drop the oldest values, until the sizes of the rest add up to at most ``limit``."""
        total_size = 0
        for key, value in reversed(self._values.copy().items()):
            total_size += size(value)
            if total_size > limit:
                self._values.pop(key, None)

    def drop_if(self, is_useless: Callable[[V], bool]) -> None:
        for key, value in self._values.copy().items():
            if is_useless(value):
                self._values.pop(key, None)

    def __len__(self) -> int:
        return len(self._values)

    def newest(self) -> V:
        return next(reversed(self._values.values()))

    def clear(self) -> None:
        self._values.clear()


def remember(cache: dict[K, V], key: K, value: V, capacity: int) -> V:
    """Store ``value`` in a plain dict and return it, and drop the dict's oldest entries beyond ``capacity``.

    Several threads may call this on one dict without a lock.
    """
    cache[key] = value
    if len(cache) > capacity:
        for oldest in list(cache)[:-capacity]:
            cache.pop(oldest, None)
    return value
