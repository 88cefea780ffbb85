"""What devices, buffers, sequences and indexes have in common."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self


class Closing(ABC):
    """Makes a class with ``close`` a context manager."""

    __slots__ = ()

    @abstractmethod
    def close(self) -> None: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


@contextmanager
def closed_on_failure(thing: Closing) -> Iterator[None]:
    """Free at once what a failed call has made: its traceback would keep it alive."""
    try:
        yield
    except BaseException:
        thing.close()
        raise
