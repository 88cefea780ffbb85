"""Cleaning up: closing resources, and finishing a change that Ctrl-C has interrupted."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NoReturn, Self


class Unique:
    """Refuses to be pickled or copied. A copy would go on using native objects that have been released."""

    __slots__ = ()

    def __reduce__(self) -> NoReturn:
        raise TypeError(f"A {type(self).__name__} cannot be pickled or copied.")


class Closing(Unique, ABC):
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


def change_whole(change: Callable[[], object]) -> None:
    """Call ``change``, and again if that is interrupted. It must be harmless to call it twice."""
    change_both(lambda: None, lambda: True, change)
